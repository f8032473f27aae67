"""Bidirectional Adaptation, UASD and CAFA."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from methods.cafa import compute_sharing_weights, pair_samples
from methods.core.task import StageResult
from platform.data.splits import compute_long_tail_counts
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import StubBackbone, build_method, create_batch, create_labels

NOT_COVERED = {
    "bda_phase1_lr_factor": "The reference swaps its schedule's two constants, and stays above 0.997: "
    "schedule=constant reproduces it.",
    "uasd_epoch_form": "LAMDA-SSL's variant, which we do not ship. With its default of one epoch it is "
    "supervised training, and with more, an image missed in the first has a target that sums to under 1.",
}


class FixedHead(nn.Module):
    def __init__(self, logits):
        super().__init__()
        self.logits = logits

    def forward(self, features):
        return self.logits[:1].expand(len(features), -1) if len(self.logits) == 1 else self.logits


def compute_adaptation_loss(case, classes, logits, labels):
    labeled, unlabeled = (to_tensor(case["inputs"][f"features_{name}"]) for name in ("labeled", "unlabeled"))
    values = {"discrepancy": case["kind"], "adaptation_weight": 1, "steps": 4000}
    method, _ = build_method(
        "bda", classes, values | {"adaptation_ramp": case["params"].get("ramp_steps", 0) / 4000}
    )
    method.classifier.head = FixedHead(logits)
    method.clock.step.fill_(case["params"].get("step", 0))
    return method(create_batch(labels or [0] * len(labeled), labelled=labeled, weak=unlabeled)).losses[
        "adaptation"
    ]


@parametrize_cases("mmd", "coral")
def test_discrepancy(case):
    assert_close(compute_adaptation_loss(case, 2, torch.zeros(1, 2), None), case["outputs"]["loss"], case)


@parametrize_cases("lmmd")
def test_local_discrepancy(case):
    logits = to_tensor(case["inputs"]["probabilities_unlabeled"]).log()
    loss = compute_adaptation_loss(case, logits.shape[1], logits, case["inputs"]["labels"])
    assert_close(loss, case["outputs"]["loss"], case)


def build_bda_in_phase_two(labeled_counts, pool_logits, values=None, steps=10):
    method, _ = build_method(
        "bda",
        len(labeled_counts),
        values,
        labels=create_labels(labeled_counts),
        unlabelled_size=len(pool_logits),
    )
    method.clock.start_stage(1, steps)
    pool = SimpleNamespace(apply=lambda function, stream: function(pool_logits))
    method.start_stage(StageResult(pool, method.classifier))
    return method


@parametrize_cases("bda_inter_class_weights")
def test_inter_class_weights(case):
    counts = case["inputs"]["pseudo_label_counts"]
    method = build_bda_in_phase_two(
        case["inputs"]["labeled_counts"], torch.eye(len(counts))[create_labels(counts)]
    )
    assert_close(method.inter_class, case["outputs"]["weights"], case)


@parametrize_cases("bda_target_loss")
def test_target_loss(case):
    inputs, params, outputs = case["inputs"], case["params"], case["outputs"]
    values = {
        "soft_targets": params["soft"],
        "intra_class_weights": params["weighted"],
        "inter_class_weights": params["weighted"],
        "temperature": params["temperature"] or 1,
        "warm_up": params["warmup_fraction"] or 0,
        "unlabelled_weight": params["lambda_s"],
    }
    pool_logits = to_tensor(inputs["pseudo_predictor_logits"])
    method = build_bda_in_phase_two(inputs["labeled_counts"], pool_logits, values, params["total_steps"])
    assert_close(method.inter_class, outputs["inter_class_weights"], case)
    for step, expected in zip(inputs["steps"], outputs["steps"], strict=True):
        views = {"labelled": to_tensor(step["logits_labeled"]), "weak": to_tensor(step["logits_unlabeled"])}
        outcome = method(create_batch(step["labels"], step["unlabeled_indices"], **views))
        factor = params["lambda_s"] * method.clock.compute_gaussian_ramp(values["warm_up"])
        assert_close(outcome.losses["labelled"], expected["loss_labeled"], case)
        assert_close(outcome.losses["unlabelled"] / factor, expected["loss_unlabeled"], case)
        assert_close(sum(outcome.losses.values()), expected["loss"], case)
        if params["weighted"]:
            intra_class = outcome.targets.weight / method.inter_class[outcome.targets.classes]
            assert_close(intra_class, expected["intra_class_weights"], case)
            assert_close(method.mean_confidence, expected["class_mean_confidence"], case)
        method.clock.tick()


@parametrize_cases("shift_longtail_counts")
def test_long_tailed_pool(case):
    available = case["inputs"]["available_counts"]
    counts = compute_long_tail_counts(np.mean(available), 1 / case["params"]["tail_to_head"], len(available))
    # The reference lets a class that is too small fall short of its count, where a split refuses.
    assert np.minimum(counts, available).tolist() == case["outputs"]["counts"]


@parametrize_cases("uasd_accumulator")
def test_uasd_accumulator(case):
    """The reference's validation images stand in the pool, from which our threshold comes."""
    images, steps = case["inputs"]["num_samples"], case["inputs"]["steps"]
    classes = len(steps[0]["train_probabilities"][0])
    method, _ = build_method(
        "uasd", classes, labels=torch.zeros(images, dtype=torch.long), unlabelled_size=images
    )
    for step, expected in zip(steps, case["outputs"]["steps"], strict=True):
        labeled, weak = (to_tensor(step[f"{name}_probabilities"]).log() for name in ("train", "validation"))
        indices = step["validation_indices"], step["train_indices"]
        method(create_batch([0] * len(labeled), *indices, labelled=labeled, weak=weak))
        targets = method.get_mean_prediction(torch.arange(2 * images)).view(2, images, classes).sum(0)
        assert_close(targets, expected["targets"], case)
        assert_close(method.threshold, expected["threshold"], case)


@parametrize_cases("cafa_prediction_shift")
def test_cafa_prediction_shift(case):
    weight = to_tensor(case["inputs"]["linear_weight"])
    body = nn.Linear(*weight.T.shape, bias=False)
    body.weight.data = weight
    values = {"perturbation": case["params"]["epsilon"]}
    method, _ = build_method("cafa", len(weight), values, lambda: StubBackbone(len(weight), body))
    assert_close(
        method.compute_prediction_shift(to_tensor(case["inputs"]["x"])), case["outputs"]["shift"], case
    )
    assert body.weight.grad is None


@parametrize_cases("cafa_share_weights")
def test_cafa_sharing_weights(case):
    domain, shift = (to_tensor(case["inputs"][name]) for name in ("domain_probability", "prediction_shift"))
    assert_close(compute_sharing_weights(domain, shift, is_labeled=True), case["outputs"]["if_labeled"], case)
    assert_close(
        compute_sharing_weights(domain, shift, is_labeled=False), case["outputs"]["if_unlabeled"], case
    )


@parametrize_cases("cafa_pairing")
def test_cafa_pairing(case):
    order = pair_samples(to_tensor(case["inputs"]["labels"]), to_tensor(case["inputs"]["logits_unlabeled"]))
    assert order.tolist() == case["outputs"]["permutation"]


@parametrize_cases("cafa_calibration")
def test_cafa_calibration(case):
    inputs, expected = case["inputs"], case["outputs"]
    logits, labels = to_tensor(inputs["logits"]), to_tensor(inputs["labels"])
    method, _ = build_method(
        "cafa", logits.shape[1], {"steps": 10}, labels=labels, labelled_batch=len(labels)
    )
    method.labeled_weights.copy_(to_tensor(inputs["labeled_weights"]))
    method.before_step(1, pool=None)
    assert_close(method.class_scores, expected["class_weights"], case)
    outcome = method(create_batch([0] * len(logits), labelled=logits, weak=logits))
    assert_close(outcome.targets.target, expected["calibrated"], case)
