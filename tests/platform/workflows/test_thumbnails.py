"""The label audit of a real sweep, from the stored thumbnails to the next round."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from platform import api
from tests.support.serial_executor import use_serial_executor

COLORS = {"red": (200, 40, 40), "blue": (40, 40, 200)}
SETTINGS = {"backbone": "small_cnn", "image_size": 16, "frozen": False, "gpus": 0, "folds": 2, "steps": 15}


@pytest.mark.slow
def test_audit_shows_a_wrong_label_and_its_correction_goes_back_in(tmp_path, monkeypatch):
    use_serial_executor(monkeypatch)
    rng = np.random.default_rng(0)
    images = [(f"{name}/{index}.png", color) for name, color in COLORS.items() for index in range(8)]
    for path, color in [*images, ("red/wrong.png", COLORS["blue"])]:
        (tmp_path / "photos" / path).parent.mkdir(parents=True, exist_ok=True)
        pixels = (color + rng.integers(-40, 40, (4, 4, 3))).astype(np.uint8)
        Image.fromarray(pixels).resize((16, 16)).save(tmp_path / "photos" / path)
    settings = SETTINGS | {"evaluations": 1, "labelled_batch": 16, "validation_per_class": 0}
    options = {"settings": settings, "arms": "labels_only", "seeds": 1, "trials": 0}
    api.sweep("compare", tmp_path / "round1", data=tmp_path / "photos", **options)

    audit = pd.read_csv(tmp_path / "round1/report/label_audit.csv")
    assert list(audit.loc[0, ["path", "guess", "given_label"]]) == ["red/wrong.png", "blue", "red"]
    thumbnails = pd.read_parquet(tmp_path / "round1/thumbnails.parquet").set_index("path")["picture"]
    thumbnail = np.asarray(Image.open(io.BytesIO(thumbnails["red/wrong.png"])))
    assert thumbnail.mean(axis=(0, 1)) == pytest.approx(COLORS["blue"], abs=20)

    audit[:1].assign(label="blue").to_csv(tmp_path / "corrections.csv", index=False)
    results = api.sweep(
        tmp_path / "round1/study.yaml", tmp_path / "round2", labels=tmp_path / "corrections.csv"
    )
    assert results.classes.set_index("class")["labelled"].to_dict() == {"blue": 9, "red": 8}
    assert not (tmp_path / "round2/report/label_audit.csv").exists()
