"""Notes on the index for the data check: the automatic test set, duplicates and excluded images."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from platform.data.indexing.duplicates import MAX_CLUSTER_SIZE, Duplicates
from platform.data.indexing.image_index import ImageIndex
from platform.data.listing import Listing

_MAX_NAMED_FILES = 10
DUPLICATES_TABLE = "duplicates.csv"


def format_selected_files(paths: Sequence[str], is_selected: np.ndarray) -> str:
    """Return the number of selected images and, where they have `paths`, the first few of those."""
    rows = np.flatnonzero(is_selected)
    names = ", ".join(paths[row] for row in rows[:_MAX_NAMED_FILES].tolist()) if paths else ""
    return f"{len(rows):,}" + (f", such as {names}" if names else "")


def _sort_duplicate_rows(clusters: np.ndarray) -> np.ndarray:
    """Return the images that have a copy, cluster by cluster."""
    rows = np.flatnonzero(np.bincount(clusters)[clusters] > 1)
    return rows[np.argsort(clusters[rows], kind="stable")]


def write_duplicates_table(directory: Path, listing: Listing, clusters: np.ndarray) -> None:
    with (directory / DUPLICATES_TABLE).open("w", encoding="utf-8", errors="replace", newline="") as file:
        rows = ((clusters[row], listing.images[row]) for row in _sort_duplicate_rows(clusters))
        csv.writer(file).writerows([("cluster", "path"), *rows])


def describe_index(
    listing: Listing, index: ImageIndex, duplicates: Duplicates, paths: Sequence[str], cache_entry: str
) -> list[str]:
    """Return notes on `index`. `cache_entry` is the cache directory that holds the table of duplicates."""
    notes, rows = [], _sort_duplicate_rows(index.clusters)
    if listing.test_rule == "fifth" and index.is_test.any():
        unit = "of the groups" if any(listing.groups) else "of each class"
        notes.append(f"The data came without a split, so a fixed, random fifth {unit} is the test set.")
    if len(rows):
        notes.append(
            f"Duplicate clusters: {len(np.unique(index.clusters[rows])):,}, with {len(rows):,} files. "
            f"{cache_entry}/{DUPLICATES_TABLE} in the cache lists them."
        )
    if index.has_label_conflict.any():
        names = format_selected_files([paths[row] for row in rows], index.has_label_conflict[rows])
        notes.append(f"Left out, as one image under two classes: {names}.")
    if duplicates.is_crowded.any():
        notes.append(
            f"Read as distinct images, since more than {MAX_CLUSTER_SIZE} look alike: "
            f"{format_selected_files(paths, duplicates.is_crowded)}. Give frames of one scene one group."
        )
    return notes
