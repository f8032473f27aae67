"""MixUp (Zhang et al., ICLR 2018): convex combinations of rows, drawn on the device."""

import torch
from torch import Tensor
from torch.distributions import Dirichlet


def sample_beta(alpha: float, device: torch.device, shape: tuple[int, ...] = ()) -> Tensor:
    """b ~ Beta(α, α)."""
    concentration = torch.full((*shape, 2), float(alpha), device=device)
    # Validation would read the concentration back to the host.
    return Dirichlet(concentration, validate_args=False).sample()[..., 0]


def fold_ratio(ratio: Tensor) -> Tensor:
    """max(b, 1 − b), so that a mixed row is mostly the original row at its index."""
    return torch.maximum(ratio, 1 - ratio)


def sample_permutation(row_count: int, device: torch.device) -> Tensor:
    return torch.rand(row_count, device=device).argsort()


def apply_mixup(*stacks: Tensor, alpha: float, folded: bool = True) -> list[Tensor]:
    """Row i of each stack becomes b · row i + (1 − b) · row π(i), with one b and one π for them all."""
    ratio = sample_beta(alpha, stacks[0].device)
    ratio = fold_ratio(ratio) if folded else ratio
    partner = sample_permutation(len(stacks[0]), stacks[0].device)
    return [torch.lerp(stack[partner], stack, ratio.to(stack.dtype)) for stack in stacks]
