"""Discrepancies between two batches of features, which may differ in size."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from methods.core.losses import reverse_gradient

_BANDWIDTH_FACTORS = (0.25, 0.5, 1, 2, 4)
MAX_MMD = 2 * len(_BANDWIDTH_FACTORS)


def compute_gaussian_kernel(first: Tensor, second: Tensor) -> Tensor:
    """G_ij = Σ_{m=−2..2} exp(−d_ij / (2^m b)) over the rows of both batches.

    d is the squared distance, and b its mean off the diagonal, taken as a constant.
    """
    rows = torch.cat([first, second])
    rows = rows - rows.detach().mean(0)  # the expanded square below is accurate only near the origin
    norms = rows.square().sum(1)
    distances = (norms[:, None] + norms - 2 * rows @ rows.T).clamp(min=0)
    bandwidth = (distances.detach().sum() / (len(rows) ** 2 - len(rows))).clamp(min=1e-12)
    return torch.stack([distances / (-factor * bandwidth) for factor in _BANDWIDTH_FACTORS]).exp().sum(0)


def compute_mmd(labeled: Tensor, unlabeled: Tensor) -> Tensor:
    """⟨G_LL⟩ + ⟨G_UU⟩ − 2⟨G_LU⟩, diagonals included."""
    kernel, n = compute_gaussian_kernel(labeled, unlabeled), len(labeled)
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


def compute_local_mmd(labeled: Tensor, unlabeled: Tensor, labels: Tensor, probabilities: Tensor) -> Tensor:
    """(1/|C|) Σ_{k∈C} u_kᵀ G u_k: an MMD for each class that is both a label and a prediction here.

    u_k stacks norm(1[y = k]) over the labeled rows and −norm(p_k) over the unlabeled ones.
    """
    class_indices = torch.arange(probabilities.shape[1], device=labels.device)
    is_labeled, is_predicted = (
        labels[:, None] == class_indices,
        probabilities.argmax(1)[:, None] == class_indices,
    )
    is_shared = is_labeled.any(0) & is_predicted.any(0)
    u = F.normalize(is_labeled.float(), p=1, dim=0), -F.normalize(probabilities.detach(), p=1, dim=0)
    shared = torch.cat(u) * is_shared
    return (shared * (compute_gaussian_kernel(labeled, unlabeled) @ shared)).sum() / is_shared.sum().clamp(
        min=1
    )


def _compute_covariance(rows: Tensor) -> Tensor:
    centered = rows - rows.mean(0)
    return centered.T @ centered / (len(rows) - 1)


def compute_coral(labeled: Tensor, unlabeled: Tensor) -> Tensor:
    """‖Cov_L − Cov_U‖²_F / 4d²"""
    return (_compute_covariance(labeled) - _compute_covariance(unlabeled)).square().mean() / 4


def compute_domain_loss(logits: Tensor, domain: Tensor | float, weight: Tensor | None = None) -> Tensor:
    """⟨weight · BCE(sigmoid(logits), domain)⟩ for a discriminator's (B,) logits."""
    return F.binary_cross_entropy_with_logits(logits, torch.zeros_like(logits) + domain, weight)


class DomainAdversary(nn.Module):
    """½ (BCE(d(φ_L), 1) + BCE(d(φ_U), 0)): d descends it, and the features ascend it."""

    def __init__(self, width: int, hidden: int = 256) -> None:
        super().__init__()
        self.discriminator = nn.Sequential(
            *(nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.ReLU()),
            *(nn.Linear(hidden, hidden), nn.BatchNorm1d(hidden), nn.ReLU()),
            *(nn.Linear(hidden, 1), nn.Flatten(0)),
        )

    def forward(self, labeled: Tensor, unlabeled: Tensor, reversal: Tensor) -> Tensor:
        first, second = (self.discriminator(reverse_gradient(x, reversal)) for x in (labeled, unlabeled))
        return (compute_domain_loss(first, 1) + compute_domain_loss(second, 0)) / 2
