"""Losses and gradient operations that several methods share."""

from torch import Tensor
from torch.nn import functional as F


def cross_entropy(
    logits: Tensor, target: Tensor, weight: Tensor | None = None, class_weight: Tensor | None = None
) -> Tensor:
    """(1/B) Σ_i weight_i · −Σ_k class_weight_k target_ik log softmax(logits_i)_k.

    The divisor is the batch size, masked rows included. `target` holds classes or distributions.
    """
    losses = F.cross_entropy(logits, target, weight=class_weight, reduction="none")
    return losses.mean() if weight is None else (weight * losses).mean()


def reverse_gradient(features: Tensor, strength: Tensor) -> Tensor:
    """The identity forwards; backwards, the gradient is multiplied by −strength."""
    constant = features.detach()
    return constant - strength * (features - constant)


def compute_squared_error(probabilities: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    """⟨weight · (1/C) Σ_k (p_k − q_k)²⟩: a mean over classes as well as rows."""
    if weight is not None:
        scale = weight.sqrt()[:, None]
        probabilities, target = scale * probabilities, scale * target
    return F.mse_loss(probabilities, target)


def kl_divergence(target: Tensor, logits: Tensor, weight: Tensor | None = None) -> Tensor:
    """⟨weight · KL(target ‖ softmax logits)⟩"""
    terms = F.kl_div(logits.log_softmax(1), target, reduction="none")
    return (terms if weight is None else weight[:, None] * terms).sum() / len(terms)


def normalize_mask(mask: Tensor) -> Tensor:
    """Scale `mask` so that a weighted mean over the batch is a mean over the kept rows."""
    return mask * len(mask) / mask.sum().clamp(min=1)
