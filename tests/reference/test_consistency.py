"""The methods that use weak views alone."""

import torch

from methods.core.losses import kl_divergence
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import StubBackbone, build_method, create_batch


def build_method_at_step(name, classes, params, values=None, new_backbone=None):
    """The method at the vector's step, and its λ · ramp."""
    shared = {"steps": params["total_steps"], "ramp": params["ramp_fraction"]}
    shared |= {"unlabelled_weight": params["lam"]}
    method, _ = build_method(name, classes, shared | (values or {}), new_backbone)
    method.clock.step.fill_(params["t"])
    return method, params["lam"] * min(1, params["t"] / (params["ramp_fraction"] * params["total_steps"]))


def assert_losses(outcome, weight, case):
    expected, total = case["outputs"], sum(outcome.losses.values())
    total.backward()
    assert_close(outcome.losses["labelled"], expected["sup"], case)
    assert_close(outcome.losses["unlabelled"], weight * expected["unsup"], case)
    assert_close(total, expected["total"], case)


@parametrize_cases("pseudo_label")
def test_pseudo_label(case):
    inputs, params = case["inputs"], case["params"]
    weak = to_tensor(inputs["z_weak"], grad=True)
    method, weight = build_method_at_step("pseudo_label", weak.shape[1], params, {"threshold": params["tau"]})
    outcome = method(create_batch(inputs["y_l"], labelled=to_tensor(inputs["z_l"]), weak=weak))
    assert_losses(outcome, weight, case)
    assert_close(weak.grad, case["outputs"]["grad_z_weak"], case)
    assert outcome.targets.weight.tolist() == case["outputs"]["mask"]


@parametrize_cases("pi_model")
def test_pi_model(case):
    inputs = case["inputs"]
    target, weak = to_tensor(inputs["z_weak"]), to_tensor(inputs["z_weak2"], grad=True)
    method, weight = build_method_at_step("pi_model", weak.shape[1], case["params"])
    outcome = method(
        create_batch(inputs["y_l"], labelled=to_tensor(inputs["z_l"]), weak=weak, weak_target=target)
    )
    assert_losses(outcome, weight, case)
    assert_close(weak.grad, case["outputs"]["grad_z_weak2"], case)


@parametrize_cases("mean_teacher")
def test_mean_teacher(case):
    teacher, student = (
        to_tensor(case["inputs"]["z_teacher"]),
        to_tensor(case["inputs"]["z_student"], grad=True),
    )
    method, _ = build_method("mean_teacher", student.shape[1], {"unlabelled_weight": 1, "ramp": 0})
    loss = method(create_batch([0], labelled=teacher[:1], weak=student, weak_target=teacher)).losses[
        "unlabelled"
    ]
    loss.backward()
    assert_close(loss, case["outputs"]["unsup"], case)
    assert_close(student.grad, case["outputs"]["grad_z_student"], case)


@parametrize_cases("consistency_pretrained")
def test_consistency_when_fine_tuning(case):
    inputs, expected, epochs = case["inputs"], case["outputs"], 1000
    first, second = to_tensor(inputs["z_a"]), to_tensor(inputs["z_b"])
    batch = create_batch([0], labelled=first[:1], weak=first, weak_target=second)
    values = {"steps": epochs, "ramp": case["params"]["ramp_epochs"] / epochs, "ramp_shape": "gaussian"}
    values |= {"pi_model.summed_over": "classes", "mean_teacher.summed_over": "classes_and_batch"}
    for name in ("pi_model", "mean_teacher"):
        method, _ = build_method(
            name, first.shape[1], values | {"unlabelled_weight": 1, "detach_target": False}
        )
        for epoch, ramp in zip(inputs["epoch"], expected["ramp"], strict=True):
            method.clock.step.fill_(epoch)
            assert_close(method(batch).losses["unlabelled"], ramp * expected[name], case)


@parametrize_cases("vat")
def test_vat(case, monkeypatch):
    params, expected = case["params"], case["outputs"]
    inputs = {name: torch.tensor(values, dtype=torch.float64) for name, values in case["inputs"].items()}
    classes, width = inputs["weight"].shape
    values = {"radius": params["eps"], "probe_radius": params["xi"]}
    values |= {"power_iterations": params["power_iterations"], "entropy_weight": params["lam_entropy"]}
    backbone = StubBackbone(width, linear_head=True)
    method, weight = build_method_at_step("vat", classes, params, values, lambda: backbone)
    head, seen = method.classifier.head, []
    head.weight.data, head.bias.data = inputs["weight"], inputs["bias"]
    backbone.register_forward_pre_hook(lambda module, arguments: seen.append(arguments[0]))
    monkeypatch.setattr(torch, "randn", lambda *shape, **options: inputs["d0"])

    outcome = method(create_batch(case["inputs"]["y_l"], labelled=inputs["x_l"], weak=inputs["x_u"]))
    assert_losses(outcome, weight, case)
    assert_close(outcome.losses["entropy"], params["lam_entropy"] * expected["entropy"], case)
    assert_close(seen[-1] - inputs["x_u"], expected["r_adv"], case)
    assert_close(head.weight.grad, expected["grad_weight"], case)


@parametrize_cases("mutual_kl")
def test_kl_divergence(case):
    """The vector is from the two-network Mutual Learning, which we do not ship; VAT trains on this loss."""
    peer, own = to_tensor(case["inputs"]["z_peer"]), to_tensor(case["inputs"]["z_own"])
    assert_close(kl_divergence(peer.softmax(1), own), case["outputs"]["kl"], case)
