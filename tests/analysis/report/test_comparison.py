import pandas as pd
import pytest

from analysis.results.files import StudyError
from platform.report import report
from platform.workflows.report import show_comparison
from search_spaces.errors import UserError
from tests.support.synthetic_studies import edit_rows, write_study


def replace_text(path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def test_comparison_pairs_arms_by_name(reported_study, study_directory, tmp_path):
    edit_rows(
        study_directory / "results.csv",
        lambda rows: rows.assign(accuracy=rows["accuracy"] + 10 + rows["seed"]),
    )
    replace_text(study_directory / "study.yaml", "steps: 600", "steps: 1200")
    page = show_comparison([reported_study, study_directory], tmp_path / "out")
    differences = pd.read_csv(tmp_path / "out" / "differences.csv")
    assert list(differences["Difference [95% interval]: mean"]) == pytest.approx([11.5] * 4)
    assert set(differences["Verdict"]) == {"better"}
    assert "| steps | 600 | 1200 |" in (tmp_path / "out" / "changes.md").read_text(encoding="utf-8")
    assert "significantly better than in" in page.read_text(encoding="utf-8")


def test_comparison_pairs_new_arm_with_first_reference(reported_study, tmp_path):
    other = write_study(tmp_path / "other", arms={"new": {"gain": 20}}, seeds=2)
    show_comparison([reported_study, other], tmp_path / "out")
    [row] = pd.read_csv(tmp_path / "out" / "differences.csv").to_numpy()
    assert list(row[:3]) == ["other", "new", "Self-training"]


def test_comparison_distinguishes_equal_directory_names(tmp_path):
    directories = [write_study(tmp_path / parent / "study", seeds=1) for parent in "ab"]
    assert "a/study and b/study" in show_comparison(directories, tmp_path / "out").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: replace_text(f / "manifest.json", "fingerprint", "another"), "their data differ"),
        (
            lambda f: replace_text(f / "results.csv", ",002,", ",other,"),
            "splits of Labels only differ at seed 2",
        ),
        (
            lambda f: edit_rows(f / "results.csv", lambda rows: rows.assign(seed=rows.seed + 9)),
            "no finished seed",
        ),
        (lambda f: edit_rows(f / "results.csv", lambda rows: rows[:0]), "no finished seed"),
    ],
)
def test_comparison_rejects_unpairable_studies(reported_study, study_directory, tmp_path, change, message):
    change(study_directory)
    with pytest.raises(StudyError, match=message):
        show_comparison([reported_study, study_directory], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_report_rejects_out_for_one_directory(reported_study, tmp_path):
    with pytest.raises(UserError, match="--out is for comparing"):
        report([reported_study], out=tmp_path)


def test_comparison_rejects_invalid_arguments(reported_study, study_directory, tmp_path):
    with pytest.raises(StudyError, match="each given once"):
        show_comparison([reported_study, reported_study], tmp_path / "out")
    with pytest.raises(UserError, match="own report"):
        show_comparison([reported_study, study_directory], study_directory / "report")
    with pytest.raises(UserError, match=r"results\.csv"):
        show_comparison([reported_study, study_directory], study_directory / "results.csv")
    with_axes = write_study(tmp_path / "axes", seeds=1, axes={"labels": {"4": {}}})
    with pytest.raises(StudyError, match="no values in common"):
        show_comparison([reported_study, with_axes], tmp_path / "out")
