import copy
import dataclasses

import numpy as np
import pytest
import torch

from methods.core import registry
from methods.core.method import Method
from platform.data.listing import NO_LABEL, OUT_OF_DISTRIBUTION
from platform.training.diagnostics.bound import compute_pseudo_labels, measure_bound_terms
from platform.training.run_result import OK, RunResult
from tests.support.runs import create_config, create_trainer, execute_config, train_to_end

SHIFT_SETTINGS = {
    "data": "digits_shift",
    "unlabelled_domain": 1,
    "unlabelled_per_class": 5,
    "validation_per_class": 3,
    "steps": 8,
}
HIDDEN_LABEL_TERMS = {
    "target_discrepancy",
    "labeller_discrepancy",
    "pseudo_label_error",
    "weighted_pseudo_label_error",
}


def measure_terms(trainer):
    result = RunResult(OK)
    measure_bound_terms(trainer, result)
    return {name.removeprefix("bound."): value for name, value in result.metrics.items()}


def replace_labels(trainer, image_indices, label):
    labels = trainer.dataset.labels.copy()
    labels[image_indices] = label
    changed = copy.copy(trainer)
    changed.dataset = dataclasses.replace(trainer.dataset, labels=labels)
    return changed


@pytest.fixture(scope="module")
def bda():
    return train_to_end(create_trainer("bda", SHIFT_SETTINGS | {"steps": 40, "intra_class_weights": False}))


def test_bound_terms_match_definitions(bda):
    def compute_errors(network, image_indices, labels=None):
        predicted = bda.loader.apply_to_images(copy.deepcopy(network).eval(), image_indices).argmax(1).numpy()
        return 100 * (predicted != (bda.dataset.labels[image_indices] if labels is None else labels))

    f, h, split = bda.optimizer_state.model, bda.method.labeller, bda.split
    pseudo_labels = bda.method.pool_logits.argmax(1).numpy()
    w = bda.method.inter_class.numpy()[pseudo_labels]
    alpha = len(split.labeled) / (len(split.labeled) + w.sum())
    mixed = alpha * compute_errors(f, split.labeled).mean()
    mixed += (1 - alpha) * np.average(compute_errors(f, split.unlabeled), weights=w)
    expected = {
        "labelled_share": 100 * alpha,
        "pool_weight": 100 * w.mean(),
        "labelled_error": compute_errors(f, split.labeled).mean(),
        "held_out_error": 100 - bda.validation_score,
        "pool_disagreement": np.average(compute_errors(f, split.unlabeled, pseudo_labels), weights=w),
        "target_discrepancy": abs(compute_errors(f, split.validation).mean() - mixed),
        "labeller_error": compute_errors(h, split.labeled).mean(),
        "labeller_discrepancy": abs(
            compute_errors(h, split.validation).mean() - compute_errors(h, split.unlabeled).mean()
        ),
        "pseudo_label_error": compute_errors(h, split.unlabeled).mean(),
        "weighted_pseudo_label_error": np.average(compute_errors(h, split.unlabeled), weights=w),
        # The inter-class weights leave only the classes that have no pseudo-label unmatched.
        "class_distance": 10 * (10 - len(set(pseudo_labels))),
    }
    terms = measure_terms(bda)
    assert 0 < terms.pop("feature_distance") < 100
    assert terms == pytest.approx(expected, abs=1e-3)


def test_bound_counts_ood_images_as_errors_and_ignores_missing_labels(bda):
    unlabeled, terms = bda.split.unlabeled, measure_terms(bda)
    assert measure_terms(replace_labels(bda, unlabeled, OUT_OF_DISTRIBUTION))["pseudo_label_error"] == 100
    is_wrong = bda.method.pool_logits.argmax(1).numpy() != bda.dataset.labels[unlabeled]
    assert measure_terms(replace_labels(bda, unlabeled[is_wrong], NO_LABEL))["pseudo_label_error"] == 0
    without = measure_terms(replace_labels(bda, unlabeled, NO_LABEL))
    assert without == {name: value for name, value in terms.items() if name not in HIDDEN_LABEL_TERMS}


def test_bound_does_not_read_test_split(bda):
    without_test_split = copy.copy(bda)
    without_test_split.split = dataclasses.replace(bda.split, test=None, test_subsets=None)
    assert measure_terms(without_test_split) == measure_terms(bda)


def test_bound_uses_confidence_mask_as_weight():
    all_accepted, none_accepted = (
        measure_terms(train_to_end(create_trainer("fixmatch", SHIFT_SETTINGS | {"threshold": t})))
        for t in (0, 1)
    )
    assert all_accepted["pool_weight"] == 100
    assert all_accepted["labelled_share"] == pytest.approx(100 * 20 / 70)
    assert (none_accepted["pool_weight"], none_accepted["labelled_share"]) == (0, 100)
    assert "pool_disagreement" not in none_accepted and "target_discrepancy" in none_accepted


def test_compute_pseudo_labels_applies_class_weights():
    trainer = train_to_end(create_trainer("fixmatch+saw", SHIFT_SETTINGS | {"threshold": 0, "saw.scale": 3}))
    pseudo_labels, weights = compute_pseudo_labels(trainer)
    assert torch.equal(weights, trainer.method.class_weights("unlabelled")[pseudo_labels])


def test_bound_without_pseudo_labels_has_only_labeled_terms():
    config = create_config("labels_only", SHIFT_SETTINGS | {"diagnostics": "bound"})
    result = execute_config(config)
    terms = {name for name in result.metrics if name.startswith("bound.")}
    names = "labelled_share", "labelled_error", "held_out_error", "target_discrepancy"
    assert terms == {f"bound.{name}" for name in names}
    assert result.metrics["bound.labelled_share"] == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [n for n in registry.list_component_names() if issubclass(registry.get_component(n), Method)]
)
def test_bound_leaves_trainer_state_unchanged(method):
    def get_state():
        modules = trainer.method, trainer.optimizer_state.model
        return [torch.get_rng_state(), *(x.clone() for m in modules for x in m.state_dict().values())]

    trainer = train_to_end(create_trainer(method, SHIFT_SETTINGS))
    before, terms = get_state(), measure_terms(trainer)
    assert all(map(torch.equal, before, get_state()))
    assert min(terms.values()) >= 0
    has_pseudo_labels = any(name == "pseudo.quantity" for _, name, _, _ in trainer.logger.points)
    assert ("pseudo_label_error" in terms) == has_pseudo_labels
