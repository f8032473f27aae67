"""IoU and Dice, in percent, over the labeled pixels of a true mask."""

import numpy as np

from platform.segmentation.masks import UNLABELED, Mask
from platform.segmentation.slide_reader import BLOCK_SIZE, Slide, iter_blocks
from platform.segmentation.sliding_window import ClassGrid


def compute_confusion_matrix(
    class_grid: ClassGrid, slide: Slide, truth: Mask, num_classes: int
) -> np.ndarray:
    """Return pixel counts by true class (rows) and predicted class (columns)."""
    matrix = np.zeros(num_classes**2, np.int64)
    for rows, columns in iter_blocks(slide.height, slide.width, BLOCK_SIZE):
        true_classes = truth.read_class_indices(rows, columns)
        is_labeled = true_classes != UNLABELED
        pairs = (
            true_classes[is_labeled].astype(np.uint16) * num_classes
            + class_grid.get_pixel_classes(rows, columns)[is_labeled]
        )
        matrix += np.bincount(pairs, minlength=num_classes**2)
    return matrix.reshape(num_classes, num_classes)


def compute_iou_and_dice(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return IoU = TP/(TP+FP+FN) and Dice = 2TP/(2TP+FP+FN) per class; NaN for an absent class."""
    intersection, area_sum = np.diag(matrix), matrix.sum(0) + matrix.sum(1)
    with np.errstate(invalid="ignore"):
        return 100 * intersection / (area_sum - intersection), 200 * intersection / area_sum


def compute_summary_metrics(matrix: np.ndarray) -> dict[str, float]:
    iou, dice = compute_iou_and_dice(matrix)
    return {
        "mean_iou": float(np.nanmean(iou)),
        "mean_dice": float(np.nanmean(dice)),
        "weighted_iou": float(np.nansum(iou * matrix.sum(1)) / matrix.sum()),
        "pixel_accuracy": float(100 * np.trace(matrix) / matrix.sum()),
    }
