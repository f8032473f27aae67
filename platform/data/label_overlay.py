"""Applies label files (`--labels`) to an indexed data set, without changing its splits or folds.

Images that were chosen for labeling are not a random sample, so they are trained on and not scored. The
exception is a class that has no labels to score yet: the file that first gives it two supplies them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from platform.data.indexing.image_index import ImageIndex, apply_index
from platform.data.indexing.index_notes import format_selected_files
from platform.data.listing import NO_LABEL, OUT_OF_DISTRIBUTION, Listing
from platform.data.sources.table.label_updates import LabelUpdateReader
from platform.data.sources.traversal import format_names
from search_spaces.errors import UserError

UNSCORED = -1
_MIN_LABELS_TO_SCORE = 2


@dataclass(frozen=True, eq=False)
class LabelOverlay:
    """A data set's labels after its label files. Arrays have one entry per image."""

    class_names: list[str]
    """The data's own classes, followed by those that each file added."""
    labels: np.ndarray
    has_label_conflict: np.ndarray
    is_from_file: np.ndarray
    """Whether a label file gave, corrected or confirmed the label."""
    original_labels: np.ndarray
    """The label before any correction. Splits are stratified by it, so corrections move no image."""
    fold_rounds: np.ndarray
    """Folds are assigned within each round: 0 for the base labels, i for those of file i, or UNSCORED."""
    base_class_count: int
    """The number of classes in round 0."""
    notes: list[str]

    def get_base_labels(self, other_label: int) -> np.ndarray:
        """Return the uncorrected labels of round 0, with `other_label` for images labeled later."""
        later_labels = np.where(self.labels >= 0, other_label, self.labels)
        return np.where(self.fold_rounds == 0, self.original_labels, later_labels)


class _OverlayBuilder:
    def __init__(self, listing: Listing, index: ImageIndex, root: Path) -> None:
        self._index, self._paths = index, listing.get_paths()
        self._reader = LabelUpdateReader(self._paths, root)
        self._is_held_out = index.is_test | index.is_validation
        self._class_names, self._base_class_count = list(listing.class_names), len(listing.class_names)
        self._labels, self._original_labels = index.labels.copy(), index.labels.copy()
        self._has_conflict, self._is_from_file = index.has_label_conflict.copy(), np.zeros_like(index.is_test)
        self._fold_rounds = np.where(index.labels >= 0, 0, UNSCORED)
        self._copies: dict[int, list[int]] = {}
        for row in np.flatnonzero(np.bincount(index.clusters)[index.clusters] > 1).tolist():
            self._copies.setdefault(index.clusters[row], []).append(row)
        self._notes: list[str] = []

    def _find_scored_classes(self) -> np.ndarray:
        """Return the classes that some round gave enough non-test labels to be cross-validated."""
        rows = (self._fold_rounds != UNSCORED) & ~self._index.is_test
        pairs = np.stack([self._original_labels[rows], self._fold_rounds[rows]])
        (labels, _), counts = np.unique(pairs, axis=1, return_counts=True)
        return np.unique(labels[counts >= _MIN_LABELS_TO_SCORE])

    def _clear_conflicts(self, rows: Sequence[int]) -> None:
        """Make an image that was listed under two classes unlabeled, since a file now labels it."""
        is_cleared = self._has_conflict & np.isin(self._index.clusters, self._index.clusters[rows])
        self._labels[is_cleared], self._fold_rounds[is_cleared] = NO_LABEL, UNSCORED
        self._has_conflict[is_cleared] = False

    def _set_label(self, row: int, class_name: str) -> None:
        """Label `row` and its labeled copies, unless they are a blank that occurs under several classes."""
        copies = [copy for copy in self._copies.get(self._index.clusters[row], []) if self._labels[copy] >= 0]
        rows = [row, *copies] if len(set(self._labels[copies])) == 1 else [row]
        self._labels[rows], self._is_from_file[rows] = self._class_names.index(class_name), True

    def _add_note(self, text: str, is_selected: np.ndarray) -> None:
        if is_selected.any():
            self._notes.append(f"{text}: {format_selected_files(self._paths, is_selected)}.")

    def apply_file(self, file: Path, file_number: int) -> None:
        updates, spelling_notes = self._reader.read_updates(file, self._class_names)
        self._clear_conflicts(list(updates))
        scored_classes, previous_labels = self._find_scored_classes(), self._labels.copy()
        is_ignored = np.isin(np.arange(len(self._labels)), list(updates)) & self._is_held_out
        is_ignored &= previous_labels < 0
        updates = {row: name for row, name in updates.items() if not is_ignored[row]}
        self._class_names += (new_classes := sorted(set(updates.values()) - set(self._class_names)))
        for row, class_name in updates.items():
            self._set_label(row, class_name)

        is_new = (self._labels >= 0) & (previous_labels < 0)
        is_corrected = (self._labels != previous_labels) & ~is_new
        self._original_labels[is_new] = self._labels[is_new]
        if len(scored_classes) < 2:  # nothing could be scored without this file
            self._fold_rounds[is_new], self._base_class_count = 0, len(self._class_names)
            self._original_labels = self._labels.copy()
        else:
            self._fold_rounds[is_new & ~np.isin(self._labels, scored_classes)] = file_number

        unscored_count = np.count_nonzero(is_new & (self._fold_rounds == UNSCORED))
        self._notes.append(
            f"{file.name}: {is_new.sum():,} new labels"
            + f", of which {unscored_count:,} are trained on and never scored" * bool(unscored_count)
            + f"; {is_corrected.sum():,} corrected."
            + f" New classes: {format_names(new_classes, 10)}." * bool(new_classes)
        )
        self._notes += spelling_notes
        self._add_note(
            f"{file.name} corrects test or validation labels, which stay held out. Corrections that follow a "
            "model's predictions raise its score",
            is_corrected & self._is_held_out,
        )
        self._add_note(f"{file.name} is not applied to unlabeled test or validation images", is_ignored)

    def create_overlay(self) -> LabelOverlay:
        return LabelOverlay(
            self._class_names,
            self._labels,
            self._has_conflict,
            self._is_from_file,
            self._original_labels,
            self._fold_rounds,
            self._base_class_count,
            self._notes,
        )


def create_label_overlay(listing: Listing, index: ImageIndex, label_files: Sequence[str]) -> LabelOverlay:
    """Apply `label_files` in order to the labels of `index`, so that later files take precedence."""
    if listing.root is None:
        raise UserError(
            "--labels (label_files) applies to your own data, and data names a built-in data set."
        )
    builder = _OverlayBuilder(listing, index, listing.root)
    for file_number, file in enumerate(label_files, 1):
        builder.apply_file(Path(file), file_number)
    return builder.create_overlay()


def check_class_count(class_names: Sequence[str]) -> None:
    if len(class_names) < 2:
        raise UserError(
            f"Training needs labels of at least two classes, and the data has {len(class_names)}. Sort "
            "images into CLASS/ directories, or label some with `semisweep suggest` and pass --labels."
        )


def create_base_listing(listing: Listing, index: ImageIndex, label_files: Sequence[str]) -> Listing:
    """Return `listing` with the usable labels of round 0, from which all rounds derive the same protocol."""
    if label_files:
        overlay = create_label_overlay(listing, index, label_files)
        labels = overlay.get_base_labels(OUT_OF_DISTRIBUTION).tolist()
        listing = replace(listing, class_names=overlay.class_names[: overlay.base_class_count], labels=labels)
    check_class_count(listing.class_names)
    return apply_index(listing, index)
