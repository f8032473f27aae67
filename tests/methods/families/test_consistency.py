"""Behavior of the weak-view methods that the reference vectors do not cover."""

import copy

import pytest
import torch
from torch import nn

from methods.core.losses import compute_squared_error
from methods.rat import warp_images
from methods.vat import normalize_to_unit_length
from tests.support.methods import StubBackbone, build_method, create_batch
from tests.support.runs import create_trainer, have_same_weights, train_to_end


def build_small_method(name, values=None):
    def new_backbone():
        layers = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(9, 5), nn.BatchNorm1d(5))
        return StubBackbone(5, layers, linear_head=True)

    return build_method(name, 3, {"ramp": 0, "radius_ramp": 0} | (values or {}), new_backbone)[0]


def create_random_batch(names=("labelled", "weak", "weak_target")):
    views = {name: torch.rand(6, 1, 6, 6) for name in names}
    return create_batch([0, 1, 2, 0, 1, 2], **views)


@pytest.mark.parametrize("name", ["pseudo_label", "pi_model", "mean_teacher", "vat", "rat"])
def test_running_statistics_track_labeled_images_only(name):
    method = build_small_method(name)
    batch, expected = create_random_batch(method.views), copy.deepcopy(method.classifier)
    expected(batch.views["labelled"])
    method(batch)
    torch.testing.assert_close(method.classifier.state_dict(), expected.state_dict())


@pytest.mark.parametrize("detach", [True, False])
def test_pi_model_target_gradient_follows_detach_target(detach):
    batch = create_random_batch()
    target = batch.views["weak_target"].requires_grad_()
    build_small_method("pi_model", {"detach_target": detach})(batch).losses["unlabelled"].backward()
    assert (target.grad is None) == detach


def test_mean_teacher_loss_trains_student_only():
    method, batch = build_small_method("mean_teacher"), create_random_batch()
    method.teacher.model.head.bias.data[0] += 1
    target = batch.views["weak_target"].requires_grad_()
    loss = method(batch).losses["unlabelled"]
    loss.backward()
    student, teacher = method.classifier(batch.views["weak"]), method.teacher.model(target)
    torch.testing.assert_close(loss, 50 * compute_squared_error(student.softmax(1), teacher.softmax(1)))
    assert loss > 0.1 and method.classifier.head.weight.grad.any()
    assert target.grad is None and not any(weight.requires_grad for weight in method.teacher.parameters())


def test_mean_teacher_equals_evaluated_ema():
    run = train_to_end(create_trainer("mean_teacher", {"longest_average": 1}))
    teacher = run.method.teacher.model
    torch.testing.assert_close(teacher.state_dict(), run.optimizer_state.model.state_dict())
    assert not torch.equal(teacher.head.weight, run.method.classifier.head.weight)
    assert all(value > 0 for _, name, _, value in run.logger.points if name == "loss.unlabelled")


def test_mean_teacher_tracks_new_student_after_restart():
    method = build_small_method("mean_teacher", {"teacher_decay": 0.75})
    method.restart()
    method.classifier.head.bias.data += 1
    method.after_step()
    torch.testing.assert_close(method.teacher.model.head.weight, method.classifier.head.weight)
    torch.testing.assert_close(method.teacher.model.head.bias, torch.full((3,), 0.25))


def test_mean_teacher_with_dst_takes_targets_from_the_teacher_and_trains_the_pseudo_head():
    method, batch = build_small_method("mean_teacher+dst"), create_random_batch()
    method.teacher.model.head.bias.data[0] += 1
    outcome = method(batch)
    torch.testing.assert_close(
        outcome.targets.target, method.teacher.model(batch.views["weak_target"]).softmax(1)
    )
    outcome.losses["unlabelled"].backward(retain_graph=True)
    assert method.attached["dst"].pseudo_head[-1].weight.grad.any()
    assert method.classifier.backbone.body[2].weight.grad.any()
    outcome.losses["worst_case"].backward()
    assert method.classifier.head.weight.grad is None


def test_normalize_to_unit_length_handles_tiny_and_zero_vectors():
    vectors = torch.tensor([[3e-30, 4e-30], [0.0, 0.0]])
    torch.testing.assert_close(normalize_to_unit_length(vectors), torch.tensor([[0.6, 0.8], [0.0, 0.0]]))


@pytest.mark.parametrize("name", ["vat", "rat"])
def test_find_worst_attack_has_radii_exceeds_random_and_leaves_no_gradient(name):
    method, inputs = build_small_method(name, {"radius": 0.1, "affine_radius": 0.05}), torch.rand(32, 1, 6, 6)
    target = method.classifier(inputs).detach().softmax(1)
    worst = method.find_worst_attack(inputs, target)
    assert all(weight.grad is None for weight in method.parameters())
    radii = {"noise": 0.1, "affine": 0.05}
    for transformation, offset in worst.items():
        torch.testing.assert_close(offset.flatten(1).norm(dim=1), torch.full((32,), radii[transformation]))
    random = {
        transformation: radii[transformation] * normalize_to_unit_length(offset)
        for transformation, offset in method.sample_attack(inputs).items()
    }
    assert method.compute_divergence(inputs, worst, target) > 2 * method.compute_divergence(
        inputs, random, target
    )


def test_vat_radius_applies_after_normalization_of_grayscale_images():
    method, grayscale = build_small_method("vat"), torch.rand(4, 1, 6, 6)
    std = method.classifier.backbone.std = torch.tensor([0.2, 0.3, 0.4]).view(3, 1, 1)
    perturbed = method.perturb_inputs(
        grayscale, {"noise": normalize_to_unit_length(method.sample_attack(grayscale)["noise"])}
    )
    torch.testing.assert_close(((perturbed - grayscale) / std).flatten(1).norm(dim=1), torch.ones(4))


def test_warp_images_is_identity_at_zero_offset():
    images, offset = torch.rand(2, 3, 8, 8), torch.zeros(2, 2, 3)
    offset[1, 0, 2] = 2 / 8  # one pixel
    warped = warp_images(images, offset)
    torch.testing.assert_close(warped[0], images[0])
    torch.testing.assert_close(warped[1, ..., :-1], images[1, ..., 1:])


def test_rat_ramps_both_radii():
    method = build_small_method("rat", {"steps": 100, "radius_ramp": 0.8})
    for step, fraction in ((0, 0.0067379), (40, 0.2865048), (80, 1)):
        method.clock.step.fill_(step)
        assert (method.get_radius("noise"), method.get_radius("affine")) == pytest.approx(
            (6 * fraction, 0.6 * fraction), 1e-4
        )


def test_rat_with_noise_alone_and_no_radius_ramp_is_vat():
    shared = {"steps": 4, "unlabelled_weight": 1, "ramp": 0.4, "radius_ramp": 0}
    vat = train_to_end(create_trainer("vat", shared))
    assert have_same_weights(train_to_end(create_trainer("rat", shared | {"affine_radius": 0})), vat)
    assert not have_same_weights(train_to_end(create_trainer("rat", shared)), vat)


@pytest.mark.parametrize("name", ["vat", "rat"])
def test_adversarial_methods_stay_in_float32(name):
    assert not create_trainer(name, {"precision": "bfloat16"}).method.classifier.backbone.mixed_precision
