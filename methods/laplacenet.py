"""LaplaceNet (Sellars, Aviles-Rivero and Schönlieb, IEEE TNNLS 2022), as in the authors' code.

After a supervised start, and before each pass over the pool, labels Y spread along a nearest-neighbor
graph Â of all training images' features: (I − γÂ) F = Y. F is aligned to the labeled class frequencies,
and its argmax is then trained on like a true label, with MixUp over n_a augmentations of each batch:

    L = ⟨b · H(y_i, z_i) + (1 − b) · H(y_σ(i), z_i)⟩,    z_i = f(b · x_i + (1 − b) · x_σ(i))

Unlike the code, an image that no label reaches has no target, rather than class 0; the supervised start
is a stage with its own schedule; and labeled images get the same strong augmentation as the others.
"""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from methods.core.distributions import count_by_class, one_hot
from methods.core.method import MethodConfigError, UnusedSettings
from methods.core.outcome import Outcome
from methods.core.settings import Count, Decay, PartSettings, Positive
from methods.core.task import Batch, Stream, Task, View
from methods.families.pool_labeling import NO_PSEUDO_LABEL, PoolLabeling
from methods.ops.label_propagation import NeighborGraph, propagate_labels
from methods.ops.mixup import apply_mixup


def align_classes(probabilities: Tensor, prior: Tensor, rounds: int) -> Tensor:
    """Scales each class by up to 1% a round, until the rows' argmax has the prior's frequencies."""
    is_reached = probabilities.any(1)
    for _ in range(rounds):
        counts = count_by_class(probabilities.argmax(1), len(prior), is_reached)
        ratio = prior / (counts / counts.sum().clamp(min=1) + 1e-7)
        probabilities = F.normalize(probabilities * ratio.clamp(0.99, 1.01), p=1)
    return probabilities


class LaplaceNet(PoolLabeling, name="laplacenet"):
    """Labels spread along a graph of the features, and the network learns them under MixUp."""

    class Settings(PartSettings):
        neighbours: Count = 50
        """k, the nearest neighbors that an image is joined to."""
        diffusion: Decay = 0.99
        """γ, how far labels spread."""
        alignment_rounds: Annotated[int, Field(ge=0)] = 100
        """Rounds of alignment to the labeled class frequencies; 0 for none."""
        augmentations: Count = 3
        """n_a, the augmented copies of each batch."""
        mixup_alpha: Positive = 1.0
        """b ~ Beta(α, α). The published CIFAR-100 runs have 0.5."""
        warm_up_passes: Count = 100
        """Passes over the labeled set in the supervised start."""
        longest_warm_up: Annotated[float, Field(gt=0, lt=1)] = 0.2
        """The largest fraction of the run that they may take."""

        search = {"neighbours": {"spread": 3}, "mixup_alpha": {"spread": 3}}

        @property
        def grace(self) -> float:
            return min(1, 2 * self.longest_warm_up)

    settings: Settings
    unused_settings = (UnusedSettings("strong_labelled_weight", "passes"),)

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        if settings.neighbours >= (node_count := len(task.labels) + task.unlabelled_size):
            raise MethodConfigError(
                f"laplacenet.neighbours={settings.neighbours} must be below the graph's {node_count} images."
            )

    def own_stages(self) -> list[float]:
        steps = math.ceil(self.settings.warm_up_passes * len(self.task.labels) / self.task.labelled_batch)
        fraction = min(steps, math.ceil(self.settings.longest_warm_up * self.task.steps)) / self.task.steps
        return [fraction, 1 - fraction]

    def list_view_names(self, stream: Stream) -> list[str]:
        return [stream, *(f"{stream}_{copy}" for copy in range(1, self.settings.augmentations))]

    @property
    def streams(self) -> list[Stream]:
        return ["labelled", "unlabelled"] if self.uses_pool_labels else ["labelled"]

    def own_views(self) -> dict[str, View]:
        return {
            name: View(stream, "strong") for stream in self.streams for name in self.list_view_names(stream)
        }

    def diffuse_labels(self, labeled: Tensor, labels: Tensor, unlabeled: Tensor) -> Tensor:
        """(n_u, C) the pool's rows of F, as distributions; all 0 where no label reaches."""
        graph = NeighborGraph(torch.cat([labeled, unlabeled]), self.settings.neighbours)
        seeds = F.pad(one_hot(labels, self.task.classes), (0, 0, 0, len(unlabeled)))
        return F.normalize(propagate_labels(graph, seeds, self.settings.diffusion)[len(labels) :].relu(), p=1)

    def label_pool(self, labeled: Tensor, labels: Tensor, unlabeled: Tensor) -> Tensor:
        prior = one_hot(labels, self.task.classes).mean(0)
        diffused = self.diffuse_labels(labeled, labels, unlabeled)
        confidence, classes = align_classes(diffused, prior, self.settings.alignment_rounds).max(1)
        return classes.masked_fill(confidence == 0, NO_PSEUDO_LABEL)

    def step(self, batch: Batch) -> Outcome:
        targets = self.get_pool_targets(batch) if self.uses_pool_labels else None
        labels = [one_hot(batch.labels, self.task.classes)]
        if targets is not None:
            labels.append(targets.weight[:, None] * targets.distributions)
        copies = [
            torch.cat([batch.views[name] for name in names])
            for names in zip(*map(self.list_view_names, self.streams), strict=True)
        ]
        *mixed, target = apply_mixup(
            *copies, torch.cat(labels), alpha=self.settings.mixup_alpha, folded=False
        )
        logits = self.classifier(torch.cat(mixed)).split(len(target))
        edited = [self.edit_stacked_logits(copy_logits, len(batch.labels)) for copy_logits in logits]
        log_probabilities = torch.stack(edited).log_softmax(2)
        rows = -(target * log_probabilities.mean(0)).sum(1) / len(target)
        # One loss, reported by the stream of the image at each mixed row's index.
        parts = rows.split([len(part) for part in labels])
        losses: dict[str, Tensor] = {name: part.sum() for name, part in zip(self.streams, parts, strict=True)}
        return Outcome(losses, targets=targets)
