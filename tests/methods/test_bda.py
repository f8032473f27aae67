import copy

import pytest
import torch

from methods.core.network import use_eval_mode
from methods.core.outcome import Outcome
from methods.ops.discrepancies import DomainAdversary, compute_coral, compute_local_mmd, compute_mmd
from tests.support.runs import create_config, create_trainer, train_to_end

SHIFT = {"data": "digits_shift", "unlabelled_domain": 1, "validation_per_class": 1, "steps": 6}


def train_until(step, values=None, method="bda"):
    run = create_trainer(method, SHIFT | (values or {}))
    next(None for _ in run.train() if run.step == step)
    return run


def has_same_state(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def test_bda_labeler_is_phase_one_model_with_frozen_labels():
    run = train_until(3)
    labeler = copy.deepcopy(run.optimizer_state.model).eval()
    method = train_to_end(run).method
    assert has_same_state(method.pseudo_labeller(), labeler)
    assert torch.equal(method.pool_logits, run.loader.apply(labeler, "unlabelled"))


@pytest.mark.parametrize("separate", [True, False])
def test_bda_reinitializes_classifier_unless_coupled(separate):
    run = train_until(3, {"separate_labeller": separate, "learning_rate": 1e-9})
    before = next(run.method.classifier.parameters()).clone()
    after = next(train_to_end(run).method.classifier.parameters())
    assert torch.allclose(before, after, atol=1e-5) != separate


def test_bda_coupled_network_keeps_adapting_and_relabels():
    values = {"separate_labeller": False, "unlabelled_per_class": 2}  # a pass takes two steps
    run = train_until(4, values)
    first = run.method.pool_logits.clone()
    train_to_end(run)
    assert not torch.equal(first, run.method.pool_logits)
    losses = run.method(run.loader.load_batch(0, run.method.views)).losses
    assert losses.keys() == {"labelled", "adaptation", "unlabelled"}


@pytest.mark.parametrize("statistics", ["both", "unlabelled"])
def test_bda_labeler_running_statistics(statistics):
    run = train_until(1, {"labeller_statistics": statistics})
    batch, pool_alone = run.loader.load_batch(1, run.method.views), copy.deepcopy(run.method.classifier)
    run.method(batch)
    pool_alone(batch.views["weak"])
    assert has_same_state(run.method.classifier, pool_alone) == (statistics == "unlabelled")


@pytest.mark.parametrize("statistics", ["labelled", "both"])
def test_bda_phase_two_is_supervised_at_zero_unlabeled_weight(statistics):
    run = train_until(4, {"unlabelled_weight": 0, "classifier_statistics": statistics})
    supervised = create_trainer("labels_only", SHIFT).method
    supervised.classifier.load_state_dict(run.method.classifier.state_dict())
    for method in (run.method, supervised):
        method.zero_grad()
    batch = run.loader.load_batch(4, run.method.views)
    sum(run.method(batch).losses.values()).backward()
    del batch.views["weak"]
    sum(supervised(batch).losses.values()).backward()
    for actual, reference in zip(*(m.classifier.parameters() for m in (run.method, supervised)), strict=True):
        assert torch.allclose(actual.grad, reference.grad, atol=1e-6)
    assert has_same_state(run.method.classifier, supervised.classifier) == (statistics == "labelled")


def test_bda_normalizes_unlabeled_batch_separately():
    run = train_until(4)
    batch, backbone = run.loader.load_batch(4, run.method.views), run.method.classifier.backbone
    features = run.method(batch).features["weak"]
    with use_eval_mode(backbone):
        assert not torch.allclose(features, backbone(batch.views["weak"]))
    assert torch.allclose(features, backbone(batch.views["weak"]))


def test_bda_class_weights_are_enabled_independently():
    run = train_until(4)
    logits, index, weights = torch.randn(12, 10, generator=torch.manual_seed(0)), torch.arange(12), {}
    for intra, inter in ((False, False), (True, False), (False, True), (True, True)):
        method = copy.deepcopy(run.method)
        switches = {"intra_class_weights": intra, "inter_class_weights": inter}
        method.settings = method.settings.model_copy(update=switches)
        targets = method.create_targets(logits, index)
        weights[intra, inter] = targets.weight
    assert weights[False, False].eq(1).all()
    assert weights[True, False].mean() == pytest.approx(1) and weights[True, False].std() > 0
    assert torch.equal(weights[False, True], method.inter_class[targets.classes])
    assert torch.allclose(weights[True, True], weights[True, False] * weights[False, True])


def test_bda_loss_is_finite_at_zero_confidence():
    method, index = train_until(4).method, torch.arange(12)
    method.confidence_sums.zero_()
    logits = -1e4 * torch.eye(10)[method.pool_logits[index].argmax(1)]
    outcome = Outcome({}, {"weak": torch.ones(12, method.classifier.backbone.width)})
    method.add_unlabeled_loss(outcome, method.create_targets(logits, index))
    assert all(value.isfinite() for value in (outcome.losses | outcome.logs).values())


@pytest.mark.parametrize("discrepancy", ["mmd", "lmmd", "coral", "adversarial"])
def test_bda_discrepancy_has_gradient_for_both_batches(discrepancy):
    run = train_until(2, {"discrepancy": discrepancy, "labelled_batch": 20})
    batch = run.loader.load_batch(2, run.method.views)
    views = [view.requires_grad_() for view in batch.views.values()]
    losses = run.method(batch).losses
    assert "unlabelled" not in losses
    gradients = torch.autograd.grad(losses["adaptation"], views)
    assert all(gradient.abs().max() > 0 for gradient in gradients)
    train_to_end(run)


def test_discrepancy_of_equal_features_is_zero_with_finite_gradient():
    features, labels = torch.full((4, 3), 7.0, requires_grad=True), torch.zeros(4, dtype=torch.long)
    distances = torch.stack(
        [
            compute_mmd(features, features),
            compute_coral(features, features),
            compute_local_mmd(features, features, labels, torch.eye(4)),
        ]
    )
    distances.sum().backward()
    assert distances.abs().max() < 1e-6 and features.grad.isfinite().all()


def test_domain_adversary_reverses_feature_gradient():
    torch.manual_seed(0)
    adversary, labeled, unlabeled = DomainAdversary(3, 8), torch.randn(6, 3), torch.randn(5, 3)
    loss = adversary(labeled.requires_grad_(), unlabeled, torch.tensor(0.5))
    loss.backward()
    assert adversary(labeled - 0.1 * labeled.grad, unlabeled, torch.tensor(0.5)) > loss


def test_bda_is_not_pruned_before_phase_two():
    for fraction in (0.2, 0.5, 0.9):
        assert (
            fraction < create_config("bda", {"labeller_share": fraction}).component_settings["bda"].grace < 1
        )
