"""Label propagation on a sparse nearest-neighbor graph, on the features' device."""

import torch
from torch import Tensor
from torch.nn import functional as F

_CHUNK = 2**26  # similarities held at once


class NeighborGraph:
    """Â = Δ^(−1/2) A Δ^(−1/2), where A_ij = max(f_i·f_j, 0) if either is among the other's k nearest."""

    def __init__(self, features: Tensor, neighbor_count: int) -> None:
        node_count = len(features)
        index = torch.arange(node_count, device=features.device)
        nearest = [
            (features[chunk] @ features.T).scatter_(1, chunk[:, None], -torch.inf).topk(neighbor_count)
            for chunk in index.split(max(1, _CHUNK // node_count))
        ]
        similarity, ends = (torch.cat(parts).flatten() for parts in zip(*nearest, strict=True))
        starts = index.repeat_interleave(neighbor_count)
        edges, edge_index = torch.cat([starts * node_count + ends, ends * node_count + starts]).unique(
            return_inverse=True
        )
        weights = features.new_zeros(len(edges)).scatter_reduce_(0, edge_index, similarity.repeat(2), "amax")
        rows, self._columns = edges // node_count, edges % node_count
        degree = features.new_zeros(node_count).index_add_(0, rows, weights)
        scale = degree.masked_fill(degree == 0, 1).rsqrt()
        self._weights = scale[rows] * weights * scale[self._columns]
        self._row_starts = torch.searchsorted(rows, index)

    def __matmul__(self, values: Tensor) -> Tensor:
        # A product with compressed sparse rows, and several times faster than torch.sparse's.
        return F.embedding_bag(
            self._columns, values, self._row_starts, mode="sum", per_sample_weights=self._weights
        )


def propagate_labels(
    graph: NeighborGraph, seeds: Tensor, diffusion: float, iterations: int = 30, tolerance: float = 1e-3
) -> Tensor:
    """Solves (I − γÂ) F = Y by conjugate gradients from zero. Each column stops at its own tolerance."""
    solution, residual, direction = torch.zeros_like(seeds), seeds, seeds
    error = residual.square().sum(0)
    max_error = tolerance**2 * error
    for _ in range(iterations):
        is_active = error > max_error
        product = direction - diffusion * (graph @ direction)
        step_size = torch.where(is_active, error / (direction * product).sum(0), 0)
        solution, residual = solution + step_size * direction, residual - step_size * product
        error, previous = residual.square().sum(0), error
        direction = residual + torch.where(is_active, error / previous, 0) * direction
    return solution
