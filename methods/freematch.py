"""FreeMatch (Wang et al., ICLR 2023): thresholds that follow the model's own confidence.

    L = L_s + λ · ⟨1[max p ≥ τ · p̃_ŷ / max_k p̃_k] · H(ŷ, z^s)⟩ + w_f · L_f
    L_f = Σ_k norm(p̃ / h̃)_k · log norm(p̄ / h̄)_k

τ, p̃ and h̃ are moving means of max p, of p and of the frequencies of ŷ, updated before use. p̄ and
h̄ are the mean prediction and the class frequencies of the kept strong views. L_f is a negative
cross-entropy, so the total loss can be below zero. The paper's w_f is 0.01 or 0.05; the default is
that of USB's configurations.
"""

import torch
from torch import Tensor

from methods.core.distributions import MovingMean, count_by_class, create_uniform_distribution
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Decay, Share, Weight
from methods.core.task import Batch
from methods.core.weak_strong import WeakStrong

_EPSILON = 1e-12


def compute_normalized_ratio(probabilities: Tensor, frequencies: Tensor) -> Tensor:
    """norm(p / h), in which a class that is never predicted has 0."""
    ratio = probabilities * (frequencies > _EPSILON) / frequencies.clamp(min=_EPSILON)
    return ratio / ratio.sum().clamp(min=_EPSILON)


class FreeMatch(WeakStrong, name="freematch"):
    """Global and class thresholds adapt to the model's confidence; a fairness term is added."""

    class Settings(WeakStrong.Settings):
        decay: Decay = 0.999
        """Decay of the moving averages that set the thresholds."""
        fairness_weight: Weight = 0.001
        """w_f, the weight of the fairness loss."""
        highest_threshold: Share = 1.0
        """A cap on the global threshold; 0.95 is used on SVHN."""

        search = {
            "unlabelled_weight": {"spread": 3},
            "fairness_weight": {"low": 0.001, "high": 0.05, "log": True},
        }

    settings: Settings

    def new_state(self) -> None:
        start, decay = create_uniform_distribution(self.task.classes), self.task.decay(self.settings.decay)
        self.global_threshold = MovingMean(start.max(), decay)
        self.mean_prediction = MovingMean(start, decay)
        self.frequencies = MovingMean(start, decay)

    def compute_thresholds(self) -> Tensor:
        mean_prediction = self.mean_prediction.value
        return self.global_threshold.value * mean_prediction / mean_prediction.max()

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        confidence, classes = probabilities.max(1)
        self.global_threshold.update(confidence.mean()).clamp_(max=self.settings.highest_threshold)
        self.mean_prediction.update(probabilities.mean(0))
        self.frequencies.update(count_by_class(classes, self.task.classes) / len(classes))
        return Targets(probabilities, classes, (confidence >= self.compute_thresholds()[classes]).float())

    def compute_fairness_loss(self, logits: Tensor, mask: Tensor) -> Tensor:
        """L_f, or 0 if nothing is kept. p̄ and h̄ are left as sums, since their divisor cancels."""
        expected = compute_normalized_ratio(self.mean_prediction.value, self.frequencies.value)
        counts = count_by_class(logits.argmax(1), self.task.classes, mask)
        observed = compute_normalized_ratio((mask[:, None] * logits.softmax(1)).sum(0), counts)
        return mask.max() * (expected * torch.log(observed + _EPSILON)).sum()

    def unlabelled_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        fairness = self.settings.fairness_weight * self.compute_fairness_loss(logits, targets.weight)
        return super().unlabelled_losses(logits, targets) | {"fairness": fairness}

    def step(self, batch: Batch) -> Outcome:
        outcome = super().step(batch)
        outcome.logs["freematch.threshold"] = self.compute_thresholds()
        return outcome
