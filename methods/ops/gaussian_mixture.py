"""A two-component Gaussian mixture with full covariances, fitted on the device.

It is scikit-learn's `GaussianMixture(2)`, except that the start is deterministic and the number of
iterations fixed: nothing is read back to the host, and there is no random stream to save.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_MEMBERSHIP_EPSILON = 1e-15  # added to memberships, so that a component with no point has the moments of all


class MixtureFit(NamedTuple):
    """A fitted mixture. The order of the components is arbitrary: select one by its mean."""

    posterior: Tensor
    """(..., N, 2)"""
    means: Tensor
    """(..., 2, d)"""


def _cluster_two_means(centered: Tensor, rounds: int) -> Tensor:
    """(..., 2, N) memberships by Lloyd's algorithm, from a cut at the mean of the widest coordinate."""
    widest = centered.square().sum(-2, keepdim=True).argmax(-1, keepdim=True)
    coordinate = centered.take_along_dim(widest, -1).mT
    memberships = torch.cat([coordinate <= 0, coordinate > 0], -2).to(centered.dtype)
    for _ in range(rounds):
        centers = memberships @ centered / memberships.sum(-1, keepdim=True).clamp(min=1)
        distance = torch.linalg.vector_norm(centered.unsqueeze(-3) - centers.unsqueeze(-2), dim=-1)
        memberships = (distance <= distance.flip(-2)).to(centered.dtype)
    return memberships


@torch.no_grad()
def fit_gaussian_mixture(
    points: Tensor, regularizer: float, iterations: int, k_means_rounds: int = 2
) -> MixtureFit:
    """EM on (..., N, d) points; each leading index has a mixture of its own.

    `regularizer`, which must be positive, is added to the covariances' diagonals (`reg_covar`), and
    `iterations` is `max_iter` with no early stop.
    """
    # With x̃ = (1, x), the Cholesky factor of E[x̃x̃ᵀ] is [[1, 0], [μ, L]], where LLᵀ = Σ. One factorization
    # therefore gives both log det Σ and L⁻¹(x − μ). It subtracts μμᵀ, hence float64.
    centered = points.double() - points.mean(-2, keepdim=True)
    augmented = F.pad(centered, (1, 0), value=1).unsqueeze(-3)
    columns = augmented.mT
    ridge = F.pad(centered.new_full(points.shape[-1:], regularizer), (1, 0)).diag()
    memberships = _cluster_two_means(centered, k_means_rounds)
    for _ in range(iterations + 1):
        sizes = memberships.add_(_MEMBERSHIP_EPSILON).sum(-1, keepdim=True)
        fractions = memberships.div_(sizes)
        factor = torch.linalg.cholesky_ex(((columns * fractions.unsqueeze(-2)) @ augmented).add_(ridge)).L
        distance = torch.linalg.solve_triangular(factor, columns, upper=False).square_().sum(-2)
        log_height = sizes.div_(factor.diagonal(0, -2, -1).prod(-1, keepdim=True)).log_()
        memberships = log_height.sub(distance, alpha=0.5).softmax(-2)
    return MixtureFit(memberships.mT.to(points.dtype), fractions.to(points.dtype) @ points)
