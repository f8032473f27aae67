"""Creates the source of a user's directory, CSV, `.npz` or parquet file. A new format is added here."""

import os
import statistics
from collections import Counter
from dataclasses import replace
from pathlib import Path

from platform.common.cache import compute_digest
from platform.data.decoding.containers import ContainedImage, ImageReference, read_size
from platform.data.decoding.decoder import DECODER_VERSION
from platform.data.decoding.errors import UnreadableImageError
from platform.data.decoding.image_files import has_image_suffix
from platform.data.listing import DataSource, Listing, read_change_stamp
from platform.data.sources.containers.npz import list_npz_file
from platform.data.sources.containers.parquet import find_shards, list_parquet_files
from platform.data.sources.directory.layouts import list_directory
from platform.data.sources.table.labels_file import list_labels_file
from platform.data.sources.traversal import format_names, is_hidden_or_system
from search_spaces.errors import UserError

PATCH_TABLE, PATCH_RECIPE = "patches.csv", "patches.yaml"
"""The files that `segment cut` writes beside its patches."""


def _describe_files(root: Path, images: list[str]) -> str:
    """Count every file below `root`: as listed, as hidden, as not an image, or as outside the layout."""
    listed, other_files, unlisted_images, hidden_count = set(images), [], Counter[str](), 0
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        hidden_count += sum(map(is_hidden_or_system, subdirectories + names))
        subdirectories[:] = [name for name in subdirectories if not is_hidden_or_system(name)]
        paths = (directory + os.sep + name for name in names if not is_hidden_or_system(name))
        for path in (Path(path).relative_to(root) for path in paths if path not in listed):
            if has_image_suffix(path):
                unlisted_images[f"{path.parts[0]}/" if len(path.parts) > 1 else path.name] += 1
            else:
                other_files.append(str(path))
    note = f"{len(images):,} image files found."
    if hidden_count:
        note += f" Hidden and system files skipped: {hidden_count:,}."
    if other_files:
        note += f" Not images: {len(other_files):,} ({format_names(sorted(other_files))})."
    if unlisted_images:
        locations = sorted(unlisted_images, key=lambda name: (-unlisted_images[name], name))
        note += (
            f" Images outside the layout, not read: {unlisted_images.total():,} ({format_names(locations)})."
        )
    return note


def _measure_median_size(listing: Listing) -> int:
    training = [path for path, is_test in zip(listing.images, listing.is_test, strict=True) if not is_test]
    sizes, errors = [], []
    for path in training[:: max(1, len(training) // 64)]:
        try:
            sizes.append(max(read_size(path)))
        except UnreadableImageError as error:
            errors.append(error)
    if not sizes:
        raise UserError(
            f"The {len(errors)} training files that were tried cannot be read as images. {errors[0]}"
        )
    return statistics.median_low(sizes)


def _list_path(path: Path, class_level: int | None) -> tuple[Listing, list[str]]:
    """Return the listing of `path` by the reader of its format, with its `root`, and notes on the files."""
    if shards := find_shards(path):
        listing, notes = list_parquet_files(path, shards)
    elif path.is_dir():
        listing = list_directory(path, class_level)
        return replace(listing, root=path), [_describe_files(path, list(map(str, listing.images)))]
    elif path.suffix.lower() == ".npz":
        listing, notes = list_npz_file(path)
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        (listing, notes), path = list_labels_file(path), path.parent
    else:
        raise UserError(
            f"{path} is neither a directory nor a .csv, .npz or .parquet file. Save a spreadsheet as CSV."
        )
    return replace(listing, root=path), [f"{len(listing.images):,} images listed.", *notes]


def _get_image_version(image: ImageReference) -> object:
    if isinstance(image, Path):
        return str(image), read_change_stamp(image)
    return str(image), isinstance(image, ContainedImage) and image.digest.decode()


def create_file_source(path: Path, class_level: int | None = None) -> DataSource:
    try:
        listing, notes = _list_path(path, class_level)
        image_versions = list(map(_get_image_version, listing.images))
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from None
    return DataSource(
        compute_digest([vars(listing) | {"images": image_versions, "root": None}, DECODER_VERSION]),
        _measure_median_size(listing),
        lambda: listing,
        notes=notes,
        # Any table beside the recipe counts, so that a filtered or corrected copy of the patches' table does.
        is_center_labeled=path.is_file() and path.with_name(PATCH_RECIPE).is_file(),
    )
