"""Sample patch centers. Candidates are streamed by block, so memory does not grow with the slide."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from platform.segmentation.masks import UNLABELED, Mask
from platform.segmentation.slide_reader import BLOCK_SIZE, Slide, iter_blocks

Candidates = Iterator[tuple[int, np.ndarray]]
"""Pairs of a class index and its centers (N, 2), as row and column."""


@dataclass(frozen=True)
class RegionGrid:
    """A slide divided into `regions_per_axis` × `regions_per_axis` groups."""

    slide: Slide
    regions_per_axis: int
    patch_size: int

    def _get_region_indices(self, pixels: np.ndarray) -> np.ndarray:
        shape = np.array([self.slide.height, self.slide.width])
        return pixels.clip(0, shape - 1) * self.regions_per_axis // shape

    def is_within_one_region(self, centers: np.ndarray) -> np.ndarray:
        """Mark the patches inside one region. The others could share pixels with another split."""
        corners = centers - self.patch_size // 2
        return (
            self._get_region_indices(corners) == self._get_region_indices(corners + self.patch_size - 1)
        ).all(1)

    def get_region_name(self, y: int, x: int) -> str:
        row, column = 1 + self._get_region_indices(np.array([y, x]))
        return self.slide.name if self.regions_per_axis == 1 else f"{self.slide.name} r{row}c{column}"


def iter_grid_centers(slide: Slide, size: int) -> Candidates:
    """Yield the centers of non-overlapping patches of `size` pixels, as unlabeled candidates."""
    ys, xs = (np.arange(min(size, length) // 2, length, size) for length in (slide.height, slide.width))
    for y in ys:
        yield UNLABELED, np.stack([np.full_like(xs, y), xs], 1)


def iter_labeled_centers(slide: Slide, mask: Mask, spacing: int) -> Candidates:
    """Yield each class's most central pixel in each grid cell, so that lines and dots are found too."""
    offsets = np.arange(spacing) - spacing // 2
    nearest_first = np.argsort((offsets[:, None] ** 2 + offsets**2).ravel(), kind="stable")
    for rows, columns in iter_blocks(slide.height, slide.width, math.ceil(BLOCK_SIZE / spacing) * spacing):
        class_indices = mask.read_class_indices(rows, columns)
        if class_indices.min() == UNLABELED:
            continue
        padded = np.pad(
            class_indices, [(0, -n % spacing) for n in class_indices.shape], constant_values=UNLABELED
        )
        cells = padded.reshape(-1, spacing, padded.shape[1] // spacing, spacing).swapaxes(1, 2)
        cells = cells.reshape(*cells.shape[:2], -1).take(nearest_first, -1)
        for class_index in np.flatnonzero(np.bincount(class_indices[class_indices != UNLABELED])).tolist():
            is_class = cells == class_index
            has_class = is_class.any(-1)
            nearest = nearest_first[is_class.argmax(-1)[has_class]]
            cell_offsets = np.stack(np.divmod(nearest, spacing), 1)
            yield class_index, np.argwhere(has_class) * spacing + cell_offsets + (rows.start, columns.start)


def sample_centers(
    candidates: Candidates, count: int, regions: RegionGrid, rng: np.random.Generator
) -> dict[int, list[tuple[int, int]]]:
    """Return a uniform sample of `count` centers per class: those with the lowest random keys."""
    samples: dict[int, np.ndarray] = {}
    for class_index, centers in candidates:
        keyed = np.column_stack([rng.integers(2**62, size=len(centers)), centers])[
            regions.is_within_one_region(centers)
        ]
        keyed = np.concatenate([samples.get(class_index, keyed[:0]), keyed])
        samples[class_index] = keyed[np.argsort(keyed[:, 0])[:count]]
    return {class_index: [(y, x) for _, y, x in keyed.tolist()] for class_index, keyed in samples.items()}
