"""Base classes of the methods that use only weak views, with a ramped weight and separate forward passes."""

from typing import Literal

import torch
from torch import Tensor

from methods.core.defaults import RunContext, scale_weight_by_classes
from methods.core.losses import compute_squared_error
from methods.core.method import STRONG_VIEW_UNUSED, Method, UnusedSettings
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings, Share, Weight
from methods.core.task import Batch, View
from methods.ops.domain_batch_norm import encode_streams_separately


def create_soft_targets(probabilities: Tensor) -> Targets:
    """Return the detached `probabilities` as targets, each with weight 1."""
    probabilities = probabilities.detach()
    return Targets(probabilities, probabilities, torch.ones_like(probabilities[:, 0]))


class Consistency(Method):
    """L = L_s + λ · ramp(t) · L_u. Only the labeled pass updates batch norm's running statistics."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the unlabeled loss."""
        ramp: Share = 0.4
        """The fraction of the run over which that weight rises to λ."""
        ramp_shape: Literal["linear", "gaussian"] = "linear"
        """Linear, or exp(−5(1 − x)²)."""

        @property
        def grace(self) -> float:
            return self.ramp

    settings: Settings
    unused_settings = (
        STRONG_VIEW_UNUSED,
        UnusedSettings("ramp_shape", ramp=0),
    )

    def own_views(self) -> dict[str, View]:
        return {"weak": View("unlabelled", "weak")}

    def compute_ramped_weight(self) -> Tensor:
        ramp = self.clock.ramp if self.settings.ramp_shape == "linear" else self.clock.compute_gaussian_ramp
        return self.settings.unlabelled_weight * ramp(self.settings.ramp)


def _derive_weight(settings: "TwoViews.Settings", context: RunContext) -> float:
    is_averaged = settings.summed_over == "nothing"
    return scale_weight_by_classes(settings, context) if is_averaged else settings.unlabelled_weight


class TwoViews(Consistency):
    """L_u is the squared error between probabilities on two weak views. Subclasses predict the target."""

    class Settings(Consistency.Settings):
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the unlabeled loss. The default is for 10 classes, and scales with them."""
        summed_over: Literal["nothing", "classes", "classes_and_batch"] = "nothing"
        """Where the squared error is summed rather than averaged. λ does not carry over between these."""

        search = {"unlabelled_weight": {"spread": 5}, "ramp": {"low": 0.1, "high": 0.6}}

    settings: Settings
    derived_defaults = {"unlabelled_weight": _derive_weight}

    def own_views(self) -> dict[str, View]:
        return super().own_views() | {"weak_target": View("unlabelled", "weak")}

    def compute_target_logits(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def step(self, batch: Batch) -> Outcome:
        views = dict(batch.views)
        target_view = views.pop("weak_target")
        features = encode_streams_separately(self, views, "labelled")
        target = self.compute_target_logits(target_view).softmax(1)
        targets = self.edit_targets(batch, create_soft_targets(target))
        edited = targets.distributions + (target - target.detach())  # keeps the gradient of `target`
        error = compute_squared_error(
            self.student_logits(features["weak"]).softmax(1), edited, targets.weight
        )
        terms = {"nothing": 1, "classes": self.task.classes, "classes_and_batch": target.numel()}
        losses = self.labelled_losses(features, batch.labels)
        losses["unlabelled"] = self.compute_ramped_weight() * terms[self.settings.summed_over] * error
        return Outcome(losses, features, targets)
