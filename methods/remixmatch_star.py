"""ReMixMatch*, from DARP (Kim et al., NeurIPS 2020): ReMixMatch for a pool unlike the labeled set.

A first, supervised stage trains a network without some of the labeled images. Its confusion matrix C
on those, and its predictions g for the pool, give the pool's class counts:

    m̂ = C⁻¹ · Σ_{x ∈ pool} g(x)

ReMixMatch then trains a new network on all the labels, and aligns to the mean of the plausible m̂.
If none was plausible, the curve `remixmatch_star.fallback` is 1 and it aligns to a non-negative fit to
the same equations; or to the labeled set's distribution, if the stage was too short to score g at all.
The authors give the first stage steps of its own; here it is part of the run's.
"""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from methods.core.outcome import Outcome
from methods.core.task import Batch, Pool, StageResult, Task, View
from methods.ops.pool_prior import PoolPrior
from methods.remixmatch import ReMixMatch


class ReMixMatchStar(ReMixMatch, name="remixmatch_star"):
    """ReMixMatch aligned to an estimate of the pool's class distribution, made in a first stage."""

    class Settings(ReMixMatch.Settings):
        estimation: Annotated[float, Field(gt=0, lt=1)] = 0.14
        """The fraction of the run that the estimate takes."""

        @property
        def grace(self) -> float:
            return min(1.0, 2 * self.estimation)

    settings: Settings
    estimates_pool_prior = True

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        self.pool_prior = PoolPrior(replace(task, steps=round(settings.estimation * task.steps)))
        self.pool_prior.model = self.classifier  # so that the first stage's curves score g

    def restart(self) -> None:
        """Reinitialize the network but keep the estimate, which describes the pool."""
        super().restart()
        self.pool_prior.model = self.classifier

    def own_stages(self) -> list[float]:
        return self.create_two_stages(self.settings.estimation)

    def own_views(self) -> dict[str, View]:
        return super().own_views() if self.clock.stage else {}

    def before_step(self, step: int, pool: Pool) -> None:
        if self.clock.stage == 0:
            self.pool_prior.before_step(step, pool)
        super().before_step(step, pool)

    def start_stage(self, handover: StageResult) -> None:
        if self.clock.stage == 1:
            self.prior.copy_(self.pool_prior.value)
            self.restart()
        super().start_stage(handover)

    def step(self, batch: Batch) -> Outcome:
        logs = self.pool_prior.get_logs(self.name)
        if self.clock.stage == 0:
            return Outcome({"labelled": self.pool_prior.compute_loss(batch)}, logs=logs)
        outcome = super().step(batch)
        outcome.logs |= logs | {f"{self.name}.fallback": (self.pool_prior.accepted == 0).float()}
        return outcome
