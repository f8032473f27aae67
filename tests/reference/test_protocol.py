"""Schedules, the EMA, splits, scores and network sizes."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from methods.core.average import WeightAverage
from platform.data.splits import sample_per_class
from platform.metrics.classification import ClassScores
from platform.metrics.registry import compute_metrics
from platform.models.backbones import create_backbone
from platform.training.optimizer import SCHEDULES, OptimizerState
from search_spaces.settings import RunSettings
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import StubBackbone, build_method, create_batch


@parametrize_cases("cosine_schedule")
def test_cosine_schedule(case):
    progress = to_tensor(case["inputs"]["t"]) / case["params"]["total_steps"]
    assert_close(SCHEDULES["cosine"](progress), case["outputs"]["factor"], case)


@parametrize_cases("lr_pretrained_exp", "lr_pretrained_cos")
def test_learning_rates_when_fine_tuning(case):
    params = case["params"]
    values = {
        "learning_rate": params["lr"],
        "pretrained_rate_factor": params["backbone_lr_mult"],
        "schedule": "inverse_power" if "lr_gamma" in params else "cosine",
        "steps": params.get("total_steps") or round(9 / params["lr_gamma"]),
        "decay_all": True,
    }
    backbone = StubBackbone(2, nn.Linear(2, 2), linear_head=True, pretrained=True)
    method, settings = build_method("labels_only", 2, values, lambda: backbone)
    optimizer_state, rates = OptimizerState(method, settings), []
    for step in case["inputs"]["t"]:
        method.clock.step.fill_(step)
        optimizer_state.train_step(create_batch([0], labelled=torch.ones(1, 2)))
        rates.append([1000 * group.lr.item() for group in optimizer_state.groups])
    assert_close(
        np.transpose(rates), [case["outputs"]["backbone_lr_e3"], case["outputs"]["heads_lr_e3"]], case
    )


@parametrize_cases("weight_ema")
def test_weight_average(case):
    live = nn.ParameterList([to_tensor(case["inputs"]["initial"])])
    average = WeightAverage(live, case["params"]["ema"])
    for step in case["steps"]:
        live[0].data.copy_(to_tensor(step["inputs"]["weights"]))
        average.update()
        assert_close(average.model[0], step["outputs"]["ema"], case)


@parametrize_cases("labelled_split")
def test_labeled_split(case):
    labels, params = np.array(case["inputs"]["labels"]), case["params"]
    counts = [params["per_class"]] * params["num_classes"]
    drawn = sample_per_class(labels, np.arange(len(labels)), counts, params["seed"])
    assert drawn.tolist() == case["outputs"]["labelled"]


@parametrize_cases("per_class_accuracy")
def test_per_class_accuracy(case):
    inputs, expected = case["inputs"], case["outputs"]
    scores = ClassScores.from_predictions(
        np.array(inputs["y_true"]), np.array(inputs["y_pred"]), case["params"]["num_classes"]
    )
    assert_close(scores.recall / 100, expected["per_class"], case)
    metrics = compute_metrics(np.array(inputs["y_true"]), np.eye(len(scores.recall))[inputs["y_pred"]])
    assert_close(metrics["accuracy"] / 100, expected["top1"], case)
    assert_close(metrics["balanced_accuracy"] / 100, expected["mean_per_class"], case)


@parametrize_cases("parameter_counts_scratch")
@pytest.mark.parametrize("name", ["wrn_28_2", "wrn_28_8", "wrn_37_2"])
def test_parameter_counts(case, name):
    expected = case["outputs"][name]
    color_data = SimpleNamespace(mean=[0.5] * 3, std=[0.5] * 3, has_pixels=True, is_frozen=False)
    with torch.device("meta"):
        backbone = create_backbone(RunSettings(backbone=name), color_data)
        method, _ = build_method("fixmatch+dst", expected["num_classes"], new_backbone=lambda: backbone)
    dst = method.attached["dst"]
    modules = {
        "backbone": backbone,
        "main": method.classifier.head,
        "pseudo": dst.pseudo_head,
        "worst": dst.worst_head,
    }
    counts = {key: sum(weight.numel() for weight in module.parameters()) for key, module in modules.items()}
    assert counts | {"num_classes": expected["num_classes"], "feature_dim": backbone.width} == expected
