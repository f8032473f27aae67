import numpy as np
import pandas as pd
import pytest

from analysis.results.loading import load_study
from analysis.results.runs import WORST_QUALITY, WORST_QUANTITY, WORST_RECALL, CellRuns, read_run
from analysis.statistics import matthew_effect
from tests.support.synthetic_studies import ARMS, edit_rows, write_study


def compute_slopes(study_directory):
    gains = matthew_effect.compute_class_gains(CellRuns(load_study(study_directory).cells[0]))
    return {arm.name: slope.mean for arm, slope in matthew_effect.estimate_slopes(gains).items()}


def test_measures_skip_class_without_test_images():
    classes = pd.DataFrame(
        {"accuracy": [100, 0, np.nan, 50], "test": [10, 10, 0, 20], "predicted": [28, 2, 0, 10]}
    )
    assert matthew_effect.compute_worst_class_mean(classes) == 0
    assert matthew_effect.compute_class_deviation(classes) == pytest.approx(np.sqrt(5000 / 3))
    assert matthew_effect.count_collapsed_classes(classes) == 1
    assert matthew_effect.compute_imbalance_ratio(classes) == pytest.approx(14)
    assert matthew_effect.compute_imbalance_ratio(classes.assign(predicted=[30, 0, 0, 10])) == np.inf


def test_slopes_recover_simulated_values(reported_study):
    expected = {name: arm["slope"] for name, arm in ARMS.items() if name != "plain"}
    assert compute_slopes(reported_study) == pytest.approx(expected, abs=0.12)


def test_slope_is_unbiased_by_noise(tmp_path):
    """For classes that differ only by noise, a regressor from the same seed would give -1."""
    write_study(tmp_path, arms={"plain": {"gain": 0}, "self": {"gain": 0}}, classes=300, points=1, trials=0)
    rng = np.random.default_rng(0)
    for path in sorted(tmp_path.glob("runs/*/classes.parquet")):
        edit_rows(path, lambda rows: rows.assign(accuracy=rng.normal(50, 10, len(rows))))
    assert compute_slopes(tmp_path)["self"] == pytest.approx(0, abs=0.25)


def test_slope_requires_two_seeds(tmp_path):
    assert compute_slopes(write_study(tmp_path, seeds=1)) == {}


def test_worst_class_curves_rerank_and_weight_by_image_count(tmp_path):
    rising = np.arange(10.0) * 10
    curves = {
        "validation.recall": [rising, rising[::-1]],
        "pseudo.class_quantity": [[10, 30, *[90] * 8], [*[90] * 8, 0, 0]],
        "pseudo.class_quality": [[100, 0, *[90] * 8], [*[90] * 8, np.nan, np.nan]],
    }
    rows = [
        (step, name, class_index, float(value))
        for name, by_step in curves.items()
        for step, values in zip((10, 20), by_step, strict=True)
        for class_index, value in enumerate(values)
    ]
    pd.DataFrame(rows[::-1], columns=["step", "curve", "class", "value"]).to_parquet(
        tmp_path / "curves.parquet"
    )
    columns = dict.fromkeys(["name", "labelled", "test", "accuracy", "predicted"], 1)
    classes = pd.DataFrame({"class": range(10), "unlabelled": [300, *[100] * 9], **columns})
    classes.to_parquet(tmp_path / "classes.parquet", index=False)

    run = read_run(tmp_path)
    assert run.curves[WORST_RECALL].to_dict() == {10: 5, 20: 5}
    assert run.curves[WORST_QUANTITY].to_dict() == {10: 15, 20: 0}  # 30 of 300 images and 30 of 100.
    np.testing.assert_array_equal(run.curves[WORST_QUALITY], [50, np.nan])
    np.testing.assert_array_equal(run.last_by_class["validation.recall"], rising[::-1])
