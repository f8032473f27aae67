"""`report ROUND1 ROUND2` on real studies of a directory with five labels per class."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from platform import api
from tests.support.commands import write_digit_directory
from tests.support.serial_executor import use_serial_executor

SETTINGS = {
    "recipe": "digits",
    "frozen": False,
    "steps": 6,
    "labelled_batch": 4,
    "evaluations": 1,
    "folds": 2,
}


def run_round(name, data="photos", **options):
    return api.sweep(
        "compare", name, data=data, settings=SETTINGS, arms="labels_only", seeds=1, trials=0, **options
    )


def compare_with_first_round(name):
    api.report("first", name, out=f"against-{name}")
    return pd.read_csv(f"against-{name}/rounds.csv").iloc[0]


def compute_balanced_accuracy(labels, predicted):
    return pytest.approx(100 * (labels == predicted).groupby(labels).mean().mean(), abs=0.01)


def test_report_compares_rounds_with_label_files_moved_images_and_a_new_test_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_serial_executor(monkeypatch)
    monkeypatch.setattr("platform.workflows.sweep.show_report", lambda directory: None)
    write_digit_directory(Path("source"), train=8, test=4)
    shutil.copytree("source/train", "photos")
    Path("photos/unlabeled").mkdir()
    for path in sorted(Path("photos").glob("?/?-[567].png")):
        path.rename(Path("photos/unlabeled", path.name))
    first = run_round("first").predictions

    # Two new labels, and one correction.
    Path("labels.csv").write_text("path,label\nunlabeled/0-5.png,0\nunlabeled/1-5.png,1\n2/2-0.png,1\n")
    second = run_round("second", labels="labels.csv").predictions
    row = compare_with_first_round("second")
    assert list(row[["Labels before", "Labels after", "Scored images"]]) == [15, 17, 14]
    for heading, rows in {"Before": first, "After": second}.items():
        rows = rows[rows["path"] != "2/2-0.png"]
        assert row[heading] == compute_balanced_accuracy(rows["label"], rows["predicted"])

    # Every path changes. Of the new test images, one is a re-encoded copy of a label of the first round.
    shutil.copytree("photos", "moved/train")
    Path("moved/train/unlabeled").rename("moved/unlabeled")
    shutil.copytree("source/test", "moved/test")
    Image.open("photos/0/0-0.png").convert("RGB").save("moved/test/0/copy.bmp")
    third = run_round("third", "moved").predictions
    row = compare_with_first_round("third")
    answers = api.predict("first", "source/test")
    labels = answers["path"].map(lambda path: Path(path).parent.name)
    assert len(third) == 13 and row["Scored images"] == 12
    assert row["Before"] == compute_balanced_accuracy(labels, answers["label"])
