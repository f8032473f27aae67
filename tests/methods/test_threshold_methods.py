"""Behavior of the methods derived from FixMatch that the reference vectors do not cover."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from methods.flexmatch import LabelMemory
from tests.support.methods import StubBackbone, build_method, create_batch

NUM_CLASSES = 3


def create_random_batch(**fixed_views):
    views = {name: 4 * torch.randn(6, NUM_CLASSES) for name in ("labelled", "weak", "strong")}
    return create_batch([0, 1, 2, 0, 1, 2], **views | fixed_views)


def run_step(method, batch):
    outcome = method(batch)
    method.clock.tick()
    return outcome


@pytest.mark.parametrize("name", ["dash", "debiasmatch", "flexmatch", "freematch", "softmatch"])
def test_restart_resets_all_state(name):
    method, _ = build_method(name, NUM_CLASSES, {"steps": 10, "threshold": 0.5})
    fresh = {key: value.clone() for key, value in method.state_dict().items()}

    def is_fresh():
        return all(torch.equal(value, fresh[key]) for key, value in method.state_dict().items())

    method(create_random_batch())
    assert not is_fresh()
    method.restart()
    assert is_fresh()


def test_flexmatch_memory_with_repeated_images_matches_writing_one_at_a_time():
    memory, expected = LabelMemory(9, NUM_CLASSES), [-1] * 9
    for _ in range(20):
        index, classes, confident = (
            torch.randint(9, (12,)),
            torch.randint(NUM_CLASSES, (12,)),
            torch.rand(12) < 0.3,
        )
        memory.write_batch(index, classes, confident.float())
        for position, label in zip(index[confident], classes[confident].tolist(), strict=True):
            expected[position] = label
        assert memory.labels.tolist() == expected
        assert memory.counts.tolist() == [expected.count(label) for label in range(-1, NUM_CLASSES)]


def test_flexmatch_with_dst_takes_labels_from_the_main_head_and_trains_the_pseudo_head():
    backbone = StubBackbone(NUM_CLASSES, nn.Linear(NUM_CLASSES, NUM_CLASSES), linear_head=True)
    method, _ = build_method("flexmatch+dst", NUM_CLASSES, {"threshold": 0}, lambda: backbone)
    main, pseudo = method.classifier.head, method.attached["dst"].pseudo_head
    main.bias.data[1] = pseudo[-1].bias.data[2] = 100
    outcome = method(create_random_batch())
    assert method.memory.labels[:7].tolist() == [1] * 6 + [-1]
    outcome.losses["unlabelled"].backward(retain_graph=True)
    assert pseudo[-1].weight.grad.any() and backbone.body.weight.grad.any()
    outcome.losses["worst_case"].backward()
    assert main.weight.grad is None


def test_flexmatch_leaves_the_worst_case_loss_unmasked():
    batch, outcomes = create_random_batch(weak=torch.randn(6, NUM_CLASSES)), []
    for threshold in (0, 1):
        torch.manual_seed(0)
        method, _ = build_method("flexmatch+dst", NUM_CLASSES, {"threshold": threshold}, unlabelled_size=30)
        method.memory.write_batch(torch.arange(30), torch.arange(30) % NUM_CLASSES, torch.ones(30))
        outcomes.append(method(batch))
    everything, nothing = outcomes
    assert everything.targets.weight.all() and not nothing.targets.weight.any()
    assert everything.losses["worst_case"] == nothing.losses["worst_case"]


def test_dash_measures_initial_loss_on_labeled_images_during_warm_up():
    labeled = [torch.randn(6, NUM_CLASSES) for _ in range(12)]
    expected = sum(F.cross_entropy(logits, create_random_batch().labels) for logits in labeled[6:8]) / 2
    for _ in range(2):  # each time with other unlabeled images
        method, _ = build_method("dash", NUM_CLASSES, {"steps": 100, "warm_up": 0.08, "period": 0.5})
        outcomes = [run_step(method, create_random_batch(labelled=logits)) for logits in labeled]
        assert [outcome.losses["unlabelled"] > 0 for outcome in outcomes] == [False] * 8 + [True] * 4
        torch.testing.assert_close(method.initial_loss, expected)
        torch.testing.assert_close(outcomes[-1].logs["dash.threshold"], 1.0001 * expected)


def test_dash_equals_fixmatch_at_zero_labeled_loss():
    dash, _ = build_method("dash", NUM_CLASSES, {"steps": 100, "lowest_loss": 0.2})
    fixmatch, _ = build_method("fixmatch", NUM_CLASSES, {"threshold": math.exp(-0.2)})
    batch = create_random_batch(labelled=50 * torch.eye(NUM_CLASSES).repeat(2, 1))
    run_step(dash, batch)
    assert 0 < dash(batch).targets.weight.sum() < 6
    torch.testing.assert_close(dash(batch).losses, fixmatch(batch).losses)


def test_freematch_has_no_fairness_loss_when_nothing_is_kept():
    method, _ = build_method("freematch", NUM_CLASSES)
    method.global_threshold.value.fill_(0.9)
    strong = torch.randn(6, NUM_CLASSES, requires_grad=True)
    outcome = method(create_random_batch(weak=torch.zeros(6, NUM_CLASSES), strong=strong))
    sum(outcome.losses.values()).backward()
    assert outcome.losses["fairness"] == 0 and not strong.grad.any()


def test_freematch_caps_threshold_and_handles_unpredicted_classes():
    method, _ = build_method("freematch", NUM_CLASSES, {"decay": 0.01, "highest_threshold": 0.95})
    for _ in range(30):  # the other classes' frequencies pass through the denormal numbers to zero
        strong = torch.randn(6, NUM_CLASSES, requires_grad=True)
        outcome = method(create_random_batch(weak=torch.tensor([0.0, 0.0, 9.0]).repeat(6, 1), strong=strong))
        sum(outcome.losses.values()).backward()
        assert outcome.losses["fairness"].isfinite() and strong.grad.isfinite().all()
    assert method.global_threshold.value == 0.95


def test_softmatch_can_track_the_unaligned_confidence():
    method, _ = build_method("softmatch", NUM_CLASSES, {"decay": 0, "aligned_moments": False})
    batch = create_random_batch()
    method(batch)
    variance, mean = torch.var_mean(batch.views["weak"].softmax(1).amax(1))
    torch.testing.assert_close((method.mean.value, method.variance.value), (mean, variance))


def test_debiasmatch_at_zero_strength_is_fixmatch():
    batch, values = create_random_batch(), {"strength": 0, "decay": 0.5, "threshold": 0.8}
    debiased, plain = (
        build_method(name, NUM_CLASSES, values)[0](batch) for name in ("debiasmatch", "fixmatch")
    )
    torch.testing.assert_close(debiased.losses, plain.losses)


def test_uda_annealing_drops_confident_labeled_images():
    method, _ = build_method("uda", NUM_CLASSES, {"annealing": "linear", "steps": 100})
    method.clock.step.fill_(40)  # the threshold is 0.6
    right, confidently_wrong, unsure = [0.9, 0.05, 0.05], [0.05, 0.9, 0.05], [0.5, 0.25, 0.25]

    def compute_labeled_loss(*rows):
        logits = torch.tensor(rows).log()
        return method(create_batch([0] * len(rows), labelled=logits, weak=logits, strong=logits)).losses[
            "labelled"
        ]

    assert compute_labeled_loss(right, confidently_wrong, unsure) == pytest.approx(-math.log(0.05 * 0.5) / 2)
    assert compute_labeled_loss(right, right) == 0
