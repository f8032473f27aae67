"""How LaplaceNet and SSWPL label the pool."""

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F

import methods.sswpl
from methods.core.method import MethodConfigError
from methods.families.pool_labeling import NO_PSEUDO_LABEL
from methods.ops import label_propagation
from methods.ops.contrastive_losses import compute_instance_loss
from methods.sswpl import cluster_k_means, sample_measures, solve_transport
from tests.support.methods import build_method, create_batch


def sample_class_features(classes):
    return F.normalize(torch.eye(4)[classes] + 0.05 * torch.rand(len(classes), 4))


@pytest.mark.parametrize("name", ["laplacenet", "sswpl"])
def test_label_pool_is_independent_of_chunk_size(name, monkeypatch):
    monkeypatch.setattr(label_propagation, "_CHUNK", 100)
    monkeypatch.setattr(methods.sswpl, "_CHUNK", 100)
    labels = torch.tensor([2, 0, 1, 2])
    truth = labels.repeat(8)
    method, _ = build_method(name, 3, {"neighbours": 6})
    assert torch.equal(
        method.label_pool(sample_class_features(labels), labels, sample_class_features(truth)), truth
    )


def test_laplacenet_gives_unreachable_image_no_target():
    labels, truth = torch.arange(3), torch.arange(4).repeat(6)
    method, _ = build_method("laplacenet", 3, {"neighbours": 4}, unlabelled_size=len(truth))
    method.pool_labels.copy_(
        method.label_pool(sample_class_features(labels), labels, sample_class_features(truth))
    )
    assert torch.equal(method.pool_labels, truth.masked_fill(truth == 3, NO_PSEUDO_LABEL))
    targets = method.get_pool_targets(create_batch(labels, unlabelled_index=range(4)))
    assert targets.weight.tolist() == targets.probabilities.sum(1).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "setting", "value"), [("laplacenet", "neighbours", 103), ("sswpl", "pretraining", 0.9)]
)
def test_pool_labeling_rejects_invalid_setting(name, setting, value):
    with pytest.raises(MethodConfigError, match=f"{name}.{setting}"):
        build_method(name, 3, {setting: value})


def test_solve_transport_approaches_optimal_assignment_and_ignores_padding():
    cost, mass = torch.rand(5, 5), torch.full((5,), 0.2)
    plan = solve_transport(cost, mass, mass, 0.01, 2000)
    torch.testing.assert_close(torch.stack([plan.sum(0), plan.sum(1)]), mass.expand(2, 5), atol=1e-3, rtol=0)
    np.testing.assert_array_equal(plan.argmax(1), linear_sum_assignment(cost)[1])
    padded = solve_transport(
        F.pad(cost, (0, 1, 0, 2), value=50), F.pad(mass, (0, 2)), F.pad(mass, (0, 1)), 0.01, 2000
    )
    torch.testing.assert_close(padded, F.pad(plan, (0, 1, 0, 2)))


def test_solve_transport_is_zero_for_empty_cluster():
    assert not solve_transport(torch.rand(3, 2), torch.zeros(3), torch.full((2,), 0.5), 0.05, 10).any()


def test_cluster_k_means_reseeds_empty_cluster():
    truth = torch.arange(3).repeat(5)
    centers = torch.cat([torch.eye(4)[:2], torch.full((1, 4), -9.0)])
    assert torch.equal(cluster_k_means(sample_class_features(truth), centers, 5), truth)


def test_sample_measures_separates_groups():
    groups = torch.tensor([2, 0, 2, 2, 2])
    points, mass = sample_measures(groups[:, None], groups, 4, max_size=2)
    assert mass.tolist() == [[1, 0], [0, 0], [0.5, 0.5], [0, 0]]
    assert points[mass > 0].flatten().tolist() == [0, 2, 2]


def test_instance_loss_matches_simclr():
    pairs = F.normalize(torch.randn(6, 2, 4), dim=2)
    stacked = pairs.flatten(0, 1)
    logits = (stacked @ stacked.T / 0.5).fill_diagonal_(-torch.inf)
    torch.testing.assert_close(
        compute_instance_loss(pairs[None], 0.5), F.cross_entropy(logits, torch.arange(12) ^ 1)
    )
