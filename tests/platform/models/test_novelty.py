"""The novelty score against its definition, and the false-alarm rate of its threshold."""

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.preprocessing import normalize

from platform.models.novelty import NoveltyDetector


def create_detector(held_out_scores):
    return NoveltyDetector(*3 * [torch.empty(0)], held_out_scores)


@pytest.mark.parametrize(("label_count", "feature_dim"), [(12, 30), (60, 8)])
def test_novelty_is_cosine_distance_under_shrunk_covariance(label_count, feature_dim):
    rng, labels = np.random.default_rng(0), 2 * (np.arange(label_count) % 3)  # classes 1 and 3 are absent
    features, queries, (center,) = (rng.normal(size=(count, feature_dim)) for count in (label_count, 20, 1))
    normalized = normalize(features - center)
    residuals = normalized - np.stack([normalized[labels == label].mean(0) for label in labels])
    scatter = residuals.T @ residuals
    shrunk = scatter + np.trace(scatter) / np.linalg.matrix_rank(residuals) * np.eye(feature_dim)
    whitening = np.linalg.inv(scipy.linalg.sqrtm(shrunk))
    means = normalize([normalize(normalized[labels == label] @ whitening).mean(0) for label in set(labels)])
    expected = 1 - (normalize((queries - center) @ whitening) @ means.T).max(1)

    features, queries, center = (torch.tensor(x, dtype=torch.float32) for x in (features, queries, center))
    detector = NoveltyDetector.fit_labeled_features(features, torch.tensor(labels), center)
    np.testing.assert_allclose(detector(queries), expected, atol=1e-5)


def test_novelty_is_defined_with_one_label_per_class():
    detector = NoveltyDetector.fit_labeled_features(torch.eye(3)[:2], torch.arange(2), torch.zeros(3))
    assert detector(torch.eye(3)).tolist() == pytest.approx([0, 0, 1])


@pytest.mark.parametrize(
    ("held_out_count", "requested", "stated", "expected"),
    [(40, 5, 5, 200 / 41), (19, 5, 5, 5), (38, 5, 5, 100 / 39), (9, 5, 10, 10), (99, 20, 20, 20)],
)
def test_threshold_has_stated_false_alarm_rate(held_out_count, requested, stated, expected):
    """A uniform score exceeds the threshold t with probability 1 − t."""
    scores = torch.rand(1000, held_out_count, generator=torch.Generator().manual_seed(0))
    values, rates = np.transpose([create_detector(row).compute_threshold(requested) for row in scores])
    assert set(rates) == {stated}
    assert 100 * (1 - values.mean()) == pytest.approx(expected, rel=0.1)
