"""Uncertainty-Aware Self-Distillation (Chen et al., AAAI 2020), as in the authors' released code.

An image's target q is the mean of all earlier predictions for it. Where that mean is not confident,
the image is taken to be of another distribution and left out. Over labeled and unlabeled images alike:

    L = L_s + λ · ρ(t) · Σ m_i H(q_i, z_i) / Σ m_i,    m_i = 1[max q_i ≥ τ]

The authors' τ is the mean of max q over validation images, which no method sees here. It is taken over
the pool instead, whose images are likewise never trained on with a label, or over the labeled set.

LAMDA-SSL's form is not offered: at its default of one epoch the unlabeled loss has no gradient. Its
batch norm is kept, though: the pool has a pass of its own, which does not update the running statistics,
where the authors put all images through one pass.
"""

from typing import Literal

import torch
from torch import Tensor

from methods.core.losses import cross_entropy, normalize_mask
from methods.core.method import STRONG_VIEW_UNUSED, Method, Seam
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings, Share, Weight
from methods.core.task import Batch, View
from methods.ops.domain_batch_norm import encode_streams_separately


class UASD(Method, name="uasd"):
    """The mean of an image's past predictions is its target, unless that mean is uncertain."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the distillation loss."""
        start: Share = 0.2
        """The fraction of the run that only gathers predictions."""
        ramp: Share = 0.4
        """The fraction of the run after which ρ is 1."""
        threshold_from: Literal["pool", "labelled"] = "pool"
        """The images whose mean confidence is τ. The labeled set's is stricter, and ignores the pool."""
        statistics: Literal["labelled", "both"] = "labelled"
        """Whose batches enter the running batch-norm statistics with which the network is tested."""

        search = {"unlabelled_weight": {"spread": 3}, "threshold_from": ["pool", "labelled"]}

        @property
        def grace(self) -> float:
            return max(self.start, self.ramp)

    settings: Settings
    unused_settings = (STRONG_VIEW_UNUSED,)
    seams = frozenset({Seam.STUDENT_HEAD, Seam.CLASS_WEIGHTS})
    sums: Tensor
    """S, (n_l + n_u, C): every prediction so far, labeled images first."""
    confidence: Tensor
    """max q of each image, and 0 until it is seen. Kept so that τ needs no pass over S."""

    def new_state(self) -> None:
        image_count = len(self.task.labels) + self.task.unlabelled_size
        self.register_buffer("sums", torch.zeros(image_count, self.task.classes))
        self.register_buffer("confidence", torch.zeros(image_count))

    def own_views(self) -> dict[str, View]:
        return {"weak": View("unlabelled", "weak")}

    def get_mean_prediction(self, index: Tensor) -> Tensor:
        """q, which is 0 for an image not yet seen."""
        sums = self.sums[index]
        return sums / sums.sum(1, keepdim=True).clamp(min=1)

    @property
    def threshold(self) -> Tensor:
        """τ, over the images seen so far."""
        labeled, pool = self.confidence.split([len(self.task.labels), self.task.unlabelled_size])
        confidence = pool if self.settings.threshold_from == "pool" else labeled
        return confidence.sum() / (confidence > 0).sum().clamp(min=1)

    def step(self, batch: Batch) -> Outcome:
        features = encode_streams_separately(self, batch.views, self.settings.statistics)
        both = torch.cat([features["labelled"], features["weak"]])
        index = torch.cat([batch.labelled_index, len(self.task.labels) + batch.unlabelled_index])
        q, confidence, threshold = self.get_mean_prediction(index), self.confidence[index], self.threshold
        kept = ((confidence >= threshold) & (confidence > 0)).float()
        x, u = slice(len(batch.labels)), slice(len(batch.labels), None)
        targets = self.edit_targets(batch, Targets(q[u], q[u], kept[u]))
        target, mask = torch.cat([q[x], targets.distributions]), torch.cat([kept[x], targets.weight])
        loss = cross_entropy(
            self.student_logits(both), target, normalize_mask(mask), self.class_weights("unlabelled")
        )
        has_started = self.clock.progress >= self.settings.start
        ramp = has_started * self.clock.compute_gaussian_ramp(self.settings.ramp)
        losses = self.labelled_losses(features, batch.labels)
        losses["unlabelled"] = self.settings.unlabelled_weight * ramp * loss

        self.sums.index_add_(0, index, self.classifier.head(both).detach().softmax(1))
        self.confidence.index_copy_(0, index, self.get_mean_prediction(index).amax(1))
        return Outcome(losses, features, targets, logs={"uasd.threshold": threshold})
