"""SoftMatch (Chen et al., ICLR 2023): a truncated Gaussian weight in place of a threshold.

    L = L_s + λ · ⟨w · H(argmax p, z^s)⟩,    w = exp(−min(c′ − a, 0)² / (2v / n²))

c′ is the confidence of p once aligned to the uniform distribution; the label comes from p itself.
a and v are moving estimates of the mean and variance of confidence, updated before use. The
authors' code takes them from c′, and the paper from the unaligned confidence.
"""

import torch
from torch import Tensor

from methods.core.distributions import MovingMean, align_distribution, create_uniform_distribution
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Decay, Positive
from methods.core.task import Batch
from methods.core.weak_strong import WeakStrong


class SoftMatch(WeakStrong, name="softmatch"):
    """Every pseudo-label counts, by a weight that falls as its confidence drops below the mean."""

    class Settings(WeakStrong.Settings):
        decay: Decay = 0.999
        """Decay of the moving averages of the prediction and of the confidence's moments."""
        steepness: Positive = 2.0
        """n, which divides the standard deviation: the larger, the nearer to a threshold."""
        aligned_moments: bool = True
        """Track the aligned confidence, as the code does, rather than the raw one, as the paper does."""

        search = {"steepness": {"low": 1.0, "high": 4.0, "log": True}, "unlabelled_weight": {"spread": 3}}

    settings: Settings

    def new_state(self) -> None:
        start, decay = create_uniform_distribution(self.task.classes), self.task.decay(self.settings.decay)
        self.mean_prediction = MovingMean(start, decay, adopt_first=True)
        self.mean = MovingMean(start.max(), decay)
        self.variance = MovingMean(torch.ones(()), decay)

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        confidence, classes = probabilities.max(1)
        mean_prediction = self.mean_prediction.update(probabilities.mean(0))
        prior = torch.full_like(mean_prediction, 1 / self.task.classes)
        aligned = align_distribution(probabilities, prior, mean_prediction).amax(1)
        tracked = aligned if self.settings.aligned_moments else confidence
        shortfall = (aligned - self.mean.update(tracked.mean())).clamp(max=0)
        variance = self.variance.update(tracked.var()).clamp(min=1e-12) / self.settings.steepness**2
        return Targets(probabilities, classes, torch.exp(-(shortfall**2) / (2 * variance)))

    def step(self, batch: Batch) -> Outcome:
        outcome = super().step(batch)
        outcome.logs["softmatch.mean"] = self.mean.value.clone()
        outcome.logs["softmatch.deviation"] = self.variance.value.sqrt()
        return outcome
