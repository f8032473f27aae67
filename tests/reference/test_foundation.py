"""Adapters, V-PET, SimPro and logit adjustment."""

import math

import pytest
import torch
from torch import nn

from methods.core.task import StageResult
from platform.models.adapters import LowRankUpdate, ParallelAdapter
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import StubBackbone, build_method, create_batch, create_labels


def load_weights(module, case):
    module.load_state_dict({name: to_tensor(value) for name, value in case["inputs"]["weights"].items()})
    return module.eval()


@parametrize_cases("lora_update")
def test_low_rank_update_matches_reference(case):
    weight, tokens = torch.randn(12, 4), to_tensor(case["inputs"]["tokens"])
    updated = load_weights(LowRankUpdate(weight, 2), case)(weight)
    assert_close(tokens @ (updated - weight).T, case["outputs"]["update"], case)


@parametrize_cases("adaptformer_update")
def test_parallel_adapter_matches_reference(case):
    norm, tokens = nn.LayerNorm(4, elementwise_affine=False), to_tensor(case["inputs"]["tokens"])
    adapter = load_weights(ParallelAdapter(norm, nn.Tanh(), 4, 2), case)
    assert_close(adapter(tokens) - norm(tokens).tanh(), case["outputs"]["update"], case)


@parametrize_cases("vpet_step")
def test_vpet_step_matches_reference(case):
    inputs = case["inputs"]
    teacher_logits = to_tensor(inputs["teacher_logits"])
    _, image_count, num_classes = teacher_logits.shape
    values = {"votes": "softmax", "second_backbone": "resnet18"}
    method, _ = build_method(
        "vpet", num_classes, values, lambda **_: StubBackbone(num_classes), unlabelled_size=image_count
    )
    for teacher, logits in zip(method.teachers, teacher_logits, strict=True):
        teacher.backbone.body = nn.Embedding.from_pretrained(logits)

    class IndexPool:
        def apply(self, function, stream):
            return function(torch.arange(image_count))

    method.clock.start_stage(1, 1)
    method.start_stage(StageResult(IndexPool(), method.classifier))
    weak, strong = to_tensor(inputs["z_weak"]), to_tensor(inputs["z_strong"])
    outcome = method(create_batch([0], labelled=weak[:1], weak=weak, strong=strong))
    assert_close(outcome.targets.target, case["outputs"]["targets"], case)
    assert_close(outcome.losses["unlabelled"], case["outputs"]["loss"], case)


@parametrize_cases("simpro_steps")
def test_simpro_steps_match_reference(case):
    inputs, params, expected = case["inputs"], case["params"], case["outputs"]
    steps = inputs["steps"]
    values = {
        "simpro.strength": params["tau"],
        "simpro.period": params["period"] / len(steps),
        "threshold": params["threshold"],
        "steps": len(steps),
        "strong_labelled_weight": 1,
        "labelled_batch": len(steps[0]["y_l"]),
        "unlabelled_batch": len(steps[0]["z_weak"]),
    }
    labels = create_labels(inputs["label_counts"])
    method, _ = build_method(
        "fixmatch+simpro", 4, values, labels=labels, unlabelled_size=inputs["unlabeled_count"]
    )
    keys = {"labelled": "z_l", "labelled_strong": "z_l_strong", "weak": "z_weak", "strong": "z_strong"}
    for index, step in enumerate(steps):
        losses = method(
            create_batch(step["y_l"], **{name: to_tensor(step[key]) for name, key in keys.items()})
        ).losses
        assert_close(losses["labelled"] + losses["labelled_strong"], expected["labeled_loss"][index], case)
        assert_close(losses["unlabelled"], expected["unlabeled_loss"][index], case)
        method.before_step(index + 1, None)
    assert_close(method.attached["simpro"].unlabeled_prior, expected["unlabeled_prior"], case)
    assert_close(method.attached["simpro"].training_prior, expected["training_prior"], case)


def test_logit_adjustment_shifts_only_the_labeled_loss():
    values = {"logit_adjustment.strength": 2, "threshold": 0}
    method, _ = build_method("fixmatch+logit_adjustment", 2, values, labels=create_labels([9, 3]))
    logits = torch.zeros(1, 2)
    outcome = method(create_batch([1], labelled=logits, weak=logits, strong=logits))
    assert outcome.losses["labelled"].item() == pytest.approx(
        math.log(10)
    )  # (1/4)² / ((3/4)² + (1/4)²) = 1/10
    assert outcome.losses["unlabelled"].item() == pytest.approx(math.log(2))
    assert outcome.targets.probabilities.tolist() == [[0.5, 0.5]]
