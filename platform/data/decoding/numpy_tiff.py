"""TIFF files in NumPy's 64-bit types or in float16, which neither Pillow nor libvips reads correctly."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile

from platform.data.decoding.errors import UnreadableImageError, check_band_count, check_single_page


def read_numpy_tiff_size(path: Path) -> tuple[int, int] | None:
    """Return the width and the height, or None if `path` is not a TIFF in one of those types."""
    with suppress(Exception), tifffile.TiffFile(path) as file:  # libvips reports a damaged file
        page = file.pages.first
        if page.dtype is not None and (page.dtype.itemsize == 8 or page.dtype == np.float16):
            return page.imagewidth, page.imagelength
    return None


def read_numpy_tiff(path: Path) -> np.ndarray:
    """Return the gray or RGB samples, (height, width, 1 or 3)."""
    try:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            if len(file.pages) > 1:
                sizes = ((frame.shaped[3], frame.shaped[2]) for frame in (page, file.pages[1]))
                check_single_page(path, len(file.pages), *sizes)
            check_band_count(path, page.samplesperpixel)
            values = page.asarray()
            values = np.moveaxis(values, page.axes.index("S"), 2) if "S" in page.axes else values[..., None]
    except UnreadableImageError:
        raise
    except Exception as error:  # each compression's decoder raises its own exception type
        raise UnreadableImageError(f"{path} cannot be read as an image: {error}.") from None
    return values[..., : 3 if values.shape[2] >= 3 else 1].astype(np.float64)
