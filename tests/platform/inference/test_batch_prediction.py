import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from platform.inference.batch_prediction import write_predictions
from platform.inference.predictor import Predictor
from platform.models.serialization import load_model
from tests.support.commands import invoke_cli, read_rows, run_command
from tests.support.trained_models import CLASS_NAMES, read_reported_results, train_on_digits


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    return train_on_digits(tmp_path_factory.mktemp("trained"))


@pytest.fixture
def run_directory(trained_run, tmp_path, monkeypatch):
    """The trained run, with three images in `photos` in the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, image in zip("abc", sorted(trained_run[1].glob("007/*")), strict=False):
        shutil.copy(image, f"photos/{name}.png")
    return trained_run[0]


@pytest.mark.slow
def test_predict_reproduces_reported_accuracy_in_new_process(trained_run, tmp_path):
    run_directory, test_directory = trained_run
    run_command("predict", run_directory, test_directory, "--out", "new/labels.csv", cwd=tmp_path)
    table = pd.read_csv(tmp_path / "new/labels.csv", dtype={"label": str}, keep_default_na=False)
    assert list(table.columns) == ["path", "label", "confidence", "novelty", "unknown"]
    assert set(table["label"]) == {"007", "'=1+1", "NA", "café; <b>"}
    labels = {
        Path(path): label.removeprefix("'") for path, label in zip(table["path"], table["label"], strict=True)
    }
    accuracy, expected = read_reported_results(run_directory)
    assert {path.name: label for path, label in labels.items()} == expected
    assert 100 * np.mean([path.parent.name == label for path, label in labels.items()]) == pytest.approx(
        accuracy
    )


@pytest.mark.slow
def test_batch_prediction_imports_neither_pandas_nor_scipy():
    script = (
        "import sys, platform.inference.batch_prediction; assert not {'pandas', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("temperature", [None, 3.0])
def test_write_predictions_calibrates_or_marks_confidence(run_directory, temperature, capsys):
    model = dataclasses.replace(load_model(run_directory), temperature=temperature)
    write_predictions(model, Path("photos/a.png"), Path("out.csv"))
    (row,) = read_rows("out.csv")
    image = torch.tensor(np.array(Image.open("photos/a.png"))) / 255
    unnormalized = (model.network(image.expand(1, model.channels, -1, -1))[0] / (temperature or 1)).exp()
    assert float(row["confidence"]) == pytest.approx(float(unnormalized.max() / unnormalized.sum()), abs=1e-4)
    assert row["label"].removeprefix("'") == sorted(CLASS_NAMES)[unnormalized.argmax()]
    assert row.get("calibration") == (None if temperature else "uncalibrated")
    assert ("uncalibrated" in capsys.readouterr().out) == (temperature is None)


def test_predict_reports_and_skips_unreadable_files(run_directory, capsys):
    Path("photos/b.png").write_bytes(Path("photos/b.png").read_bytes()[:60])
    for name in ("empty.JPG", "notes.txt", "._a.png", "Thumbs.db"):
        Path("photos", name).touch()
    Path("photos/gone.png").symlink_to("nowhere")
    Image.new("1", (16000, 16000)).save("photos/huge.png")
    output = invoke_cli(capsys, "predict", run_directory, "photos")
    assert [row["path"] for row in read_rows("predictions.csv")] == ["photos/a.png", "photos/c.png"]
    assert all(
        name in output
        for name in ("b.png", "empty.JPG", "gone.png", "huge.png", "1 .txt", "unreadable images: 4")
    )


def test_predict_escapes_file_names_as_valid_paths(run_directory, capsys, monkeypatch):
    names = ["=1+1.png", "-2.png", 'a;=1+1,"b"\n.png', "é 1.PNG", os.fsdecode(b"latin-\xe9.png")]
    monkeypatch.chdir("photos")
    for name in names:
        shutil.copy("a.png", name)
    invoke_cli(capsys, "predict", run_directory, ".")
    paths = list(pd.read_csv("predictions.csv", encoding_errors="surrogateescape", dtype=object)["path"])
    assert {Path(path).name for path in paths} == {*names, "a.png", "b.png", "c.png"}
    assert not [path for path in paths if path[0] in "=-" or not Path(path).exists()]


def test_predict_overwrites_only_unmodified_output(run_directory, capsys):
    invoke_cli(capsys, "predict", run_directory, "photos")
    invoke_cli(capsys, "predict", run_directory, "photos/a.png")
    assert len(read_rows("predictions.csv")) == 1
    for user_content in ("path,label\na.png,cat\n", "path,label,confidence\na.png,corrected,0.5\n"):
        Path("predictions.csv").write_text(user_content)
        assert "Choose another --out" in invoke_cli(capsys, "predict", run_directory, "photos", code=2)
        assert Path("predictions.csv").read_text() == user_content


def test_predict_keeps_previous_output_on_interrupt(run_directory, capsys, monkeypatch):
    invoke_cli(capsys, "predict", run_directory, "photos")
    original_classify = Predictor.classify_images

    def classify_then_interrupt(self, sources):
        yield next(original_classify(self, sources))
        raise KeyboardInterrupt

    monkeypatch.setattr(Predictor, "classify_images", classify_then_interrupt)
    invoke_cli(capsys, "predict", run_directory, "photos", code=130)
    assert len(read_rows("predictions.csv")) == 3
    assert {path.name for path in Path().iterdir()} == {"photos", "predictions.csv"}


def test_classify_images_bounds_prefetching(run_directory):
    indices, image = itertools.count(), np.zeros((16, 16), np.uint8)
    results = Predictor(load_model(run_directory)).classify_images((index, image) for index in indices)
    assert [key for key, _ in itertools.islice(results, 600)] == list(range(600))
    assert next(indices) <= 256 * (3 + 8)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["photos", "photos"], "holds no model"),
        (["RUN", "nowhere"], "no file or directory nowhere"),
        (["RUN", "RUN"], "holds no images"),
        (["RUN", "RUN/config.yaml"], "could be read"),
        (["RUN", "photos", "--out", "photos/a.png"], "does not end in .csv"),
        (["RUN", "photos", "--out", "photos/a.png/out.csv"], "cannot be written"),
        (["RUN", "photos", "--plugin", "lost.py"], "lost.py cannot be read"),
    ],
)
def test_predict_rejects_invalid_arguments(run_directory, arguments, expected, capsys):
    assert expected in invoke_cli(
        capsys, "predict", *(a.replace("RUN", str(run_directory)) for a in arguments), code=2
    )
    assert [path.name for path in Path().iterdir()] == ["photos"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_predict_uses_the_gpu(run_directory, capsys):
    assert "on cuda" in invoke_cli(capsys, "predict", run_directory, "photos")
