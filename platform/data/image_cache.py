"""A source's index and decoded images, cached once and memory-mapped by all runs."""

import functools
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from platform.common.cache import compute_digest, get_cache_directory
from platform.common.row_cache import RowArray
from platform.data.decoding.intensity import IntensityRange, measure_intensity_range
from platform.data.indexing.duplicates import (
    MAX_THUMBNAIL_SIZE,
    Duplicates,
    find_duplicates,
    get_first_indices,
)
from platform.data.indexing.image_index import ImageIndex, add_pixel_hashes, build_index
from platform.data.indexing.index_notes import describe_index, write_duplicates_table
from platform.data.label_overlay import LabelOverlay, create_label_overlay
from platform.data.listing import DataSource, Listing
from platform.data.pixel_cache import (
    HASHES_FILE,
    PIXELS_FILE,
    PixelCache,
    compute_content_keys,
    read_aspect_ratios,
)

_CACHE_VERSION = 5  # increment when the same files would be indexed differently
_MAX_NAMED_FILES = 20
_MAX_PIXELS_FOR_STATISTICS = 2**23
_DUPLICATES_FILE, _INDEX_FILE, _METADATA_FILE = "duplicates.npz", "index.npz", "metadata.json"
_CONTENT_KEYS_FILE = "content_keys.npy"


@dataclass(frozen=True, eq=False)
class CachedImages(ImageIndex):
    images: RowArray
    """(N, size, size, channels), uint8."""
    pixel_hashes: np.ndarray
    """Of each decoded image; empty for an unreadable one."""
    image_ids: np.ndarray
    """A digest of each original image, whatever its path, label and stored size; "" in a named data set."""
    paths: list[str]
    """Relative to the root of a user's data; empty for a named data set."""
    class_names: list[str]
    mean: list[float]
    """Per channel, of the training images scaled to [0, 1]."""
    std: list[float]
    fingerprint: str
    notes: list[str]
    intensity_range: IntensityRange | None = None
    """Of the non-test images; None if all have 8 bits."""
    overlay: LabelOverlay | None = None
    """Set if label files changed `labels`."""


def apply_label_files(cached: CachedImages, source: DataSource, label_files: Sequence[str]) -> CachedImages:
    """Return `cached` with the labels and classes of `label_files`. No image is read."""
    if not label_files:
        return cached
    overlay = create_label_overlay(source.read_listing(), cached, label_files)
    columns = overlay.labels, overlay.original_labels, overlay.fold_rounds, overlay.is_from_file
    return replace(
        cached,
        labels=overlay.labels,
        class_names=overlay.class_names,
        has_label_conflict=overlay.has_label_conflict,
        fingerprint=compute_digest([cached.fingerprint, overlay.class_names, np.stack(columns).tolist()]),
        notes=cached.notes + overlay.notes,
        overlay=overlay,
    )


def _get_entry_name(directory: Path) -> str:
    """Return a finished or partial entry's relative path, since notes reach the report, which is shared."""
    return f"{directory.parent.name}/{directory.stem}"


def _describe_unreadable(errors: list[str], directory: Path) -> list[str]:
    notes = [f"Left out: {message}" for message in errors[:_MAX_NAMED_FILES]]
    if len(errors) > _MAX_NAMED_FILES:
        (directory / "unreadable.txt").write_text("\n".join(errors), "utf-8", "replace")
        notes.append(f"{_get_entry_name(directory)}/unreadable.txt in the cache lists all {len(errors):,}.")
    return notes


def _measure_training_range(listing: Listing, is_test: Sequence[bool] | np.ndarray) -> IntensityRange | None:
    return measure_intensity_range(
        [image for image, skip in zip(listing.images, is_test, strict=True) if not skip]
    )


def _read_arrays(path: Path) -> dict[str, Any]:
    with np.load(path) as arrays:
        return dict(arrays)


def _write_duplicates(source: DataSource, directory: Path) -> None:
    """Cluster the images' thumbnails, whose size depends on no setting."""
    listing = source.read_listing()
    content_keys, intensity_range = (
        compute_content_keys(listing),
        _measure_training_range(listing, listing.is_test),
    )
    pixel_cache = PixelCache(source, min(source.image_size, MAX_THUMBNAIL_SIZE), intensity_range)
    thumbnails, hashes = pixel_cache.load_rows(content_keys)
    exact_clusters = get_first_indices(np.where(hashes == b"", np.arange(len(hashes)).astype(bytes), hashes))
    duplicates = find_duplicates(thumbnails, exact_clusters, source.image_size)
    np.savez(directory / _DUPLICATES_FILE, **vars(duplicates))
    np.save(directory / _CONTENT_KEYS_FILE, content_keys)
    write_duplicates_table(directory, listing, duplicates.clusters)


def _get_duplicates_entry(source: DataSource) -> Path:
    write_entry = functools.partial(_write_duplicates, source)
    return get_cache_directory("duplicates", [_CACHE_VERSION, source.version], write_entry)


def load_duplicates(source: DataSource) -> Duplicates:
    """Return the duplicates in a user's data. `source.read_listing` is called only on a cache miss."""
    return Duplicates(**_read_arrays(_get_duplicates_entry(source) / _DUPLICATES_FILE))


class _CacheMissError(Exception):
    pass


def _disable_reading(source: DataSource) -> DataSource:
    def raise_cache_miss() -> Listing:
        raise _CacheMissError

    return replace(source, read_listing=raise_cache_miss)


def find_cached_duplicates(source: DataSource) -> Duplicates | None:
    """Return the duplicates in a user's data if the cache has them. Nothing is decoded."""
    with suppress(_CacheMissError):
        return load_duplicates(_disable_reading(source))
    return None


def find_cached_hashes(
    source: DataSource, image_size: int, is_test: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the image ids of a user's data whose duplicates are cached, and `PixelCache.find_hashes`."""
    content_keys = np.load(_get_duplicates_entry(source) / _CONTENT_KEYS_FILE)
    pixel_cache = PixelCache(source, image_size, _measure_training_range(source.read_listing(), is_test))
    return content_keys.astype(str), pixel_cache.find_hashes(content_keys)


def _load_pixels(pixel_cache: PixelCache, directory: Path) -> tuple[RowArray, np.ndarray]:
    """Return the pixels and hashes of the index in `directory`, which holds a named data set's itself."""
    if (directory / _CONTENT_KEYS_FILE).exists():
        return pixel_cache.load_rows(np.load(directory / _CONTENT_KEYS_FILE))
    return np.load(directory / PIXELS_FILE, mmap_mode="r"), np.load(directory / HASHES_FILE)


def _write_index(source: DataSource, image_size: int, directory: Path) -> None:
    listing = source.read_listing()
    source, paths, notes = replace(source, read_listing=lambda: listing), listing.get_paths(), listing.notes
    if listing.root is None:  # a named data set keeps its official split
        index, pixel_cache = build_index(listing), PixelCache(source, image_size, None)
        pixel_cache.write_rows(np.arange(len(listing.images)), directory)
    else:
        entry, duplicates = _get_duplicates_entry(source), load_duplicates(source)
        index = build_index(listing, duplicates)
        notes = notes + describe_index(listing, index, duplicates, paths, _get_entry_name(entry))
        pixel_cache = PixelCache(source, image_size, _measure_training_range(listing, index.is_test))
        np.save(directory / _CONTENT_KEYS_FILE, np.load(entry / _CONTENT_KEYS_FILE))
    images, hashes = _load_pixels(pixel_cache, directory)

    index, fingerprint = add_pixel_hashes(listing, index, hashes.astype(str).tolist())
    np.savez(directory / _INDEX_FILE, allow_pickle=False, **vars(index))
    train = np.flatnonzero(~index.is_test & index.is_readable)
    stride = max(1, len(train) * image_size**2 // _MAX_PIXELS_FOR_STATISTICS)
    sample = images[train[::stride]] / np.float32(255)
    errors = pixel_cache.describe_errors(np.flatnonzero(~index.is_readable).tolist())
    metadata = {
        "paths": paths,
        "class_names": listing.class_names,
        "intensity_range": pixel_cache.intensity_range,
        "mean": sample.mean((0, 1, 2), dtype=np.float64).tolist(),
        "std": sample.std((0, 1, 2), dtype=np.float64).clip(min=1e-3).tolist(),
        "fingerprint": fingerprint,
        "notes": notes + _describe_unreadable(errors, directory),
    }
    (directory / _METADATA_FILE).write_text(json.dumps(metadata))


def load_cached_images(source: DataSource, image_size: int) -> CachedImages:
    """Return the index and the images of `source`. `source.read_listing` is called only on a cache miss."""
    write_entry = functools.partial(_write_index, source, image_size)
    directory = get_cache_directory("datasets", [_CACHE_VERSION, source.version, image_size], write_entry)
    metadata = json.loads((directory / _METADATA_FILE).read_text())
    images, hashes = _load_pixels(PixelCache(source, image_size, metadata["intensity_range"]), directory)
    keys_path = directory / _CONTENT_KEYS_FILE
    image_ids = np.load(keys_path).astype(str) if keys_path.exists() else np.full(len(hashes), "")
    return CachedImages(
        images=images,
        pixel_hashes=hashes,
        image_ids=image_ids,
        **_read_arrays(directory / _INDEX_FILE),
        **metadata,
    )


def find_cached_images(source: DataSource, image_size: int) -> CachedImages | None:
    """Return the images of `source` if the cache has them. Nothing is downloaded or decoded."""
    with suppress(_CacheMissError):
        return load_cached_images(_disable_reading(source), image_size)
    return None


def load_aspect_ratios(source: DataSource) -> np.ndarray:
    """Return each image's width over its height before it was resized to a square, for `crop=original`."""

    def write_entry(directory: Path) -> None:
        np.save(directory / "ratios.npy", read_aspect_ratios(source.read_listing()))

    return np.load(get_cache_directory("aspect_ratios", source.version, write_entry) / "ratios.npy")
