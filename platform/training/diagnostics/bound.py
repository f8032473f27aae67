"""The measurable terms of the bound under domain shift (Jia et al., ICML 2023), in percent.

f is the final model, h the network that made its pseudo-labels ŷ, w their weights, and Ê a 0-1 error:

    err_T(f) ≤ α Ê(f, L) + (1 − α) Ê(f, Ũ^w) + Disc(f, T, Mix) + (1 − α) [Ê(h, L) + Disc(h, L, U)] + variance

The variance terms cannot be measured, so the sum of the others is no bound. α = n_l / (n_l + Σw) comes from
the counts, not from the weight that the loss gives the unlabeled set. The validation split stands for T.

    labelled_share               α
    pool_weight                  Σw / n_u
    labelled_error               Ê(f, L)
    pool_disagreement            Ê(f, Ũ^w): f against ŷ, weighted
    target_discrepancy *         Disc(f, T, Mix) = |held_out_error − α Ê(f, L) − (1 − α) weighted err_U(f)|
    labeller_error               Ê(h, L)
    labeller_discrepancy *       Disc(h, L, U) = |h's held-out error − pseudo_label_error|
    held_out_error               err_T(f), the left side
    pseudo_label_error *         err_U(h), which the bracket bounds
    weighted_pseudo_label_error *
    feature_distance             a proxy for Disc(h, L, U): MMD of h's features, over its largest value
    class_distance               total variation between the labels and the weighted pseudo-labels

* needs hidden labels, and is omitted without them. An out-of-distribution image is always an error.
A method without pseudo-labels has α = 1 and no terms in h or ŷ.
"""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.distributions import count_by_class, normalize_distribution
from methods.core.network import Classifier, use_eval_mode
from methods.ops.discrepancies import MAX_MMD, compute_mmd
from platform.data.listing import NO_LABEL
from platform.training.batch_loader import BatchLoader
from platform.training.run_result import RunResult
from platform.training.trainer import Trainer

_MAX_KERNEL_SAMPLES = 1000


def compute_pseudo_labels(trainer: Trainer) -> tuple[Tensor, Tensor] | None:
    """Return ŷ and w for the unlabeled set, by repeating the method's last step for one epoch.

    The steps run on a copy and without an optimizer, so `trainer` is unchanged.
    """
    method, unlabeled_count = copy.deepcopy(trainer.method), len(trainer.split.unlabeled)
    method.clock.step -= 1
    loader = BatchLoader(
        trainer.dataset, trainer.split, trainer.config.settings, trainer.config.seed, trainer.device
    )
    pseudo_labels, weights = torch.zeros(unlabeled_count, dtype=torch.long), torch.zeros(unlabeled_count)
    with torch.random.fork_rng([trainer.device] if trainer.device.type == "cuda" else []):
        for step in range(method.task.steps_per_pass("unlabelled")):
            batch = loader.load_batch(step, method.views)
            if (targets := method(batch).targets) is None:
                return None
            class_weights = method.class_weights("unlabelled")
            weight = targets.weight.float() * (1 if class_weights is None else class_weights[targets.classes])
            index = batch.unlabelled_index.cpu()
            pseudo_labels[index], weights[index] = targets.classes.cpu(), weight.cpu()
    return pseudo_labels, weights


def _compute_outputs(trainer: Trainer, network: nn.Module, image_indices: np.ndarray) -> Tensor:
    with use_eval_mode(network):
        return trainer.loader.apply_to_images(network, image_indices).cpu()


def _compute_error(predicted: Tensor, labels: Tensor, weights: Tensor | None = None) -> float:
    """Return the weighted error over the images that have a label; NaN if their weights sum to 0."""
    weights = (labels != NO_LABEL) * (1.0 if weights is None else weights)
    return float((weights * (predicted != labels)).sum() / weights.sum())


def _compute_split_errors(trainer: Trainer, network: Classifier) -> list[float]:
    """Return the errors on the labeled set and on the validation set."""
    return [
        _compute_error(
            _compute_outputs(trainer, network, image_indices).argmax(1),
            torch.from_numpy(trainer.dataset.labels[image_indices]),
        )
        for image_indices in (trainer.split.labeled, trainer.split.validation)
    ]


def _compute_feature_distance(trainer: Trainer, network: Classifier) -> float:
    rng = np.random.default_rng(0)
    labeled, unlabeled = (
        _compute_outputs(trainer, network.backbone, rng.permutation(image_indices)[:_MAX_KERNEL_SAMPLES])
        for image_indices in (trainer.split.labeled, trainer.split.unlabeled)
    )
    return float(compute_mmd(labeled, unlabeled)) / MAX_MMD


def _compute_terms(trainer: Trainer) -> dict[str, float]:
    model, task = trainer.optimizer_state.model, trainer.method.task
    labeled_error, held_out_error = _compute_split_errors(trainer, model)
    terms = {"labelled_share": 1.0, "labelled_error": labeled_error, "held_out_error": held_out_error}
    mixed_error = labeled_error
    if (labeling := compute_pseudo_labels(trainer)) is not None:
        pseudo_labels, weights = labeling
        hidden_labels = torch.from_numpy(trainer.dataset.labels[trainer.split.unlabeled])
        predicted = _compute_outputs(trainer, model, trainer.split.unlabeled).argmax(1)
        alpha = len(task.labels) / (len(task.labels) + float(weights.sum()))
        if alpha < 1:
            mixed_error = alpha * labeled_error + (1 - alpha) * _compute_error(
                predicted, hidden_labels, weights
            )
        labeler = trainer.method.pseudo_labeller()
        labeler_error, labeler_held_out_error = _compute_split_errors(trainer, labeler)
        pseudo_label_fractions = normalize_distribution(count_by_class(pseudo_labels, task.classes, weights))
        terms |= {
            "labelled_share": alpha,
            "pool_weight": float(weights.mean()),
            "pool_disagreement": _compute_error(predicted, pseudo_labels, weights),
            "labeller_error": labeler_error,
            "labeller_discrepancy": abs(
                labeler_held_out_error - _compute_error(pseudo_labels, hidden_labels)
            ),
            "pseudo_label_error": _compute_error(pseudo_labels, hidden_labels),
            "weighted_pseudo_label_error": _compute_error(pseudo_labels, hidden_labels, weights),
            "feature_distance": _compute_feature_distance(trainer, labeler),
            "class_distance": float((task.label_shares() - pseudo_label_fractions).abs().sum()) / 2,
        }
    return terms | {"target_discrepancy": abs(held_out_error - mixed_error)}


def measure_bound_terms(trainer: Trainer, result: RunResult) -> None:
    result.metrics |= {
        f"bound.{name}": 100 * value
        for name, value in _compute_terms(trainer).items()
        if not math.isnan(value)
    }
