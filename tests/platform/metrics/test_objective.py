"""The `objective` setting, and metrics from plug-ins, through the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from platform.metrics.registry import METRIC_REGISTRY
from platform.planning import plugins
from platform.store.run_provenance import Provenance
from tests.support.commands import invoke_cli
from tests.support.runs import create_config, execute_config

PLUGIN = """
import numpy as np
from platform.metrics.registry import register_metric

@register_metric(higher_is_better=False, label="Brier score")
def brier(labels, probabilities):
    probabilities[np.arange(len(labels)), labels] -= 1
    return np.square(probabilities).sum(1).mean()
"""
TRAIN = "train", "--method=labels_only", "--set=steps=10", "--out=run", "--plugin=metric.py"


@pytest.fixture(autouse=True)
def metric_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("metric.py").write_text(PLUGIN)
    yield
    for table in (METRIC_REGISTRY, plugins.PLUGIN_PATH_BY_NAME):
        table.pop("brier", None)
    plugins.LOADED_PLUGINS.pop(str(tmp_path / "metric.py"), None)


def test_plugin_metric_is_column_and_objective(capsys):
    output = invoke_cli(capsys, *TRAIN, "--set=objective=brier")
    row, rows = pd.read_csv("run/results.csv").iloc[0], pd.read_parquet("run/predictions.parquet")
    errors = np.stack(rows["probabilities"]) - np.eye(10)[rows["label"]]
    assert row["brier"] == pytest.approx(np.square(errors).sum(1).mean(), abs=1e-4)
    last_value = pd.read_parquet("run/curves.parquet").query("curve == 'validation.brier'")["value"].iloc[-1]
    assert row["validation_score"] == pytest.approx(-last_value, abs=1e-4)
    assert f"brier in validation {last_value:.4g}" in output


def test_plugin_metric_is_part_of_code_digest_only_as_objective():
    def compute_digests():
        plugins.load_plugins(["metric.py"])
        configs = (create_config("fixmatch", {"objective": name}) for name in ("accuracy", "brier"))
        return np.array([Provenance.collect([config]).code_digest for config in configs])

    before = compute_digests()
    Path("metric.py").write_text(PLUGIN.replace("np.square", "np.abs"))
    assert (compute_digests() != before).tolist() == [False, True]


def test_plugin_metric_error_is_reported_before_training(capsys):
    Path("metric.py").write_text(PLUGIN.replace(".mean()", ""))
    assert "The metric brier failed on labels (20,)" in invoke_cli(capsys, *TRAIN, code=2)
    assert not Path("run").exists()


def test_objective_is_computed_on_pooled_folds():
    values = {"objective": "calibration_error", "validation_per_class": 0, "folds": 2, "steps": 4}
    result = execute_config(create_config("labels_only", values))
    rows = result.validation_predictions
    expected = METRIC_REGISTRY["calibration_error"](rows["label"], rows["probabilities"])
    assert len(rows["label"]) == 20 and result.validation_score == -expected < 0


def test_dry_run_accepts_plugin_metric_without_running_plugin(capsys):
    study = {"plugins": ["metric.py"], "settings": {"objective": "brier"}, "report": {"metrics": ["brier"]}}
    Path("study.yaml").write_text(yaml.safe_dump(study | {"arms": {"a": {"method": "fixmatch"}}}))
    assert "metric.py" in invoke_cli(capsys, "sweep", "study.yaml", "--dry-run")
    assert "brier" not in METRIC_REGISTRY


@pytest.mark.parametrize(
    ("settings", "arm_settings", "message"),
    [
        ({"objective": "macro_f"}, {}, "macro_f1"),
        ({}, {"objective": "auroc"}, "same objective; got auroc, balanced_accuracy"),
        ({"objective": "top5_accuracy", "known_classes": 5}, {}, "always 100 with 5 classes"),
    ],
)
def test_invalid_objective_is_rejected(settings, arm_settings, message, capsys):
    arms = {"a": {"method": "labels_only"}, "b": {"method": "fixmatch", "settings": arm_settings}}
    Path("study.yaml").write_text(yaml.safe_dump({"settings": settings, "arms": arms}))
    assert message in invoke_cli(capsys, "sweep", "study.yaml", "--out=study", code=2)
