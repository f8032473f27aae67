"""The description of a data source before any image is decoded, and the automatic test set."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from platform.data.decoding.containers import ImageReference

NO_LABEL = -1
OUT_OF_DISTRIBUTION = -2
"""The label of an image that is known to belong to none of the classes."""
TRAIN, VALIDATION, TEST, UNLABELED = "train", "val", "test", "unlabeled"
_MIN_GROUPS_FOR_TEST_SET = 25


@dataclass(frozen=True)
class Listing:
    class_names: list[str]
    images: Sequence[ImageReference]
    """Files, rows of a container file, or uint8 arrays of shape (H, W) or (H, W, 3)."""
    labels: Sequence[int]
    is_test: Sequence[bool]
    notes: list[str] = field(default_factory=list)
    """Messages for the data check, such as files that were skipped."""
    domains: Sequence[str] = ()
    """Each image's domain, in data that has them."""
    is_validation: Sequence[bool] = ()
    """Per image, if the data has a validation set."""
    groups: Sequence[str] = ()
    """Per image, if images must stay in one split, as a patient's do; empty for an ungrouped image."""
    root: Path | None = None
    """The directory or container file that paths are relative to; None for a named data set."""
    test_rule: Literal["given", "fifth", "half"] = "given"
    """Unless given, `is_test` takes all images as distinct; the index redraws it once copies are known."""

    def get_paths(self) -> list[str]:
        """Return each image's path relative to `root`, or nothing for a named data set."""
        if self.root is None:
            return []
        return [
            os.path.relpath(image, self.root) if isinstance(image, Path) else str(image)
            for image in self.images
        ]


@dataclass(frozen=True, eq=False)
class DataSource:
    version: object
    """A cache key that changes whenever the images or labels may have."""
    image_size: int
    """The median of the images' max(width, height), in pixels."""
    read_listing: Callable[[], Listing]
    """Called only on a cache miss, since it may download."""
    channels: int = 3
    notes: list[str] = field(default_factory=list)
    """Messages that may change while `version` does not."""
    is_center_labeled: bool = False
    """Whether a label describes its image's center pixel, which a crop would move."""


def read_change_stamp(path: Path) -> tuple[int, int] | None:
    """Return the size and the time of the last change, which unlike the modification time no copy resets."""
    with suppress(FileNotFoundError):  # a broken link, which decoding will name
        return (stat := path.stat()).st_size, stat.st_ctime_ns
    return None


def encode_groups(groups: Sequence[str], image_count: int) -> np.ndarray:
    """Return for each image the index of its group's first image."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(g, i) if g else i for i, g in enumerate(groups or [""] * image_count)])


def assign_folds(labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each image's fold, stratified by class, with every group in one fold.

    A group of several classes counts under its rarest. A class's only group gets -1, for no fold, since a
    model trained without it could not predict the class.

    scikit-learn's StratifiedGroupKFold is not used: stored studies are resumed by the digests of splits that
    this assignment produced (the automatic test set included), and it has no equivalent of -1.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0])  # in groups, by class
    by_rarity = np.lexsort((labels, sizes[labels]))
    stratum = labels[by_rarity][np.unique(groups[by_rarity], return_index=True)[1]]
    order = np.lexsort((np.random.RandomState(seed).permutation(len(stratum)), stratum))
    order = order[sizes[stratum[order]] > 1]
    fold = np.full(len(stratum), -1)
    fold[order] = np.arange(len(order)) % fold_count
    return fold[groups]


def count_groups_per_class(listing: Listing) -> np.ndarray:
    """Return the number of labeled non-test groups in each class."""
    labels, groups = np.array(listing.labels), encode_groups(listing.groups, len(listing.labels))
    pairs = np.stack([labels, groups])[:, (labels >= 0) & ~np.array(listing.is_test)]
    return np.bincount(np.unique(pairs, axis=1)[0], minlength=len(listing.class_names))


def _select_fifth(listing: Listing) -> list[bool]:
    """Select a fixed fifth of each class's groups, or nothing if a class has too few."""
    labels, groups = np.array(listing.labels), encode_groups(listing.groups, len(listing.labels))
    is_test = np.zeros(len(labels), dtype=bool)
    if count_groups_per_class(replace(listing, is_test=is_test.tolist())).min() >= _MIN_GROUPS_FOR_TEST_SET:
        is_test[labels >= 0] = assign_folds(labels[labels >= 0], groups[labels >= 0], 5, seed=0) == 0
    return is_test.tolist()


def _select_half(listing: Listing) -> list[bool]:
    """Select a fixed half of the groups of each class and domain. A group counts under its first image."""
    is_test = np.array(listing.labels) != NO_LABEL
    rows, groups = np.flatnonzero(is_test), encode_groups(listing.groups, len(is_test))
    _, first, group_indices = np.unique(groups[rows], return_index=True, return_inverse=True)
    strata = [(listing.domains[row], listing.labels[row]) for row in rows[first].tolist()]
    is_test[rows] = np.array(select_half_per_stratum(strata))[group_indices]
    return is_test.tolist()


def draw_test_set(listing: Listing) -> Sequence[bool]:
    """Return `is_test` by the listing's `test_rule`, with every group in one split."""
    if listing.test_rule == "given":
        return listing.is_test
    return _select_fifth(listing) if listing.test_rule == "fifth" else _select_half(listing)


def add_test_set(listing: Listing, rule: Literal["fifth", "half"] = "fifth") -> Listing:
    """Return `listing` with a test set by `rule`: "fifth" for classes, "half" for classes within domains."""
    listing = replace(listing, test_rule=rule)
    return replace(listing, is_test=draw_test_set(listing))


def select_half_per_stratum(strata: Sequence[object]) -> list[bool]:
    """Select a fixed, random half of the entries of each stratum."""
    names, generator = np.array([str(stratum) for stratum in strata]), np.random.RandomState(0)
    is_test = np.zeros(len(names), dtype=bool)
    for name in np.unique(names):
        members = np.flatnonzero(names == name)
        is_test[generator.choice(members, len(members) // 2, replace=False)] = True
    return is_test.tolist()
