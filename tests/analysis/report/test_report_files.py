"""What a report's files disclose, and which existing files they may replace."""

import json

import pytest
import yaml

from analysis.results.loading import load_study
from analysis.text.path_redaction import remove_directories
from platform.report import report
from search_spaces.errors import UserError
from tests.support.synthetic_studies import edit_rows, write_own_data_study

SMALL = {"seeds": 2, "points": 1, "images": 10, "classes": 3}


def write_study_with_paths(directory, home, weights_directory="a"):
    """Write a study with a path under `home` in every field that can hold one."""
    status = f"failed: FileNotFoundError: No such file: '{home}/cache dir/images.npy'"
    write_own_data_study(directory, statuses={("full", 1): status}, **SMALL)
    plan = yaml.safe_load((directory / "study.yaml").read_bytes())
    plan["settings"] |= {"data": f"{home}/scans", "weights": f"{home}/{weights_directory}/encoder.pth"}
    plan |= {"plugins": [f"{home}/my_method.py"], "notes": [f"Read {home}/scans/labels.csv as a table."]}
    (directory / "study.yaml").write_text(yaml.safe_dump(plan))
    manifest = json.loads((directory / "manifest.json").read_bytes())
    manifest["data_notes"] = [f"{home}/other/broken.png cannot be read."]
    (directory / "manifest.json").write_text(json.dumps(manifest))
    edit_rows(directory / "runs/refit/mistakes.parquet", lambda rows: rows.assign(path=f"{home}/scans/7.png"))
    return directory


def read_all_files(directory):
    return "".join(path.read_text(encoding="utf-8") for path in directory.iterdir())


@pytest.mark.parametrize("home", ["/home/lovelace", "/mnt/Ada lovelace/my data"])
def test_reports_hold_no_absolute_path(tmp_path, home):
    studies = [write_study_with_paths(tmp_path / name, home, name) for name in "ab"]
    report(studies[:1])
    report(studies, out=tmp_path / "comparison")
    single, comparison = map(read_all_files, (studies[0] / "report", tmp_path / "comparison"))
    for text in (single, comparison):
        assert "lovelace" not in text and str(tmp_path) not in text
    names = ["data=scans", "weights=encoder.pth", "labels.csv", "broken.png", "images.npy", ">7.png<"]
    assert [name for name in names if name not in single] == []
    assert "| weights | a/encoder.pth | b/encoder.pth |" in comparison


@pytest.mark.parametrize("text", ["https://host/a/b.pth", "train/cat/1.png", "a / b / c", "1/2 and/or 3/4"])
def test_remove_directories_keeps_other_slashes(reported_study, text):
    assert remove_directories(text, load_study(reported_study)) == text


def test_report_without_images_embeds_and_names_none(tmp_path):
    write_own_data_study(tmp_path, pictures=True, **SMALL)
    for images in (True, False):
        report([tmp_path], images=images)
        page = (tmp_path / "report/index.html").read_text(encoding="utf-8").partition("<footer>")[0]
        assert [text in page for text in ("<img", "data:image/png", "test/class 0/")] == [images] * 3
        assert "Confusion matrix" in page
    assert not list(tmp_path.glob("report/*/"))


def test_edited_table_is_backed_up_and_the_report_rewritten(tmp_path, capsys):
    report([write_own_data_study(tmp_path, **SMALL)])
    table = tmp_path / "report/results.tex"
    expected = table.read_bytes()
    table.write_text("my caption")
    report([tmp_path])
    assert table.read_bytes() == expected
    assert (tmp_path / "report/backup-1/results.tex").read_text() == "my caption"
    assert "backup-1" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["index.html", "differences.tex"])
def test_comparison_refuses_to_replace_a_users_file(tmp_path, name):
    studies = [write_own_data_study(tmp_path / study, **SMALL) for study in "ab"]
    (paper := tmp_path / "paper").mkdir()
    (paper / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        report(studies, out=paper)
    assert {path.name: path.read_text() for path in paper.iterdir()} == {name: "mine"}
