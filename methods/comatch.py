"""CoMatch (Li, Xiong and Hoi, ICCV 2021), as in the authors' CIFAR code.

    p_i = α · q̃_i + (1 − α) · Σ_k softmax_k(z_i^w · Z_k / t) Y_k,    over a bank (Z, Y) of recent batches
    G_ij = p_i · p_j where that is at least τ_graph, G_ii = 1, and rows normalized
    L = L_s + λ · ⟨1[max p ≥ τ] · H(p, z^s)⟩ − λ_g · ⟨Σ_j G_ij log softmax_j(z_i^s1 · z_j^s2 / t)⟩

The paper takes the similarities between different images within one strong view; the code takes them
across the two. The ImageNet variant, with a momentum encoder, is not offered.
"""

import torch
from torch import Tensor, nn

from methods.core.distributions import normalize_distribution, one_hot
from methods.core.outcome import Outcome
from methods.core.settings import Count, Positive, Share, Weight
from methods.core.task import Batch, View
from methods.families.embedding_match import EmbeddingMatch


class RingBuffer(nn.Module):
    """The most recent embeddings and their class distributions."""

    embeddings: Tensor
    probabilities: Tensor
    written: Tensor

    def __init__(self, length: int, embedding_size: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(length, embedding_size))
        self.register_buffer("probabilities", torch.zeros(length, num_classes))
        self.register_buffer("written", torch.zeros((), dtype=torch.long))

    @property
    def has_wrapped(self) -> Tensor:
        return self.written > len(self.embeddings)

    def write_batch(self, embeddings: Tensor, probabilities: Tensor) -> None:
        positions = self.written + torch.arange(len(embeddings), device=embeddings.device)
        slots = positions % len(self.embeddings)
        self.embeddings.index_copy_(0, slots, embeddings)
        self.probabilities.index_copy_(0, slots, probabilities)
        self.written += len(embeddings)


class CoMatch(EmbeddingMatch, name="comatch"):
    """Neighbors in an embedding smooth the pseudo-labels, whose graph in turn shapes the embedding."""

    class Settings(EmbeddingMatch.Settings):
        graph_weight: Weight = 1.0
        """λ_g, the weight of the graph's contrastive loss."""
        graph_threshold: Share = 0.8
        """τ_graph, the agreement between two targets that makes an edge."""
        similarity_temperature: Positive = 0.2
        """t, for both the smoothing and the contrastive loss."""
        bank_batches: Count = 5
        """Batches in the bank. Smoothing starts one step after it is full."""

        search = {
            "threshold": {"low": 0.5, "high": 0.98},
            "graph_weight": {"spread": 3},
            "graph_threshold": {"low": 0.3, "high": 0.9},
        }

    settings: Settings

    def new_state(self) -> None:
        super().new_state()
        length = self.settings.bank_batches * (self.task.labelled_batch + self.task.unlabelled_batch)
        self.bank = RingBuffer(length, self.settings.embedding_size, self.task.classes)

    def own_views(self) -> dict[str, View]:
        return super().own_views() | {"contrastive": View("unlabelled", "contrastive")}

    @torch.no_grad()
    def read_and_write_bank(self, features: dict[str, Tensor], batch: Batch) -> Tensor:
        """p. The bank keeps the unsmoothed q̃, and the labeled images with their labels."""
        aligned = self.predict_aligned(features["weak"], batch)
        embeddings = self.projection(torch.cat([features["weak"], features["labelled"]]))
        similarity = embeddings[: len(aligned)] @ self.bank.embeddings.T
        vote = (similarity / self.settings.similarity_temperature).softmax(1) @ self.bank.probabilities
        smoothed = self.smooth_targets(aligned, vote, self.bank.has_wrapped)
        self.bank.write_batch(embeddings, torch.cat([aligned, one_hot(batch.labels, self.task.classes)]))
        return smoothed

    def build_graph(self, probabilities: Tensor) -> Tensor:
        agreement = (probabilities @ probabilities.T).fill_diagonal_(1)
        return normalize_distribution(agreement * (agreement >= self.settings.graph_threshold))

    def step(self, batch: Batch) -> Outcome:
        features = self.encode(batch.views)
        targets = self.edit_targets(batch, self.targets(self.read_and_write_bank(features, batch), batch))
        losses = self.labelled_losses(features, batch.labels)
        losses |= self.unlabelled_losses(self.student_logits(features["strong"]), targets)
        similarity = self.projection(features["strong"]) @ self.projection(features["contrastive"]).T
        log_match = ((similarity / self.settings.similarity_temperature).softmax(1) + 1e-7).log()
        graph_loss = -(self.build_graph(targets.probabilities) * log_match).sum(1).mean()
        losses["graph"] = self.settings.graph_weight * graph_loss
        return Outcome(losses, features, targets)
