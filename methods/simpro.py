"""SimPro (Du et al., ICML 2024), as in the authors' code: EM on the unknown class distribution of the pool.

    q = softmax(z^w + τ · log r)
    L = α · ⟨H(y, z + τ · log φ)⟩ + ⟨m · H(q, z^s + τ · log φ)⟩,    α = μN / M

r estimates the pool's class distribution and φ that of all training targets. m is the base's mask, computed
from q. N and M are the sizes of the labeled set and the pool, and μ the ratio of their batch sizes. After
each period, with S the sum of the accepted q and L the counts of the sampled labels:

    r ← d · r + (1 − d) · S / (ΣS + 1),    φ ← d · φ + (1 − d) · (L + S) / Σ(L + S)

Evaluation uses the raw logits. The period is a fraction of the run, where the authors' is 500 steps. They
have two strong unlabeled views, and average a weak and a strong labeled one (`strong_labelled_weight=1`).
"""

from dataclasses import replace

import torch
from torch import Tensor

from methods.core.distributions import (
    compute_logit_offset,
    count_by_class,
    create_uniform_distribution,
    normalize_distribution,
)
from methods.core.method import AddOn, Method, Seam
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Decay, PartSettings, Positive, Weight
from methods.core.task import Batch, Pool, Stream


class SimPro(AddOn, name="simpro"):
    """The pool's class distribution is estimated during training, and adjusts pseudo-labels and losses."""

    class Settings(PartSettings):
        strength: Weight = 2.0
        """τ, the factor on the log priors. The authors have 2 on CIFAR-10 and 1 on CIFAR-100."""
        period: Positive = 0.0116279
        """The fraction of the run between updates of the priors: 500 of 43,000 steps."""
        decay: Decay = 0.9
        """d, the decay of both priors at each update."""
        min_labeled_weight: Weight = 0.25
        """A floor on α. This is its lowest value in the authors' CIFAR-10 runs."""

        search = {"strength": {"low": 0.5, "high": 2.5}}

    settings: Settings
    needs = frozenset({Seam.REFINE, Seam.WEAK_STRONG})
    unlabeled_prior: Tensor
    """r, (C,)."""
    training_prior: Tensor
    """φ, (C,)."""
    target_sums: Tensor
    """S, (C,)."""
    label_counts: Tensor
    """L, (C,)."""

    def new_state(self) -> None:
        self.register_buffer("unlabeled_prior", create_uniform_distribution(self.task.classes))
        self.register_buffer("training_prior", self.task.label_shares())
        self.register_buffer("target_sums", torch.zeros(self.task.classes))
        self.register_buffer("label_counts", torch.zeros(self.task.classes))

    @property
    def labeled_weight(self) -> float:
        """α, divided among the labeled views."""
        task = self.task
        alpha = task.unlabelled_batch / task.labelled_batch * len(task.labels) / task.unlabelled_size
        return max(alpha, self.settings.min_labeled_weight) / (1 + task.strong_labelled_weight)

    def refine(self, probabilities: Tensor, batch: Batch) -> Tensor:
        offset = compute_logit_offset(self.unlabeled_prior, self.settings.strength)
        return (probabilities.log() + offset).softmax(1)

    def edit_targets(self, base: Method, batch: Batch, targets: Targets) -> Targets:
        self.target_sums += targets.weight @ targets.probabilities
        self.label_counts += count_by_class(batch.labels, self.task.classes)
        return replace(targets, target=targets.probabilities)

    def edit_logits(self, base: Method, logits: Tensor, stream: Stream) -> Tensor:
        return logits + compute_logit_offset(self.training_prior, self.settings.strength)

    def extend(self, base: Method, batch: Batch, outcome: Outcome) -> None:
        for name in ("labelled", "labelled_strong"):
            if name in outcome.losses:
                outcome.losses[name] = self.labeled_weight * outcome.losses[name]
        outcome.logs["simpro.unlabeled_prior"] = self.unlabeled_prior.clone()

    def before_step(self, base: Method, step: int, pool: Pool) -> None:
        period = max(1, round(self.settings.period * base.clock.steps))
        if step % period == 0 and self.label_counts.any():
            rate = 1 - self.settings.decay
            self.unlabeled_prior.lerp_(self.target_sums / (self.target_sums.sum() + 1), rate)
            self.training_prior.lerp_(normalize_distribution(self.label_counts + self.target_sums), rate)
            self.target_sums.zero_()
            self.label_counts.zero_()
