"""The subset of a source that a run uses: selected classes and domains, without copies of held-out images."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from platform.common.row_cache import RowArray
from platform.data.decoding.intensity import IntensityRange
from platform.data.image_cache import CachedImages, apply_label_files, load_aspect_ratios, load_cached_images
from platform.data.indexing.index_notes import format_selected_files
from platform.data.label_overlay import LabelOverlay
from platform.data.listing import NO_LABEL, OUT_OF_DISTRIBUTION
from platform.data.sources.builtin import multiview
from platform.data.sources.registry import (
    SYNTHETIC_DATASET,
    find_configured_source,
    find_source,
    get_class_level,
)
from platform.data.unlabeled_limit import count_required_labels, order_optional_rows
from search_spaces.errors import UserError, create_unknown_name_error
from search_spaces.settings import CENTER_CROP_FRACTION, RunSettings


@dataclass(frozen=True, eq=False)
class Dataset:
    class_names: list[str]
    images: RowArray
    """Pixels (N, size, size, channels), patches in that layout, or frozen features (N, views, width)."""
    labels: np.ndarray
    """Per image: a class index, NO_LABEL or OUT_OF_DISTRIBUTION."""
    train: np.ndarray
    """Indices of the images that may be trained or validated on."""
    test: np.ndarray
    mean: list[float]
    std: list[float]
    fingerprint: str
    notes: list[str] = field(default_factory=list)
    unlabeled_candidates: np.ndarray | None = None
    """Indices that the unlabeled set is sampled from, if not `train`."""
    validation_candidates: np.ndarray | None = None
    """Indices that the validation set is sampled from, if not `train`."""
    subsets: dict[str, np.ndarray] = field(default_factory=dict)
    """Named sets of indices that are also scored separately, in validation and in test."""
    groups: np.ndarray | None = None
    """Per image, in a user's data: equal for images that must stay in one split."""
    clusters: np.ndarray | None = None
    """Per image, in a user's data: equal for duplicates."""
    pixel_shape: tuple[int, ...] | None = None
    """The shape of the images that frozen features were computed from."""
    intensity_range: IntensityRange | None = None
    """The range that the images were decoded with; None if all have 8 bits."""
    aspect_ratios: np.ndarray | None = None
    """Under `crop=original`, each image's width over its height before it was resized to a square."""
    overlay: LabelOverlay | None = None
    """Set if label files were applied."""
    omitted: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Indices that `unlabelled_limit` excludes from every split. Their frozen features are placeholders."""

    def get_groups(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.groups is None else self.groups[rows]

    @property
    def is_frozen(self) -> bool:
        return self.images.ndim == 3

    @property
    def has_pixels(self) -> bool:
        return self.images.dtype == np.uint8


def _select_domains(
    cached: CachedImages, labeled_domain: str | int | None, unlabeled_domain: str | int | None
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Return masks of the labeled domain and, if it differs, of the unlabeled domain, and a note."""
    domain_names = np.unique(cached.domains).tolist()
    if labeled_domain is None and unlabeled_domain is None:
        return np.ones(len(cached.labels), dtype=bool), None, []
    if domain_names == [""]:
        raise UserError(
            "domain and unlabelled_domain need data with domains: DOMAIN/CLASS/, or a domain column."
        )
    # A number is an index in alphabetical order, unless it is a domain's name.
    by_key = {str(index): name for index, name in enumerate(domain_names)}
    by_key |= {name: name for name in domain_names}
    keys = [str(labeled_domain or 0), str(labeled_domain if unlabeled_domain is None else unlabeled_domain)]
    for key in keys:
        if key not in by_key:
            raise create_unknown_name_error("domain", key, domain_names)
    labeled_name, unlabeled_name = (by_key[key] for key in keys)
    note = f"Labels, validation and test come from {labeled_name}; the unlabeled set from {unlabeled_name}."
    return (
        cached.domains == labeled_name,
        None if labeled_name == unlabeled_name else cached.domains == unlabeled_name,
        [note],
    )


@functools.cache
def _load_images(data: str, class_level: int | None, image_size: int) -> CachedImages:
    return load_cached_images(find_source(data, class_level), image_size)


@functools.cache
def select_dataset(
    cached: CachedImages,
    source_notes: tuple[str, ...],
    domain: str | int | None,
    unlabeled_domain: str | int | None,
    known_class_count: int | None,
) -> Dataset:
    """Select the domains and the first classes, and exclude the held-out images' copies and groups."""
    if (known_class_count or 0) > len(cached.class_names):
        raise UserError(
            f"known_classes={known_class_count}, but the data has {len(cached.class_names)} classes."
        )
    class_names = cached.class_names[:known_class_count]
    labels = np.where(cached.labels < len(class_names), cached.labels, OUT_OF_DISTRIBUTION)
    is_labeled_domain, is_unlabeled_domain, notes = _select_domains(cached, domain, unlabeled_domain)
    notes = [*source_notes, *cached.notes, *notes]

    is_available, held_out = cached.is_readable & ~cached.has_label_conflict, {}
    for name, is_marked in {"test": cached.is_test, "validation": cached.is_validation}.items():
        is_held_out = is_available & is_labeled_domain & is_marked
        held_out[name] = np.flatnonzero(is_held_out & (labels >= 0))
        is_available &= ~is_held_out
        absent_labels = sorted(set(range(len(class_names))) - set(labels[is_held_out].tolist()))
        if len(held_out[name]) and absent_labels:
            names = ", ".join(class_names[label] for label in absent_labels[:10])
            notes.append(
                f"Classes with no {name} image, which count in no {name} score: "
                f"{len(absent_labels)} ({names})."
            )
        if unlabeled_count := np.count_nonzero(is_held_out & (labels == NO_LABEL)):
            notes.append(f"Left out, as {name} images without a label: {unlabeled_count:,}.")
        for relation, find_related in {
            "copies of": cached.find_copies,
            "in the groups of": cached.find_group_members,
        }.items():
            is_leaked = is_available & find_related(is_held_out)
            is_available &= ~is_leaked
            if is_leaked.any():
                names = format_selected_files(cached.paths, is_leaked)
                notes.append(f"Kept out of training, as {relation} {name} images: {names}.")
    return Dataset(
        class_names,
        cached.images,
        labels,
        np.flatnonzero(is_available & is_labeled_domain),
        held_out["test"],
        cached.mean,
        cached.std,
        cached.fingerprint,
        notes,
        unlabeled_candidates=None
        if is_unlabeled_domain is None
        else np.flatnonzero(is_available & is_unlabeled_domain),
        validation_candidates=held_out["validation"] if len(held_out["validation"]) else None,
        groups=cached.groups if cached.paths else None,
        clusters=cached.clusters if cached.paths else None,
        intensity_range=cached.intensity_range,
        overlay=cached.overlay,
    )


@functools.cache
def _create_multiview_dataset() -> Dataset:
    """Return multi-view labeled images, 5% single-view unlabeled ones and 50% single-view held-out ones."""
    sizes, single_view_fractions = [1000, 5000, 2000, 4000], [0, 0.05, 0.5, 0.5]
    train, unlabeled, validation, test = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    labels = np.arange(sum(sizes)) % multiview.NUM_CLASSES
    is_single = np.concatenate(
        [np.arange(n) < fraction * n for n, fraction in zip(sizes, single_view_fractions, strict=True)]
    )
    return Dataset(
        class_names=[str(label) for label in range(multiview.NUM_CLASSES)],
        images=multiview.generate_images(labels, is_single, np.random.RandomState(1)),
        labels=labels,
        train=train,
        test=test,
        mean=[0.0],
        std=[1.0],
        fingerprint="multiview-1",
        unlabeled_candidates=unlabeled,
        validation_candidates=validation,
        subsets={"single_view": np.flatnonzero(is_single), "multi_view": np.flatnonzero(~is_single)},
    )


def clear_data_caches() -> None:
    """Discard this process's listings and data sets, so that the files are read again."""
    for cached_function in (
        find_source,
        _load_images,
        _apply_label_files,
        select_dataset,
        _apply_unlabeled_limit,
        _add_aspect_ratios,
    ):
        cached_function.cache_clear()


def get_stored_image_size(settings: RunSettings) -> int:
    """Return the size that the views need, or the images' median size if that is smaller."""
    required_size = (
        round(settings.image_size / CENTER_CROP_FRACTION) if settings.has_center_crop else settings.image_size
    )
    if settings.crop == "original":  # so that a square crop of a fifth of the area has image_size pixels
        required_size *= 2
    return min(find_configured_source(dict(settings)).image_size, required_size)


_apply_label_files = functools.cache(apply_label_files)


def apply_configured_labels(cached: CachedImages, settings: RunSettings) -> CachedImages:
    """Return `cached` with `settings.label_files` applied. Each file is read once per process."""
    label_files = tuple(settings.label_files or ())
    return _apply_label_files(cached, find_configured_source(dict(settings)), label_files)


def load_stored_images(settings: RunSettings) -> CachedImages:
    """Return every image of `settings.data`, also those that no run uses. The data need have no labels."""
    cached = _load_images(settings.data, get_class_level(dict(settings)), get_stored_image_size(settings))
    return apply_configured_labels(cached, settings)


def list_optional_rows(
    dataset: Dataset, cached: CachedImages, required_label_count: int | None
) -> np.ndarray:
    """Return the rows of `dataset` that `unlabelled_limit` may omit, in the order in which it keeps them."""
    if dataset.unlabeled_candidates is not None:
        return order_optional_rows(dataset.unlabeled_candidates, dataset.labels, cached.image_ids, 0)
    rows = dataset.train[~dataset.overlay.is_from_file[dataset.train]] if dataset.overlay else dataset.train
    return order_optional_rows(rows, dataset.labels, cached.image_ids, required_label_count)


@functools.cache
def _apply_unlabeled_limit(
    dataset: Dataset, cached: CachedImages, limit: int, required_label_count: int | None
) -> Dataset:
    if not len(omitted := list_optional_rows(dataset, cached, required_label_count)[limit:]):
        return dataset
    candidates = dataset.unlabeled_candidates
    return replace(
        dataset,
        train=np.setdiff1d(dataset.train, omitted),
        unlabeled_candidates=None if candidates is None else np.setdiff1d(candidates, omitted),
        omitted=omitted,
        notes=[*dataset.notes, f"Left out, as unlabeled images beyond unlabelled_limit: {len(omitted):,}."],
    )


def create_dataset(cached: CachedImages, settings: RunSettings) -> Dataset:
    notes = tuple(find_configured_source(dict(settings)).notes)
    dataset = select_dataset(
        cached, notes, settings.domain, settings.unlabelled_domain, settings.known_classes
    )
    if settings.unlabelled_limit is None:
        return dataset
    return _apply_unlabeled_limit(dataset, cached, settings.unlabelled_limit, count_required_labels(settings))


@functools.cache
def _add_aspect_ratios(dataset: Dataset, data: str, class_level: int | None) -> Dataset:
    return replace(dataset, aspect_ratios=load_aspect_ratios(find_source(data, class_level)))


def load_dataset(settings: RunSettings) -> Dataset:
    if settings.data == SYNTHETIC_DATASET:
        return _create_multiview_dataset()
    dataset = create_dataset(load_stored_images(settings), settings)
    if settings.crop == "original":
        return _add_aspect_ratios(dataset, settings.data, get_class_level(dict(settings)))
    return dataset
