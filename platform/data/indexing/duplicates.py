"""Find the clusters of images that are copies of each other, in time proportional to their number."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from platform.common.row_cache import RowArray
from platform.data.indexing.image_similarity import MIN_CONTRAST, compute_signatures, confirm_duplicates

MAX_THUMBNAIL_SIZE = 64
MAX_CLUSTER_SIZE = 32
"""A larger component, not counting exact copies, holds similar images, such as a fixed camera's frames."""

_HASH_TABLE_COUNT, _HASH_BITS, _WINDOW_SIZE = 12, 64, 4
_MAX_DISTANCE, _MAX_DISTANCE_PER_CONTRAST = 2.0, 0.25
_CONFIRMATION_ROUNDS = 4
_CHUNK_VALUES = 2**19


@dataclass(frozen=True, eq=False)
class Duplicates:
    """One entry per image."""

    clusters: np.ndarray
    """The index of the first image of its cluster."""
    is_blank: np.ndarray
    """A blank image is a copy only of images with equal pixels."""
    is_crowded: np.ndarray
    """Likewise an image that is linked to more than MAX_CLUSTER_SIZE others."""


def _map_chunks(
    function: Callable[[np.ndarray], np.ndarray], items: np.ndarray, item_size: int
) -> np.ndarray:
    """Apply `function` to chunks of the non-empty `items` that fit the processor's cache."""
    step = max(1, _CHUNK_VALUES // item_size)
    return np.concatenate([function(items[start : start + step]) for start in range(0, len(items), step)])


def find_candidate_pairs(signatures: np.ndarray) -> np.ndarray:
    """Return pairs (P, 2) of close signatures, nearest first; at most _HASH_TABLE_COUNT per signature.

    Each table sorts the signatures by the signs of random projections (locality-sensitive hashing), and pairs
    each one with the nearest of the _WINDOW_SIZE that follow it.
    """
    count, width = signatures.shape
    if count < 2:
        return np.empty((0, 2), np.int64)
    limits = width * np.square(_MAX_DISTANCE + _MAX_DISTANCE_PER_CONTRAST * signatures.std(1))
    centered = signatures - signatures.mean(1, keepdims=True)
    centered -= centered.mean(0, dtype=np.float64)
    generator = np.random.RandomState(0)

    def find_next_nearest(positions: np.ndarray) -> np.ndarray:
        """Return (first, second, squared distance) for consecutive `positions` in the current `order`."""
        rows = order[np.arange(positions[0], positions[-1] + _WINDOW_SIZE + 1) % count]
        block, size = signatures[rows], len(positions)
        offsets = range(1, min(_WINDOW_SIZE, count - 1) + 1)
        differences = (block[:size] - block[offset : offset + size] for offset in offsets)
        distances = np.stack([np.vecdot(difference, difference) for difference in differences])
        nearest = np.stack(
            [rows[:size], rows[np.arange(size) + 1 + distances.argmin(0)], distances.min(0)], 1
        )
        return nearest[nearest[:, 2] <= limits[rows[:size]]]

    tables = []
    for _ in range(_HASH_TABLE_COUNT):
        projections = generator.standard_normal((width, _HASH_BITS)).astype(np.float32)
        codes = np.packbits(centered @ projections > 0, axis=1).view(">u8")[:, 0]
        order = np.argsort(codes.astype(np.uint64), kind="stable")
        tables.append(_map_chunks(find_next_nearest, np.arange(count), 4 * width))
    found = np.concatenate(tables)
    pairs = np.sort(found[:, :2].astype(np.int64), axis=1)
    unique = np.unique(pairs[:, 0] * count + pairs[:, 1], return_index=True)[1]
    return pairs[unique[np.argsort(found[unique, 2], kind="stable")]]


def _label_components(pairs: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), dtype=bool), pairs.T), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _link_copies(thumbnails: RowArray, candidates: np.ndarray, original_size: int) -> np.ndarray:
    """Return each image's component. A round tests each image's nearest candidate in another component."""

    def confirm_pairs(pairs: np.ndarray) -> np.ndarray:
        first, second = pairs.T
        return confirm_duplicates(thumbnails[first], thumbnails[second], original_size)

    confirmed, components = candidates[:0], np.arange(len(thumbnails))
    for _ in range(_CONFIRMATION_ROUNDS):
        if not len(candidates):
            break
        nearest = np.unique(np.unique(candidates, return_index=True)[1] // 2)
        pairs, candidates = candidates[nearest], np.delete(candidates, nearest, axis=0)
        confirmed = np.concatenate([confirmed, pairs[_map_chunks(confirm_pairs, pairs, thumbnails[0].size)]])
        components = _label_components(confirmed, len(thumbnails))
        first, second = components[candidates].T
        candidates = candidates[first != second]
    return components


def get_first_indices(keys: np.ndarray) -> np.ndarray:
    """Return for each entry of `keys` the index of the first equal entry."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def find_duplicates(thumbnails: RowArray, exact_clusters: np.ndarray, original_size: int) -> Duplicates:
    """Cluster RGB `thumbnails`, given for each the index of the first with equal pixels.

    `original_size` is the typical size of the files that they were made from.
    """
    rows = np.arange(len(thumbnails))
    signatures = _map_chunks(lambda chunk: compute_signatures(thumbnails[chunk]), rows, thumbnails[0].size)
    is_blank = signatures.std(1) < MIN_CONTRAST
    searched = np.flatnonzero((exact_clusters == rows) & ~is_blank)
    components = _link_copies(thumbnails, searched[find_candidate_pairs(signatures[searched])], original_size)
    is_crowded = np.bincount(components)[components] > MAX_CLUSTER_SIZE
    clusters = np.where(is_crowded, rows, get_first_indices(components))
    return Duplicates(clusters[exact_clusters], is_blank, is_crowded[exact_clusters])
