"""Class-aware contrastive semi-supervised learning, CCSSL (Yang et al., CVPR 2022), as in its code.

    L = L_base + λ_c · ⟨ℓ_a⟩,    W_ij = 1[ŷ_i = ŷ_j] · m_i · m_j,    m = max p

ℓ_a is in `ops/contrastive_losses.py`, and p is the prediction behind the base's targets (on CoMatch, the
smoothed one). The paper has weight 1 between an image's two views; its figures came from code that had m_i².
"""

from typing import Literal

import torch
from torch import Tensor

from methods.core.method import Method, UnusedSettings
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Share
from methods.core.task import Batch
from methods.families.contrastive_add_on import ContrastiveAddOn
from methods.ops.contrastive_losses import (
    compute_row_losses,
    compute_same_class_weights,
    scatter_class_scores,
)


class CCSSL(ContrastiveAddOn, name="ccssl"):
    """A contrastive loss attracts images with the same pseudo-label, weighted by their confidences."""

    class Settings(ContrastiveAddOn.Settings):
        gate: Literal["none", "pair", "anchor"] = "none"
        """What is masked for a low-confidence image: nothing, its positive pairs (for OOD), or its loss."""
        push_threshold: Share = 0.9
        """τ_push, the confidence below which `gate` masks an image."""

        search = {"weight": {"spread": 3}, "temperature": {"spread": 2}}

    settings: Settings
    unused_settings = (
        UnusedSettings("push_threshold", gate="none"),
        UnusedSettings(*Settings.model_fields.keys() - {"weight"}, weight=0),
    )

    def compute_contrastive_loss(
        self, embeddings: dict[str, Tensor], targets: Targets, base: Method, batch: Batch, outcome: Outcome
    ) -> Tensor:
        settings = self.settings
        scores, labels = self.split_into_groups(targets.probabilities).max(2, keepdim=True)
        is_confident = (scores >= settings.push_threshold).float()
        rows = scatter_class_scores(
            labels, scores * is_confident if settings.gate == "pair" else scores, base.task.classes
        )
        weights, present = compute_same_class_weights(rows, rows), torch.ones_like(scores)
        pairs, self_weight = self.stack_view_pairs(embeddings), self.compute_self_weight(scores)
        losses = compute_row_losses(pairs, weights, self_weight, present, settings.temperature)
        return (losses * is_confident if settings.gate == "anchor" else losses).mean()
