"""Probes a data set's sizes and decoding cost without downloading it or decoding more than a sample."""

import functools
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from platform.common.cache import compute_digest
from platform.data.dataset import (
    Dataset,
    apply_configured_labels,
    create_dataset,
    get_stored_image_size,
    load_dataset,
)
from platform.data.decoding.containers import iter_image_data
from platform.data.decoding.decoder import UnreadableImageError, decode_image
from platform.data.image_cache import (
    CachedImages,
    find_cached_duplicates,
    find_cached_hashes,
    find_cached_images,
)
from platform.data.indexing.image_index import build_index
from platform.data.listing import DataSource, Listing
from platform.data.sources.registry import SYNTHETIC_DATASET, find_source, get_class_level
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

_SAMPLE_SIZE = 16


@dataclass(frozen=True, eq=False)
class DatasetSample:
    """A sample of one source's images at one size, and the cost of caching all of them."""

    images: np.ndarray
    """As the cache would store them."""
    cached: CachedImages | None = None
    """The index of all images; None for synthetic data."""
    bytes_to_cache: int = 0
    seconds_to_cache: float = 0.0
    """On one core."""


@contextmanager
def _disable_downloads() -> Iterator[None]:
    """Make urllib, through which torchvision downloads missing files, reject every URL."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.UnknownHandler())
    urllib.request.install_opener(opener)
    try:
        yield
    finally:
        urllib.request.install_opener(None)


def _select_sample_rows(image_count: int) -> np.ndarray:
    return np.linspace(0, image_count - 1, _SAMPLE_SIZE).astype(int)


def _simulate_cached_images(source: DataSource, listing: Listing, image_size: int) -> DatasetSample:
    """Index `listing` as if every image were readable and, unless duplicates are cached, distinct."""
    image_count, start_time = len(listing.images), time.perf_counter()
    rows = _select_sample_rows(image_count)
    sample = np.zeros((len(rows), image_size, image_size, source.channels), np.uint8)
    for row, image in iter_image_data(listing.images, np.unique(rows).tolist()):
        with suppress(UnreadableImageError):
            sample[rows == row] = decode_image(image, image_size, source.channels)
    seconds_per_image = (time.perf_counter() - start_time) / len(np.unique(rows))
    duplicates = find_cached_duplicates(source) if listing.root else None
    index, image_ids, hashes = (
        build_index(listing, duplicates),
        np.full(image_count, ""),
        np.full(image_count, b""),
    )
    if duplicates:  # images that were moved or copied keep their cached pixels and features
        image_ids, hashes = find_cached_hashes(source, image_size, index.is_test)
    missing_count = int(np.count_nonzero(hashes == b""))
    cached = CachedImages(
        **vars(index),
        images=np.broadcast_to(sample[0], (image_count, *sample.shape[1:])),
        pixel_hashes=np.where(hashes == b"", np.arange(image_count).astype(bytes), hashes),
        image_ids=image_ids,
        paths=listing.get_paths(),
        class_names=listing.class_names,
        mean=[0.5] * source.channels,
        std=[0.25] * source.channels,
        fingerprint=compute_digest([source.version, image_size]),
        notes=[],
    )
    return DatasetSample(sample, cached, missing_count * sample[0].nbytes, missing_count * seconds_per_image)


@functools.cache
def _probe_source(data: str, class_level: int | None, image_size: int) -> DatasetSample | None:
    source = find_source(data, class_level)
    if cached := find_cached_images(source, image_size):
        return DatasetSample(cached.images[_select_sample_rows(len(cached.images))], cached)
    try:
        with _disable_downloads():
            listing = source.read_listing()
    except UserError:
        return None
    return _simulate_cached_images(source, listing, image_size)


def clear_probe_cache() -> None:
    """Discard this process's probes, so that they reflect the files and the cache as they are now."""
    _probe_source.cache_clear()


def probe_dataset(settings: RunSettings) -> tuple[Dataset, DatasetSample] | None:
    """Return a data set with valid sizes but placeholder pixels, or None if the data is not present."""
    if settings.data == SYNTHETIC_DATASET:
        dataset = load_dataset(settings)
        return dataset, DatasetSample(dataset.images[_select_sample_rows(len(dataset.images))])
    try:
        image_size = get_stored_image_size(settings)
    except UserError:  # a dry run may be made where the data is not
        return None
    sample = _probe_source(settings.data, get_class_level(dict(settings)), image_size)
    if sample is None or sample.cached is None:
        return None
    return create_dataset(apply_configured_labels(sample.cached, settings), settings), sample
