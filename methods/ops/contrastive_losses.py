"""The weighted contrastive loss of CCSSL and HyperMatch, of which SimCLR's is a special case.

An image gives up to K rows, each with its two embeddings, a class and a score. With a and b running
over the embeddings of all R rows, and W_ab the weight between their rows:

    ℓ_a = −Σ_{b≠a} W_ab log P_ab / Σ_{b≠a} W_ab,    P_ab = exp(z_a·z_b / t) / Σ_{b′≠a} exp(z_a·z_b′ / t)

The reference code stacks a copy of the embeddings for each row. Here an embedding is counted once
for each row that is present, so shapes are fixed and one 2N × 2N similarity matrix serves any K.

Shapes: G independent groups, N images in each, K rows an image, C classes.
"""

import torch
from torch import Tensor


def scatter_class_scores(labels: Tensor, scores: Tensor, num_classes: int) -> Tensor:
    """(G, N, K, C) from (G, N, K): each row has its score at its class, and 0 elsewhere."""
    return scores.new_zeros(*labels.shape, num_classes).scatter(-1, labels[..., None], scores[..., None])


def compute_same_class_weights(anchors: Tensor, others: Tensor) -> Tensor:
    """(G, N, K, N): the product of two scores where an anchor row and a row of an image share a class."""
    return (anchors.flatten(1, 2) @ others.sum(2).mT).unflatten(1, anchors.shape[1:3])


def compute_row_losses(
    embeddings: Tensor, weights: Tensor, self_weight: Tensor, present: Tensor, temperature: float
) -> Tensor:
    """(G, N, K) ℓ_a, averaged over each row's two embeddings; 0 for an absent row.

    `embeddings` is (G, N, 2, d). `weights` (G, N, K, N) joins a row to both views of the other images,
    and `self_weight` (G, N, K) its two views to each other. `present` (G, N, K) is 0 or 1.
    """
    image_count = embeddings.shape[1]
    stacked = embeddings.flatten(1, 2)
    identity = torch.eye(2 * image_count, device=stacked.device)
    copies = present.sum(2).repeat_interleave(2, 1)[:, None] - identity
    # A denominator holds the anchor's own copies, but not the anchor.
    logits = torch.baddbmm(copies.log(), stacked, stacked.mT, alpha=1 / temperature)
    log_denominator = logits.logsumexp(2).view(-1, image_count, 2).mean(2, keepdim=True)

    # The mean of the four similarities between two images is that of their midpoints.
    midpoints = embeddings.mean(2)
    weights = weights * (2 - 2 * identity[:image_count, None, :image_count])
    to_others = (weights * (midpoints @ midpoints.mT)[:, :, None]).sum(3)
    to_self = self_weight * torch.linalg.vecdot(*embeddings.unbind(2))[..., None]
    total = weights.sum(3) + self_weight
    return present * (total * log_denominator - (to_others + to_self) / temperature) / (total + 1e-10)


def compute_instance_loss(embeddings: Tensor, temperature: float) -> Tensor:
    """SimCLR's loss on (G, N, 2, d): an embedding's only positive is the other view of its image."""
    ones = embeddings.new_ones(*embeddings.shape[:2], 1)
    return compute_row_losses(embeddings, embeddings.new_zeros(1, 1, 1, 1), ones, ones, temperature).mean()
