"""The inputs of a method. They include neither the hidden labels nor any held-out image."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

from methods.core.distributions import count_by_class, normalize_distribution
from methods.core.network import Backbone, Classifier

Stream = Literal["labelled", "unlabelled"]


@dataclass(frozen=True)
class Task:
    classes: int
    labels: Tensor
    """(n_l,) the labeled set's classes, in the order of `Batch.labelled_index`."""
    unlabelled_size: int
    steps: int
    labelled_batch: int
    unlabelled_batch: int
    new_backbone: Callable[..., Backbone]
    """Returns a new network, random or pre-trained. Keywords replace settings, such as `adapter`."""
    passes: str
    strong_labelled_weight: float
    longest_average: float
    has_adapter: bool = False

    def decay(self, published: float) -> float:
        """Return the decay `published`, lowered so that its span is at most `longest_average` of the run."""
        return min(published, 1 - 1 / max(1, self.longest_average * self.steps))

    def limit_window(self, published: int) -> int:
        """Return the window length `published`, limited to `longest_average` of the run."""
        return min(published, max(1, round(self.longest_average * self.steps)))

    def steps_per_pass(self, stream: Stream) -> int:
        if stream == "labelled":
            return math.ceil(len(self.labels) / self.labelled_batch)
        return math.ceil(self.unlabelled_size / self.unlabelled_batch)

    def count_labels(self) -> Tensor:
        return count_by_class(self.labels, self.classes)

    def label_shares(self) -> Tensor:
        return normalize_distribution(self.count_labels())


@dataclass(frozen=True)
class View:
    """One independently augmented copy of the labeled or the unlabeled batch."""

    stream: Stream
    kind: Literal["plain", "weak", "strong", "strong_uncut", "contrastive"]
    gradient: bool = True


@dataclass(frozen=True)
class Batch:
    views: dict[str, Tensor]
    """By name. Images are (B, channels, height, width) in [0, 1]; the backbone normalizes them."""
    labels: Tensor
    labelled_index: Tensor
    unlabelled_index: Tensor
    """Indices in the unlabeled set, stable for the whole run. A batch may hold an image twice."""


class Pool(Protocol):
    """Access to all training images between steps."""

    def apply(self, function: Callable[[Tensor], Tensor], stream: Stream, kind: str = "plain") -> Tensor:
        """Return `function` of every image of `stream`, in index order and without gradient."""

    def adopt(self, index: Tensor, labels: Tensor) -> None:
        """Add the unlabeled images at `index` to the labeled set, with `labels`, replacing earlier ones."""


@dataclass(frozen=True)
class StageResult:
    """The output of a finished stage."""

    pool: Pool
    model: Classifier
    """The finished stage's evaluated model (its EMA), in evaluation mode."""


Handover = StageResult  # the name in release 0.1.0, which plug-ins import
