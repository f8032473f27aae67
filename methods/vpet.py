"""V-PET (Zhang et al., NeurIPS 2025): one round of self-training on the votes of diverse teachers.

1. Teachers train on the labeled set: each backbone with LoRA and with AdaptFormer.
2. Each teacher votes for one class of each plain pool image. With the vote counts c, q = c / Σc.
3. The student starts from the pre-trained weights, and uses no threshold:

    L = L_s + λ · (⟨KL(q ‖ softmax z^w)⟩ + ⟨KL(q ‖ softmax z^s)⟩)

The authors' code has q = softmax(c), which gives four unanimous votes only 0.36 among 100 classes, and no
L_s. It trains the teachers in runs of their own; here they train together, in the run's first steps.
Without an adapter, each backbone gives two teachers that differ in their initialization alone.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from methods.core.distributions import normalize_distribution, one_hot
from methods.core.losses import cross_entropy, kl_divergence
from methods.core.method import Method, MethodConfigError, Seam
from methods.core.network import Classifier, use_eval_mode
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings, Weight
from methods.core.task import Batch, StageResult, Task, View


class VPET(Method, name="vpet"):
    """Several adapted foundation models vote on the pool once, and a new network learns their votes."""

    class Settings(PartSettings):
        teacher_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
        """The fraction of the steps that trains the teachers."""
        second_backbone: str | None = None
        """A timm model with default weights, for two more teachers. The authors pair DINOv2 with CLIP."""
        votes: Literal["mean", "softmax"] = "mean"
        """The target: the mean of the one-hot votes, as in the paper, or their counts' softmax."""
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the distillation loss."""

        search = {"unlabelled_weight": {"spread": 3}}

        @property
        def grace(self) -> float:
            return (1 + self.teacher_fraction) / 2

        @property
        def extra_backbones(self) -> list[str]:
            return [self.second_backbone] if self.second_backbone else []

    settings: Settings
    seams = frozenset({Seam.STUDENT_HEAD, Seam.WEAK_STRONG, Seam.REFINE})
    vote_counts: Tensor
    """c, (n_u, C)."""

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        if settings.second_backbone and not self.classifier.backbone.takes_pixels:
            raise MethodConfigError(f"vpet.second_backbone={settings.second_backbone} requires frozen=false.")
        backbones = [{}, *({"backbone": name} for name in settings.extra_backbones)]
        adapters = [{"adapter": name} for name in ("lora", "adaptformer")] if task.has_adapter else [{}, {}]
        self.teachers = nn.ModuleList(
            Classifier(task.new_backbone(**backbone, **adapter), task.classes)
            for backbone in backbones
            for adapter in adapters
        )
        self.register_buffer("vote_counts", torch.zeros(task.unlabelled_size, task.classes))

    def own_stages(self) -> list[float]:
        fraction = max(self.settings.teacher_fraction, 1 / self.task.steps)
        return [fraction, 1 - fraction]

    def own_views(self) -> dict[str, View]:
        if self.clock.stage == 0:
            return {}
        return {"weak": View("unlabelled", "weak"), "strong": View("unlabelled", "strong")}

    def count_votes(self, images: Tensor) -> Tensor:
        votes = [one_hot(teacher(images).argmax(1), self.task.classes) for teacher in self.teachers]
        return torch.stack(votes).sum(0)

    def start_stage(self, handover: StageResult) -> None:
        if self.clock.stage == 1:
            with use_eval_mode(self.teachers):
                self.vote_counts.copy_(handover.pool.apply(self.count_votes, "unlabelled"))
        super().start_stage(handover)

    def compute_teacher_loss(self, batch: Batch) -> Tensor:
        losses = [
            cross_entropy(self.edit_logits(teacher(batch.views["labelled"]), "labelled"), batch.labels)
            for teacher in self.teachers
        ]
        return torch.stack(losses).sum()

    def step(self, batch: Batch) -> Outcome:
        if self.clock.stage == 0:
            return Outcome({"teachers": self.compute_teacher_loss(batch)})
        counts = self.vote_counts[batch.unlabelled_index]
        votes = normalize_distribution(counts) if self.settings.votes == "mean" else counts.softmax(1)
        votes = self.refine(votes, batch)
        targets = self.edit_targets(batch, Targets(votes, votes, torch.ones_like(votes[:, 0])))
        features = self.encode(batch.views)
        weak_loss, strong_loss = (
            kl_divergence(targets.distributions, self.student_logits(features[name]), targets.weight)
            for name in ("weak", "strong")
        )
        losses = self.labelled_losses(features, batch.labels)
        losses["unlabelled"] = self.settings.unlabelled_weight * (weak_loss + strong_loss)
        return Outcome(losses, features, targets)
