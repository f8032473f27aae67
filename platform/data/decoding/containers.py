"""References to images inside a container file, which is read sequentially and never loaded whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from platform.data.decoding.errors import UnreadableImageError
from platform.data.decoding.image_files import EncodedImage, may_be_high_depth, read_image_size

ImageData = Path | EncodedImage | np.ndarray
"""What the decoder takes. Arrays are (H, W) or (H, W, channels)."""


class ImageContainer(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def name(self) -> str:
        """The prefix of its images' names: an array's key, or a shard's relative path."""

    def __len__(self) -> int: ...

    def iter_images(self, indices: Sequence[int]) -> Iterator[EncodedImage | np.ndarray]:
        """Yield the images at the ascending `indices`."""


@dataclass(frozen=True, slots=True, eq=False)
class ContainedImage:
    container: ImageContainer
    index: int
    digest: bytes
    size: tuple[int, int]
    """Width and height; zeros if the image is unreadable."""
    may_be_high_depth: bool

    def __str__(self) -> str:
        return f"{self.container.name}/{self.index}"


ImageReference = Path | np.ndarray | ContainedImage


def iter_image_data(images: Sequence[ImageReference], rows: Iterable[int]) -> Iterator[tuple[int, ImageData]]:
    """Yield (row, data) for the distinct `rows` of `images`, in the order in which they are stored."""
    rows_by_container: dict[ImageContainer, dict[int, int]] = defaultdict(dict)
    for row in rows:
        if isinstance(image := images[row], ContainedImage):
            rows_by_container[image.container][image.index] = row
        else:
            yield row, image
    for container, row_by_index in rows_by_container.items():
        indices = sorted(row_by_index)
        yield from zip(map(row_by_index.__getitem__, indices), container.iter_images(indices), strict=True)


def read_size(image: ImageData | ContainedImage) -> tuple[int, int]:
    """Return the width and the height without decoding. Raises UnreadableImageError."""
    if isinstance(image, np.ndarray):
        return image.shape[1], image.shape[0]
    if not isinstance(image, ContainedImage):
        return read_image_size(image)
    if not all(image.size):
        raise UnreadableImageError(f"{image} cannot be read as an image.")
    return image.size


def has_high_depth_header(image: ImageData | ContainedImage) -> bool:
    """Return False if `image` is known to be 8-bit unsigned without decoding it."""
    if isinstance(image, np.ndarray):
        return image.dtype != np.uint8
    return image.may_be_high_depth if isinstance(image, ContainedImage) else may_be_high_depth(image)
