import pandas as pd
import pytest

from analysis.results.files import StudyError
from analysis.results.loading import load_study
from tests.support.reports import write_report
from tests.support.synthetic_studies import edit_rows, write_special_text_study


def test_load_study_rejects_other_directories(tmp_path):
    with pytest.raises(StudyError, match=r"not a study directory: it has no study\.yaml"):
        load_study(tmp_path)
    with pytest.raises(StudyError, match="no such directory"):
        load_study(tmp_path / "absent")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("manifest.json", '{"format": 2}', "format 2.*Upgrade"),
        ("manifest.json", "[]", "gives no format"),
        ("manifest.json", "{", "Cannot read .*manifest.json"),
        ("study.yaml", "arms: [", "Cannot read .*study.yaml"),
        ("study.yaml", "", "is incomplete"),
        ("results.csv", "arm,seed\n", "no column status"),
        ("results.csv", "arm,seed,status,run,split,seconds\na,one,ok,r,s,1\n", "seed must hold numbers"),
        ("results.csv", "arm,seed,status,run,split,seconds,accuracy\na,1,ok,r,s,1,high\n", "not a number"),
        ("runs/0-0-seed0/curves.parquet", "cut short", "Cannot read .*curves.parquet"),
    ],
)
def test_load_study_names_corrupt_file(study_directory, name, content, message):
    (study_directory / name).write_text(content)
    with pytest.raises(StudyError, match=message):
        write_report(study_directory)


def test_load_study_rejects_duplicate_seed(study_directory):
    edit_rows(study_directory / "results.csv", lambda rows: pd.concat([rows, rows[:1]]))
    with pytest.raises(StudyError, match="twice"):
        load_study(study_directory)


def test_load_study_keeps_names_as_strings(tmp_path):
    axes = {"labels": {"007": {}, "NA": {}}}
    study = load_study(write_special_text_study(tmp_path, "text", axes=axes, seeds=1))
    assert [cell.name for cell in study.cells] == ["labels=007", "labels=NA"]
    for cell in study.cells:
        assert [arm.name for arm in cell.finished] == ["NA", "007", "400"]
        assert all(cell.get_search_ranges(arm) for arm in cell.trials)


def test_load_study_keeps_arm_absent_from_plan(study_directory):
    edit_rows(study_directory / "results.csv", lambda rows: rows.replace({"arm": {"self": "renamed"}}))
    cell = load_study(study_directory).cells[0]
    assert "renamed" in [arm.name for arm in cell.finished]
    assert cell.reference.name == "plain"
