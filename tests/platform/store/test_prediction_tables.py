import io

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score

from platform.store.prediction_tables import create_prediction_frame, serialize_table
from platform.store.run_directory import write_run
from platform.training.evaluation import Predictions
from tests.support.runs import create_config, execute_config


def test_stored_probabilities_are_accurate_in_about_two_bytes_each():
    logits = 4 * torch.randn(1000, 100, generator=torch.Generator().manual_seed(0))
    predictions = Predictions(np.arange(1000), np.zeros(1000, dtype=int), logits)
    content = serialize_table(create_prediction_frame({"probabilities": predictions.probabilities}))
    actual = np.stack(pd.read_parquet(io.BytesIO(content))["probabilities"])
    assert len(content) < 2.3 * logits.numel()
    np.testing.assert_allclose(actual, logits.softmax(1), rtol=3e-3)
    np.testing.assert_allclose(actual.sum(1), 1, atol=1e-6)
    assert np.array_equal(actual.argmax(1), logits.argmax(1))


def test_result_columns_can_be_recomputed_from_stored_probabilities(tmp_path):
    config = create_config("fixmatch")
    write_run(tmp_path, "fixmatch", {}, config, execute_config(config), {})
    row, rows = (
        pd.read_csv(tmp_path / "results.csv").iloc[0],
        pd.read_parquet(tmp_path / "predictions.parquet"),
    )
    expected = {
        "auroc": roc_auc_score(rows["label"], np.stack(rows["probabilities"]), multi_class="ovr"),
        "macro_f1": f1_score(rows["label"], rows["predicted"], average="macro"),
    }
    assert {name: row[name] / 100 for name in expected} == pytest.approx(expected, abs=1e-6)
