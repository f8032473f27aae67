"""An estimate of the pool's class distribution, from DARP (Kim et al., NeurIPS 2020).

A supervised model g is scored on labeled images V that it has not trained on:

    C_jk = ⟨g(x)_j⟩ over x ∈ V of class k,    m̂ = C⁻¹ · Σ_{x ∈ pool} g(x)

The estimate is the mean of the plausible m̂ over g's training. With few labels in the rarest
classes there may be none, and the authors' code then divides by zero. Here the mean of non-negative
fits to the same equations is used, and the curve `accepted_estimates` stays at 0.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from methods.core.distributions import count_by_class, normalize_distribution
from methods.core.losses import cross_entropy
from methods.core.network import Classifier, use_eval_mode
from methods.core.task import Batch, Pool, Task

_MAX_CONDITION_NUMBER = 100
_MAX_HELD_OUT = 10
_MAX_ESTIMATES = 200
_MIN_INTERVAL = 25
_FIT_ROUNDS = 20  # few, which keeps the fit from following the noise in C


@dataclass(frozen=True)
class ClassCountEstimate:
    confusion: Tensor
    """(C, C) column k is the mean prediction for class k."""
    condition: Tensor
    counts: Tensor
    """(C,) m̂. It may be negative, and is not finite if the confusion matrix is singular."""

    @property
    def accepted(self) -> bool:
        return bool(self.condition < _MAX_CONDITION_NUMBER and (self.counts >= 0).all())


def estimate_counts(held_out: Tensor, labels: Tensor, pool: Tensor) -> ClassCountEstimate:
    """From g's probabilities for V, V's labels, and g's probabilities for the pool."""
    num_classes = pool.shape[1]
    sums = held_out.new_zeros(num_classes, num_classes).index_add_(0, labels, held_out)
    confusion = (sums / count_by_class(labels, num_classes).clamp(min=1)[:, None]).T
    counts, _ = torch.linalg.solve_ex(confusion, pool.sum(0))
    return ClassCountEstimate(confusion, torch.linalg.cond(confusion), counts)


def fit_class_distribution(confusion: Tensor, mean_prediction: Tensor) -> Tensor:
    """A distribution m with C·m ≈ the pool's mean prediction, by expectation-maximization from uniform."""
    distribution = torch.full_like(mean_prediction, 1 / len(mean_prediction))
    for _ in range(_FIT_ROUNDS):
        distribution = distribution * (
            confusion.T @ (mean_prediction / (confusion @ distribution).clamp(min=1e-12))
        )
    return normalize_distribution(distribution)


class PoolPrior(nn.Module):
    """g and the running estimate. The caller runs `before_step` and trains on `compute_loss`."""

    value: Tensor
    """(C,) the estimated distribution: the labeled set's, until g is first scored."""
    accepted: Tensor
    rejected: Tensor
    labels: Tensor
    held_out: Tensor
    trains: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model = Classifier(task.new_backbone(), task.classes)
        self.interval = max(_MIN_INTERVAL, task.steps // _MAX_ESTIMATES)
        held_out, trains = torch.zeros(len(task.labels), dtype=torch.bool), torch.ones(len(task.labels) + 1)
        for label in range(task.classes):
            rows = (task.labels == label).nonzero()[:, 0]
            held_out_count = min(_MAX_HELD_OUT, len(rows) // 2)
            held_out[rows[: max(1, held_out_count)]] = (
                True  # a class with one label is both trained on and scored
            )
            trains[rows[:held_out_count]] = 0
        trains[-1] = 0  # one entry for all pool images that were added to the labeled set
        self.register_buffer("labels", task.labels.clone())
        self.register_buffer("held_out", held_out)
        self.register_buffer("trains", trains)
        self.register_buffer("value", task.label_shares())
        self.register_buffer("accepted", torch.zeros(()))
        self.register_buffer("rejected", torch.zeros(()))

    def compute_loss(self, batch: Batch) -> Tensor:
        trains = self.trains[batch.labelled_index.clamp(max=len(self.labels))]
        return cross_entropy(self.model(batch.views["labelled"]), batch.labels, trains)

    def before_step(self, step: int, pool: Pool) -> None:
        if not step or step % self.interval:
            return
        with use_eval_mode(self.model):
            labeled, unlabeled = pool.apply(self.model, "labelled"), pool.apply(self.model, "unlabelled")
        if not (labeled.isfinite().all() and unlabeled.isfinite().all()):
            return  # the loop reports the divergence
        held_out, unlabeled = labeled[self.held_out].softmax(1), unlabeled.softmax(1)
        estimate = estimate_counts(held_out, self.labels[self.held_out], unlabeled)
        if estimate.accepted:
            self.accepted += 1
            self.value.lerp_(normalize_distribution(estimate.counts), 1 / self.accepted)
        else:
            self.rejected += 1
            if not self.accepted:
                self.value.lerp_(
                    fit_class_distribution(estimate.confusion, unlabeled.mean(0)), 1 / self.rejected
                )

    def get_logs(self, owner: str) -> dict[str, Tensor]:
        return {f"{owner}.pool_prior": self.value, f"{owner}.accepted_estimates": self.accepted}
