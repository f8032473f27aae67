"""Fits the novelty detector of a final run, and collects the held-out scores that set its threshold."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from platform.models.novelty import NoveltyDetector
from platform.training.trainer import Trainer

# These bound the forward passes and the SVD, whatever the size of the data.
_MAX_LABELED_IMAGES = 1024
_MIN_LABELS_PER_CLASS = 5
_MAX_CENTER_IMAGES = 256


def select_evenly(image_indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced entries of `image_indices`."""
    count = min(len(image_indices), max_count)
    return image_indices[np.arange(count) * len(image_indices) // max(1, count)]


def _compute_features(trainer: Trainer, image_indices: np.ndarray) -> Tensor:
    backbone: Any = trainer.optimizer_state.model.backbone
    return trainer.compute_outputs(backbone.compute_raw_features, image_indices).cpu()


def _fit_detector(trainer: Trainer) -> NoveltyDetector:
    labels, split = trainer.dataset.labels, trainer.split
    classes, labeled_classes = np.unique(labels[split.labeled]), labels[split.labeled]
    max_count = max(_MIN_LABELS_PER_CLASS, _MAX_LABELED_IMAGES // len(classes))
    labeled = np.concatenate([select_evenly(split.labeled[labeled_classes == c], max_count) for c in classes])
    training_sample = select_evenly(np.union1d(split.labeled, split.unlabeled), _MAX_CENTER_IMAGES)
    center = _compute_features(trainer, training_sample).mean(0)
    features = _compute_features(trainer, labeled)
    return NoveltyDetector.fit_labeled_features(features, torch.from_numpy(labels[labeled]), center)


class NoveltyCalibration:
    """Follows the fits of one run: its folds, the full split and any refit."""

    def __init__(self) -> None:
        self.detector: NoveltyDetector | None = None
        """The last fit's, with the held-out scores of all fits. None for the synthetic patch data."""
        self._scores: list[Tensor] = []

    def add_fit(self, trainer: Trainer, held_out: np.ndarray) -> None:
        """Fit a detector to the finished `trainer`, and score the labeled images `held_out` with it."""
        if not (trainer.dataset.has_pixels or trainer.dataset.is_frozen):
            return
        self.detector = _fit_detector(trainer)
        if len(held_out):
            self._scores.append(self.detector(_compute_features(trainer, held_out)))
        self.detector.held_out_scores = torch.cat(self._scores)
