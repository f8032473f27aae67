"""Decodes a file or an array to a square uint8 array, for training, `predict` and `segment`."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from platform.data.decoding.containers import ImageData
from platform.data.decoding.errors import UnreadableImageError
from platform.data.decoding.image_files import Samples, is_high_depth_mode, open_image, read_image
from platform.data.decoding.intensity import IntensityRange, check_intensity_range, scale_to_uint8

DECODER_VERSION = 2
"""Stored with a model, and part of the cache key. Increment it when a file would decode differently."""


def _convert_samples(samples: Samples, intensity_range: IntensityRange | None) -> Image.Image:
    levels = scale_to_uint8(samples.values, intensity_range)
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    if samples.alpha is not None:
        image.putalpha(Image.fromarray(samples.alpha))
    return image


def _resize_to_square(image: Image.Image, image_size: int, channels: int) -> np.ndarray:
    if image.has_transparency_data:  # the colors under transparent pixels are arbitrary
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB" if channels == 3 else "L").resize(
        (image_size, image_size), Image.Resampling.BILINEAR
    )
    return np.asarray(image).reshape(image_size, image_size, channels)


def decode_image(
    source: ImageData, image_size: int, channels: int, intensity_range: IntensityRange | None = None
) -> np.ndarray:
    """Return (size, size, channels). The aspect ratio is not kept, so nothing at the edges is lost.

    Samples that are not 8-bit are scaled by `intensity_range`; None means that the training images are 8-bit.
    """
    if isinstance(source, np.ndarray):
        return _resize_to_square(
            _convert_samples(Samples(np.atleast_3d(source)), intensity_range), image_size, channels
        )
    with read_image(source, 2 * image_size) as content:
        if isinstance(content, Samples):
            check_intensity_range(source, content.values, intensity_range)
            content = _convert_samples(content, intensity_range)
        return _resize_to_square(content, image_size, channels)


def decode_image_version_1(source: Path | np.ndarray, image_size: int, channels: int) -> np.ndarray:
    """Decode for a model that records no decoder version, as its training images were decoded.

    Integers have the range of 16 bits, every fourth band of a file is alpha, and the first page is read.
    """
    if isinstance(source, np.ndarray):
        if source.dtype not in (np.uint8, np.uint16):
            raise UnreadableImageError(
                f"This model has no intensity range for {source.dtype.name} images. Retrain it."
            )
        return decode_image(
            source if source.dtype == np.uint8 else (source >> 8).astype(np.uint8), image_size, channels
        )
    with open_image(source) as file_image:
        file_image.draft(None, (2 * image_size, 2 * image_size))
        image = ImageOps.exif_transpose(file_image)
        if image.mode == "F":
            raise ValueError("this model has no intensity range for floating-point images")
        if is_high_depth_mode(image):
            image = Image.fromarray(scale_to_uint8(np.asarray(image), None))
        return _resize_to_square(image, image_size, channels)
