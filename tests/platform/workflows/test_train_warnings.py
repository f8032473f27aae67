"""`train` prints the cautions that a report would give for its run."""

import pandas as pd
import pytest

from analysis.results.runs import RunRecord
from analysis.text.anomalies import detect_run_anomalies
from tests.support.commands import invoke_cli

COLLAPSE_WARNING = "Predictions collapsed onto a few classes in {}."


@pytest.mark.parametrize(("method", "reads_unlabeled_images"), [("fixmatch", True), ("labels_only", False)])
def test_train_reports_collapse_and_unreached_images(tmp_path, capsys, method, reads_unlabeled_images):
    settings = ["--set=steps=2", "--set=evaluations=1", "--set=learning_rate=1e-9"]
    output = invoke_cli(capsys, "train", "--method", method, *settings, "--out", tmp_path)
    predicted_counts = pd.read_parquet(tmp_path / "classes.parquet")["predicted"]
    assert predicted_counts.max() > 0.8 * predicted_counts.sum()
    assert f"Caution: {COLLAPSE_WARNING.format('this run')}" in output
    [unlabeled_count] = pd.read_csv(tmp_path / "results.csv")["unlabelled_images"]
    assert (f"at most 96 of the {unlabeled_count:,} unlabeled images" in output) == reads_unlabeled_images


@pytest.mark.parametrize(("predicted", "expected"), [([100, 0], True), ([96, 4], False)])
def test_detect_run_anomalies_finds_one_predicted_class_in_imbalanced_data(predicted, expected):
    classes = pd.DataFrame({"test": [95, 5], "predicted": predicted, "accuracy": [100, 20 * predicted[1]]})
    assert (
        COLLAPSE_WARNING in detect_run_anomalies(RunRecord(classes, pd.DataFrame(), {}), "", 0)
    ) == expected
