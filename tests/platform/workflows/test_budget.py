"""`sweep --budget`. Costs are fixed, and so high that the time of the planning itself is negligible."""

import shutil
import time
from pathlib import Path

import pytest
import timm
import torch
import yaml

from platform import api
from platform.common.hardware import Hardware
from platform.data.sources.registry import find_source
from platform.estimation import cost
from platform.estimation.step_timing import BackboneCost, RunCost
from platform.planning import recipe_selection
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import read_request
from platform.store.study_directory import StudyDirectory
from platform.workflows.budget import Budget
from platform.workflows.sweep_request import resolve_sweep
from search_spaces.errors import UserError
from search_spaces.library import find_study, read_study
from tests.platform.data.sources.test_user_files import write_partly_labeled_digits
from tests.support.commands import invoke_cli
from tests.support.serial_executor import use_serial_executor

HOUR, VIEW_SECONDS_AT_112 = 3600, 100
LABELED_COUNT, UNLABELED_COUNT, TEST_COUNT = 6, 90, 6


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_partly_labeled_digits(
        tmp_path_factory.mktemp("photos"), labels=2, unlabeled_count=30, test=2
    )


@pytest.fixture(autouse=True)
def fixed_costs(monkeypatch, tmp_path):
    def get_backbone_cost(config, *_):
        seconds = VIEW_SECONDS_AT_112 * (config.settings.image_size / 112) ** 2
        return BackboneCost(seconds, 2 * seconds, feature_dim=64, weight_bytes=0)

    def get_run_cost(config, backbone_cost, *_):
        return RunCost(0.1 if config.settings.frozen else 60 * backbone_cost.forward_seconds, 0, 0, 0)

    monkeypatch.setattr(cost, "measure_backbone_cost", get_backbone_cost)
    monkeypatch.setattr(cost, "measure_run_cost", get_run_cost)
    for module in ("estimation.cost", "workflows.budget"):
        monkeypatch.setattr(f"platform.{module}.estimate_startup_seconds", lambda: 15)
    monkeypatch.chdir(tmp_path)


def resolve_compare(data, hours=None, settings=None, gpus=0, out="study", **counts):
    overrides = Overrides({"data": str(data), **(settings or {})}, None, Hardware(1, gpus))
    request = read_request(read_study(find_study("compare")), "quick", overrides, counts)
    budget = Budget(round(hours * HOUR), time.monotonic()) if hours else None
    return resolve_sweep(request, Path(out), budget)


def estimate_hours(study):
    return cost.estimate_study_cost(study, plan_experiments(study), Hardware(1, 0)).seconds / HOUR


@pytest.mark.parametrize("hours", [2, 8, 30])
def test_budget_is_spent_and_not_exceeded(photos, hours):
    study, choice = resolve_compare(photos, hours)
    assert 0.75 * hours < estimate_hours(study) <= hours
    assert ("unlabelled_limit" in choice.settings) == (hours < 30)
    assert choice.format_note() in study.notes
    layers = {str(origin): settings for settings, origin in study.list_setting_layers()}
    assert layers[f"budget of {hours}h"] == choice.settings


def test_budget_keeps_given_settings_and_counts(photos):
    study, choice = resolve_compare(photos, 8, {"image_size": 98, "unlabelled_limit": 50}, seeds=2)
    assert (study.settings["image_size"], study.settings["unlabelled_limit"], study.seeds) == (98, 50, 2)
    assert {*choice.settings, *choice.counts} == {"frozen", "frozen_views", "trials"}
    assert 6 < estimate_hours(study) <= 8


def test_budget_chooses_adapters_only_if_they_fit(photos):
    frozen_study, _ = resolve_compare(photos, 1000, gpus=1)
    assert frozen_study.settings["frozen"] and "probe" not in frozen_study.arms
    adapted_study, choice = resolve_compare(photos, 10**5)
    assert choice.settings == {"frozen": False, "adapter": "lora", "image_size": 168}
    assert adapted_study.arms["probe"].settings["frozen"] and estimate_hours(adapted_study) <= 10**5
    assert resolve_compare(photos, 10**5, {"frozen": True})[0].settings["adapter"] == "none"


def test_short_budget_names_one_that_suffices(photos, capsys):
    options = "sweep", "compare", "--data", photos, "--set=cpus=1", "--set=gpus=0", "--budget"
    message = invoke_cli(capsys, *options, "90s", code=2)
    assert "--budget 1m30s is too short" in message and not Path("results").exists()
    suggestion = message.partition("Give --budget ")[2].split()[0]
    assert f"budget of {suggestion}: " in invoke_cli(capsys, *options, suggestion, "--dry-run")
    assert "--address" in invoke_cli(capsys, *options, "1h", "--address=auto", code=2)


def test_budget_choice_is_stored_and_cached_features_are_kept(photos, monkeypatch):
    use_serial_executor(monkeypatch)
    monkeypatch.setattr("platform.workflows.sweep.show_report", print)
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pt")
    settings = {"backbone": "test_resnet", "weights": "weights.pt", "steps": 2, "cpus": 1, "gpus": 0}
    options = {"data": photos, "settings": settings, "arms": "labels_only", "trials": 0, "seeds": 1}
    api.sweep("compare", "study", budget="3h", **options)
    first = StudyDirectory(Path("study"))
    limit = first.stored.settings["unlabelled_limit"]
    assert limit == (3 * HOUR // VIEW_SECONDS_AT_112 - 1 - TEST_COUNT) // 2 - LABELED_COUNT
    for budget in (None, "180m"):  # timed again, it would take more images, since these are cached
        assert api.sweep("compare", "study", budget=budget, **options).is_complete
        assert StudyDirectory(Path("study")).stored == first.stored
    with pytest.raises(UserError, match="planned with --budget 3h"):
        api.sweep("compare", "study", budget="4h", **options)

    settings = {"backbone": "test_resnet", "weights": str(Path("weights.pt").resolve()), "steps": 2}
    copied_photos = shutil.copytree(photos, Path("copy").resolve())
    _, choice = resolve_compare(copied_photos, 0.05, settings, out="second")
    assert choice.settings == {"image_size": 112, "frozen_views": 1, "unlabelled_limit": limit}


@pytest.mark.parametrize(
    ("max_counts", "expected_size"), [((200, 300), 168), ((50, 200), 140), ((5, 50), 112)]
)
def test_default_image_size_falls_with_the_image_count(photos, monkeypatch, max_counts, expected_size):
    assert len(find_source(str(photos)).read_listing().images) == LABELED_COUNT + UNLABELED_COUNT + TEST_COUNT
    monkeypatch.setattr(
        recipe_selection, "_MAX_IMAGE_COUNT_BY_SIZE", dict(zip((168, 140), max_counts, strict=True))
    )
    assert resolve_compare(photos)[0].settings["image_size"] == expected_size
    assert resolve_compare(photos, settings={"backbone": "resnet18"})[0].settings["image_size"] == 112


@pytest.mark.parametrize(("settings", "arm"), [({}, "fixmatch"), ({"frozen": False}, "probe")])
def test_stored_study_keeps_its_image_size(photos, monkeypatch, settings, arm):
    def get_image_size():
        experiments = plan_experiments(resolve_compare(photos, settings=settings)[0])
        return next(each for each in experiments if each.arm == arm).default.settings.image_size

    assert get_image_size() == 168
    with monkeypatch.context() as patch:
        patch.setattr(recipe_selection, "_MAX_IMAGE_COUNT_BY_SIZE", {})  # as in release 0.1.0
        document = resolve_compare(photos, settings=settings)[0].model_dump(exclude_none=True)
    Path("study").mkdir()
    Path("study/manifest.json").write_text('{"format": 1, "data": {}}')
    Path("study/study.yaml").write_text(yaml.safe_dump(document | {"recipe": None}))
    assert get_image_size() == 112
    with pytest.raises(UserError, match="planned without --budget"):
        resolve_compare(photos, 8, settings)
