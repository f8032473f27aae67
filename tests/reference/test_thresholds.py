"""The methods derived from FixMatch."""

import torch

from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import build_method, create_batch


def take_step(method, inputs):
    """Return the outcome, and the strong logits with their gradient."""
    weak = to_tensor(inputs["z_weak"])
    strong = to_tensor(inputs.get("z_strong", inputs["z_weak"]), grad=True)
    labeled = to_tensor(inputs["z_l"]) if "z_l" in inputs else weak[:1]
    views = {"labelled": labeled, "weak": weak, "strong": strong}
    outcome = method(create_batch(inputs.get("y_l", [0]), inputs.get("idx"), **views))
    sum(outcome.losses.values()).backward()
    return outcome, strong


def assert_losses(outcome, expected, case):
    assert_close(outcome.losses["labelled"], expected["sup"], case)
    assert_close(outcome.losses["unlabelled"], case["params"]["lam"] * expected["unsup"], case)
    assert_close(sum(outcome.losses.values()), expected["total"], case)


def get_num_classes(case):
    return len(case.get("steps", [case])[0]["inputs"]["z_weak"][0])


@parametrize_cases("uda")
def test_uda(case):
    params, expected = case["params"], case["outputs"]
    method, _ = build_method(
        "uda", get_num_classes(case), {"threshold": params["tau"], "temperature": params["T"]}
    )
    outcome, strong = take_step(method, case["inputs"])
    assert_close(outcome.losses["unlabelled"], expected["unsup"], case)
    assert_close(strong.grad, expected["grad_z_strong"], case)
    assert outcome.targets.weight.tolist() == expected["mask"]


@parametrize_cases("uda_pretrained")
def test_uda_when_fine_tuning(case):
    params = case["params"]
    values = {"threshold": params["tau"], "strict": True, "divide_by_kept": True}
    values |= {"temperature": 1, "strong_temperature": params["T"]}
    outcome, _ = take_step(build_method("uda", get_num_classes(case), values)[0], case["inputs"])
    # The reference's KL divergence is our cross-entropy less the targets' entropy, a constant.
    kept = outcome.targets.target[outcome.targets.weight > 0]
    entropy = torch.special.entr(kept).sum() / max(1, len(kept))
    assert_close(outcome.losses["unlabelled"] - entropy, case["outputs"]["unsup"], case)


@parametrize_cases("uda_tsa")
def test_training_signal_annealing(case):
    params = case["params"]
    for schedule, thresholds in case["outputs"].items():
        method, _ = build_method(
            "uda", params["num_classes"], {"annealing": schedule, "steps": params["total_steps"]}
        )
        for step, expected in zip(case["inputs"]["t"], thresholds, strict=True):
            method.clock.step.fill_(step)
            assert_close(method.compute_annealing_threshold(), expected, case)


@parametrize_cases("flexmatch_warmup", "flexmatch_no_warmup")
def test_flexmatch(case):
    params = case["params"]
    values = {"threshold": params["tau"], "unlabelled_weight": params["lam"]}
    values |= {"threshold_warm_up": params["threshold_warmup"]}
    method, _ = build_method(
        "flexmatch", get_num_classes(case), values, unlabelled_size=params["num_unlabelled"]
    )
    for step in case["steps"]:
        (outcome, _), expected = take_step(method, step["inputs"]), step["outputs"]
        assert_losses(outcome, expected, case)
        assert outcome.targets.weight.tolist() == expected["mask"]
        assert method.memory.labels.tolist() == expected["memory_after"]
        assert_close(method.compute_learning_effect(), expected["beta_after"], case)


@parametrize_cases("freematch", "freematch_default_momentum")
def test_freematch(case):
    params = case["params"]
    values = {"decay": params["momentum"], "unlabelled_weight": params["lam"]}
    values |= {"fairness_weight": params["lam_fair"], "highest_threshold": 0.95 if params["clip"] else 1}
    method, _ = build_method("freematch", get_num_classes(case), values)
    for step in case["steps"]:
        (outcome, strong), expected = take_step(method, step["inputs"]), step["outputs"]
        assert_losses(outcome, expected, case)
        assert outcome.targets.weight.tolist() == expected["mask"]
        assert_close(outcome.losses["fairness"] / params["lam_fair"], expected["fairness"], case)
        assert_close(strong.grad, expected["grad_z_strong"], case)
        assert_close(method.global_threshold.value, expected["tau_after"], case)
        assert_close(method.mean_prediction.value, expected["p_model_after"], case)
        assert_close(method.frequencies.value, expected["hist_after"], case)


@parametrize_cases("softmatch", "softmatch_default_momentum")
def test_softmatch(case):
    params = case["params"]
    values = {"decay": params["momentum"], "steepness": params["n_sigma"], "unlabelled_weight": params["lam"]}
    method, _ = build_method("softmatch", get_num_classes(case), values)
    for step in case["steps"]:
        (outcome, _), expected = take_step(method, step["inputs"]), step["outputs"]
        assert_losses(outcome, expected, case)
        assert outcome.targets.classes.tolist() == expected["pseudo_label"]
        assert_close(outcome.targets.weight, expected["weight"], case)
        assert_close(method.mean.value, expected["mean_after"], case)
        assert_close(method.variance.value, expected["var_after"], case)
        assert_close(method.mean_prediction.value, expected["p_model_after"], case)


@parametrize_cases("dash")
def test_dash(case):
    params, steps, warm_up = case["params"], 1000, 7
    values = {
        "steps": steps,
        "warm_up": warm_up / steps,
        "initial_loss": params["rho_init"],
        "lowest_loss": params["rho_min"],
        "shrinkage": params["gamma"],
        "period": params["period"] / steps,
        "temperature": params["T"],
        "unlabelled_weight": params["lam"],
    }
    method, _ = build_method("dash", get_num_classes(case), values)
    for step in case["steps"]:
        method.clock.step.fill_(warm_up + step["inputs"]["t"])
        (outcome, _), expected = take_step(method, step["inputs"]), step["outputs"]
        assert_losses(outcome, expected, case)
        assert outcome.targets.weight.tolist() == expected["mask"]
        assert_close(outcome.logs["dash.threshold"], expected["rho"], case)
        assert (outcome.targets.target.amax(1) == 1).all() == expected["hard_labels"]


@parametrize_cases("debiasmatch_pretrained")
def test_debiasmatch(case):
    params = case["params"]
    values = {"strength": params["strength"], "decay": params["momentum"]}
    method, _ = build_method(
        "debiasmatch", get_num_classes(case), values | {"threshold": params["tau"], "strict": True}
    )
    for step in case["steps"]:
        (outcome, _), expected = take_step(method, step["inputs"]), step["outputs"]
        assert outcome.targets.weight.tolist() == expected["mask"]
        assert_close(outcome.losses["unlabelled"], expected["unsup"], case)
        assert_close(method.mean_prediction.value, expected["q_after"], case)


@parametrize_cases("debiasmatch_original")
def test_debiasmatch_original_variant(case):
    values = {"strength": case["params"]["strength"], "decay": case["params"]["momentum"]}
    method, _ = build_method("debiasmatch", get_num_classes(case), values | {"update_first": False})
    for step in case["steps"]:
        (outcome, _), expected = take_step(method, step["inputs"]), step["outputs"]
        assert_close(outcome.targets.probabilities, expected["debiased_probs"], case)
        assert_close(method.mean_prediction.value, expected["q_after"], case)
