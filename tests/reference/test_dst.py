import math

import numpy as np
import torch
from torch import nn

from methods.core.losses import reverse_gradient
from methods.dst import compute_agreement_loss, compute_disagreement_loss
from platform.training.metric_logger import MetricLogger
from platform.training.optimizer import OptimizerState
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import StubBackbone, build_method, create_batch


@parametrize_cases("worst_case_eta2", "worst_case_eta1", "worst_case_saturated")
def test_worst_case_loss(case):
    inputs, expected = case["inputs"], case["outputs"]
    worst_l, worst_u = to_tensor(inputs["worst_l"], grad=True), to_tensor(inputs["worst_u"], grad=True)
    w_l = compute_agreement_loss(worst_l, to_tensor(inputs["main_l"]).argmax(1), case["params"]["eta_prime"])
    w_u = compute_disagreement_loss(worst_u, to_tensor(inputs["main_u"]).argmax(1))
    (w_l + w_u).backward()
    got = {"W_l": w_l, "W_u": w_u, "W": w_l + w_u, "grad_worst_l": worst_l.grad, "grad_worst_u": worst_u.grad}
    for name, value in got.items():
        assert_close(value, expected[name], case)


@parametrize_cases("grl_pretrained", "grl_scratch", "grl_scratch_stl10")
def test_reversal_schedule(case):
    params, steps = case["params"], 10**6
    values = {"steps": steps, "dst.reversal": params["g_max"], "dst.reversal_time": params["N"] / steps}
    method, _ = build_method("fixmatch+dst", 2, values)
    for step, expected in zip(case["inputs"]["t"], case["outputs"]["coefficient"], strict=True):
        method.clock.step.fill_(step)
        feature = torch.tensor(0.7, requires_grad=True)
        passed = reverse_gradient(feature, method.attached["dst"].compute_reversal(method.clock.progress))
        passed.backward()
        assert passed == feature
        assert_close(-feature.grad, expected, case)


@parametrize_cases(
    "pseudo_head_loss", "pseudo_head_loss_tau09", "pseudo_head_loss_tie", "pseudo_head_loss_empty"
)
def test_pseudo_head_loss(case):
    inputs, expected = case["inputs"], case["outputs"]
    weak, strong = to_tensor(inputs["main_u_weak"]), to_tensor(inputs["pseudo_u_strong"], grad=True)
    values = {"threshold": case["params"]["tau"], "strict": True, "dst.worst_case": False}
    method, _ = build_method("fixmatch+dst", weak.shape[1], values)
    method.attached["dst"].pseudo_head = nn.Identity()
    outcome = method(create_batch([0], labelled=weak[:1], weak=weak, strong=strong))
    outcome.losses["unlabelled"].backward()
    assert_close(outcome.losses["unlabelled"], expected["loss"], case)
    assert_close(strong.grad, expected["grad_pseudo_u_strong"], case)
    assert outcome.targets.weight.tolist() == expected["mask"]
    assert outcome.targets.classes.tolist() == expected["pseudo_label"]


def load_network(method, weights):
    """Give each of our layers the reference's weights, and return them under the reference's names."""
    backbone, dst = method.classifier.backbone, method.attached["dst"]
    layers = {"backbone": backbone.body, "main": method.classifier.head}
    if "neck_fc.weight" in weights:
        layers |= {"neck_fc": backbone.neck[0], "neck_bn": backbone.neck[1]}
    for prefix, head in (("pseudo", dst.pseudo_head), ("worst", dst.worst_head)):
        for word, kind in (("fc", nn.Linear), ("bn", nn.BatchNorm1d)):
            of_kind = [layer for layer in head if isinstance(layer, kind)]
            layers |= {f"{prefix}_{word}{number}": layer for number, layer in enumerate(of_kind, 1)}
    parameters = dict(nn.ModuleDict(layers).named_parameters())
    assert parameters.keys() == weights.keys()
    for name, parameter in parameters.items():
        parameter.data = to_tensor(weights[name])
    return parameters


@parametrize_cases("train_steps_pretrained", "train_steps_scratch")
def test_dst_training_steps(case, monkeypatch):
    params, weights = case["params"], case["inputs"]["weights"]
    is_pretrained = case["kind"] == "train_steps_pretrained"
    steps = round(9 / params["lr_gamma"]) if is_pretrained else params["total_steps"]
    values = {
        "steps": steps,
        "threshold": params["tau"],
        "strict": True,
        "unlabelled_weight": params["lam"],
        "learning_rate": params["lr"],
        "momentum": params["momentum"],
        "weight_decay": params["weight_decay"],
        "ema": params.get("ema", 0),
        "dst.dropout": 0,
        "dst.worst_case_weight": params["eta"],
        "dst.labelled_weight": params["eta_prime"],
        "dst.reversal": params["g_max"],
        "dst.reversal_time": params["N"] / steps,
    }
    if is_pretrained:
        values |= {"passes": "three", "schedule": "inverse_power", "decay_all": True}
        values |= {"strong_labelled_weight": params["kappa"], "dst.worst_case_head": "dropout"}
        values |= {"pretrained_rate_factor": params["backbone_lr_mult"]}
    classes, width = np.shape(weights["main.weight"])
    neck = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(width), nn.ReLU()) if is_pretrained else None
    backbone = StubBackbone(width, nn.Linear(1, 1), neck, linear_head=True, pretrained=is_pretrained)
    method, settings = build_method("fixmatch+dst", classes, values, lambda: backbone)
    # The published decay, however short the run.
    monkeypatch.setattr(type(method.task), "decay", lambda task, published: published)
    parameters = load_network(method, weights)
    # The vectors start the reversal's counter late and the schedule's at 0; we have one clock.
    dst, head_start = method.attached["dst"], params["grl_t0"] / steps
    monkeypatch.setattr(
        dst, "compute_reversal", lambda progress: type(dst).compute_reversal(dst, progress + head_start)
    )
    optimizer_state = OptimizerState(method, settings)

    for step in case["steps"]:
        inputs, expected = step["inputs"], step["outputs"]
        names = {
            "x_l_weak": "labelled",
            "x_l_strong": "labelled_strong",
            "x_u_weak": "weak",
            "x_u_strong": "strong",
        }
        batch = create_batch(
            inputs["y_l"], **{view: to_tensor(inputs[key]) for key, view in names.items() if key in inputs}
        )
        outcome = optimizer_state.train_step(batch)

        assert outcome.targets.weight.tolist() == expected["mask"]
        assert_close(outcome.losses["labelled"], expected.get("sup", expected.get("sup_weak")), case)
        assert_close(outcome.losses["unlabelled"], expected["pseudo_weighted"], case)
        assert_close(outcome.losses["worst_case"], expected["worst_weighted"], case)
        assert_close(sum(outcome.losses.values()), expected["total"], case)
        for name, gradient in expected["grad"].items():
            assert_close(parameters[name].grad, gradient, case)
        for name, weight in expected["weights_after"].items():
            assert_close(parameters[name], weight, case)
        for name, weight in expected.get("ema_after", {}).items():
            parameter_name = name.replace("backbone", "backbone.body").replace("main", "head")
            assert_close(optimizer_state.model.get_parameter(parameter_name), weight, case)
        if "y_u_true" in inputs:
            curves = MetricLogger(np.array(inputs["y_u_true"]), classes, torch.device("cpu"))
            curves.log_step(outcome, batch.unlabelled_index)
            curves.flush_metrics(1)
            logged = {name: value for _, name, _, value in curves.points}
            assert_close(logged["pseudo.quantity"], expected["quantity_percent"], case)
            if any(expected["mask"]):
                assert_close(logged["pseudo.quality"], expected["quality_percent"], case)
            else:
                assert math.isnan(logged["pseudo.quality"])
