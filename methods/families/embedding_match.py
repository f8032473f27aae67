"""The base class of CoMatch and SimMatch: soft targets that are aligned, then smoothed by similar images."""

import torch
from torch import Tensor

from methods.core.distributions import WindowMean, align_distribution
from methods.core.outcome import Targets
from methods.core.settings import Count, Share
from methods.core.task import Batch
from methods.core.weak_strong import WeakStrong
from methods.ops.projection import Projection, ProjectionSettings


class EmbeddingMatch(WeakStrong):
    """p = α · q̃ + (1 − α) · (the vote of a bank of embeddings), with q̃ = norm(q / q̄)."""

    class Settings(WeakStrong.Settings, ProjectionSettings):
        threshold: Share = 0.95
        """τ, the confidence that a smoothed target needs."""
        prediction_share: Share = 0.9
        """α, the fraction of a target that is the image's own prediction rather than its neighbors'."""
        alignment_window: Count = 32
        """Batches in the mean prediction q̄; fewer in a short run."""

    settings: Settings

    def new_state(self) -> None:
        self.projection = Projection(self.classifier.backbone, self.settings)
        self.mean_prediction = WindowMean(
            self.task.classes, self.task.limit_window(self.settings.alignment_window)
        )

    @torch.no_grad()
    def predict_aligned(self, weak_features: Tensor, batch: Batch) -> Tensor:
        """q̃, aligned to the uniform distribution. q̄ includes this batch."""
        probabilities = self.refine(self.classifier.head(weak_features).softmax(1), batch)
        mean = self.mean_prediction.update(probabilities.mean(0))
        return align_distribution(probabilities, torch.ones_like(mean), mean)

    def smooth_targets(self, aligned: Tensor, vote: Tensor, bank_is_ready: Tensor) -> Tensor:
        return aligned.lerp(vote, (1 - self.settings.prediction_share) * bank_is_ready)

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        accepted = probabilities.amax(1) >= self.settings.threshold
        return Targets(probabilities, probabilities, accepted.float())
