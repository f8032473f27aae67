"""FlexMatch (Zhang et al., NeurIPS 2021): FixMatch with a lower threshold for classes learned less well.

    L = L_s + λ · ⟨1[max p ≥ τ · β_ŷ / (2 − β_ŷ)] · H(ŷ, z^s)⟩,    β_k = σ_k / max(max_j σ_j, n₋)

A memory holds each pool image's latest pseudo-label that passed the fixed τ. σ_k counts its entries
of class k, and n₋ the images that have none. Every threshold starts at 0, and in a run that sees
only part of its pool the warm-up term n₋ keeps them low.
"""

import torch
from torch import Tensor, nn

from methods.core.distributions import count_by_class
from methods.core.outcome import Outcome, Targets
from methods.core.task import Batch
from methods.fixmatch import FixMatch


class LabelMemory(nn.Module):
    """One class for each pool image, or −1, and running counts that save recounting the pool."""

    labels: Tensor
    counts: Tensor
    """(1 + C,): n₋, then σ."""

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("labels", torch.full((size,), -1))
        self.register_buffer("counts", count_by_class(self.labels + 1, 1 + classes))

    def write_batch(self, index: Tensor, classes: Tensor, confident: Tensor) -> None:
        # An image may be in the batch twice: all its rows write its last confident class, and one counts.
        rows = torch.arange(len(index), device=index.device)
        same_image = index[:, None] == index
        last_confident = torch.where(same_image & confident.bool(), rows, -1).amax(1)
        is_counted = ~same_image.triu(1).any(1)
        old = self.labels[index]
        new = torch.where(last_confident >= 0, classes[last_confident], old)
        self.labels[index] = new
        bins = len(self.counts)
        self.counts += count_by_class(new + 1, bins, is_counted) - count_by_class(old + 1, bins, is_counted)


class FlexMatch(FixMatch, name="flexmatch"):
    """FixMatch with a threshold for each class, which rises as the class is learned."""

    class Settings(FixMatch.Settings):
        threshold_warm_up: bool = True
        """Keep all thresholds low while most of the pool has never had a confident label."""

    settings: Settings

    def new_state(self) -> None:
        self.memory = LabelMemory(self.task.unlabelled_size, self.task.classes)

    def compute_learning_effect(self) -> Tensor:
        """β, of shape (C,)."""
        counts = self.memory.counts
        largest = counts.max() if self.settings.threshold_warm_up else counts[1:].max()
        return counts[1:] / largest.clamp(min=1)

    def compute_threshold_scale(self) -> Tensor:
        effect = self.compute_learning_effect()
        return effect / (2 - effect)

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        confidence, classes = probabilities.max(1)
        mask = self.settings.compute_mask(confidence, self.compute_threshold_scale()[classes])
        self.memory.write_batch(batch.unlabelled_index, classes, self.settings.compute_mask(confidence))
        return Targets(probabilities, classes, mask)

    def step(self, batch: Batch) -> Outcome:
        outcome = super().step(batch)
        outcome.logs["flexmatch.threshold"] = self.settings.threshold * self.compute_threshold_scale()
        return outcome
