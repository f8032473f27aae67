"""The built-in metrics against their definitions, and the registration of a plug-in's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platform.metrics.registry import BUILT_IN_METRICS, compute_metrics, register_metric


def compute_reference_metrics(labels, probabilities):
    predicted, confidence = probabilities.argmax(1), probabilities.max(1)
    f1_scores, areas = [], []
    for label in set(labels):
        is_positive = labels == label
        true_positives = np.sum(is_positive & (predicted == label))
        f1_scores.append(2 * true_positives / (is_positive.sum() + np.sum(predicted == label)))
        if not is_positive.all():
            areas.append(
                np.mean(probabilities[is_positive, label, None] > probabilities[~is_positive, label])
            )
    ranks = (probabilities > probabilities[np.arange(len(labels)), labels, None]).sum(1)
    bins, gaps = np.ceil(15 * confidence), (predicted == labels) - confidence
    return {
        "macro_f1": np.mean(f1_scores),
        "top5_accuracy": np.mean(ranks < 5),
        "calibration_error": sum(abs(gaps[bins == index].sum()) for index in set(bins)) / len(labels),
    } | ({"auroc": np.mean(areas)} if areas else {})


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(num_classes=st.integers(2, 9), sample_count=st.integers(1, 40), present_count=st.integers(1, 9))
def test_metrics_match_definitions_with_absent_classes(num_classes, sample_count, present_count):
    rng = np.random.default_rng([num_classes, sample_count, present_count])
    labels = rng.choice(rng.permutation(num_classes)[:present_count], sample_count)
    probabilities = rng.dirichlet(np.ones(num_classes), sample_count)
    actual, expected = (
        compute_metrics(labels, probabilities),
        compute_reference_metrics(labels, probabilities),
    )
    assert ("auroc" in actual) == (len(set(labels)) > 1)
    assert {name: actual[name] / 100 for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("num_classes", [2, 5, 6])
def test_metrics_of_perfect_predictions(num_classes):
    labels = np.arange(num_classes)
    actual = compute_metrics(labels, np.eye(num_classes, dtype=np.float32))
    expected = dict.fromkeys(BUILT_IN_METRICS, 100) | {"calibration_error": 0}
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_register_metric_requires_direction_and_unused_name():
    def seed(labels, probabilities):
        return 0

    with pytest.raises(TypeError, match="higher_is_better"):
        register_metric(seed)
    with pytest.raises(TypeError, match="higher_is_better"):
        register_metric(label="Seed")
    with pytest.raises(ValueError, match="already has a column 'seed'"):
        register_metric(higher_is_better=True)(seed)
    with pytest.raises(ValueError, match="<lambda>"):
        register_metric(higher_is_better=True)(lambda labels, probabilities: 0)
