"""Features of a frozen backbone, cached by each image's pixels so that only new images are embedded."""

import functools
import math
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from methods.core.network import Backbone
from platform.common.cache import compute_digest, compute_file_digest
from platform.common.console import console
from platform.common.hardware import Hardware
from platform.common.progress import track_progress
from platform.common.row_cache import RowCache, RowLocations, SegmentedArray, compute_row_keys, create_memmap
from platform.data.dataset import Dataset, load_dataset, load_stored_images
from platform.data.image_cache import CachedImages
from platform.models.backbones import BACKBONE_REGISTRY, get_weights_digest
from platform.models.pretrained import WEIGHTS_VERSION
from platform.models.serialization import create_encoder
from platform.planning.plugins import hash_plugins
from platform.training.view_embedder import ViewEmbedder, uses_bfloat16_views
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings, ViewSettings

_CACHE_VERSION = 2  # increment when the same images would be embedded differently
_PLAIN_CACHE_KEYS = {"backbone", "image_size", "normalisation"}
_VIEW_CACHE_KEYS = {*ViewSettings.model_fields, "precision", "frozen_views"}
FEATURE_CACHE_KEYS = {*_PLAIN_CACHE_KEYS, *_VIEW_CACHE_KEYS, "weights", "augmented_fraction"}
"""The settings that the features depend on."""
_FEATURES_FILE = "features.npy"
_MIN_TRANSFORM_COUNT = 256
_MAX_ROWS_FOR_STATISTICS = 20_000
_FROZEN_DATASETS: weakref.WeakKeyDictionary[Dataset, dict[str, Dataset]] = weakref.WeakKeyDictionary()
"""So that the runs of a process share one object, whose features stay on the GPU."""


def iter_slot_batches(keys: np.ndarray, view: int, batch_size: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (seed, indices into `keys`), with -1 for an empty slot, so that each index occurs once.

    Batched augmentation draws an image's transform from the seed and its slot in the batch. Both are chosen
    by a hash of the image's key, so its view does not depend on its row or on the other images.
    """
    batch_count = math.ceil(_MIN_TRANSFORM_COUNT / batch_size)
    hashes = [int(key, 16) for key in compute_row_keys(b"%b %d" % (key, view) for key in keys)]
    slots = np.array([value % (batch_count * batch_size) for value in hashes])
    order = np.argsort(slots, kind="stable")
    ranks = np.arange(len(slots)) - np.searchsorted(slots[order], slots[order])
    table = np.full((ranks.max() + 1, batch_count * batch_size), -1)
    table[ranks, slots[order]] = order
    for number, batches in enumerate(np.split(table, batch_count, axis=1)):
        yield from ((view * batch_count + number, batch) for batch in batches if batch.max() >= 0)


def _sample_by_key(keys: np.ndarray, fraction: float) -> np.ndarray:
    """Return a mask of about `fraction` of the hexadecimal digests `keys`, and of at least one."""
    positions = np.array([int(key[:8], 16) for key in keys]) / 16**8
    return positions <= max(fraction, positions.min(initial=1))


def _get_plain_cache_key(data: Dataset | CachedImages, settings: RunSettings) -> list[object]:
    """Return what the plain features depend on, besides the pixels and the content of the weights."""
    weights = Path(settings.weights)
    may_use_data_statistics = settings.normalisation != "weights" or settings.backbone in BACKBONE_REGISTRY
    return [
        [_CACHE_VERSION, WEIGHTS_VERSION],
        settings.model_dump(include=_PLAIN_CACHE_KEYS),
        settings.has_center_crop,
        compute_file_digest(weights) if weights.is_file() else settings.weights,
        sorted(file.digest for _, file in hash_plugins([settings.backbone])),
        np.round([*data.mean, *data.std], 6).tolist() if may_use_data_statistics else None,
    ]


def get_feature_cache_key(data: Dataset | CachedImages, settings: RunSettings) -> list[object]:
    """Return the same for all views."""
    return [
        _get_plain_cache_key(data, settings),
        settings.model_dump(include=FEATURE_CACHE_KEYS - {"weights"}),
    ]


class _FeatureCache:
    """Two row caches: of the plain view alone, and of all views, which copies the plain one."""

    def __init__(
        self,
        cached: CachedImages,
        settings: RunSettings,
        hardware: Hardware,
        weights_digest: str,
        omitted_rows: np.ndarray,
        aspect_ratios: np.ndarray | None = None,
    ) -> None:
        self._cached, self._settings, self._hardware = cached, settings, hardware
        self._plain_keys = compute_row_keys(cached.pixel_hashes.tolist())
        # Devices round differently, and CUDA's generator draws other views.
        device_key = [] if (device_type := hardware.inference_device.type) == "cpu" else [device_type]
        plain_key = [*_get_plain_cache_key(cached, settings), *device_key]
        view_settings = settings.model_dump(include=_VIEW_CACHE_KEYS)
        view_key = [plain_key, view_settings, uses_bfloat16_views(settings, hardware)]
        self._plain_cache = RowCache("features", plain_key, weights_digest)
        self._view_cache = RowCache("features", view_key, weights_digest)
        self._plain_rows = np.setdiff1d(np.arange(len(self._plain_keys)), omitted_rows)
        # One domain's test images may be another's unlabeled set.
        has_views = ~cached.is_test | (len(np.unique(cached.domains)) > 1)
        rows = self._plain_rows[has_views[self._plain_rows]]
        self._view_rows = rows[_sample_by_key(self._plain_keys[rows], settings.augmented_fraction)]
        self._aspect_ratios = aspect_ratios
        self._view_keys = self._plain_keys
        if self._aspect_ratios is not None:
            pairs = zip(self._plain_keys, self._aspect_ratios, strict=True)
            self._view_keys = compute_row_keys(key + ratio.tobytes() for key, ratio in pairs)

    def find_missing_rows(self) -> tuple[np.ndarray, np.ndarray]:
        plain_rows = self._plain_cache.locate_rows(self._plain_keys[self._plain_rows])
        view_rows = self._view_cache.locate_rows(self._view_keys[self._view_rows])
        return self._plain_rows[plain_rows.missing_rows], self._view_rows[view_rows.missing_rows]

    @functools.cached_property
    def _encoder(self) -> Backbone:
        return create_encoder(self._settings, self._cached.mean, self._cached.std)

    def _embed_view(self, rows: np.ndarray, view: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each batch its indices into `rows`, and their features."""
        settings, hardware = self._settings, self._hardware
        kind = "plain" if view == 0 else "weak" if view < settings.frozen_views else "strong"
        embedder = ViewEmbedder(self._encoder, settings, hardware, kind)
        batch_size = min(hardware.get_inference_batch_size(settings.image_size), _MIN_TRANSFORM_COUNT)
        batches: Iterable[tuple[int, np.ndarray]] = (
            ((0, batch) for batch in np.split(np.arange(len(rows)), range(batch_size, len(rows), batch_size)))
            if view == 0
            else iter_slot_batches(self._view_keys[rows], view, batch_size)
        )
        for seed, indices in batches:
            images, slots = self._cached.images[rows[indices]], np.flatnonzero(indices >= 0)
            ratios = None if self._aspect_ratios is None else self._aspect_ratios[rows[indices]]
            yield indices[slots], embedder.embed_images(images, seed, ratios, slots.tolist())

    def _write_features(self, rows: np.ndarray, directory: Path, plain: SegmentedArray | None) -> None:
        """Save the plain view of `rows` or, given `plain`, all views: V weak ones, then V strong ones."""
        torch.set_num_threads(self._hardware.cpus)
        views = range(1) if plain is None else range(1, 2 * self._settings.frozen_views)
        shape = len(rows), views.stop, self._encoder.width
        features = create_memmap(directory / _FEATURES_FILE, np.float32, shape)
        if plain is not None:
            features[:, 0] = plain[rows, 0]
        description = (
            f"{len(rows):,} images" if plain is None else f"{len(views)} more views of {len(rows):,} images"
        )
        console.print(f"Embedding {description} with {self._settings.backbone}, once.")
        with track_progress(len(rows) * len(views), "views") as advance:
            for view in views:
                for indices, batch_features in self._embed_view(rows, view):
                    features[indices, view] = batch_features
                    advance(len(indices))
        features.flush()

    def get_plain_rows(self) -> RowLocations:
        """Locate every image's plain view. An omitted image is not embedded, and gets another's location."""

        def write_rows(indices: np.ndarray, directory: Path) -> None:
            self._write_features(self._plain_rows[indices], directory, plain=None)

        locations = self._plain_cache.get_rows(self._plain_keys[self._plain_rows], write_rows)
        indices = np.searchsorted(self._plain_rows[:-1], np.arange(len(self._plain_keys)))
        return RowLocations(locations.entries, locations.segments[indices], locations.offsets[indices])

    def load_views(self) -> SegmentedArray:
        """Return (N, 2V, width). An image without augmented views repeats its plain one."""
        plain_rows = self.get_plain_rows()

        def write_rows(indices: np.ndarray, directory: Path) -> None:
            plain = SegmentedArray(plain_rows, _FEATURES_FILE)
            self._write_features(self._view_rows[indices], directory, plain)

        view_rows = self._view_cache.get_rows(self._view_keys[self._view_rows], write_rows)
        return SegmentedArray(plain_rows.replace_rows(self._view_rows, view_rows), _FEATURES_FILE)


def _get_pretrained_digest(settings: RunSettings) -> str:
    if not (weights_digest := get_weights_digest(settings)):
        raise UserError(
            f"Frozen features need pre-trained weights; got backbone={settings.backbone}, "
            f"weights={settings.weights}."
        )
    return weights_digest


def load_plain_features(settings: RunSettings, hardware: Hardware) -> np.ndarray:
    """Return (N, width): the features of the unaugmented `load_stored_images(settings)`. Needs no labels."""
    cached, omitted_rows = load_stored_images(settings), load_dataset(settings).omitted
    cache = _FeatureCache(cached, settings, hardware, _get_pretrained_digest(settings), omitted_rows)
    return SegmentedArray(cache.get_plain_rows(), _FEATURES_FILE)[:, 0]


def find_missing_features(
    cached: CachedImages, settings: RunSettings, hardware: Hardware, omitted_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that lack their plain view, and those that lack the others. Nothing is downloaded."""
    return _FeatureCache(cached, settings, hardware, "*", omitted_rows).find_missing_rows()


def _attach_features(dataset: Dataset, features: SegmentedArray) -> Dataset:
    rows = dataset.train
    if dataset.unlabeled_candidates is not None:
        rows = np.union1d(rows, dataset.unlabeled_candidates)
    sample = features[rows[:: 1 + len(rows) // _MAX_ROWS_FOR_STATISTICS], 0]
    return replace(
        dataset,
        images=features,
        mean=sample.mean(0).tolist(),
        std=[float(np.sqrt(sample.var(0).mean()))],
        pixel_shape=dataset.images.shape[1:],
        aspect_ratios=None,
    )


def load_training_inputs(dataset: Dataset, settings: RunSettings, hardware: Hardware) -> Dataset:
    """Return `dataset`, with features instead of its images if `settings.frozen`."""
    if not settings.frozen:
        return dataset
    if not dataset.has_pixels:
        raise UserError(f"frozen=true needs images, and data={settings.data} has none.")
    weights_digest = _get_pretrained_digest(settings)
    key = compute_digest([get_feature_cache_key(dataset, settings), weights_digest])
    if key not in (frozen_datasets := _FROZEN_DATASETS.setdefault(dataset, {})):
        cached = load_stored_images(settings)
        cache = _FeatureCache(
            cached, settings, hardware, weights_digest, dataset.omitted, dataset.aspect_ratios
        )
        frozen_datasets[key] = _attach_features(dataset, cache.load_views())
    return frozen_datasets[key]
