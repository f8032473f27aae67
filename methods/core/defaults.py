"""Defaults that depend on the data. A value that a user gives is never rescaled."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# The published defaults are for CIFAR-10.
REFERENCE_NUM_CLASSES = 10
REFERENCE_IMAGE_SIZE = 32


@dataclass(frozen=True)
class RunContext:
    count_classes: Callable[[], int]
    image_size: int | None
    """None if the network's inputs are not pixels."""
    trains_on_soft_targets: bool
    """See `Method.trains_on_soft_targets`."""
    estimates_pool_prior: bool
    """See `Method.estimates_pool_prior`."""


DefaultRule = Callable[[Any, RunContext], Any]
"""Maps a component's settings, which hold the declared default, to the default for this run."""


def scale_weight_by_classes(settings: Any, context: RunContext) -> float:
    """λ for a squared error that is averaged over C classes.

    Below 10 classes λ/C, the weight of an image's squared distance, stays the same. Above, λ grows as
    log C, as MixMatch's does from CIFAR-10 (75) to CIFAR-100 (150): a constant λ/C collapses it there.
    """
    num_classes = context.count_classes()
    factor = min(num_classes / REFERENCE_NUM_CLASSES, math.log10(num_classes))
    return settings.unlabelled_weight * factor


def scale_radius_by_image_size(settings: Any, context: RunContext) -> float:
    """ε, a Euclidean norm over all pixels, such that the perturbation of each pixel stays the same."""
    return settings.radius * (context.image_size or REFERENCE_IMAGE_SIZE) / REFERENCE_IMAGE_SIZE
