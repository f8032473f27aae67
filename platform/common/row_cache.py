"""A cache of array rows by key, such as an image's pixels or features by its content digest.

The rows that one call computes form a segment: an immutable cache entry with their keys and one `.npy` file
per column. Segments are written atomically, so a killed or concurrent process cannot damage one.
"""

import functools
import hashlib
import math
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from rich.filesize import decimal

from platform.common.cache import (
    compute_digest,
    get_cache_entry,
    get_cache_root,
    open_cache_entry,
)
from search_spaces.errors import UserError

_KEYS_FILE, _KEY_DTYPE, _NOT_CACHED = "keys.npy", "S32", -1


def compute_row_keys(contents: Iterable[bytes]) -> np.ndarray:
    return np.array([hashlib.sha256(content).hexdigest() for content in contents], _KEY_DTYPE)


def create_memmap(path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> np.memmap:
    """Create a `.npy` file. Free space is checked first, since a write to a full disk raises SIGBUS."""
    required_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if required_bytes > (free_bytes := shutil.disk_usage(path.parent).free):
        raise UserError(
            f"The cache needs {decimal(required_bytes)}, and {get_cache_root()} has {decimal(free_bytes)} "
            "free. Run `semisweep cache prune`, lower image_size, or set SEMISWEEP_CACHE to a larger disk."
        )
    return np.lib.format.open_memmap(path, "w+", dtype, shape)


@dataclass(frozen=True, eq=False)
class RowLocations:
    """Row i is at `offsets[i]` in the cache entry `entries[segments[i]]`."""

    entries: list[str]
    segments: np.ndarray
    offsets: np.ndarray

    @property
    def missing_rows(self) -> np.ndarray:
        return np.flatnonzero(self.segments == _NOT_CACHED)

    def replace_rows(self, rows: np.ndarray, other: "RowLocations") -> "RowLocations":
        """Return a copy in which `rows` are located as `other` says, without unreferenced entries."""
        entries, segments, offsets = self.entries + other.entries, self.segments.copy(), self.offsets.copy()
        segments[rows], offsets[rows] = other.segments + len(self.entries), other.offsets
        referenced, segments = np.unique(segments, return_inverse=True)
        return RowLocations([entries[index] for index in referenced], segments, offsets)


@dataclass(frozen=True, eq=False)
class SegmentedArray:
    """A read-only array whose rows are memory-mapped from several segments.

    The first axis takes any NumPy index, and the others integers and slices. Rows of different shapes are
    broadcast to the largest. It is pickled without its values, as the names of its cache entries.
    """

    locations: RowLocations
    file_name: str

    @functools.cached_property
    def _arrays(self) -> list[np.ndarray]:
        paths = [open_cache_entry(entry) / self.file_name for entry in self.locations.entries]
        arrays = [np.load(path, mmap_mode="r") for path in paths]
        row_shape = np.broadcast_shapes(*(array.shape[1:] for array in arrays))
        return [np.broadcast_to(array, (len(array), *row_shape)) for array in arrays]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._arrays[0].shape[1:]

    @property
    def ndim(self) -> int:
        return self._arrays[0].ndim

    @property
    def dtype(self) -> np.dtype:
        return self._arrays[0].dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.locations.offsets)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, *inner_index = index if isinstance(index, tuple) else (index,)
        segments, offsets = self.locations.segments[rows], self.locations.offsets[rows]
        arrays = [array[:, *inner_index] for array in self._arrays]
        if np.ndim(offsets) == 0:
            return arrays[segments][offsets].copy()
        if len(arrays) == 1:
            return arrays[0][offsets]
        result = np.empty((*offsets.shape, *arrays[0].shape[1:]), self.dtype)
        for segment in np.unique(segments):
            is_member = segments == segment
            result[is_member] = arrays[segment][offsets[is_member]]
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return SegmentedArray, (self.locations, self.file_name)


RowArray = np.ndarray | SegmentedArray


class RowCache:
    """The segments in the cache directory `kind` that were computed with equal `parameters`.

    `variant` is a further digest. If it is `*`, `locate_rows` matches any.
    """

    def __init__(self, kind: str, parameters: object, variant: str | None = None) -> None:
        self._kind, self._prefix = kind, "-".join(filter(None, [compute_digest(parameters), variant]))

    def locate_rows(self, keys: np.ndarray) -> RowLocations:
        """Return where `keys` are cached, without computing any row. Damaged segments are skipped."""
        locations = RowLocations([], np.full(len(keys), _NOT_CACHED), np.zeros(len(keys), np.int64))
        for directory in sorted((get_cache_root() / self._kind).glob(f"{self._prefix}-{'?' * 16}")):
            if not len(rows := locations.missing_rows):
                break
            entry = f"{self._kind}/{directory.name}"
            with suppress(OSError, ValueError, EOFError):  # damaged, or pruned since the listing
                stored_keys = np.load(directory / _KEYS_FILE)
                order = np.argsort(stored_keys)
                offsets = order[np.searchsorted(stored_keys, keys[rows], sorter=order) % len(order)]
                if (is_found := stored_keys[offsets] == keys[rows]).any():
                    open_cache_entry(entry)  # verifies it, and records its use
                    locations.segments[rows[is_found]] = len(locations.entries)
                    locations.offsets[rows[is_found]] = offsets[is_found]
                    locations.entries.append(entry)
        return locations

    def get_rows(self, keys: np.ndarray, write_rows: Callable[[np.ndarray, Path], None]) -> RowLocations:
        """Return where `keys` are cached, after adding the missing ones as a new segment.

        `write_rows(rows, directory)` saves the columns of `keys[rows]`; `rows` ascend and have distinct keys.
        """
        locations = self.locate_rows(keys)
        if not len(missing_rows := locations.missing_rows):
            return locations
        _, first, inverse = np.unique(keys[missing_rows], return_index=True, return_inverse=True)
        rows = missing_rows[np.sort(first)]

        def write_segment(directory: Path) -> None:
            write_rows(rows, directory)
            np.save(directory / _KEYS_FILE, keys[rows])

        entry = f"{self._kind}/{self._prefix}-{hashlib.sha256(keys[rows].tobytes()).hexdigest()[:16]}"
        get_cache_entry(entry, write_segment)
        offsets = np.searchsorted(rows, missing_rows[first])[inverse]
        return locations.replace_rows(missing_rows, RowLocations([entry], np.zeros_like(offsets), offsets))
