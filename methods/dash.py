"""Dash (Xu et al., ICML 2021): a pseudo-label is kept if its loss is under a falling threshold.

    L = L_s + λ · ⟨1[H(q, z^w) ≤ ρ] · H(q, z^s)⟩,    ρ = max(1.0001 · γ^−⌊t/P⌋ · ρ̂, ρ_min)

q is the sharpened prediction until ρ reaches ρ_min, and its argmax from then on. t counts from the
end of a warm-up that has no unlabeled loss. The learning-rate schedule runs on through both.

ρ̂ is the labeled training loss, as in the paper, here over the last quarter of the warm-up. USB
measures it on the test set, which is a leak, and with weights that the warm-up never moved, which
gives about log C. If the warm-up memorizes the labels, ρ starts at ρ_min and Dash is FixMatch with
τ = exp(−ρ_min): check the curve `dash.threshold`, and shorten the warm-up or set `initial_loss`.
"""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from methods.core.distributions import one_hot, sharpen
from methods.core.losses import cross_entropy
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Positive
from methods.core.task import Batch
from methods.core.weak_strong import WeakStrong


class Dash(WeakStrong, name="dash"):
    """Pseudo-labels pass while their loss is under a threshold that falls from the labeled loss."""

    class Settings(WeakStrong.Settings):
        warm_up: Annotated[float, Field(ge=0, lt=1)] = 0.001953125
        """The fraction of the run that has no unlabeled loss: 2048 of 2^20 steps."""
        initial_loss: Positive | None = None
        """ρ̂, if it is not to be measured on the labeled images."""
        lowest_loss: Positive = 0.05
        """ρ_min, where the threshold stops. It amounts to a confidence of exp(−ρ_min)."""
        shrinkage: Annotated[float, Field(ge=1)] = 1.27
        """γ, which divides the threshold once a period."""
        period: Positive = 0.009765625
        """P, as a fraction of the run: 10,240 of 2^20 steps."""
        temperature: Positive = 0.5
        """Sharpens the targets while the threshold is falling."""

        search = {
            "lowest_loss": {"low": 0.02, "high": 0.7, "log": True},
            "period": {"spread": 3},
            "unlabelled_weight": {"spread": 3},
        }

        @property
        def grace(self) -> float:
            return self.warm_up

    settings: Settings
    initial_loss: Tensor
    """ρ̂"""

    def new_state(self) -> None:
        self.register_buffer("initial_loss", torch.tensor(self.settings.initial_loss or 0.0))

    @property
    def warm_up_steps(self) -> int:
        steps = round(self.settings.warm_up * self.clock.steps)
        return steps if self.settings.initial_loss else max(1, steps)  # measuring takes a step

    def compute_loss_threshold(self) -> Tensor:
        """ρ"""
        period = max(1, round(self.settings.period * self.clock.steps))
        periods = (self.clock.step - self.warm_up_steps).clamp(min=0) // period
        threshold = 1.0001 * self.initial_loss * torch.exp(-math.log(self.settings.shrinkage) * periods)
        return threshold.clamp(min=self.settings.lowest_loss)

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        threshold = self.compute_loss_threshold()
        soft = sharpen(probabilities, self.settings.temperature)
        hard = one_hot(probabilities.argmax(1), self.task.classes)
        target = torch.where(threshold > self.settings.lowest_loss, soft, hard)
        weak_loss = -torch.xlogy(target, probabilities).sum(1)
        is_kept = (weak_loss <= threshold) & (self.clock.step >= self.warm_up_steps)
        return Targets(probabilities, target, is_kept.float())

    @torch.no_grad()
    def accumulate_initial_loss(self, features: Tensor, labels: Tensor) -> None:
        """Add this labeled batch's part of ρ̂, if the warm-up is in its last quarter."""
        window = math.ceil(self.warm_up_steps / 4)
        steps_left = self.warm_up_steps - self.clock.step
        is_measured = (steps_left > 0) & (steps_left <= window)
        self.initial_loss += is_measured * cross_entropy(self.classifier.head(features), labels) / window

    def step(self, batch: Batch) -> Outcome:
        outcome = super().step(batch)
        if self.settings.initial_loss is None:
            self.accumulate_initial_loss(outcome.features["labelled"], batch.labels)
        outcome.logs["dash.initial_loss"] = self.initial_loss.clone()
        outcome.logs["dash.threshold"] = self.compute_loss_threshold()
        return outcome
