import pytest
import torch

from methods.cafa import pair_samples, scale_to_unit_mean
from tests.support.methods import StubBackbone, build_method, create_batch
from tests.support.runs import create_trainer


def pair_sequentially(labels, logits):
    confidence, predicted = logits.max(1)
    order = list(range(len(logits)))
    for i, label in enumerate(labels):
        if predicted[i] != label and label in predicted[i:]:
            j = i + int((confidence * (predicted == label))[i:].argmax())
            order[i], order[j] = order[j], order[i]
    return order


def test_pair_samples_matches_sequential_swaps():
    torch.manual_seed(0)
    for size in (1, 5, 9, 12):
        labels, logits = torch.randint(4, (size,)), torch.randn(12, 4) - 0.5
        assert pair_samples(labels, logits).tolist() == pair_sequentially(labels, logits)


def test_scale_to_unit_mean_maps_equal_values_to_one():
    assert scale_to_unit_mean(torch.zeros(3)).tolist() == [1, 1, 1]


def build_small_cafa(values=None, labeled=4, unlabeled=6):
    torch.manual_seed(0)
    values = {"steps": 10} | (values or {})
    labels = torch.arange(labeled) % 3
    method, _ = build_method(
        "cafa", 3, values, lambda: StubBackbone(5, torch.nn.Linear(5, 5), linear_head=True), labels=labels
    )
    method.clock.step.fill_(9)
    views = {name: torch.randn(unlabeled, 5) for name in method.own_views()}
    return method, create_batch(labels, labelled=torch.randn(labeled, 5), **views)


@pytest.mark.parametrize(("labeled", "unlabeled"), [(4, 6), (6, 4)])
def test_cafa_adaptation_uses_previous_weights(labeled, unlabeled):
    method, batch = build_small_cafa(labeled=labeled, unlabeled=unlabeled)
    first = method(batch)
    assert first.losses["adversarial"] == 0
    assert torch.equal(method.pool_weights[:unlabeled], first.targets.weight)
    assert method(batch).losses["adversarial"] > 0


def test_cafa_weights_consistency_per_image():
    method, batch = build_small_cafa({"second_view": True})
    outcome = method(batch)
    first, second = (method.classifier(batch.views[name]).softmax(1) for name in ("weak", "second"))
    assert torch.allclose(outcome.targets.target, first)  # probabilities, before calibration starts
    expected = (outcome.targets.weight @ (first - second).square()).sum() / first.numel()
    assert torch.allclose(outcome.losses["unlabelled"], expected)


def test_cafa_discriminator_rate_does_not_scale_backbone_gradient():
    gradients = []
    for rate in (1, 0.2):
        method, batch = build_small_cafa({"discriminator_rate": rate})
        method(batch)
        losses = method(batch).losses
        losses["separation"].backward()
        assert method.classifier.backbone.body.weight.grad is None
        losses["adversarial"].backward()
        layers = method.classifier.backbone.body, method.adversary[0], method.separator[0]
        gradients.append([layer.weight.grad for layer in layers])
    for factor, full, slowed in zip((1, 0.2, 0.2), *gradients, strict=True):
        assert full.any() and torch.allclose(factor * full, slowed, atol=1e-7)


def test_cafa_prediction_shift_does_not_modify_network():
    run = create_trainer("cafa")
    network = run.method.classifier
    before = [value.clone() for value in network.state_dict().values()]
    assert (
        run.method.compute_prediction_shift(run.loader.load_batch(0, run.method.views).views["weak"]).max()
        > 0
    )
    assert all(map(torch.equal, before, network.state_dict().values()))
    assert network.training and all(weight.grad is None for weight in network.parameters())
