"""Partitions a data set into labeled, unlabeled, validation and test indices, and into folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from platform.common.cache import compute_digest
from platform.data.dataset import Dataset
from platform.data.label_overlay import UNSCORED, check_class_count
from platform.data.listing import NO_LABEL, OUT_OF_DISTRIBUTION, assign_folds
from search_spaces.errors import UserError
from search_spaces.settings import DataSettings

_VALIDATION_SEED = 2**31  # independent of the run's seed, so that all runs validate on the same images


@dataclass(frozen=True, eq=False)
class Split:
    """Indices into a data set."""

    labeled: np.ndarray
    unlabeled: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    test_subsets: dict[str, np.ndarray]
    revealed: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Those of `labeled` whose labels `labels_per_class` would hide, had a label file not given them."""

    def compute_identity(self, dataset: Dataset) -> str:
        row_sets = self.labeled, self.unlabeled, self.validation, self.test
        return compute_digest([dataset.fingerprint, *(rows.tolist() for rows in row_sets)])


def compute_long_tail_counts(max_count: int, ratio: float, num_classes: int) -> list[int]:
    """Return counts that fall geometrically from `max_count` by |ratio|; a negative ratio reverses them."""
    # In this order: the equal head · ratio^(−k/(C−1)) can round to just below an integer.
    factor = (1 / abs(ratio)) ** (1 / (num_classes - 1))
    counts = [int(max_count * factor**k) for k in range(num_classes - 1)] + [int(max_count / abs(ratio))]
    return counts if ratio > 0 else counts[::-1]


def sample_per_class(
    labels: np.ndarray, candidates: np.ndarray, counts: Sequence[int], seed: int
) -> np.ndarray:
    """Sample `counts[c]` candidates of each class c without replacement, as DST's code does."""
    generator = np.random.RandomState(seed)
    members = (candidates[labels[candidates] == label] for label in range(len(counts)))
    return np.concatenate(
        [generator.choice(rows, n, replace=False) for rows, n in zip(members, counts, strict=True)]
    )


def count_per_class(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    labels = dataset.labels[rows]
    return np.bincount(labels[labels >= 0], minlength=len(dataset.class_names))


def _sample_checked(
    dataset: Dataset, candidates: np.ndarray, counts: Sequence[int], seed: int, setting: str
) -> np.ndarray:
    for name, available, count in zip(
        dataset.class_names, count_per_class(dataset, candidates), counts, strict=True
    ):
        if available < count:
            raise UserError(
                f"{setting} requires {count} images of class {name!r}, but {available} are available. "
                f"Lower it with --set {setting}=N (validation_per_class is sampled first)."
            )
    return sample_per_class(dataset.labels, candidates, counts, seed)


def _compute_labeled_counts(dataset: Dataset, train: np.ndarray, settings: DataSettings) -> list[int]:
    if settings.labels is not None:  # in proportion to class size, by largest remainder, at least one
        sizes = count_per_class(dataset, train)
        quotas = max(0, settings.labels - len(sizes)) * sizes / sizes.sum()
        counts = 1 + quotas.astype(int)
        counts[np.argsort(-(quotas % 1), kind="stable")[: max(0, settings.labels - counts.sum())]] += 1
        if counts.sum() != settings.labels:
            raise UserError(f"labels={settings.labels} is fewer than one for each of {len(sizes)} classes.")
        return counts.tolist()
    if settings.labels_per_class == "all":
        return count_per_class(dataset, train).tolist()
    counts = compute_long_tail_counts(settings.labels_per_class, settings.imbalance, len(dataset.class_names))
    if not min(counts):
        raise UserError(
            f"imbalance={settings.imbalance:g} leaves a class with no label. Raise labels_per_class."
        )
    return counts


def _apply_ood_fraction(
    dataset: Dataset, unlabeled_rows: np.ndarray, ood_fraction: float, seed: int
) -> np.ndarray:
    """Resample to `ood_fraction`. The size is that of the smaller part, and so equal at every fraction."""
    is_ood = dataset.labels[unlabeled_rows] == OUT_OF_DISTRIBUTION
    if not is_ood.any():
        if ood_fraction:
            raise UserError(
                "foreign_share needs out-of-distribution images. Set known_classes below the class count."
            )
        return unlabeled_rows
    size, generator = min(is_ood.sum(), (~is_ood).sum()), np.random.RandomState(seed)
    ood_count = round(ood_fraction * size)
    in_distribution = generator.permutation(unlabeled_rows[~is_ood])[: size - ood_count]
    return np.sort(
        np.concatenate([in_distribution, generator.permutation(unlabeled_rows[is_ood])[:ood_count]])
    )


def _select_unlabeled_rows(
    dataset: Dataset, train: np.ndarray, labeled: np.ndarray, settings: DataSettings, seed: int
) -> np.ndarray:
    if settings.unlabelled == "labelled":
        return labeled
    unlabeled_rows = (
        np.setdiff1d(train, labeled) if dataset.unlabeled_candidates is None else dataset.unlabeled_candidates
    )
    ratio = settings.unlabelled_imbalance or settings.imbalance
    if settings.unlabelled_per_class or ratio != 1:
        sizes = count_per_class(dataset, unlabeled_rows)
        max_count = settings.unlabelled_per_class or int(sizes.min())
        sampled = _sample_checked(
            dataset,
            unlabeled_rows,
            compute_long_tail_counts(max_count, ratio, len(sizes)),
            seed,
            "unlabelled_per_class",
        )
        unlabeled_rows = np.union1d(
            sampled, unlabeled_rows[np.isin(dataset.labels[unlabeled_rows], (NO_LABEL, OUT_OF_DISTRIBUTION))]
        )
    if settings.unlabelled == "all" and dataset.unlabeled_candidates is None:
        unlabeled_rows = np.union1d(unlabeled_rows, labeled)
    if settings.foreign_share is not None:
        unlabeled_rows = _apply_ood_fraction(dataset, unlabeled_rows, settings.foreign_share, seed)
    if not len(unlabeled_rows):
        raise UserError("The unlabeled set is empty. Lower labels_per_class, or set unlabelled=all.")
    return unlabeled_rows


def _select_imbalanced_test_subsets(dataset: Dataset, imbalance: float) -> dict[str, np.ndarray]:
    """Return the first test images of each class, with the labels' imbalance and with its reverse."""
    members = [
        dataset.test[dataset.labels[dataset.test] == label] for label in range(len(dataset.class_names))
    ]
    max_count = min(map(len, members))
    return {
        name: np.concatenate(
            [
                rows[: max(1, n)]
                for rows, n in zip(
                    members, compute_long_tail_counts(max_count, ratio, len(members)), strict=True
                )
            ]
        )
        for name, ratio in {"matching": imbalance, "reversed": -imbalance}.items()
    }


def exclude_held_out(dataset: Dataset, rows: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Return `rows` without the held-out images, their groups and their copies."""
    if dataset.clusters is not None:
        rows = rows[~np.isin(dataset.clusters[rows], dataset.clusters[held_out])]
    return rows[~np.isin(dataset.get_groups(rows), dataset.get_groups(held_out))]


def _select_validation_rows(dataset: Dataset, requested_count: int | str) -> np.ndarray:
    given = dataset.validation_candidates
    if isinstance(requested_count, str):
        if given is None:
            raise UserError("validation_per_class=all needs data that has a validation set of its own.")
        return given
    counts, candidates = (
        [requested_count] * len(dataset.class_names),
        dataset.train if given is None else given,
    )
    sampled = _sample_checked(dataset, candidates, counts, _VALIDATION_SEED, "validation_per_class")
    labeled = candidates[dataset.labels[candidates] >= 0]
    if given is not None or len(exclude_held_out(dataset, labeled, sampled)) == len(labeled) - len(sampled):
        return sampled
    # Select whole groups, in random order, until each class has `requested_count` images.
    labels, groups = dataset.labels[labeled], dataset.get_groups(labeled)
    ranks = np.random.RandomState(_VALIDATION_SEED).permutation(groups.max() + 1)[groups]
    is_selected = np.zeros(len(labeled), dtype=bool)
    for label in np.argsort(np.bincount(labels), kind="stable"):
        missing = max(0, requested_count - np.count_nonzero(is_selected & (labels == label)))
        is_selected |= np.isin(ranks, np.sort(ranks[~is_selected & (labels == label)])[:missing])
    return labeled[is_selected]


def _assign_labeled_folds(dataset: Dataset, split: Split, fold_count: int, seed: int) -> np.ndarray:
    """Return the fold of each of `split.labeled`, or -1. A label file changes no earlier image's fold."""
    rows, overlay = split.labeled, dataset.overlay
    labels, groups = dataset.labels[rows], dataset.get_groups(rows)
    if overlay is None:
        return assign_folds(labels, groups, fold_count, seed)
    rounds = np.where(np.isin(rows, split.revealed), UNSCORED, overlay.fold_rounds[rows])
    original_labels, folds = overlay.original_labels[rows], np.full(len(rows), -1)
    for is_member in (rounds == number for number in np.unique(rounds[rounds != UNSCORED])):
        folds[is_member] = assign_folds(original_labels[is_member], groups[is_member], fold_count, seed)
    is_corrected = labels != original_labels
    for label in np.union1d(labels[is_corrected], original_labels[is_corrected]):
        if len(np.unique(folds[labels == label])) == 1:  # that fold's model would lack the class
            folds[labels == label] = -1
    return folds


def create_fold_splits(dataset: Dataset, split: Split, folds: int, seed: int) -> list[Split]:
    """Return one split per fold, whose `test` is that fold. Its groups leave the unlabeled set too."""
    labeled, splits = split.labeled, []
    fold_indices = _assign_labeled_folds(dataset, split, folds, seed)
    if np.count_nonzero(count_per_class(dataset, labeled[fold_indices >= 0])) < 2:
        raise UserError(
            "Cross-validation needs two classes that each have two labeled images, or groups. "
            "Label more images, or give val/ and test/ sets."
        )
    for fold in np.unique(fold_indices[fold_indices >= 0]):
        held_out = labeled[fold_indices == fold]
        remaining, unlabeled_rows = (
            exclude_held_out(dataset, rows, held_out) for rows in (labeled, split.unlabeled)
        )
        splits.append(
            Split(remaining, unlabeled_rows if len(unlabeled_rows) else remaining, held_out[:0], held_out, {})
        )
    return splits


def merge_validation_labels(split: Split) -> Split:
    return replace(
        split, labeled=np.concatenate([split.labeled, split.validation]), validation=split.validation[:0]
    )


def _select_base_labels(dataset: Dataset) -> Dataset:
    """Return `dataset` as it was before label files added to it or corrected it."""
    if (overlay := dataset.overlay) is None:
        return dataset
    class_names = dataset.class_names[: overlay.base_class_count]
    return replace(dataset, class_names=class_names, labels=overlay.get_base_labels(NO_LABEL), overlay=None)


def create_split(dataset: Dataset, settings: DataSettings, seed: int) -> Split:
    """Return the split for `seed`, which resamples the labeled and unlabeled sets but no held-out set."""
    check_class_count(dataset.class_names)
    if not len(dataset.test) and not settings.folds:
        raise UserError("The data has no test images. Add some, or cross-validate with --set folds=5.")
    base = _select_base_labels(dataset)
    validation = _select_validation_rows(base, settings.validation_per_class)
    train = exclude_held_out(base, base.train, validation)
    setting = "labels_per_class" if settings.labels is None else "labels"
    labeled = _sample_checked(base, train, _compute_labeled_counts(base, train, settings), seed, setting)
    from_files = train[dataset.overlay.is_from_file[train]] if dataset.overlay else train[:0]
    added = np.setdiff1d(from_files, labeled)
    labeled = np.concatenate([labeled, added])
    if not (sizes := count_per_class(dataset, labeled)).all():
        raise UserError(
            f"No labeled image of class {dataset.class_names[sizes.argmin()]!r} is left to train on."
        )
    subsets = {name: np.intersect1d(rows, dataset.test) for name, rows in dataset.subsets.items()}
    if settings.imbalance != 1 and len(dataset.test):
        subsets |= _select_imbalanced_test_subsets(base, settings.imbalance)
    unlabeled = exclude_held_out(
        base, _select_unlabeled_rows(base, train, labeled, settings, seed), validation
    )
    return Split(labeled, unlabeled, validation, dataset.test, subsets, added[base.labels[added] >= 0])
