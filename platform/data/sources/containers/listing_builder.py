"""Builds the listing of container files, in the order in which a directory of the same images is listed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from platform.common.cache import get_cache_directory
from platform.common.row_cache import compute_row_keys
from platform.data.decoding.containers import ContainedImage, ImageContainer, has_high_depth_header, read_size
from platform.data.decoding.decoder import DECODER_VERSION
from platform.data.decoding.errors import UnreadableImageError
from platform.data.listing import (
    NO_LABEL,
    TEST,
    TRAIN,
    UNLABELED,
    VALIDATION,
    Listing,
    add_test_set,
    read_change_stamp,
)
from platform.data.sources.traversal import normalize_name
from search_spaces.errors import UserError

_SPLIT_ORDER = (TRAIN, UNLABELED, VALIDATION, TEST)


class ContainerRow(NamedTuple):
    image: ContainedImage
    split: str
    class_name: str
    """Empty for an unlabeled image."""
    group: str = ""
    file_name: str = ""
    """Of the image before it was packed, if the container records it."""


def scan_container(container: ImageContainer) -> list[ContainedImage]:
    """Return a reference to each image. The container is read in one pass, whose result is cached."""

    def write_entry(directory: Path) -> None:
        sizes, is_high_depth = np.zeros((len(container), 2), np.int64), np.zeros(len(container), bool)

        def iter_contents() -> Iterator[bytes]:
            for index, image in enumerate(container.iter_images(range(len(container)))):
                with suppress(UnreadableImageError):  # decoding reports the error
                    sizes[index], is_high_depth[index] = read_size(image), has_high_depth_header(image)
                if isinstance(image, np.ndarray):
                    yield f"{image.dtype.str}{image.shape}".encode() + image.tobytes()
                else:
                    yield image.content

        digests = compute_row_keys(iter_contents())
        np.savez(directory / "headers.npz", digests=digests, sizes=sizes, is_high_depth=is_high_depth)

    key = [DECODER_VERSION, str(container.path), container.name, read_change_stamp(container.path)]
    with np.load(get_cache_directory("containers", key, write_entry) / "headers.npz") as headers:
        rows = zip(*(headers[name].tolist() for name in ("digests", "sizes", "is_high_depth")), strict=True)
    return [
        ContainedImage(container, index, digest, tuple(size), is_high_depth)
        for index, (digest, size, is_high_depth) in enumerate(rows)
    ]


def format_labels(values: Sequence[object], class_names: Sequence[str] | None, location: str) -> list[str]:
    """Return each label's class name, or "" for None, NaN and -1. `class_names` names integer labels."""
    distinct = {value for value in values if value is not None and value == value}
    is_signed_binary = class_names is None and distinct == {-1, 1}

    def format_label(value: object) -> str:
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        if isinstance(value, str):
            return normalize_name(value.strip())
        if not isinstance(value, int | float) or value % 1 != 0:
            raise UserError(f"{location} has the label {value!r}. Labels must be integers or strings.")
        if value == -1 and not is_signed_binary:
            return ""
        if class_names is None:
            return str(int(value))
        if not 0 <= value < len(class_names):
            raise UserError(f"{location} has the label {value}, but only {len(class_names)} class names.")
        return normalize_name(class_names[int(value)])

    names = {value: format_label(value) for value in distinct}
    return [names.get(value, "") for value in values]


def create_container_listing(path: Path, rows: Sequence[ContainerRow]) -> Listing:
    """Sort `rows` by split, class name and file name; rows without file names keep their relative order."""
    rows = [
        row._replace(split=UNLABELED, class_name="")
        if row.split == UNLABELED or (row.split == TRAIN and not row.class_name)
        else row
        for row in rows
    ]
    usable = [row for row in rows if row.class_name or row.split == UNLABELED]
    if not any(row.split in (TRAIN, UNLABELED) for row in usable):
        raise UserError(f"{path} has no training images.")
    usable.sort(key=lambda row: (_SPLIT_ORDER.index(row.split), row.class_name, row.file_name))
    class_names = sorted({row.class_name for row in usable if row.split == TRAIN})
    labels = {name: label for label, name in enumerate(class_names)} | {"": NO_LABEL}
    if row := next((row for row in usable if row.class_name not in labels), None):
        raise UserError(f"{path}: {row.image} has the label {row.class_name!r}, which no training image has.")
    excluded_count = len(rows) - len(usable)
    listing = Listing(
        class_names,
        [row.image for row in usable],
        [labels[row.class_name] for row in usable],
        is_test=[row.split == TEST for row in usable],
        is_validation=[row.split == VALIDATION for row in usable],
        groups=[row.group for row in usable],
        notes=[f"Left out, as test or validation images without a label: {excluded_count:,}."]
        * bool(excluded_count),
    )
    is_split = any(listing.is_test) or any(listing.is_validation)
    return listing if is_split or not class_names else add_test_set(listing)
