"""Sliding-window inference: each window's predicted class fills one cell of the mask."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from platform.inference.predictor import Predictor
from platform.segmentation.slide_reader import BLOCK_SIZE, Slide, iter_blocks
from search_spaces.errors import UserError

MAX_WINDOWS = 100_000_000
_MAX_BATCH_PIXELS = 2**23  # before the windows are downscaled


@dataclass(frozen=True)
class ClassGrid:
    class_indices: np.ndarray
    """One per cell of `stride` × `stride` pixels."""
    stride: int

    def get_pixel_classes(self, rows: range | np.ndarray, columns: range | np.ndarray) -> np.ndarray:
        """Return the class indices of the slide's pixels in `rows` and `columns`."""
        return self.class_indices[np.array(rows) // self.stride].take(np.array(columns) // self.stride, 1)


def compute_grid_shape(slide: Slide, stride: int) -> tuple[int, int]:
    shape = math.ceil(slide.height / stride), math.ceil(slide.width / stride)
    if math.prod(shape) > MAX_WINDOWS:
        raise UserError(f"{slide.path} would need more than {MAX_WINDOWS:,} windows. Use a larger --stride.")
    return shape


def classify_windows(
    slide: Slide, predictor: Predictor, size: int, stride: int, advance: Callable[[int], None]
) -> ClassGrid:
    class_indices = np.empty(compute_grid_shape(slide, stride), np.uint8)

    def iter_windows() -> Iterator[tuple[tuple[int, int], np.ndarray]]:
        for rows, columns in iter_blocks(
            len(class_indices), class_indices.shape[1], math.ceil(BLOCK_SIZE / stride)
        ):
            ys, xs = (
                range(c.start * stride + stride // 2, c.stop * stride + stride // 2, stride)
                for c in (rows, columns)
            )
            views = slide.read_windows(ys, xs, size)
            for row_index, column_index in np.ndindex(views.shape[:2]):
                yield (rows[row_index], columns[column_index]), views[row_index, column_index]

    for cell, outputs in predictor.classify_images(iter_windows(), math.ceil(_MAX_BATCH_PIXELS / size**2)):
        if isinstance(outputs, UserError):
            raise outputs
        class_indices[cell] = outputs.probabilities.argmax()
        advance(1)
    return ClassGrid(class_indices, stride)
