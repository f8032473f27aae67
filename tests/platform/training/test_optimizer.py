"""Learning-rate warm-up and layer-wise decay."""

import math

import pytest
import torch

from tests.support.runs import create_trainer


def measure_learning_rates(values):
    """Return each parameter's learning rate in the first step of plain SGD, from its update."""
    plain_sgd = {"optimiser": "sgd", "momentum": 0, "weight_decay": 0, "learning_rate": 1}
    trainer = create_trainer("labels_only", plain_sgd | values)
    parameters = dict(trainer.method.classifier.named_parameters())
    initial = {name: parameter.detach().clone() for name, parameter in parameters.items()}
    next(trainer.train())
    with torch.no_grad():
        return {
            name.removeprefix("backbone.body."): float(parameter.dist(initial[name]) / parameter.grad.norm())
            for name, parameter in parameters.items()
        }


def test_warmup_rises_linearly_and_then_follows_schedule():
    trainer = create_trainer("labels_only", {"steps": 10, "warmup_fraction": 0.4, "learning_rate": 0.1})
    actual = [float(trainer.optimizer_state.groups[0].lr) for _ in trainer.train()]
    expected = [0.025, 0.05, 0.075, 0.1, *(0.1 * math.cos(7 * math.pi / 16 * step / 6) for step in range(6))]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        ("small_cnn", {"0.weight": 1 / 16, "1.bias": 1 / 16, "6.weight": 1 / 4, "9.weight": 1 / 2}),
        ("test_vit", {"pos_embed": 2**-7, "blocks.0.mlp.fc2.bias": 2**-6, "blocks.5.mlp.fc2.bias": 1 / 2}),
    ],
)
def test_layer_decay_scales_learning_rate_by_depth(backbone, expected):
    values = {"backbone": backbone, "weights": "random", "image_size": 32, "layer_decay": 0.5}
    actual, expected = measure_learning_rates(values), expected | {"head.weight": 1}
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=0.01)
