"""Label files over a data directory: their syntax, and the splits and folds that they must not change."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest

from platform.data.dataset import clear_data_caches, load_dataset, load_stored_images
from platform.data.splits import create_fold_splits, create_split
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings
from tests.platform.data.sources.test_user_files import (
    SMALL_RUN_ASSIGNMENTS,
    prepare_run,
    write_partly_labeled_digits,
)
from tests.support.commands import invoke_cli, read_rows


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Per digit d: train/d/d-{0..5}.png, unlabeled/d-{6..9}.png and test/d/d-{10,11}.png."""
    root = write_partly_labeled_digits(tmp_path_factory.mktemp("photos"), labels=6, unlabeled_count=4, test=2)
    shutil.copy(root / "test/0/0-10.png", root / "unlabeled/=copy.png")
    return root


def write_labels(path, labels):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "guess"), *((*row, "test") for row in labels.items())])
    return str(path)


def load_round(data, *label_files, seed=0, **values):
    """Return each path's class, the paths of the split and of its folds by role, and the notes."""
    clear_data_caches()
    defaults = {"labels_per_class": "all", "validation_per_class": 0, "folds": 3, "unlabelled": "rest"}
    settings = RunSettings(data=str(data), label_files=list(label_files) or None, **defaults | values)
    dataset, paths = load_dataset(settings), np.array(load_stored_images(settings).paths)
    split = create_split(dataset, settings, seed)
    partitions = [
        {role: set(paths[getattr(each, role)]) for role in ("labeled", "unlabeled", "validation", "test")}
        for each in (split, *create_fold_splits(dataset, split, 3, seed))
    ]
    classes = {
        path: dataset.class_names[label]
        for path, label in zip(paths, dataset.labels, strict=True)
        if label >= 0
    }
    return classes, partitions, " ".join(dataset.notes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("values", [{}, {"validation_per_class": 2}, {"labels_per_class": 3}])
def test_label_file_adds_training_images_and_moves_no_held_out_image(photos, tmp_path, seed, values):
    added = {"unlabeled/0-6.png": "0", "unlabeled/1-7.png": "1", "unlabeled/1-8.png": "1"}
    corrected = {"train/2/2-0.png": "0", "train/0/0-3.png": "1"}
    file = write_labels(tmp_path / "labels.csv", added | corrected | {"unlabeled/2-6.png": ""})
    old_classes, old_partitions, _ = load_round(photos, seed=seed, **values)
    classes, partitions, _ = load_round(photos, file, seed=seed, **values)
    assert classes == old_classes | added | corrected
    for old, new in zip(old_partitions, partitions, strict=True):
        assert (new["validation"], new["test"]) == (old["validation"], old["test"])
        revealed = corrected.keys() & old_partitions[0]["unlabeled"]  # labels_per_class had hidden them
        assert new["labeled"] == old["labeled"] | added.keys() | revealed
        assert new["unlabeled"] == old["unlabeled"] - new["labeled"]


def test_label_file_scores_a_new_class_only_on_its_first_labels(photos, tmp_path):
    first = {f"unlabeled/2-{number}.png": "'=new" for number in (6, 7, 8)}
    files = [write_labels(tmp_path / "1.csv", first)]
    files.append(write_labels(tmp_path / "2.csv", {"unlabeled/2-9.png": "'=new", "unlabeled/2-6.png": "1"}))
    base, round_1, round_2 = (load_round(photos, *files[:count]) for count in range(3))
    assert [round_2[0][f"unlabeled/2-{number}.png"] for number in (6, 7, 9)] == ["1", "=new", "=new"]
    for before, after, later in zip(base[1][1:], round_1[1][1:], round_2[1][1:], strict=True):
        assert before["test"] < after["test"] == later["test"] and len(after["test"] & first.keys()) == 1


def test_label_file_cannot_put_test_images_in_training_and_reports_their_corrections(photos, tmp_path):
    file = write_labels(
        tmp_path / "labels.csv", {"'unlabeled/x": "", "unlabeled/=copy.png": "1", "test/2/2-11.png": "0"}
    )
    classes, partitions, notes = load_round(photos, file)
    assert partitions == load_round(photos)[1] and classes["test/0/0-10.png"] == "1"
    assert "2, such as test/0/0-10.png, test/2/2-11.png" in notes.partition("corrects test")[2]


def test_label_files_supply_all_labels_of_a_flat_directory(photos, tmp_path):
    flat = shutil.copytree(photos / "unlabeled", tmp_path / "flat")
    first = {f"{digit}-{number}.png": name for digit, name in enumerate("ab") for number in (6, 7, 8)}
    files = [write_labels(tmp_path / "1.csv", first), write_labels(tmp_path / "2.csv", {"./=copy.png": "a"})]
    round_1, round_2 = (load_round(flat, *files[:count])[1][1:] for count in (1, 2))
    assert set.union(*(fold["test"] for fold in round_1)) == first.keys()
    assert [fold["test"] for fold in round_1] == [fold["test"] for fold in round_2]
    assert all("=copy.png" in fold["labeled"] for fold in round_2)
    with pytest.raises(UserError, match="--labels"):
        prepare_run(flat)


def test_label_file_keeps_the_protocol_of_the_first_round(tmp_path):
    data = write_partly_labeled_digits(tmp_path / "data", labels=10, unlabeled_count=2, test=2)
    file = write_labels(tmp_path / "labels.csv", {"unlabeled/0-9.png": "rare", "unlabeled/1-9.png": "1"})
    old, (_, dataset, new) = prepare_run(data)[2], prepare_run(data, f"label_files={file}")
    assert len(old.validation) == 6 and np.array_equal(old.validation, new.validation)
    assert dataset.class_names == ["0", "1", "2", "rare"]
    assert set(np.flatnonzero(dataset.overlay.is_from_file)) == set(new.labeled) - set(old.labeled)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffsep=;\r\nPath;LABEL;guess\r\n"
        "unlabeled\\0-6.png; 0\0 ;train\r\n;;\r\nunlabeled/1-6.png;1;test\r\n",
        "label\tpath\n0.0\tUnlabeled/0-6.PNG\n01\t{root}/unlabeled/1-6.png\nunlabeled\tunlabeled/2-6.png",
    ],
)
def test_label_file_reads_equally_after_a_spreadsheet_saved_it(photos, tmp_path, text):
    (tmp_path / "saved.csv").write_text(text.format(root=photos), newline="")
    clean = write_labels(tmp_path / "clean.csv", {"unlabeled/0-6.png": "0", "unlabeled/1-6.png": "1"})
    assert load_round(photos, str(tmp_path / "saved.csv"))[:2] == load_round(photos, clean)[:2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"unlabeled/0-6.png": ""}, "has no label in its column label"),
        ({"0-6.png": "0"}, "line 2: the data has no image '0-6.png'"),
        ({"unlabeled/0-6.png": "0", "./unlabeled/0-6.png": "1"}, "lines 2 and 3: one image has the labels"),
        ({"unlabeled/0-6.png": "?"}, "line 2: the label '\\?' can be a new class"),
        ({"unlabeled/0-6.png": "Fox", "unlabeled/0-7.png": "fox"}, "line 3: are 'Fox' and 'fox' one class"),
        ({"test/0/0-10.png": "fox"}, "No labeled image of class 'fox'"),
    ],
)
def test_label_file_is_rejected_with_its_cause(photos, tmp_path, labels, message):
    with pytest.raises(UserError, match=message):
        load_round(photos, write_labels(tmp_path / "labels.csv", labels))


def test_train_learns_the_class_of_a_label_file_and_stores_the_file(photos, tmp_path, capsys):
    file = write_labels(tmp_path / "new.csv", {f"unlabeled/2-{number}.png": "<b>" for number in (6, 7)})
    options = [
        "--data",
        photos,
        *(f"--set={text}" for text in SMALL_RUN_ASSIGNMENTS),
        "--out",
        tmp_path / "run",
    ]
    assert "New classes: <b>" in invoke_cli(capsys, "train", *options, "--labels", file)
    classes = pd.read_parquet(tmp_path / "run/classes.parquet")
    assert classes[["name", "labelled"]].to_numpy().tolist() == [["0", 6], ["1", 6], ["2", 6], ["<b>", 2]]
    assert read_rows(tmp_path / "run/labels/1/new.csv") == read_rows(tmp_path / "new.csv")
    assert "Error" in invoke_cli(capsys, "train", "--labels", file, "--out", tmp_path / "digits", code=2)
