"""`suggest`, and the way of its CSV file back into training."""

import base64
import csv
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from platform import api
from platform.labeling import suggestion
from platform.models.serialization import load_model
from platform.models.small_cnn import SmallCNN
from tests.support.commands import invoke_cli, write_digit_directory
from tests.support.labeling_page import enter_labels, open_checked_tab, save_csv
from tests.support.trained_models import train_model

CLASS_NAMES = ("007", "<b>", "=1+1")
DISTINCT_COUNT = 18


def write_weights(path, seed):
    torch.manual_seed(seed)
    save_file(SmallCNN(3).state_dict(), path)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Per class: 8 labeled, 6 unlabeled and 3 test images. `unlabeled/` also has 3 copies and a bad file."""
    root = write_digit_directory(tmp_path_factory.mktemp("suggest") / "photos", CLASS_NAMES, train=14, test=3)
    (unlabeled := root / "unlabeled").mkdir()
    for label, name in enumerate(CLASS_NAMES):
        for number in range(8, 14):
            (root / f"train/{name}/{label}-{number}.png").rename(unlabeled / f"{label}-{number}.png")
    for index, path in enumerate(["train/007/0-0.png", "test/007/0-14.png", "unlabeled/1-8.png"]):
        shutil.copy(root / path, unlabeled / f"copy-{index}.png")
    (unlabeled / "empty.png").touch()
    write_weights(root.parent / "weights.safetensors", 0)
    return root


@pytest.fixture(scope="module")
def embedding_settings(photos):
    return {"backbone": "small_cnn", "weights": str(photos.parent / "weights.safetensors"), "image_size": 16}


@pytest.fixture(scope="module")
def frozen_run(photos, embedding_settings):
    return train_model(photos, photos.parent / "frozen", **embedding_settings, frozen=True, neck=0, folds=2)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_guesses_match_predict(run_directory, photos, rows):
    api.write_predictions(run_directory, photos / "unlabeled", "predictions.csv")
    predictions = {Path(row["path"]): row for row in read_table("predictions.csv")}
    for row in rows:
        expected = predictions[photos / row["path"]]
        assert (row["label"], row["guess"]) == ("", expected["label"])
        assert float(row["confidence"]) == pytest.approx(float(expected["confidence"]), abs=2e-4)


def test_suggest_lists_each_distinct_unlabeled_image_once_from_cached_features(frozen_run, photos, capsys):
    output = invoke_cli(capsys, "suggest", frozen_run, "--count=99", "--out=new/next.csv")
    assert "UHerding" in output and "Embedding" not in output and Path("new/next.html").is_file()
    rows = read_table("new/next.csv")
    expected = [f"unlabeled/{label}-{number}.png" for label in range(3) for number in range(8, 14)]
    assert sorted(row["path"] for row in rows) == sorted(expected)
    assert_guesses_match_predict(frozen_run, photos, rows)
    assert read_table(api.suggest(frozen_run, count=4)) == rows[:4]


def test_suggest_uses_fine_tuned_model_and_skips_validation_groups(photos, capsys):
    """Every labeled image shares its group with one unlabeled image."""
    with Path("data.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "group"])
        for label, name in enumerate("abc"):
            for number in range(6):
                labeled_path = photos / f"train/{CLASS_NAMES[label]}/{label}-{number}.png"
                writer.writerow([labeled_path, name, group := f"{name}{number}"])
                writer.writerow([photos / f"unlabeled/{label}-{number + 8}.png", "", group])
    run_directory = train_model("data.csv", Path("run"), validation_per_class=2, folds=2, steps=5)
    rows = read_table(api.suggest(run_directory, count=99))
    assert len(rows) == DISTINCT_COUNT - 3 * 2 and "MaxHerding" in capsys.readouterr().out
    assert_guesses_match_predict(
        run_directory, photos, [row | {"path": Path(row["path"]).resolve()} for row in rows]
    )


def test_suggest_uses_stored_encoder_after_weights_file_changed(frozen_run, photos):
    run_directory = shutil.copytree(frozen_run, Path("run"))
    write_weights(other_weights := Path("other.safetensors").resolve(), 1)
    config = run_directory / "config.yaml"
    config.write_text(config.read_text().replace(load_model(frozen_run).settings.weights, str(other_weights)))
    assert_guesses_match_predict(frozen_run, photos, read_table(api.suggest(run_directory, count=5)))


def test_suggest_excludes_images_of_label_files_and_finds_moved_data(frozen_run, photos, capsys):
    Path("labels.csv").write_text("path,label\nunlabeled/copy-2.png,new\nunlabeled/0-8.png,\n")
    run_directory = shutil.copytree(frozen_run, Path("run"))
    config = run_directory / "config.yaml"
    config.write_text(config.read_text().replace(str(photos), str(photos.with_name("moved"))))
    assert "with --data" in invoke_cli(capsys, "suggest", run_directory, code=2)
    output = invoke_cli(capsys, "suggest", run_directory, "--data", photos, "--labels=labels.csv")
    assert f"--data {photos} --labels {Path('labels.csv').resolve()} --labels SAVED.csv" in output
    paths = {row["path"] for row in read_table("suggestions-1.csv")}
    assert len(paths) == DISTINCT_COUNT - 1 and "unlabeled/1-8.png" not in paths


def test_suggest_guesses_nearest_class_mean_without_model(embedding_settings):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        for number, directory in enumerate([name, "unlabeled", "unlabeled"]):
            Path("colors", directory).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(100, size=(16, 16, 3)) + 150 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(f"colors/{directory}/{name}-{number}.png")
    rows = read_table(api.suggest("colors", settings=embedding_settings))
    assert [row["guess"] for row in rows] == [Path(row["path"]).stem[:-2] for row in rows]
    assert [row["confidence"] for row in rows] == [""] * 6


def test_suggest_samples_large_unlabeled_set(frozen_run, monkeypatch, capsys):
    monkeypatch.setattr(suggestion, "SAMPLE_SIZE", 6)
    assert "3 of 18 distinct unlabeled images by UHerding, from a random sample of 6" in invoke_cli(
        capsys, "suggest", frozen_run, "--count=3"
    )
    assert len(read_table(api.suggest(frozen_run, count=10))) == 10


def test_suggest_thumbnails_keep_aspect_ratio_and_scale_intensity(embedding_settings):
    Path("scans").mkdir()
    levels = np.tile(np.linspace(0, 4095, 800), (400, 1)).astype(np.uint16)
    Image.fromarray(levels).save("scans/wide.tif")
    page = api.suggest("scans", settings=embedding_settings).with_suffix(".html").read_text(encoding="utf-8")
    (encoded,) = re.findall(r'"data:image/jpeg;base64,([^"]+)"', page)
    thumbnail = np.array(Image.open(io.BytesIO(base64.b64decode(encoded))))
    assert thumbnail.shape == (160, 320, 3)
    assert thumbnail[80, [0, 160, -1], 0] == pytest.approx([0, 128, 255], abs=3)


def test_suggest_replaces_no_file(frozen_run, capsys):
    first, second = (api.suggest(frozen_run, count=count) for count in (1, 2))
    assert [len(read_table(path)) for path in (first, second)] == [1, 2]
    second.unlink()  # its page may still hold labels
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for path in (first, second):
        assert "may hold labels" in invoke_cli(capsys, "suggest", frozen_run, "--out", path, code=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["RUN", "--count=0"], "--count must be at least 1"),
        (["RUN", "--out=next.html"], "does not end in .csv"),
        (["RUN", "--set=image_size=32"], "takes --set for cpus, gpus only"),
        (["RUN", "--labels=missing.csv"], "missing.csv"),
        (["RUN", "--data=digits"], "no images of yours"),
        (["nowhere"], "does not exist"),
        (["PHOTOS", "--set=steps=1"], "got steps"),
        (["PHOTOS", "--set=backbone=resnet_18"], "resnet18"),
        (["PHOTOS", "--data=PHOTOS"], "is neither"),
        (["PHOTOS/train"], "has no unlabeled image"),
    ],
)
def test_suggest_rejects_invalid_arguments(frozen_run, photos, arguments, expected, capsys):
    arguments = [text.replace("RUN", str(frozen_run)).replace("PHOTOS", str(photos)) for text in arguments]
    assert expected in invoke_cli(capsys, "suggest", *arguments, code=2)
    assert not any(Path().iterdir())


@pytest.mark.slow
def test_labels_from_page_train_a_model_without_moving_images(photos, embedding_settings, tmp_path):
    names = ["=1+1", "<b>", "-2", " =a", 'a;"b",c', "é", "007", "'x", os.fsdecode(b"latin-\xe9"), "z"]
    (flat := tmp_path / "flat").mkdir()
    for name, path in zip(names, sorted(photos.glob("unlabeled/[01]-*")), strict=False):
        shutil.copy(path, flat / f"{name}.png")
    csv_path = api.suggest(flat, count=10, settings=embedding_settings)
    labels = ["=1+1", "<b>", "007", 'café; "x"', "-1"] * 2
    with open_checked_tab() as tab:
        tab.goto(csv_path.with_suffix(".html").resolve().as_uri())
        assert tab.evaluate("[...document.images].filter((image) => image.naturalWidth).length") == 10
        enter_labels(tab, *labels[:4])
        tab.reload()
        enter_labels(tab, *labels[4:])
        saved_path = save_csv(tab, tmp_path / "downloads")
    for number in (8, 9):
        shutil.copy(photos / f"unlabeled/2-{number}.png", flat)
    settings = embedding_settings | {"frozen": True, "steps": 5}
    run = api.train("labels_only", "run", data=flat, labels=saved_path, settings=settings)
    assert sorted(load_model(Path("run")).class_names) == sorted(set(labels)) and run.status == "ok"
    saved_path.unlink()  # the run has a copy
    assert {row["path"] for row in read_table(api.suggest("run"))} == {"2-8.png", "2-9.png"}
