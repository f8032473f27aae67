"""MaxHerding and UHerding (Bae et al., 2024 and 2025): greedy selection for weighted kernel coverage.

With k(i, j) = exp(−‖fᵢ − fⱼ‖²/σ²), and cⱼ the largest k(i, j) over the labeled images i, the next image is
the unlabeled i with the largest gain Σⱼ wⱼ·max(k(i, j) − cⱼ, 0). MaxHerding has wⱼ = 1, and UHerding the
uncertainty of a calibrated model.

σ is 1 for both. UHerding sets it to the smallest distance between labeled images, which near-duplicates
drive to 0, and which gave no better accuracy on CIFAR images outside the benchmark.
"""

from collections.abc import Iterator

import numpy as np

_KERNEL_BLOCK_VALUES = 2**20


def normalize_features(features: np.ndarray) -> np.ndarray:
    """Return `features` (N, width), centered and scaled to unit length."""
    centered = features - features.mean(0)
    centered /= np.linalg.norm(centered, axis=1, keepdims=True).clip(min=1e-12)
    return centered


def compute_uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Return 1 − (largest − second largest probability), kept positive so that coverage breaks ties."""
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return (1 - (first - second)).clip(min=1e-6)


def _iter_kernel_blocks(rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield k between each block of `rows` and all `columns`. For unit vectors, ‖f − g‖² = 2 − 2 f·g."""
    block_size = max(1, _KERNEL_BLOCK_VALUES // len(columns))
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        kernel = rows[block] @ columns.T
        kernel -= 1
        kernel *= 2
        yield block, np.exp(kernel, out=kernel)


def select_by_herding(
    candidates: np.ndarray, labeled: np.ndarray, count: int, weights: np.ndarray | None = None
) -> list[int]:
    """Return the indices of up to `count` of the unit vectors `candidates`, in order of selection.

    A selection raises cⱼ for some j only, and the gains are updated from those rows of the kernel. That
    equals plain greedy selection, and takes about 1 + ln(count) passes over a kernel that is never stored.
    """
    coverage = np.zeros(len(candidates), candidates.dtype)
    for _, kernel in _iter_kernel_blocks(labeled, candidates):
        np.maximum(coverage, kernel.max(0), out=coverage)
    weights = np.ones_like(coverage) if weights is None else weights.astype(coverage.dtype)
    gains = np.zeros(len(candidates))
    for block, kernel in _iter_kernel_blocks(candidates, candidates):
        kernel -= coverage[block, None]
        gains += weights[block] @ np.maximum(kernel, 0, out=kernel)

    selected: list[int] = []
    for _ in range(min(count, len(candidates))):
        selected.append(index := int(gains.argmax()))
        gains[index] = -np.inf
        ((_, (similarities,)),) = _iter_kernel_blocks(candidates[index, None], candidates)
        raised = np.flatnonzero(similarities > coverage)
        previous, increases = coverage[raised, None], (similarities - coverage)[raised, None]
        for block, kernel in _iter_kernel_blocks(candidates[raised], candidates):
            kernel -= previous[block]
            gains -= weights[raised[block]] @ kernel.clip(0, increases[block], out=kernel)
        coverage[raised] = similarities[raised]
    return selected
