"""A study directory and model in format 1, which every release must open. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from platform import api
from platform.data.sources.builtin import digits
from tests.support.commands import invoke_cli, read_rows

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "fixtures/format_1"


@pytest.fixture
def study_directory(tmp_path):
    return shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "study")


def test_format_1_study_loads_and_needs_no_runs(study_directory, capsys):
    assert "0 runs to do" in invoke_cli(
        capsys, "sweep", study_directory / "study.yaml", "--out", study_directory
    )
    for table in ("results.csv", "trials.csv"):
        assert read_rows(study_directory / table) == read_rows(FORMAT_1_DIRECTORY / table)
    results = api.load(study_directory)
    assert list(results.runs["status"]) == ["ok"] * 4 and len(results.trials) == 4
    assert {"results", "matthew", "choices"} <= results.tables.keys()


def test_format_1_model_reproduces_its_predictions(study_directory, tmp_path, capsys):
    run = study_directory / json.loads((study_directory / "manifest.json").read_text())["model"]["run"]
    expected, images = pd.read_parquet(run / "predictions.parquet")[:100], digits.load_plain().images
    (tmp_path / "images").mkdir()
    for image_index in expected["image"]:
        Image.fromarray(images[image_index]).save(tmp_path / f"images/{image_index:04}.png")
    invoke_cli(capsys, "predict", study_directory, tmp_path / "images", "--out", tmp_path / "answers.csv")
    predictions = pd.read_csv(tmp_path / "answers.csv")
    assert list(predictions["label"]) == list(expected["predicted"])
    assert list(predictions["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-3)
