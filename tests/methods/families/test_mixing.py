import pytest
import torch

from methods.core.method import AddOn
from methods.core.settings import PartSettings
from methods.ops.mixup import apply_mixup, sample_beta
from methods.remixmatch import rotate_randomly
from tests.support.methods import build_method, create_batch
from tests.support.runs import create_trainer, get_curve, train_to_end


@pytest.mark.parametrize("alpha", [0.01, 0.5, 4])
def test_sample_beta_has_symmetric_beta_moments(alpha):
    draws = sample_beta(alpha, torch.device("cpu"), (20_000,))
    assert draws.mean() == pytest.approx(0.5, abs=0.01)
    assert draws.var() == pytest.approx(1 / (4 * (2 * alpha + 1)), rel=0.05)


@pytest.mark.parametrize("folded", [True, False])
def test_apply_mixup_uses_one_ratio_and_permutation(folded):
    images, diagonal_ratios = torch.rand(9, 2, 3, 3), []
    for _ in range(20):
        mixed, mixing_matrix = apply_mixup(images, torch.eye(9), alpha=1, folded=folded)
        torch.testing.assert_close(mixed.flatten(1), mixing_matrix @ images.flatten(1))
        torch.testing.assert_close(mixing_matrix.sum(0), torch.ones(9))
        diagonal_ratios.append(mixing_matrix.diagonal().min())
    assert (min(diagonal_ratios) >= 0.5) == folded


def test_rotate_randomly_returns_matching_labels():
    images = torch.rand(32, 3, 5, 5)
    rotated, rotations = rotate_randomly(images)
    assert set(rotations.tolist()) == {0, 1, 2, 3}
    for image, result, rotation in zip(images, rotated, rotations.tolist(), strict=True):
        assert torch.equal(result, image.rot90(rotation, (1, 2)))


class RecordingAddOn(AddOn):
    def refine(self, probabilities, batch):
        self.received = probabilities
        return probabilities.flip(1)

    def class_weights(self, weights, stream):
        return torch.full((3,), 2.0 if stream == "labelled" else 3.0)


def run_remixmatch_step(method):
    torch.manual_seed(1)
    method.clock.step.fill_(method.clock.steps)
    views = {name: torch.randn(4, 3) for name in method.views}
    return method(create_batch([0, 1, 2, 2], **views))


def test_remixmatch_refines_its_aligned_sharpened_targets_and_does_not_sharpen_again():
    plain, changed = (build_method("remixmatch", 3, {"rotation_weight": 0})[0] for _ in range(2))
    changed.attached["add_on"] = add_on = RecordingAddOn(PartSettings(), changed)
    before, after = run_remixmatch_step(plain), run_remixmatch_step(changed)
    assert torch.equal(add_on.received, before.targets.target)
    assert torch.equal(after.targets.target, before.targets.target.flip(1))


def test_remixmatch_weights_only_its_mixed_losses_by_class():
    plain, changed = (build_method("remixmatch", 3, {"rotation_weight": 0})[0] for _ in range(2))
    changed.attached["add_on"] = add_on = RecordingAddOn(PartSettings(), changed)
    add_on.refine = lambda probabilities, batch: probabilities
    before, after = run_remixmatch_step(plain).losses, run_remixmatch_step(changed).losses
    ratios = {name: float(after[name] / before[name]) for name in before}
    assert ratios == pytest.approx({"labelled": 2, "unlabelled": 3, "unmixed": 1})


def test_remixmatch_restarts_with_a_new_head_and_mean():
    method, _ = build_method("remixmatch", 3, {"rotation_weight": 0, "running_mean": "window"})
    run_remixmatch_step(method)
    head = method.rotation_head
    assert method.mean_prediction.count == 1
    method.restart()
    assert method.mean_prediction.count == 0 and method.rotation_head is not head


def test_remixmatch_star_aligns_a_new_network_to_the_estimate():
    run = create_trainer("remixmatch_star", {"steps": 2})
    method, training = run.method, run.train()
    next(training)
    estimator, estimate = method.classifier, torch.arange(1, 11) / 55
    method.pool_prior.value.copy_(estimate)
    method.pool_prior.accepted.fill_(1)
    next(training)
    assert method.classifier is not estimator and torch.equal(method.prior, estimate)
    assert get_curve(run, "remixmatch_star.fallback") == [0]


def test_remixmatch_star_logs_fallback_to_labeled_distribution():
    run = train_to_end(
        create_trainer("remixmatch_star", {"steps": 2, "labels_per_class": 20, "imbalance": -10})
    )
    torch.testing.assert_close(run.method.prior, run.method.task.labels.bincount() / len(run.split.labeled))
    assert get_curve(run, "remixmatch_star.fallback") == [1]


@pytest.mark.slow
def test_remixmatch_star_estimates_reversed_distribution():
    values = {"labels_per_class": 40, "imbalance": 4, "unlabelled_imbalance": -10, "unlabelled": "rest"}
    run = create_trainer("remixmatch_star", values | {"steps": 400, "estimation": 0.75, "labelled_batch": 32})
    labeled = run.method.prior.clone()
    next(None for _ in run.train() if run.method.clock.stage == 1)
    truth = torch.from_numpy(run.dataset.labels[run.split.unlabeled]).bincount() / len(run.split.unlabeled)
    assert (run.method.prior - truth).abs().sum() < 0.5 * (labeled - truth).abs().sum()
