"""The inferred `augmented_fraction`, and that of a stored study."""

from pathlib import Path

import pytest
import yaml

from platform.common.hardware import Hardware
from platform.planning import recipe_selection
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import read_request
from platform.workflows.sweep_request import resolve_sweep
from search_spaces.library import find_study, read_study
from tests.platform.data.sources.test_user_files import write_partly_labeled_digits


@pytest.mark.parametrize(("settings", "arm"), [({}, "fixmatch"), ({"frozen": False}, "probe")])
def test_stored_study_keeps_its_augmented_fraction(tmp_path, monkeypatch, settings, arm):
    data = write_partly_labeled_digits(tmp_path / "photos", labels=2, unlabeled_count=2, test=1)

    def resolve_compare():
        overrides = Overrides({"data": str(data), **settings}, None, Hardware(1, 0))
        request = read_request(read_study(find_study("compare")), "quick", overrides, {})
        study, _ = resolve_sweep(request, Path("study"), None)
        experiment = next(each for each in plan_experiments(study) if each.arm == arm)
        return study.model_dump(exclude_none=True), experiment.default.settings.augmented_fraction

    monkeypatch.chdir(tmp_path)
    earlier_document, fraction = resolve_compare()
    assert fraction == 1
    del earlier_document["settings"]["augmented_fraction"]
    monkeypatch.setattr(recipe_selection, "_MAX_IMAGES_FOR_TWO_VIEWS", 5)
    document, fraction = resolve_compare()
    assert fraction == 0.33
    Path("study").mkdir()
    Path("study/manifest.json").write_text('{"format": 1, "data": {}}')
    for stored, expected_fraction in [(earlier_document, 1), (document, 0.33)]:
        Path("study/study.yaml").write_text(yaml.safe_dump(stored | {"recipe": None}))
        assert resolve_compare()[1] == expected_fraction
