import torch
from torch import nn

from methods import remixmatch
from methods.core.distributions import normalize_distribution
from methods.ops import mixup
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import StubBackbone, build_method, create_batch


def create_linear(weight, bias):
    layer = nn.Linear(len(weight[0]), len(weight))
    layer.weight.data, layer.bias.data = to_tensor(weight), to_tensor(bias)
    return layer


def build_linear(name, inputs, values):
    """A method whose features are its inputs, and whose head is the vector's model."""
    classes, width = to_tensor(inputs["weight"]).shape
    method, _ = build_method(name, classes, values, lambda: StubBackbone(width, linear_head=True))
    method.classifier.head = create_linear(inputs["weight"], inputs["bias"])
    return method


def patch_mixup_sampling(monkeypatch, ratio, permutation):
    monkeypatch.setattr(mixup, "sample_beta", lambda *_: to_tensor(ratio))
    monkeypatch.setattr(mixup, "sample_permutation", lambda *_: torch.as_tensor(permutation))


def get_shared_settings(params):
    names = {"steps": "total_steps", "ramp": "ramp_fraction", "temperature": "T", "unlabelled_weight": "lam"}
    return {name: params[reference_name] for name, reference_name in names.items()}


def compute_ramp(step, params):
    return min(1, step / (params["ramp_fraction"] * params["total_steps"]))


@parametrize_cases("mixmatch")
def test_mixmatch(case, monkeypatch):
    inputs, params, expected = case["inputs"], case["params"], case["outputs"]
    method = build_linear("mixmatch", inputs, get_shared_settings(params))
    method.clock.step.fill_(params["t"])
    patch_mixup_sampling(monkeypatch, inputs["beta_draw"], inputs["perm"])
    views = {"labelled": "x_l", "weak": "x_u1", "weak_2": "x_u2"}
    outcome = method(
        create_batch(inputs["y_l"], **{view: to_tensor(inputs[key]) for view, key in views.items()})
    )
    total = sum(outcome.losses.values())
    total.backward()
    weight = params["lam"] * compute_ramp(params["t"], params)
    assert_close(outcome.targets.target, expected["guess"], case)
    assert_close(outcome.losses["labelled"], expected["sup"], case)
    assert_close(outcome.losses["unlabelled"], weight * expected["unsup"], case)
    assert_close(total, expected["total"], case)
    assert_close(method.classifier.head.weight.grad, expected["grad_weight"], case)


@parametrize_cases("remixmatch")
def test_remixmatch(case, monkeypatch):
    params = case["params"]
    values = get_shared_settings(params) | {
        "unmixed_weight": params["lam_premix"],
        "rotation_weight": params["lam_rot"],
        "mean_decay": params["align_momentum"],
    }
    method = build_linear("remixmatch", case["inputs"], values)
    method.rotation_head = create_linear(case["inputs"]["rot_weight"], case["inputs"]["rot_bias"])
    method.prior.copy_(to_tensor(params["prior"]))
    views = {"labelled": "x_l", "weak": "x_weak", "strong": "x_strong1", "strong_2": "x_strong2"}
    for step in case["steps"]:
        inputs, expected = step["inputs"], step["outputs"]
        method.clock.step.fill_(inputs["t"])
        patch_mixup_sampling(monkeypatch, inputs["beta_draw"], inputs["perm"])
        turned = to_tensor(inputs["x_rot"]), to_tensor(inputs["y_rot"])
        monkeypatch.setattr(remixmatch, "rotate_randomly", lambda _, turned=turned: turned)
        outcome = method(
            create_batch(inputs["y_l"], **{v: to_tensor(inputs[key]) for v, key in views.items()})
        )
        ramp, losses = compute_ramp(inputs["t"], params), outcome.losses
        assert_close(method.mean_prediction.value, expected["p_model"], case)
        assert_close(outcome.targets.target, expected["guess"], case)
        assert_close(losses["labelled"], expected["sup"], case)
        assert_close(losses["unlabelled"], ramp * params["lam"] * expected["unsup"], case)
        assert_close(losses["unmixed"], ramp * params["lam_premix"] * expected["premix"], case)
        assert_close(losses["rotation"], params["lam_rot"] * expected["rotation"], case)
        assert_close(sum(losses.values()), expected["total"], case)


@parametrize_cases("remixmatch_targets")
def test_remixmatch_darp_targets(case):
    counts = to_tensor(case["inputs"]["target_counts"])
    values = case["params"] | {"running_mean": "window", "rotation_weight": 0}
    method, _ = build_method("remixmatch", len(counts), values)
    method.prior.copy_(normalize_distribution(counts))
    steps = zip(case["inputs"]["logits_weak_per_step"], case["outputs"]["targets_per_step"], strict=True)
    for logits, expected in steps:
        weak = to_tensor(logits)
        outcome = method(create_batch([0], labelled=weak[:1], weak=weak, strong=weak, strong_2=weak))
        assert_close(outcome.targets.target, expected, case)
