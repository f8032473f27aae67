"""A `.npz` file with Keras's keys (`x_train`, `y_train`) or MedMNIST's (`train_images`, `train_labels`)."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from platform.data.listing import TRAIN, UNLABELED, Listing
from platform.data.sources.containers.listing_builder import (
    ContainerRow,
    create_container_listing,
    format_labels,
    scan_container,
)
from platform.data.sources.split_names import parse_split_name
from platform.data.sources.traversal import format_names
from search_spaces.errors import UserError

CLASS_NAMES_KEY = "class_names"
_ROLES = dict.fromkeys(["x", "image", "images"], "images") | dict.fromkeys(["y", "label", "labels"], "labels")
_CHANNEL_COUNTS = (1, 3, 4)


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, NotImplementedError, RuntimeError) as error:
        raise UserError(f"{path} is not a valid .npz file: {error}. Save it with numpy.savez.") from None


def _read_header(member: IO[bytes], location: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the data type. Raise for a pickled array."""
    is_version_1 = np.lib.format.read_magic(member) == (1, 0)
    header = (np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0)(
        member
    )
    if header[2].hasobject:
        raise UserError(
            f"{location} is an array of Python objects. It is not loaded, since unpickling can run code. "
            "Save images as one numeric array, and labels as integers or strings (`labels.astype(str)`)."
        )
    return header


def _read_array(path: Path, key: str) -> np.ndarray:
    with _open_archive(path) as archive, archive.open(f"{key}.npy") as member:
        _read_header(member, f"{key} in {path}")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def is_channels_first(image_shape: Sequence[int]) -> bool:
    return len(image_shape) == 3 and image_shape[2] not in _CHANNEL_COUNTS


def check_image_shape(image_shape: Sequence[int], dtype: np.dtype, location: str) -> None:
    has_channels = len(image_shape) == 3 and {image_shape[0], image_shape[2]} & {*_CHANNEL_COUNTS}
    if not (len(image_shape) == 2 or has_channels) or not all(image_shape) or dtype.kind not in "buif":
        raise UserError(
            f"{location} has {dtype.name} images of shape {tuple(image_shape)}. Expected numbers of shape "
            "(H, W), (H, W, C) or (C, H, W), with 1, 3 or 4 channels."
        )


class _NpzImages:
    """The array `name` of the archive at `path`, read one image at a time."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with _open_archive(path) as archive, archive.open(f"{name}.npy") as member:
            self._shape, self._is_fortran, self._dtype = _read_header(member, f"{name} in {path}")
            self._data_offset = member.tell()
            check_image_shape(self._shape[1:], self._dtype, f"{name} in {path}")
            data_size = archive.getinfo(member.name).file_size - self._data_offset
            if data_size < math.prod(self._shape) * self._dtype.itemsize:
                raise ValueError(f"{name} is truncated")

    def __len__(self) -> int:
        return self._shape[0]

    def _iter_rows(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        if self._is_fortran:  # its images are not contiguous
            yield from map(_read_array(self.path, self.name).__getitem__, indices)
            return
        row_size = math.prod(self._shape[1:]) * self._dtype.itemsize
        with _open_archive(self.path) as archive, archive.open(f"{self.name}.npy") as member:
            for index in indices:
                member.seek(self._data_offset + index * row_size)
                yield np.frombuffer(member.read(row_size), self._dtype).reshape(self._shape[1:])

    def iter_images(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for row in self._iter_rows(indices):
            image = np.moveaxis(row, 0, 2) if is_channels_first(row.shape) else row
            yield image * np.uint8(255) if image.dtype == bool else image


def flatten_labels(labels: np.ndarray, location: str) -> np.ndarray:
    """Return (N,) from labels of shape (N,), (N, 1) or one-hot (N, classes)."""
    if labels.ndim == 1 or labels.shape[1:] == (1,):
        return labels.ravel()
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1)
    raise UserError(
        f"{location} has shape {labels.shape} and is not one-hot. Give each image one class; multi-label "
        "data is not supported."
    )


def _parse_key(key: str) -> tuple[str, str] | None:
    """Return (split, "images" or "labels") for a key such as `x_train`, `val_labels` or `images`."""
    words = re.split(r"[\W_]+", key.lower())
    role_word = next((word for word in (words[0], words[-1]) if word in _ROLES), None)
    if role_word is None:
        return None
    words.remove(role_word)
    split = parse_split_name(" ".join(words)) if words else TRAIN
    return (split, _ROLES[role_word]) if split else None


def _map_keys(path: Path, keys: Sequence[str]) -> dict[tuple[str, str], str]:
    key_by_role: dict[tuple[str, str], str] = {}
    for key in keys:
        if (role := _parse_key(key)) and (other_key := key_by_role.setdefault(role, key)) != key:
            raise UserError(f"In {path}, both {other_key} and {key} are the {' '.join(role)}. Remove one.")
    if not key_by_role.keys() & {(TRAIN, "images"), (UNLABELED, "images")}:
        raise UserError(
            f"{path} needs the arrays x_train and y_train, or train_images and train_labels. It has: "
            f"{format_names(keys, 10) or 'none'}."
        )
    for (split, content), key in key_by_role.items():
        if content == "labels" and (split, "images") not in key_by_role:
            raise UserError(f"{path} has the labels {key}, but no array of their images, such as x_{split}.")
    return key_by_role


def list_npz_file(path: Path) -> tuple[Listing, list[str]]:
    """Return the listing, and a note on the arrays that were ignored."""
    with _open_archive(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    key_by_role, rows = _map_keys(path, keys), []
    has_names = CLASS_NAMES_KEY in keys
    class_names = _read_array(path, CLASS_NAMES_KEY).astype(str).ravel().tolist() if has_names else None
    for split, key in ((split, key) for (split, role), key in key_by_role.items() if role == "images"):
        images = _NpzImages(path, key)
        labels = [""] * len(images)
        if label_key := key_by_role.get((split, "labels")):
            location = f"{label_key} in {path}"
            values = flatten_labels(_read_array(path, label_key), location)
            if len(values) != len(images):
                raise UserError(
                    f"{location} has {len(values):,} labels, but {key} has {len(images):,} images."
                )
            labels = format_labels(values.tolist(), class_names, location)
        rows += [
            ContainerRow(image, split, label)
            for image, label in zip(scan_container(images), labels, strict=True)
        ]
    ignored = [key for key in keys if key not in (*key_by_role.values(), CLASS_NAMES_KEY)]
    return create_container_listing(path, rows), [f"Arrays ignored: {format_names(ignored)}."] * bool(ignored)
