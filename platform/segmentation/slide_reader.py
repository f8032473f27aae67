"""Read images that exceed memory block by block, through libvips."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyvips

from platform.data.decoding.image_files import Samples, find_numpy_tiff_size, has_image_suffix, read_image
from platform.data.decoding.libvips import (
    check_libvips_pages,
    convert_libvips_errors,
    open_with_libvips,
    read_region,
    select_color_bands,
)
from platform.data.sources.traversal import iter_files
from search_spaces.errors import UserError

_LIBVIPS_SUFFIXES = {".jpeg", ".jpg", ".png", ".svs", ".tif", ".tiff", ".webp"}
MAX_PIXELS = 50_000_000_000
BLOCK_SIZE = 2048


def _load_into_memory(path: Path) -> pyvips.Image:
    with read_image(path) as content:
        if isinstance(content, Samples):
            return pyvips.Image.new_from_array(content.values.astype(content.values.dtype.newbyteorder("=")))
        return pyvips.Image.new_from_array(
            np.asarray(content.convert("RGBA" if content.has_transparency_data else "RGB"))
        )


def open_large_image(path: Path) -> pyvips.Image:
    """Open a slide or a mask. A format that libvips does not stream is loaded whole."""
    is_streamed = path.suffix.lower() in _LIBVIPS_SUFFIXES and not find_numpy_tiff_size(path)
    image = open_with_libvips(path) if is_streamed else _load_into_memory(path)
    if image.width * image.height > MAX_PIXELS:
        raise UserError(f"{path} has more than {MAX_PIXELS:,} pixels. Cut it into parts.")
    return image


def iter_blocks(height: int, width: int, block_size: int) -> Iterator[tuple[range, range]]:
    """Yield the rows and columns of square blocks that tile a rectangle, in row-major order."""
    for top in range(0, height, block_size):
        for left in range(0, width, block_size):
            yield range(top, min(top + block_size, height)), range(left, min(left + block_size, width))


def get_slide_name(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem)


def find_slides(input_path: Path) -> dict[str, Path]:
    """Return the image file at `input_path`, or those in that directory, by file stem."""
    if not input_path.exists():
        raise UserError(f"There is no file or directory {input_path}.")
    slide_paths: dict[str, Path] = {}
    for path in iter_files(input_path) if input_path.is_dir() else [input_path]:
        is_image = has_image_suffix(path) or path.suffix.lower() in _LIBVIPS_SUFFIXES
        if is_image and slide_paths.setdefault(get_slide_name(path), path) != path:
            raise UserError(f"{slide_paths[get_slide_name(path)]} and {path} have the same name. Rename one.")
    if not slide_paths:
        raise UserError(f"{input_path} holds no image to read.")
    return slide_paths


class Slide:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, get_slide_name(path)
        image = open_large_image(path)
        check_libvips_pages(path, image)
        image = select_color_bands(image)
        self.image = image if image.bands == 3 else image.bandjoin([image] * 2)
        """Three bands in the file's data type. The decoder scales each patch or window to 8 bits."""
        self.height, self.width = image.height, image.width

    def read_windows(self, rows: range, columns: range, size: int) -> np.ndarray:
        """Return windows (rows, columns, size, size, 3) centered on these pixels, with reflection padding."""
        top, left = rows[0] - size // 2, columns[0] - size // 2
        ys = _reflect_indices(np.arange(top, top + rows[-1] - rows[0] + size), self.height)
        xs = _reflect_indices(np.arange(left, left + columns[-1] - columns[0] + size), self.width)
        with convert_libvips_errors(self.path):
            area = gather_pixels(self.image, ys, xs)
        all_windows = np.lib.stride_tricks.sliding_window_view(area, (size, size, 3))
        return all_windows[:: rows.step, :: columns.step, 0]

    def read_patch(self, row: int, column: int, size: int) -> np.ndarray:
        return self.read_windows(range(row, row + 1), range(column, column + 1), size)[0, 0]


def gather_pixels(image: pyvips.Image, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
    """Return the pixels (rows, columns, bands) at the row indices `ys` and column indices `xs`."""
    top, left = int(ys.min()), int(xs.min())
    area = read_region(image, left, top, int(xs.max()) - left + 1, int(ys.max()) - top + 1)
    for axis, indices in enumerate((ys - top, xs - left)):
        if not np.array_equal(indices, np.arange(area.shape[axis])):
            area = area.take(indices, axis)
    return area


def _reflect_indices(indices: np.ndarray, length: int) -> np.ndarray:
    wrapped = indices % (2 * length)
    return np.minimum(wrapped, 2 * length - 1 - wrapped)
