"""Unsupervised Data Augmentation (Xie et al., NeurIPS 2020).

    L = L_s + λ · ⟨1[max p ≥ τ] · H(softmax(z^w / T), z^s)⟩

The mask reads the unsharpened p. The paper's KL divergence has the same gradient as H. USB ignores
T by mistake. DST's fine-tuning code leaves the target as it is, puts its temperature on the strong
view instead, and divides by the number kept.

Training-signal annealing drops from L_s the labeled images that are already predicted too well.
It follows the paper and Google's code, which test the true class and divide by the number kept.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from methods.core.distributions import sharpen
from methods.core.losses import cross_entropy, normalize_mask
from methods.core.outcome import Targets
from methods.core.settings import Positive, Share
from methods.core.task import Batch
from methods.fixmatch import FixMatch

ANNEALING: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda progress: progress,
    "exp": lambda progress: torch.exp(5 * (progress - 1)),
    "log": lambda progress: 1 - torch.exp(-5 * progress),
}


class UDA(FixMatch, name="uda"):
    """Confident predictions on a weak view, sharpened but still soft, are the targets of a strong one."""

    class Settings(FixMatch.Settings):
        threshold: Share = 0.8
        temperature: Positive = 0.4
        """T, which sharpens the target."""
        strong_temperature: Positive = 1.0
        """Divides the strong view's logits."""
        divide_by_kept: bool = False
        """Average the unlabeled loss over the kept images, rather than the whole batch."""
        annealing: Literal["off", "linear", "exp", "log"] = "off"
        """How training-signal annealing releases the labeled images."""

        search = FixMatch.Settings.search | {"temperature": {"low": 0.2, "high": 1.0}}

        @property
        def grace(self) -> float:
            return 0.0 if self.annealing == "off" else 0.5

    settings: Settings

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        target = sharpen(probabilities, self.settings.temperature)
        return replace(super().targets(probabilities, batch), target=target)

    def unlabelled_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        if self.settings.divide_by_kept:
            targets = replace(targets, weight=normalize_mask(targets.weight))
        return super().unlabelled_losses(logits / self.settings.strong_temperature, targets)

    def compute_annealing_threshold(self) -> Tensor:
        """η_t, which rises from 1/C to 1."""
        chance = 1 / self.task.classes
        return chance + (1 - chance) * ANNEALING[self.settings.annealing](self.clock.progress)

    def labelled_losses(
        self, features: dict[str, Tensor], labels: Tensor, head: nn.Module | None = None
    ) -> dict[str, Tensor]:
        losses = super().labelled_losses(features, labels, head)
        if self.settings.annealing != "off":
            logits = (self.classifier.head if head is None else head)(features["labelled"])
            of_true_class = logits.detach().softmax(1).gather(1, labels[:, None]).squeeze(1)
            weight = normalize_mask((of_true_class <= self.compute_annealing_threshold()).float())
            logits = self.edit_logits(logits, "labelled")
            losses["labelled"] = cross_entropy(logits, labels, weight, self.class_weights("labelled"))
        return losses
