"""Decoded pixels, cached by each image's content so that only new or changed images are decoded."""

import hashlib
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from platform.common.row_cache import RowCache, SegmentedArray, compute_row_keys, create_memmap
from platform.data.decoding.containers import ContainedImage, ImageData, iter_image_data, read_size
from platform.data.decoding.decoder import DECODER_VERSION, decode_image
from platform.data.decoding.errors import UnreadableImageError
from platform.data.decoding.intensity import IntensityRange
from platform.data.listing import DataSource, Listing, read_change_stamp

PIXELS_FILE, HASHES_FILE, _DIGESTS_FILE = "images.npy", "hashes.npy", "digests.npy"
_CHUNK_SIZE = 64
_MIN_THREADED_IMAGE_SIZE = 65
"""Pillow releases the GIL only while it decodes, so threads slow smaller images down."""


def _compute_file_digest(path: Path) -> bytes:
    """Include the suffix, which selects the decoder for some files."""
    with suppress(OSError), path.open("rb") as file:  # decoding reports the error
        return hashlib.file_digest(file, "sha256").digest() + os.fsencode(path.suffix.lower())
    return b""


def compute_content_keys(listing: Listing) -> np.ndarray:
    """Return a key for each image of a user's data. A file is read only if its path or stamp is new."""
    paths = [image for image in listing.images if isinstance(image, Path)]
    if not paths:
        return np.array([image.digest for image in listing.images if isinstance(image, ContainedImage)])

    def write_digests(rows: np.ndarray, directory: Path) -> None:
        np.save(directory / _DIGESTS_FILE, compute_row_keys(_compute_file_digest(paths[row]) for row in rows))

    stamp_keys = compute_row_keys(os.fsencode(f"{path} {read_change_stamp(path)}") for path in paths)
    locations = RowCache("file_digests", str(listing.root)).get_rows(stamp_keys, write_digests)
    return SegmentedArray(locations, _DIGESTS_FILE)[:]


@dataclass(frozen=True)
class PixelCache:
    """The images of `source`, decoded to squares of `image_size`."""

    source: DataSource
    image_size: int
    intensity_range: IntensityRange | None

    def _decode_image(self, image: ImageData) -> np.ndarray:
        return decode_image(image, self.image_size, self.source.channels, self.intensity_range)

    def write_rows(self, rows: np.ndarray, directory: Path) -> None:
        """Save the pixels of the ascending `rows`, and their hashes, which are empty if unreadable."""
        shape = len(rows), self.image_size, self.image_size, self.source.channels
        pixels, hashes = create_memmap(directory / PIXELS_FILE, np.uint8, shape), np.zeros(len(rows), "S64")
        offset_by_row = {row: offset for offset, row in enumerate(rows.tolist())}

        def write_image(item: tuple[int, ImageData]) -> None:
            with suppress(UnreadableImageError):
                offset = offset_by_row[item[0]]
                pixels[offset] = decoded = self._decode_image(item[1])
                hashes[offset] = hashlib.sha256(decoded.tobytes()).hexdigest()

        items = iter_image_data(self.source.read_listing().images, offset_by_row)
        with ThreadPoolExecutor() as executor:
            is_threaded = self.source.image_size >= _MIN_THREADED_IMAGE_SIZE
            for chunk in itertools.batched(items, _CHUNK_SIZE):
                list(executor.map(write_image, chunk) if is_threaded else map(write_image, chunk))
        pixels.flush()
        np.save(directory / HASHES_FILE, hashes)

    def _get_row_cache(self) -> RowCache:
        return RowCache(
            "images", [DECODER_VERSION, self.image_size, self.source.channels, self.intensity_range]
        )

    def find_hashes(self, content_keys: np.ndarray) -> np.ndarray:
        """Return the hash of each image's cached pixels, or an empty one. Nothing is decoded."""
        locations, hashes = (
            self._get_row_cache().locate_rows(content_keys),
            np.zeros(len(content_keys), "S64"),
        )
        if len(rows := np.setdiff1d(np.arange(len(hashes)), locations.missing_rows)):
            hashes[rows] = SegmentedArray(locations, HASHES_FILE)[rows]
        return hashes

    def load_rows(self, content_keys: np.ndarray) -> tuple[SegmentedArray, np.ndarray]:
        """Return the pixels and their hashes. `source.read_listing` is called only if an image is missing."""
        locations = self._get_row_cache().get_rows(content_keys, self.write_rows)
        return SegmentedArray(locations, PIXELS_FILE), SegmentedArray(locations, HASHES_FILE)[:]

    def describe_errors(self, rows: Sequence[int]) -> list[str]:
        """Return why each of `rows` is unreadable. Messages name files, so they are not cached by content."""
        listing, messages = self.source.read_listing(), {}
        for row, image in iter_image_data(listing.images, rows):
            try:
                self._decode_image(image)
                messages[row] = f"{image} could not be read when it was cached. Prune the cache to retry."
            except UnreadableImageError as error:
                messages[row] = str(error)
        return [messages[row].removeprefix(f"{listing.root}{os.sep}") for row in rows]


def read_aspect_ratios(listing: Listing) -> np.ndarray:
    """Return each image's width over its height, from its header; 1 for an unreadable image."""
    ratios = np.ones(len(listing.images), np.float32)
    for row, image in enumerate(listing.images):
        with suppress(UnreadableImageError):
            width, height = read_size(image)
            ratios[row] = width / height
    return ratios
