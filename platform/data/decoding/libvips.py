"""Reading through libvips: slides, and the sample formats that Pillow truncates or does not support."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyvips

from platform.data.decoding.errors import UnreadableImageError, check_band_count, check_single_page

pyvips.cache_set_max(0)  # it would keep files open, and miss that one has changed
pyvips.block_untrusted_set(True)  # it goes by content, and would render an SVG named .png


@contextmanager
def convert_libvips_errors(path: Path) -> Iterator[None]:
    """Raise UnreadableImageError instead. libvips is lazy: a damaged file fails when its pixels are read."""
    try:
        yield
    except pyvips.Error as error:
        line = (error.detail.strip() or error.message).splitlines()[0]
        reason = line.partition(": ")[2].replace(f'"{path}[]"', "it").rstrip(".") or line
        raise UnreadableImageError(
            f"{path} cannot be read: {reason}. Save it again as a plain tiled TIFF."
        ) from None
    except UnicodeEncodeError:
        raise UnreadableImageError(f"The name {path} is not UTF-8. Rename the file.") from None


def open_with_libvips(path: Path) -> pyvips.Image:
    """Open the first page, upright. A large file without tiles is unpacked to disk when first read."""
    with convert_libvips_errors(path):
        # The last brackets in a name hold options for libvips. Empty ones protect `scan[2]`.
        # A tile that cannot be decoded is only a warning to it, and would come out black.
        image = pyvips.Image.new_from_file(f"{path}[]", fail_on="warning").autorot()
    check_band_count(path, image.bands)
    if "complex" in image.format:
        raise UnreadableImageError(f"{path} has complex samples. Save their magnitudes.")
    return image


def check_libvips_pages(path: Path, image: pyvips.Image) -> None:
    """Raise UnreadableImageError if `image`, opened from `path`, is the first page of a TIFF stack."""
    is_tiff = image.get_typeof("vips-loader") and image.get("vips-loader") == "tiffload"
    if not is_tiff or image.get("n-pages") == 1:
        return
    with suppress(pyvips.Error):  # the second page is then an attachment, such as a mask
        second = pyvips.Image.tiffload(str(path), page=1)
        if (second.bands, second.format) == (image.bands, image.format):
            sizes = (image.width, image.height), (second.width, second.height)
            check_single_page(path, image.get("n-pages"), *sizes)


def select_color_bands(image: pyvips.Image) -> pyvips.Image:
    """Return the gray or RGB bands. A further band is as likely infrared as transparency."""
    if image.interpretation == "cmyk":
        image = image.colourspace("srgb")
    return image[:3] if image.bands >= 3 else image[0]


def read_region(image: pyvips.Image, left: int, top: int, width: int, height: int) -> np.ndarray:
    """Return the samples of a rectangle, (height, width, bands)."""
    return image.crop(left, top, width, height).numpy().reshape(height, width, image.bands)
