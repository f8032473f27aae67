import copy
from types import SimpleNamespace

import pytest
import torch

from methods.darp import match_totals, truncate_columns
from methods.ops.pool_prior import PoolPrior
from tests.support.methods import build_method, create_batch
from tests.support.runs import create_trainer, have_same_weights, train_to_end


def create_random_logits(rows, classes, scale=1.0):
    return scale * torch.randn(rows, classes, generator=torch.Generator().manual_seed(0))


def test_darp_refinement_starts_late_matches_prior_and_preserves_bank():
    values = {"steps": 100, "darp.iterations": 200}
    method, _ = build_method("fixmatch+darp", 3, values, labels=torch.tensor([0, 1, 1, 1, 2, 2]))
    logits = create_random_logits(60, 3)

    def compute_targets(first_index=0):
        index = first_index + torch.arange(60)
        batch = create_batch([0], index, labelled=logits[:1], weak=logits, strong=logits)
        return method(batch).targets.probabilities

    compute_targets()
    method.before_step(30, pool=None)
    assert torch.equal(compute_targets(), logits.softmax(1))
    method.before_step(40, pool=None)
    assert compute_targets().sum(0).tolist() == pytest.approx([10, 30, 20], abs=0.05)
    assert torch.equal(method.attached["darp"].bank[:60], logits.softmax(1))
    assert torch.equal(compute_targets(first_index=40)[20:], logits[20:].softmax(1))  # images not seen before


@pytest.mark.parametrize("totals", [[20, 20, 20], [0, 1, 59]])
def test_match_totals_handles_one_hot_rows_and_empty_class(totals):
    totals = torch.tensor(totals).double()
    for bank in (create_random_logits(60, 3, scale=100).softmax(1), torch.eye(3)[[0] * 60]):
        refined = match_totals(truncate_columns(bank.double(), totals, keep=2), totals, iterations=10)
        assert torch.allclose(refined.sum(1), torch.ones(60).double())
        assert (refined.sum(0) - totals).abs().sum() < (bank.sum(0) - totals).abs().sum()


def create_prior(sizes):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return PoolPrior(build_method("fixmatch", len(sizes), labels=labels)[0].task)


def update_prior(prior, labeled, unlabeled):
    logits = {"labelled": labeled.log(), "unlabelled": unlabeled.log()}
    prior.before_step(prior.interval, SimpleNamespace(apply=lambda model, stream: logits[stream]))


def test_pool_prior_ignores_held_out_and_pseudo_labeled_images():
    prior = create_prior([1, 4, 30])
    logits = create_random_logits(37, 3).requires_grad_()
    prior.compute_loss(create_batch([*prior.labels, 0, 1], labelled=logits)).backward()
    trained = logits.grad.any(1)
    assert prior.labels[prior.held_out].bincount().tolist() == [1, 2, 10]
    assert trained.tolist() == [True, *(~prior.held_out[1:]).tolist(), False, False]


def test_pool_prior_inverts_confusion_matrix_or_falls_back():
    prior = create_prior([8, 2])
    by_class = torch.tensor([[0.9, 0.1], [0.3, 0.7]])
    update_prior(prior, by_class[prior.labels], torch.tensor([[0.2, 0.8]]))  # would need a negative count
    assert prior.accepted == 0 and 0 <= prior.value[0] < 0.05
    update_prior(prior, by_class[prior.labels], by_class[[0, 1, 1, 1]])
    update_prior(prior, by_class[prior.labels], by_class[[0, 1]])
    update_prior(prior, torch.full((10, 2), 0.5), by_class)  # singular
    assert prior.accepted == 2
    assert prior.value.tolist() == pytest.approx([0.375, 0.625], abs=1e-5)


def test_darp_reuses_prior_estimate_of_base():
    method, _ = build_method("remixmatch_star+darp", 3, {"darp.prior": "estimated"})
    darp = method.attached["darp"]
    assert darp.pool_prior is None and darp.get_expected_sizes(method) is method.pool_prior.value


@pytest.mark.slow
def test_darp_with_estimated_prior_resumes_exactly():
    values = {"darp.prior": "estimated", "steps": 60, "threshold": 0.2}
    uninterrupted = create_trainer("fixmatch+darp", values)
    (state,) = [
        copy.deepcopy(uninterrupted.state_dict()) for _ in uninterrupted.train() if uninterrupted.step == 33
    ]
    resumed = create_trainer("fixmatch+darp", values)
    resumed.load_state_dict(state)
    assert have_same_weights(train_to_end(resumed), uninterrupted)
