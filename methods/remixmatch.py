"""ReMixMatch (Berthelot et al., ICLR 2020), as in the USB library.

    q = sharpen(norm(p · π / p̄), T),    p = softmax(z^w)
    L = ⟨H⟩_x + r · (λ · ⟨H⟩_u + λ_1 · ⟨H(q, z^s1)⟩) + λ_r · L_rot

π is the labeled set's class distribution and p̄ a running mean of p. The stack (x, u^s1, u^s2, u^w)
is mixed with its targets (y, q, q, q); ⟨H⟩_x is over its labeled rows and ⟨H⟩_u over the rest. z^s1
is of the unmixed view, r is a linear ramp, and L_rot is the loss of a head that predicts u^s1's rotation.

The paper has eight strong views and a learned augmentation policy; here there are two, from RandAugment.
SAW and DARP run it with `running_mean: window` and `ramp: 1`. SAW also sets `align: false` where the
pool is distributed as the labels are, and DARP `labelled_view: strong`.
"""

from typing import Literal

import torch
from torch import Tensor

from methods.core.distributions import (
    MovingMean,
    WindowMean,
    align_distribution,
    create_uniform_distribution,
    sharpen,
)
from methods.core.losses import cross_entropy
from methods.core.method import Seam, UnusedSettings
from methods.core.network import freeze_running_statistics
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Count, Decay, PartSettings, Positive, Share, Weight
from methods.core.task import Batch, Task, View
from methods.families.mixing import MixedBatch, Mixing


def rotate_randomly(images: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate each image by a random multiple of 90°; return the images and the multiples."""
    rotations = torch.randint(4, (len(images),), device=images.device)
    all_rotations = torch.stack([images.rot90(rotation, (2, 3)) for rotation in range(4)])
    return all_rotations[rotations, torch.arange(len(images), device=images.device)], rotations


class ReMixMatch(Mixing, name="remixmatch"):
    """MixMatch with guesses aligned to the class distribution, strong views and a rotation loss."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 1.5
        """λ, the weight of the mixed unlabeled rows."""
        unmixed_weight: Weight = 0.5
        """λ_1, the weight of the unmixed strong view."""
        rotation_weight: Weight = 0.5
        """λ_r, the weight of the rotation loss."""
        ramp: Share = 1 / 64
        """The fraction of the run over which λ and λ_1 rise from 0."""
        temperature: Positive = 0.5
        """T, which sharpens the guesses."""
        alpha: Positive = 0.75
        """α of the Beta(α, α) that the mixing ratio is drawn from."""
        align: bool = True
        """Align the guesses to the class distribution."""
        running_mean: Literal["moving", "window"] = "moving"
        """p̄ is an exponential average, or the mean of the last steps."""
        mean_decay: Decay = 0.999
        """Decay of that exponential average."""
        mean_window: Count = 128
        """Steps in that window; fewer in a short run."""
        labelled_view: Literal["weak", "strong"] = "weak"
        """How labeled images are augmented."""

        search = {"unlabelled_weight": {"spread": 3}, "temperature": {"low": 0.25, "high": 1.0}}

    settings: Settings
    trains_on_soft_targets = True
    unused_settings = (
        UnusedSettings("running_mean", "mean_decay", "mean_window", align=False),
        UnusedSettings("mean_window", running_mean="moving"),
        UnusedSettings("mean_decay", running_mean="window"),
    )
    seams = frozenset({Seam.CLASS_WEIGHTS, Seam.REFINE})
    needs_pixels = True
    prior: Tensor
    """π."""

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        self.register_buffer("prior", task.label_shares())

    def new_state(self) -> None:
        settings, task, backbone = self.settings, self.task, self.classifier.backbone
        self.rotation_head = backbone.create_linear(backbone.width, 4)
        self.mean_prediction = (
            WindowMean(task.classes, task.limit_window(settings.mean_window))
            if settings.running_mean == "window"
            else MovingMean(
                create_uniform_distribution(task.classes), task.decay(settings.mean_decay), adopt_first=True
            )
        )

    def own_views(self) -> dict[str, View]:
        return {
            "labelled": View("labelled", self.settings.labelled_view),
            "weak": View("unlabelled", "weak"),
            "strong": View("unlabelled", "strong"),
            "strong_2": View("unlabelled", "strong"),
        }

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        guess = probabilities
        if self.settings.align:
            guess = align_distribution(guess, self.prior, self.mean_prediction.update(probabilities.mean(0)))
        guess = self.refine(sharpen(guess, self.settings.temperature), batch)
        return Targets(probabilities, guess, guess.new_ones(len(guess)))

    def compute_mixed_losses(self, mixed: MixedBatch, labeled_count: int) -> dict[str, Tensor]:
        """The first `labeled_count` rows are those that began as labeled images."""
        x, u = slice(labeled_count), slice(labeled_count, None)
        on_x = cross_entropy(
            mixed.logits[x], mixed.targets[x], mixed.weight[x], self.class_weights("labelled")
        )
        on_u = cross_entropy(
            mixed.logits[u], mixed.targets[u], mixed.weight[u], self.class_weights("unlabelled")
        )
        weight = self.settings.unlabelled_weight * self.clock.ramp(self.settings.ramp)
        return {"labelled": on_x, "unlabelled": weight * on_u}

    def compute_unmixed_losses(self, strong: Tensor, targets: Targets) -> dict[str, Tensor]:
        settings, backbone = self.settings, self.classifier.backbone
        # Evaluation should not normalize with the statistics of rotated images.
        with freeze_running_statistics(backbone):
            loss = cross_entropy(self.student_logits(backbone(strong)), targets.target, targets.weight)
            losses = {"unmixed": settings.unmixed_weight * self.clock.ramp(settings.ramp) * loss}
            if settings.rotation_weight:
                rotated, rotations = rotate_randomly(strong)
                loss = cross_entropy(self.rotation_head(backbone(rotated)), rotations)
                losses["rotation"] = settings.rotation_weight * loss
        return losses

    def step(self, batch: Batch) -> Outcome:
        targets = self.edit_targets(batch, self.targets(self.predict_mean(batch.views["weak"]), batch))
        mixed = self.forward_mixed(
            batch, ["labelled"], ["strong", "strong_2", "weak"], targets, self.settings.alpha
        )
        losses = mixed.losses | self.compute_mixed_losses(mixed, len(batch.labels))
        losses |= self.compute_unmixed_losses(batch.views["strong"], targets)
        return Outcome(losses, targets=targets)
