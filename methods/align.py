"""Distribution alignment (Berthelot et al., ReMixMatch, ICLR 2020), for any base that refines predictions.

    p ← norm(p · π / p̄)

p̄ is a moving mean of the base's predictions on the pool, and π the assumed class distribution of the
pool. A wrong prior, such as a uniform one on a skewed pool, forces wrong pseudo-labels.
"""

from typing import Literal

from torch import Tensor

from methods.core.distributions import MovingMean, align_distribution, create_uniform_distribution
from methods.core.method import AddOn, Method, Seam
from methods.core.settings import Decay, PartSettings
from methods.core.task import Batch


class Align(AddOn, name="align"):
    """Predictions are rescaled until the classes have their expected frequencies in the pool."""

    class Settings(PartSettings):
        prior: Literal["uniform", "labelled"] = "uniform"
        """π: uniform, or the class distribution of the labeled set."""
        decay: Decay = 0.999
        """Decay of the moving average p̄."""

    settings: Settings
    needs = frozenset({Seam.REFINE})
    prior: Tensor

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        task, uniform = base.task, create_uniform_distribution(base.task.classes)
        self.register_buffer("prior", uniform if settings.prior == "uniform" else task.label_shares())
        self.mean_prediction = MovingMean(uniform, task.decay(settings.decay), adopt_first=True)

    def refine(self, probabilities: Tensor, batch: Batch) -> Tensor:
        return align_distribution(
            probabilities, self.prior, self.mean_prediction.update(probabilities.mean(0))
        )
