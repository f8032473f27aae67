"""Predictions of a trained model on held-out images."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from platform.metrics.classification import ClassScores
from platform.metrics.registry import get_metric

MIN_CALIBRATION_SAMPLES = 20
_TEMPERATURE_BOUNDS = 0.01, 100
_DROPPED_MANTISSA_BITS = 12


@dataclass(frozen=True, eq=False)
class Predictions:
    image_indices: np.ndarray
    labels: np.ndarray
    logits: Tensor

    @classmethod
    def concatenate(cls, folds: Sequence["Predictions"]) -> "Predictions":
        return cls(
            np.concatenate([fold.image_indices for fold in folds]),
            np.concatenate([fold.labels for fold in folds]),
            torch.cat([fold.logits for fold in folds]),
        )

    def select_images(self, image_indices: np.ndarray) -> "Predictions":
        mask = np.isin(self.image_indices, image_indices)
        return Predictions(self.image_indices[mask], self.labels[mask], self.logits[torch.from_numpy(mask)])

    @property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """The softmax without temperature, as metrics use it and as it is stored.

        Values are truncated by up to 0.05%, which halves their compressed size. The top class gets the
        remainder, so that rows sum to 1.
        """
        bits = self.logits.float().softmax(1).numpy().view(np.int32)
        truncated = (bits >> _DROPPED_MANTISSA_BITS << _DROPPED_MANTISSA_BITS).view(np.float32)
        top = np.arange(len(truncated)), self.logits.argmax(1).numpy()
        truncated[top] = 0
        truncated[top] = 1 - truncated.sum(1, dtype=np.float64)
        return truncated

    def compute_metric(self, name: str) -> float:
        return get_metric(name)(self.labels, self.probabilities)

    def compute_score(self, objective: str) -> float:
        """Return the metric `objective`, negated if lower values are better."""
        if not np.isfinite(value := self.compute_metric(objective)):
            raise ValueError(f"objective={objective} is {value} on the {len(self.labels)} validation images")
        return get_metric(objective).direction * value

    def compute_class_scores(self) -> ClassScores:
        return ClassScores.from_predictions(self.labels, self.predicted, self.logits.shape[1])

    def compute_confidence(self, temperature: float | None) -> np.ndarray:
        return (self.logits / (temperature or 1)).softmax(1).amax(1).numpy()

    def fit_temperature(self) -> float | None:
        """Return the T that minimizes the cross-entropy of logits / T (Guo et al., 2017), or None.

        The true class's target is Platt's (n + 1)/(n + 2), so a few correct predictions cannot give T = 0.
        """
        from scipy.optimize import minimize_scalar

        sample_count, num_classes = self.logits.shape
        if sample_count < MIN_CALIBRATION_SAMPLES:
            return None
        logits, labels = self.logits.double(), torch.as_tensor(self.labels, dtype=torch.long)
        smoothing = num_classes / (num_classes - 1) / (sample_count + 2)

        def compute_loss(log_temperature: float) -> float:
            return float(
                F.cross_entropy(logits / math.exp(log_temperature), labels, label_smoothing=smoothing)
            )

        return math.exp(minimize_scalar(compute_loss, bounds=np.log(_TEMPERATURE_BOUNDS)).x)
