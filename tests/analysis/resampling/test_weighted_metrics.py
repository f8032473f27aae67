import numpy as np
import pandas as pd
import pytest

from analysis.resampling.weighted_metrics import compute_weighted_scores
from analysis.results.metrics import describe_metric
from platform.metrics.registry import BUILT_IN_METRICS, get_metric


@pytest.mark.parametrize("metric", BUILT_IN_METRICS)
def test_weighted_scores_equal_training_metric_on_repeated_rows(metric):
    """The data has tied probabilities, a class in one block only, and a class without labels."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 7, 80)
    probabilities = rng.dirichlet(np.ones(8), 80) + 0.2 * np.eye(8)[labels] * (labels > 0)[:, None]
    probabilities[60:] = probabilities[:20]
    probabilities = (probabilities / probabilities.sum(axis=1, keepdims=True)).astype(np.float32)
    blocks = np.where(labels == 3, 9, rng.integers(0, 9, 80))
    rows = pd.DataFrame({"label": labels, "predicted": probabilities.argmax(1)})
    rows = rows.assign(correct=rows["label"] == rows["predicted"], probabilities=list(probabilities))
    weights = np.vstack([1 - np.eye(10, dtype=int)[-2:], rng.multinomial(10, np.full(10, 0.1), 4)])

    samples = [np.arange(80).repeat(counts[blocks]) for counts in weights]
    expected = [get_metric(metric)(labels[sample], probabilities[sample]) for sample in samples]
    assert compute_weighted_scores(rows, metric, blocks, weights) == pytest.approx(expected, abs=1e-3)
    assert describe_metric(metric, {}).direction == get_metric(metric).direction
