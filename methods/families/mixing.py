"""The base class of MixMatch and the methods derived from it."""

from typing import NamedTuple

import torch
from torch import Tensor

from methods.core.distributions import one_hot
from methods.core.method import Method
from methods.core.network import freeze_running_statistics
from methods.core.outcome import Targets
from methods.core.task import Batch
from methods.ops.mixup import apply_mixup


class MixedBatch(NamedTuple):
    """The rows of a mixed stack: first those that began as labeled images, then the others."""

    logits: Tensor
    targets: Tensor
    weight: Tensor
    """(N,) 1, unless an add-on has changed the weights of the pseudo-labels."""
    losses: dict[str, Tensor]
    """The loss on the unmixed strong labeled view, if the batch has one."""


class Mixing(Method):
    """Guesses labels for the pool, then trains on images and targets mixed across the whole batch."""

    def create_two_stages(self, fraction: float) -> list[float]:
        """Return two stage fractions, of which the first covers at least one step."""
        fraction = max(fraction, 1 / self.task.steps)
        return [fraction, 1 - fraction]

    @torch.no_grad()
    def predict_mean(self, *views: Tensor) -> Tensor:
        """The mean prediction over views of the same images, by the live network in training mode."""
        with freeze_running_statistics(self.classifier):
            logits = self.classifier(torch.cat(views))
        return logits.softmax(1).unflatten(0, (len(views), -1)).mean(0)

    def forward_mixed(
        self,
        batch: Batch,
        labeled_views: list[str],
        unlabeled_views: list[str],
        targets: Targets,
        alpha: float,
    ) -> MixedBatch:
        """Mix the named views with their labels and `targets`, and compute the logits of the mixed stack.

        One pass over all rows gives batch norm what the references get by interleaving chunks.
        """
        images = torch.cat([batch.views[name] for name in (*labeled_views, *unlabeled_views)])
        labels = one_hot(batch.labels, self.task.classes).repeat(len(labeled_views), 1)
        distributions = torch.cat([labels, targets.distributions.repeat(len(unlabeled_views), 1)])
        weight = torch.cat([torch.ones_like(labels[:, 0]), targets.weight.repeat(len(unlabeled_views))])
        # Targets are mixed in proportion to their weights, so that a masked one enters no row.
        images, weighted, weight = apply_mixup(images, weight[:, None] * distributions, weight, alpha=alpha)
        unmixed = {name: view for name, view in batch.views.items() if name == "labelled_strong"}
        features = self.encode({"mixed": images} | unmixed)
        logits = self.edit_stacked_logits(self.student_head()(features["mixed"]), len(labels))
        mixed_targets = weighted / weight.clamp(min=1e-12)[:, None]
        return MixedBatch(logits, mixed_targets, weight, self.labelled_losses(features, batch.labels))
