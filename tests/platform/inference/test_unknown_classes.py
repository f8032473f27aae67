"""Unknown classes from training to `predict`, with such images in the unlabeled set."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

from platform.common.hardware import Hardware
from platform.data.dataset import Dataset
from platform.models.serialization import MODEL_FILE, load_model, pop_novelty_detector
from platform.training.execute import execute_run
from tests.support.commands import invoke_cli, write_digit_directory
from tests.support.runs import NullCallback, create_config
from tests.support.trained_models import CLASS_NAMES, train_model

OLD_MODEL = next((Path(__file__).parents[2] / "fixtures/format_1").rglob(MODEL_FILE)).parent


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds `run`, cross-validated on 20 labels, and `data`, whose unlabeled images include noise."""
    root = tmp_path_factory.mktemp("unknown")
    data = write_digit_directory(root / "data", CLASS_NAMES, train=5, test=10)
    shutil.move(data / "test", root / "known")
    (data / "unlabelled").mkdir()
    for index, path in enumerate(sorted((root / "known").glob("*/*"))):
        shutil.copy(path, data / f"unlabelled/digit{index}.png")
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(8, 8, 8), dtype=np.uint8)):
        Image.fromarray(pixels).save(data / f"unlabelled/noise{index}.png")
    train_model(data, root / "run", validation_per_class=0, folds=2)
    return root


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_predict_agrees_with_stored_scores_of_unlabeled_images(root, capsys):
    output = invoke_cli(capsys, "predict", root / "run", root / "data/unlabelled")
    actual, stored = (
        table.set_index(table["path"].map(lambda path: Path(path).name)).sort_index()
        for table in (pd.read_csv("predictions.csv"), pd.read_parquet(root / "run/unlabeled.parquet"))
    )
    assert len(actual) == 48 and actual["unknown"].equals(stored["unknown"])
    np.testing.assert_allclose(
        actual[["novelty", "confidence"]], stored[["novelty", "confidence"]], atol=2e-4
    )
    assert f"Flagged as unknown: {stored['unknown'].sum()}." in output
    assert "up to 5% of known-class images" in output and "set on 20 held-out images" in output


def test_false_alarm_rate_moves_threshold(root, capsys):
    flagged_counts = []
    for rate in (1, 60):
        output = invoke_cli(capsys, "predict", root / "run", root / "known", f"--false-alarm-rate={rate}")
        flagged_counts.append(pd.read_csv("predictions.csv")["unknown"].sum())
        assert ("a rate of 1% needs 99" in output) == (rate == 1)
    assert flagged_counts[0] < flagged_counts[1]
    for rate in ("0", "100", "nan"):
        arguments = root / "run", root / "known", f"--false-alarm-rate={rate}"
        assert "is a percentage" in invoke_cli(capsys, "predict", *arguments, code=2)


def test_predict_probabilities_writes_every_class(root, capsys):
    invoke_cli(capsys, "predict", root / "run", root / "known", "--probabilities")
    table = pd.read_csv("predictions.csv")
    probabilities = table.filter(like="probability.")
    assert list(probabilities) == [f"probability.{name}" for name in load_model(root / "run").class_names]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    np.testing.assert_allclose(probabilities.max(axis=1), table["confidence"], atol=1e-4)


def test_predict_omits_novelty_for_model_of_earlier_release(root, capsys):
    assert "no novelty score" in invoke_cli(capsys, "predict", OLD_MODEL, root / "known")
    assert not {"novelty", "unknown"} & set(pd.read_csv("predictions.csv"))
    arguments = OLD_MODEL, root / "known", "--false-alarm-rate=1"
    assert "predates" in invoke_cli(capsys, "predict", *arguments, code=2)


def test_novelty_detects_class_that_self_training_absorbs():
    """Frozen features in four clusters, of which the last has no label and is nearest to the first."""
    rng, clusters = np.random.default_rng(0), np.arange(400) % 4
    centers = np.eye(16)[:4]
    centers[3] += 0.7 * centers[0]
    features = (centers[clusters, None] + rng.normal(0, 0.08, (400, 2, 16))).astype(np.float32)
    labels, indices = np.where(clusters < 3, clusters, -1), np.arange(400)
    test = indices[360:][clusters[360:] < 3]
    dataset = Dataset(
        list("abc"), features, labels, indices[:360], test, features.mean((0, 1)).tolist(), [1], ""
    )
    values = {
        "data": "clusters",
        "frozen": True,
        "labels_per_class": 7,
        "validation_per_class": 0,
        "folds": 3,
    }
    config = create_config(
        "fixmatch", values | {"neck": 16, "steps": 80, "threshold": 0.5, "passes": "joint"}
    )

    def train_on(dataset):
        result = execute_run(config, dataset, Hardware(1, 0), NullCallback(), is_final=True)
        assert result.status == "ok", result.traceback
        return result, pop_novelty_detector(safetensors.torch.load(result.files[MODEL_FILE]))

    result, detector = train_on(dataset)
    rows = pd.DataFrame(result.unlabeled_predictions)
    is_unknown = clusters[rows["image"]] == 3
    assert rows["confidence"][is_unknown].median() > 0.8
    assert rows["unknown"][is_unknown].all() and rows["unknown"][~is_unknown].mean() < 0.2
    assert len(detector.held_out_scores) == 21

    # The test images reach neither the class means nor the threshold.
    changed_features = features.copy()
    changed_features[test] *= -1
    changed = replace(dataset, images=changed_features)
    torch.testing.assert_close(train_on(changed)[1].state_dict(), detector.state_dict(), rtol=0, atol=0)
