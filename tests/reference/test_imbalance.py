"""Long-tailed splits and their scores, SAW, DARP and CReST."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from methods.core.task import StageResult
from methods.crest import compute_selection_rates, select_pseudo_labels
from methods.darp import match_totals, truncate_columns
from methods.families.mixing import MixedBatch
from methods.ops.pool_prior import estimate_counts
from platform.data import splits
from platform.data.dataset import Dataset
from platform.metrics.classification import ClassScores
from platform.metrics.registry import compute_metrics
from search_spaces.settings import DataSettings
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import build_method, create_batch, create_labels


def set_class_weights(method, inputs):
    method.attached["saw"].labeled_weights.copy_(to_tensor(inputs["weights_labeled"]))
    method.attached["saw"].unlabeled_weights.copy_(to_tensor(inputs["weights_unlabeled"]))


@parametrize_cases("longtail_counts")
def test_long_tail(case):
    inputs = case["inputs"]
    counts = splits.compute_long_tail_counts(inputs["head_count"], inputs["gamma"], inputs["num_classes"])
    assert counts == case["outputs"]["counts"]


@parametrize_cases("split_indices")
def test_split_has_the_reference_counts_and_overlap(case, monkeypatch):
    """The reference takes each class's first images; we draw them by seed."""
    inputs, expected = case["inputs"], case["outputs"]
    classes, included = len(inputs["labeled_counts"]), case["params"]["unlabeled_includes_labeled"]
    labels = np.array([*inputs["labels"], *range(classes)])  # and one a class for validation
    names, rows = [str(label) for label in range(classes)], np.arange(len(labels))
    dataset = Dataset(names, np.zeros(0), labels, rows, rows[:0], [], [], "")
    # The vectors' counts are on no long tail, so each head stands for its list.
    counts = {1: inputs["labeled_counts"], 2: inputs["unlabeled_counts"]}
    monkeypatch.setattr(splits, "compute_long_tail_counts", lambda head, ratio, classes: counts[head])
    settings = DataSettings(
        labels_per_class=1,
        unlabelled_per_class=2,
        validation_per_class=1,
        folds=2,  # in place of a test set
        unlabelled="all" if included else "rest",
    )
    split = splits.create_split(dataset, settings, seed=0)
    for actual, reference in ((split.labeled, expected["labeled"]), (split.unlabeled, expected["unlabeled"])):
        assert len(set(actual)) == len(actual)
        assert sorted(labels[actual]) == sorted(labels[reference])
        assert not set(actual) & set(split.validation)
    assert set(split.labeled) & set(split.unlabeled) == (set(split.labeled) if included else set())


@parametrize_cases("metrics")
def test_metrics(case):
    inputs, expected = case["inputs"], case["outputs"]
    scores = ClassScores.from_predictions(
        np.array(inputs["labels"]), np.array(inputs["predictions"]), inputs["num_classes"]
    )
    summary = compute_metrics(
        np.array(inputs["labels"]), np.eye(inputs["num_classes"])[inputs["predictions"]]
    )
    thirds = scores.compute_recall_by_class_size(np.arange(inputs["num_classes"], 0, -1))
    assert_close(scores.recall / 100, expected["recall"], case)
    assert_close(summary["accuracy"] / 100, expected["accuracy"], case)
    assert_close(summary["balanced_accuracy"] / 100, expected["balanced_accuracy"], case)
    assert_close(summary["geometric_mean"] / 100, expected["gm"], case)
    by_size = [thirds[f"{name}_accuracy"] / 100 for name in ("majority", "middle", "minority")]
    assert_close(by_size, expected["head_middle_tail"], case)


@parametrize_cases("saw_weights", "saw_smoothing_knob")
def test_saw_weights_from_labels_and_from_pseudo_labels(case):
    params, counts = case["params"], case["inputs"]["counts"]
    if "s" in params:
        values = {"saw.smoothing": params["s"]}
    else:
        values = {
            "saw.scheme": params["scheme"],
            "saw.constant": None if params["constant"] == "auto" else params["constant"],
            "saw.normalise": "classes" if params["normalize"] else "none",
            "saw.scale": params["normalize"] or 1,
            "saw.invert": params["invert"],
        }
    labels = create_labels(counts)
    method, _ = build_method("fixmatch+saw", len(counts), values, labels=labels, unlabelled_size=len(labels))
    logits = torch.eye(len(counts))[labels]
    method(create_batch([0], labelled=logits[:1], weak=logits, strong=logits))
    method.before_step(method.attached["saw"].interval, pool=None)
    for stream in ("labelled", "unlabelled"):
        assert_close(method.class_weights(stream), case["outputs"]["weights"], case)


@parametrize_cases("saw_pseudo_counts")
def test_saw_counts_every_pseudo_label(case):
    logits = to_tensor(case["inputs"]["bank"]).log()
    method, _ = build_method("fixmatch+saw", logits.shape[1], unlabelled_size=len(logits))
    method(create_batch([0], labelled=logits[:1], weak=logits, strong=logits))
    assert_close(method.attached["saw"].get_pool_counts(), case["outputs"]["counts"], case)


@parametrize_cases("saw_fixmatch_loss")
def test_saw_on_fixmatch(case):
    inputs, params, expected = case["inputs"], case["params"], case["outputs"]
    weak, strong = to_tensor(inputs["logits_weak"]), to_tensor(inputs["logits_strong"])
    values = {"threshold": params["threshold"], "unlabelled_weight": params["lambda_u"]}
    method, _ = build_method("fixmatch+saw", weak.shape[1], values)
    set_class_weights(method, inputs)
    # Two strong views of each image are a batch that holds each image twice.
    views = {"weak": weak.repeat(len(strong), 1), "strong": strong.flatten(0, 1)}
    outcome = method(create_batch(inputs["labels"], labelled=to_tensor(inputs["logits_labeled"]), **views))
    assert outcome.targets.weight.tolist() == expected["mask"] * len(strong)
    assert_close(outcome.losses["labelled"], expected["loss_labeled"], case)
    assert_close(outcome.losses["unlabelled"], params["lambda_u"] * expected["loss_unlabeled"], case)
    assert_close(sum(outcome.losses.values()), expected["loss"], case)


@parametrize_cases("saw_remixmatch_loss")
def test_saw_on_remixmatch(case):
    inputs, params, expected = case["inputs"], case["params"], case["outputs"]
    logits, targets = (
        to_tensor(inputs[f"{name}_labeled"] + inputs[f"{name}_unlabeled"]) for name in ("logits", "targets")
    )
    values = {"unlabelled_weight": params["lambda_u"], "ramp": 1, "steps": 10**6}
    method, settings = build_method("remixmatch+saw", logits.shape[1], values)
    set_class_weights(method, inputs)
    method.clock.step.fill_(round(params["progress"] * settings.steps))
    losses = method.compute_mixed_losses(
        MixedBatch(logits, targets, torch.ones(len(logits)), {}), len(inputs["logits_labeled"])
    )
    assert_close(losses["labelled"], expected["loss_labeled"], case)
    assert_close(losses["unlabelled"], expected["unlabeled_coefficient"] * expected["loss_unlabeled"], case)


@parametrize_cases("darp_refine")
def test_darp_refinement(case):
    bank, totals = (to_tensor(case["inputs"][name]).double() for name in ("bank", "target_counts"))
    cleaned = truncate_columns(bank, totals, case["params"]["delta"])
    assert_close(cleaned, case["outputs"]["cleaned"], case)
    assert_close(
        match_totals(cleaned, totals, case["params"]["iterations"]), case["outputs"]["refined"], case
    )


@parametrize_cases("darp_estimate")
def test_darp_estimate(case):
    inputs, expected = case["inputs"], case["outputs"]
    held_out, pool = (
        to_tensor(inputs[name]).softmax(1) for name in ("logits_validation", "logits_unlabeled")
    )
    estimate = estimate_counts(held_out, to_tensor(inputs["labels_validation"]), pool)
    assert_close(estimate.confusion, expected["confusion"], case)
    assert_close(estimate.condition, expected["condition_number"], case)
    assert_close(estimate.counts, expected["estimated_counts"], case)
    assert estimate.accepted == expected["accepted"]


@parametrize_cases("crest_selection")
@pytest.mark.parametrize("order", [1, -1], ids=["head_first", "tail_first"])
def test_crest_selection(case, order):
    inputs, classes = case["inputs"], case["inputs"]["num_classes"]
    prior = inputs["gamma"] ** (-np.arange(classes) / (classes - 1))
    rates = compute_selection_rates(torch.tensor(prior[::order].copy()), 1 / case["params"]["alpha_divisor"])
    _, labels = select_pseudo_labels(
        torch.eye(classes)[create_labels(inputs["predicted_counts"][::order])], rates
    )
    assert labels.bincount(minlength=classes).tolist()[::order] == case["outputs"]["selected_counts"]


@parametrize_cases("crest_alignment")
def test_crest_alignment(case):
    inputs, params = case["inputs"], case["params"]
    logits = to_tensor(inputs["probabilities"]).log()
    values = {
        "crest.align": True,
        "crest.generations": params["generations"],
        "crest.final_temperature": params["t_min"],
    }
    labels = create_labels([round(10_000 * fraction) for fraction in inputs["prior"]])
    method, _ = build_method("fixmatch+crest", logits.shape[1], values, labels=labels)
    pool = SimpleNamespace(apply=lambda model, stream: logits, adopt=lambda index, labels: None)
    method.clock.start_stage(params["generation"], steps=10)
    method.start_stage(StageResult(pool, nn.Identity()))
    method.attached["crest"].mean_prediction.window[:] = to_tensor(inputs["model_mean"])
    outcome = method(create_batch([0], labelled=logits[:1], weak=logits, strong=logits))
    assert_close(outcome.targets.probabilities, case["outputs"]["aligned"], case)
