import numpy as np
import pytest
from scipy.spatial.distance import cdist

from platform.labeling import herding
from platform.labeling.herding import compute_uncertainty, normalize_features, select_by_herding


def select_by_definition(candidates, labeled, count, weights):
    """Greedily maximize the weighted coverage, which is recomputed for every possible selection."""

    def compute_coverage(indices):
        distances = cdist(np.concatenate([labeled, candidates[indices]]), candidates, "sqeuclidean")
        return weights @ np.exp(-distances).max(0)

    selected = []
    for _ in range(count):
        remaining = set(range(len(candidates))) - set(selected)
        selected.append(max(remaining, key=lambda index: compute_coverage([*selected, index])))
    return selected


@pytest.mark.parametrize("labeled_count", [0, 1, 9])
@pytest.mark.parametrize("seed", range(3))
def test_select_by_herding_equals_plain_greedy_selection(seed, labeled_count, monkeypatch):
    monkeypatch.setattr(herding, "_KERNEL_BLOCK_VALUES", 200)
    rng = np.random.default_rng(seed)
    features = normalize_features(rng.normal(3, 1, (50 + labeled_count, 4)))
    arguments = features[:50], features[50:], 15, rng.random(50)
    assert select_by_herding(*arguments) == select_by_definition(*arguments)


def test_select_by_herding_covers_unlabeled_clusters_largest_first():
    clusters = np.repeat(np.arange(4), [40, 5, 20, 10])
    noise = np.random.default_rng(0).normal(0, 0.05, (len(clusters), 8))
    features = normalize_features((np.eye(8)[clusters] + noise).astype(np.float32))
    assert clusters[1:][select_by_herding(features[1:], features[:1], 3)].tolist() == [2, 3, 1]


def test_select_by_herding_returns_each_of_identical_features_once():
    features = normalize_features(np.ones((4, 3), np.float32))
    assert sorted(select_by_herding(features, features[:0], 9)) == [0, 1, 2, 3]


def test_compute_uncertainty_is_one_minus_margin():
    probabilities = np.array([[0.1, 0.6, 0.3], [0.5, 0, 0.5], [0, 1, 0]])
    assert compute_uncertainty(probabilities) == pytest.approx([0.7, 1, 1e-6])
