"""Class-Rebalancing Self-Training, CReST and CReST+ (Wei et al., CVPR 2021).

The base is trained G times from the start, in equal fractions of the steps. After each generation, the
most confident of the c_k pool images predicted as class k join the original labeled set:

    ⌊c_k · (n_k′ / max n)^α⌋ of them,    k′ the class whose rank by size mirrors k's

CReST+ also aligns predictions to the labels' distribution π, tempered more in each generation g:

    q ← norm(q · norm(π^t) / p̄),    t = 1 − (1 − t_min) · g/(G − 1)

α is the paper's exponent; the authors' code takes its reciprocal, and assumes classes in order of
size. It selects among images without a label; here that holds with `unlabelled=rest`.
"""

import torch
from torch import Tensor

from methods.core.distributions import WindowMean, align_distribution, normalize_distribution
from methods.core.method import AddOn, Method, Seam, UnusedSettings
from methods.core.settings import Count, PartSettings, Share, Weight
from methods.core.task import Batch, StageResult

_WINDOW = 128
_PUBLISHED_GENERATIONS = 6
_MIN_GENERATION_STEPS = 300


def compute_selection_rates(sizes: Tensor, exponent: float) -> Tensor:
    """(n_k′ / max n)^α. Classes of equal size get their mean rate, so class order has no effect."""
    ascending = sizes.double().sort().values
    has_rank = (sizes[:, None] == ascending).double()
    mirrored = has_rank @ ascending.flip(0) / has_rank.sum(1)
    return (mirrored / ascending[-1]) ** exponent


def select_pseudo_labels(probabilities: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
    """The positions and classes of each predicted class's most confident images. There is no threshold."""
    confidence, classes = probabilities.max(1)
    order = confidence.argsort(descending=True, stable=True)
    by_class = (order[classes[order] == label] for label in range(len(rates)))
    index = torch.cat([rows[: int(len(rows) * rate)] for rows, rate in zip(by_class, rates, strict=True)])
    return index, classes[index]


class CReST(AddOn, name="crest"):
    """Generations of self-training that add more pseudo-labels from the rarer classes."""

    class Settings(PartSettings):
        generations: Count | None = None
        """G, which share the run's steps: by default 6, or down to 2 so that each has 300 steps."""
        exponent: Weight = 1 / 3
        """α: 0 adds every pseudo-label, and higher values fewer from the large classes."""
        align: bool = False
        """CReST+: align predictions to a class distribution that flattens with each generation."""
        final_temperature: Share = 0.5
        """t_min, the power of the labels' distribution that CReST+ aligns to in the last generation."""

        search = {"exponent": {"low": 0.1, "high": 1.0}}

        @property
        def grace(self) -> float:
            return 1 - 0.5 / (self.generations or _PUBLISHED_GENERATIONS)  # the score drops at each restart

    settings: Settings
    unused_settings = (UnusedSettings("final_temperature", align=False),)
    needs = frozenset({Seam.REFINE})

    prior: Tensor
    aligned_to: Tensor

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        max_generations = max(2, base.task.steps // _MIN_GENERATION_STEPS)
        self.generations = settings.generations or min(_PUBLISHED_GENERATIONS, max_generations)
        self.register_buffer("prior", base.task.label_shares())
        self.register_buffer("aligned_to", self.prior.clone())
        self.restart(base)

    def restart(self, base: Method) -> None:
        """Reset only the mean prediction; the other state persists across generations."""
        self.mean_prediction = WindowMean(
            base.task.classes, base.task.limit_window(_WINDOW), start_uniform=True
        )

    def edit_stages(self, stages: list[float]) -> list[float]:
        """A base's preparatory stages run once."""
        *preparation, last = stages
        return preparation + [last / self.generations] * self.generations

    def start_stage(self, base: Method, handover: StageResult) -> None:
        generation = base.clock.stage - (len(base.own_stages()) - 1)
        if generation < 1:
            return
        probabilities = handover.pool.apply(handover.model, "unlabelled").softmax(1)
        handover.pool.adopt(
            *select_pseudo_labels(probabilities, compute_selection_rates(self.prior, self.settings.exponent))
        )
        power = 1 - (1 - self.settings.final_temperature) * generation / (self.generations - 1)
        self.aligned_to.copy_(normalize_distribution(self.prior**power))
        base.restart()

    def refine(self, probabilities: Tensor, batch: Batch) -> Tensor:
        if not self.settings.align:
            return probabilities
        aligned = align_distribution(probabilities, self.aligned_to, self.mean_prediction.value)
        self.mean_prediction.update(probabilities.mean(0))
        return aligned
