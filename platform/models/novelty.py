"""A novelty score for images of unknown classes: the distance to the nearest class of labeled images.

Self-training assigns the unknown classes in the unlabeled set to known ones, with high confidence. The score
therefore uses neither pseudo-labels nor the neck and head, only labeled features at the neck's input.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DEFAULT_FALSE_ALARM_RATE = 5.0
MAX_WHITENED_DIRECTIONS = 64


class NoveltyThreshold(NamedTuple):
    value: float
    """An image is unknown if its score is above this."""
    false_alarm_rate: float
    """In percent. It exceeds the requested rate if there are too few held-out images for that."""


class NoveltyDetector(nn.Module):
    """Maps features (B, D) to 1 minus the largest cosine similarity to a class mean, in [0, 2].

    Features are centered, normalized and whitened by the pooled within-class covariance Σ, shrunk to
    Σ + mI, where m is the mean nonzero eigenvalue. Variation that known classes show thus counts for less.
    """

    center: Tensor
    directions: Tensor
    """(R, D) the leading eigenvectors of Σ, each scaled by the square root of the fraction removed."""
    class_means: Tensor
    held_out_scores: Tensor
    """The scores of images of known classes that the network and the class means were not fitted on."""

    def __init__(
        self, center: Tensor, directions: Tensor, class_means: Tensor, held_out_scores: Tensor
    ) -> None:
        super().__init__()
        self.register_buffer("center", center)
        self.register_buffer("directions", directions)
        self.register_buffer("class_means", class_means)
        self.register_buffer("held_out_scores", held_out_scores)

    @classmethod
    def fit_labeled_features(
        cls, features: Tensor, labels: Tensor, center: Tensor, max_rank: int = MAX_WHITENED_DIRECTIONS
    ) -> "NoveltyDetector":
        """Return a detector without held-out scores. Classes that are absent from `labels` have no mean."""
        membership = (labels.unique()[:, None] == labels).float()  # (classes, n)
        normalized = F.normalize(features - center)
        residuals = normalized - membership.T @ (F.normalize(membership, p=1) @ normalized)
        _, singular_values, eigenvectors = torch.linalg.svd(residuals, full_matrices=False)
        variances, rank = singular_values.square(), min(len(labels) - len(membership), features.shape[1])
        mean_variance = (variances.sum() / max(1, rank)).clamp(min=1e-12)
        removed_fractions = 1 - (mean_variance / (variances + mean_variance)).sqrt()
        directions = (removed_fractions.sqrt()[:, None] * eigenvectors)[:max_rank]
        detector = cls(center, directions, torch.empty(0), torch.empty(0))
        detector.class_means = F.normalize(membership @ detector._whiten_features(features))
        return detector

    def _whiten_features(self, features: Tensor) -> Tensor:
        centered = features - self.center
        return F.normalize(centered - centered @ self.directions.T @ self.directions)

    def forward(self, features: Tensor) -> Tensor:
        return 1 - (self._whiten_features(features) @ self.class_means.T).amax(1)

    def compute_threshold(self, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> NoveltyThreshold:
        """Return the split-conformal threshold for `false_alarm_rate`, in percent.

        A new image that is exchangeable with n held-out ones exceeds the k-th largest of their scores with
        probability k/(n + 1). An interpolated quantile would exceed the requested rate when n is small.
        """
        outcome_count = len(self.held_out_scores) + 1
        rank = max(1, math.floor(false_alarm_rate * outcome_count / 100))
        value = float(self.held_out_scores.topk(rank).values[-1])
        return NoveltyThreshold(value, max(false_alarm_rate, 100 / outcome_count))


def compute_logits_and_novelty(
    classifier: Any, detector: NoveltyDetector, inputs: Tensor
) -> tuple[Tensor, Tensor]:
    """Return both from one pass through the backbone, an `ImageBackbone` or a `FeatureBackbone`."""
    features = classifier.backbone.compute_raw_features(inputs)
    return classifier.head(classifier.backbone.neck(features)), detector(features)
