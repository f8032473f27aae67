"""SimMatch (Zheng et al., CVPR 2022), in its form for small data sets: one network, no teacher.

With a bank (Z_k, y_k) that has a slot for each labeled image, and a_i = softmax_k(z_i^w · Z_k / t):

    u_ik = norm_k(a_ik · q̃_{i,y_k}),    p_ic = α · q̃_ic + (1 − α) · Σ_{k: y_k = c} a_ik
    L = L_s + λ · ⟨1[max p ≥ τ] · H(p, z^s)⟩ + λ_in · ⟨H(u, softmax_k(z^s · Z_k / t))⟩

The USB library's version normalizes the bank's update across the batch, by mistake; here each slot
keeps unit length. The bank's labels are filled in at the start.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from methods.core.distributions import count_by_class, normalize_distribution
from methods.core.losses import cross_entropy
from methods.core.outcome import Outcome
from methods.core.settings import Count, Decay, Positive, Share, Weight
from methods.core.task import Batch
from methods.families.embedding_match import EmbeddingMatch


class SimMatch(EmbeddingMatch, name="simmatch"):
    """Two views agree on the class and on their similarity to each labeled image; each refines the other."""

    class Settings(EmbeddingMatch.Settings):
        embedding_size: Count = 128
        """d, the projection head's output width."""
        projection_slope: Share = 0.0
        """The negative slope of its leaky ReLU."""
        instance_weight: Weight = 1.0
        """λ_in, the weight of the similarity loss."""
        similarity_temperature: Positive = 0.1
        """t, the temperature of the similarities."""
        bank_momentum: Decay = 0.7
        """The fraction of a slot that is kept when its image is seen."""
        warm_up: Share = 1 / 1024
        """The fraction of the run in which the bank only fills; one pass over the labeled set at least."""

        search = {"threshold": {"low": 0.5, "high": 0.98}, "instance_weight": {"spread": 3}}

    settings: Settings
    bank: Tensor
    bank_labels: Tensor

    def new_state(self) -> None:
        super().new_state()
        labels = self.task.labels
        self.register_buffer("bank", F.normalize(torch.randn(len(labels), self.settings.embedding_size)))
        self.register_buffer("bank_labels", labels.clone())

    @property
    def bank_is_ready(self) -> Tensor:
        steps_per_epoch = self.task.steps_per_pass("labelled")
        return self.clock.step >= max(steps_per_epoch, round(self.settings.warm_up * self.clock.steps))

    @torch.no_grad()
    def write_bank(self, features: Tensor, index: Tensor) -> None:
        """An image that is in the batch twice counts as its mean. Added pool images have no slot."""
        slots, size = self.bank.shape
        index = index.clamp(max=slots)
        sums = self.bank.new_zeros(slots + 1, size).index_add_(0, index, self.projection(features))[:slots]
        counts = count_by_class(index, slots + 1)[:slots, None]
        self.bank.lerp_(sums / counts.clamp(min=1), (1 - self.settings.bank_momentum) * counts.sign())
        F.normalize(self.bank, out=self.bank)

    def compute_instance_target(self, affinity: Tensor, aligned: Tensor) -> Tensor:
        """u. Every factor could underflow, so the sum is kept above 0."""
        return normalize_distribution(affinity * aligned[:, self.bank_labels] + 1e-30)

    def step(self, batch: Batch) -> Outcome:
        features = self.encode(batch.views)
        # A copy, so the backward pass still has it after the write.
        keys, is_ready = self.bank.T / self.settings.similarity_temperature, self.bank_is_ready
        with torch.no_grad():
            aligned = self.predict_aligned(features["weak"], batch)
            affinity = (self.projection(features["weak"]) @ keys).softmax(1)
            vote = torch.zeros_like(aligned).index_add_(1, self.bank_labels, affinity)
        targets = self.edit_targets(batch, self.targets(self.smooth_targets(aligned, vote, is_ready), batch))
        losses = self.labelled_losses(features, batch.labels)
        losses |= self.unlabelled_losses(self.student_logits(features["strong"]), targets)
        similarity = self.projection(features["strong"]) @ keys
        instance_loss = cross_entropy(similarity, self.compute_instance_target(affinity, aligned))
        losses["instance"] = self.settings.instance_weight * is_ready * instance_loss
        self.write_bank(features["labelled"], batch.labelled_index)
        return Outcome(losses, features, targets)
