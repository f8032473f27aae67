"""Augmented views for frozen features of which only a fraction have them (`augmented_fraction`)."""

from collections.abc import Callable

import torch
from torch import Tensor


def fill_missing_views(features: Tensor) -> Tensor:
    """Augment the rows of (B, views, D) whose views all equal the plain one, which is the first.

    Such a row gets the offsets from plain to augmented view of the last row before it, cyclically, that has
    them. Batches are shuffled and hold no held-out image, so that row is a random training image.
    """
    plain = features[:, :1]
    offsets = features - plain
    rows = torch.arange(len(features), device=features.device)
    source_rows = rows.where(offsets[:, -1].abs().amax(1) > 0, -1).cummax(0).values
    source_rows = source_rows.where(source_rows >= 0, source_rows[-1:]).clamp(min=0)
    return plain + offsets.index_select(0, source_rows)


class SharedOffsetAugmenter:
    """Fills the missing views of a batch, and then passes it to `select_view`."""

    def __init__(self, select_view: Callable[[str, Tensor, torch.Generator], Tensor]) -> None:
        self._select_view = select_view

    def create_view(
        self, kind: str, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None = None
    ) -> Tensor:
        is_plain = kind == "plain" or (kind == "weak" and images.shape[1] == 2)
        return self._select_view(kind, images if is_plain else fill_missing_views(images), generator)
