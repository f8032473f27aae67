"""Read label masks, and parse the legend that maps class names to mask values."""

import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from PIL import ImageColor

from platform.data.decoding.libvips import convert_libvips_errors
from platform.segmentation.slide_reader import Slide, find_slides, gather_pixels, open_large_image
from search_spaces.errors import UserError

UNLABELED = 255
"""The class index of an unlabeled pixel, and so the maximum number of classes."""
_COLOR_FLAG, _TRANSPARENT = 1 << 24, -1
_LOSSY_SUFFIXES = {".avif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg"}

Legend = Mapping[str, int]
"""Maps a class name to its mask value: a gray level, or 2²⁴ + 0xRRGGBB."""


def _encode_pixels(pixels: np.ndarray) -> np.ndarray:
    """Encode each pixel of (..., bands) as a legend value. Gray has one value, also when saved as RGB."""
    bands, values = pixels.shape[-1], pixels[..., 0].astype(np.int32)
    if bands >= 3:
        green, blue = pixels[..., 1].astype(np.int32), pixels[..., 2]
        values = np.where(
            (values == green) & (green == blue), values, _COLOR_FLAG | values << 16 | green << 8 | blue
        )
    return values if bands % 2 else np.where(pixels[..., -1] > 0, values, _TRANSPARENT)


def format_mask_value(value: int) -> str:
    return f"#{value - _COLOR_FLAG:06x}" if value >= _COLOR_FLAG else str(value)


def decode_mask_values(values: Iterable[int]) -> np.ndarray:
    """Return the pixels (num_classes, bands) of legend values, with one band if all are gray."""
    levels = np.array(list(values))[:, None]
    if levels.max() < _COLOR_FLAG:
        return levels.astype(np.min_scalar_type(levels.max()))
    return np.where(levels < _COLOR_FLAG, levels, levels >> np.array([16, 8, 0]) & 255).astype(np.uint8)


def parse_legend(entries: Iterable[str]) -> Legend:
    """Parse the NAME=VALUE entries of `--class`."""
    legend: dict[str, int] = {}
    for entry in entries:
        name, _, text = (part.strip() for part in unicodedata.normalize("NFC", entry).rpartition("="))
        try:
            value = (
                int(text)
                if text.isdecimal()
                else int(_encode_pixels(np.array(ImageColor.getcolor(text, "RGB"))))
            )
        except ValueError:
            value = None
        if not name or value is None or (text.isdecimal() and value >= 2**16):
            raise UserError(f"--class {entry} should be NAME=VALUE, as in tumor=1 or 'tumor=#ff0000'.")
        if name in legend or value in legend.values():
            raise UserError(f"--class {entry} repeats a name or a value. Give each class one of its own.")
        legend[name] = value
    if len(legend) > UNLABELED:
        raise UserError(f"A mask holds at most {UNLABELED} classes.")
    return legend


class Mask:
    """A slide's label mask. A smaller mask is upsampled to the slide by nearest neighbor."""

    def __init__(self, path: Path, slide: Slide, legend: Legend) -> None:
        self.path, self._slide, self._legend = path, slide, legend
        self.unmapped_values: set[int] = set()
        """The values read so far that are not in the legend."""
        self._image = image = open_large_image(path)
        if path.suffix.lower() in _LOSSY_SUFFIXES:
            raise UserError(
                f"{path} is a JPEG or another lossy format, which blurs a mask's values. "
                "Save the original as PNG or TIFF."
            )
        if image.format not in ("uchar", "ushort"):
            raise UserError(f"{path} has values of {image.format}. Save the mask in 8 or 16 unsigned bits.")
        if image.bands >= 3 and (image.format != "uchar" or image.interpretation == "cmyk"):
            raise UserError(f"{path} is neither gray nor 8-bit RGB. Save the mask as one of those.")
        # Downscaling the mask may have rounded its width or height by a pixel.
        scale_difference = abs(image.width / slide.width - image.height / slide.height)
        is_within = image.width <= slide.width and image.height <= slide.height
        if scale_difference > 1 / slide.width + 1 / slide.height or not is_within:
            raise UserError(
                f"{path} is {image.width} × {image.height}, but {slide.path} is {slide.width} × "
                f"{slide.height}. A mask has the size of its image, or is a smaller copy of the same shape."
            )

    def read_class_indices(self, rows: range, columns: range) -> np.ndarray:
        """Return the class index, or UNLABELED, of the slide's pixels in `rows` and `columns`."""
        ys = (2 * np.array(rows) + 1) * self._image.height // (2 * self._slide.height)
        xs = (2 * np.array(columns) + 1) * self._image.width // (2 * self._slide.width)
        with convert_libvips_errors(self.path):
            values = _encode_pixels(gather_pixels(self._image, ys, xs))
        class_indices = np.full(values.shape, UNLABELED, np.uint8)
        for class_index, value in enumerate(self._legend.values()):
            class_indices[values == value] = class_index
        left, right = values[:, :-1], values[:, 1:]
        changes = right[right != left]  # avoids sorting all pixels
        present = set(np.union1d(values[:, 0], changes).tolist())
        self.unmapped_values |= present - {*self._legend.values(), _TRANSPARENT}
        return class_indices


def open_slide_and_mask(image: Path, mask: Path | None, legend: Legend) -> tuple[Slide, Mask | None]:
    slide = Slide(image)
    return slide, Mask(mask, slide, legend) if mask else None


def format_mask_values(values: set[int]) -> str:
    return ", ".join(map(format_mask_value, sorted(values)[:8])) + (
        f" and {len(values) - 8} more" * (len(values) > 8)
    )


def find_masks(input_path: Path, slides: Mapping[str, Path]) -> dict[str, Path]:
    """Return mask paths by slide name, matched with or without `_mask`. A single file matches one slide."""
    masks = find_slides(input_path)
    if input_path.is_file() and len(slides) == 1:
        return dict.fromkeys(slides, input_path)
    mask_paths: dict[str, Path] = {}
    for name, path in masks.items():
        slide = name if name in slides else name.removesuffix("_mask")
        if mask_paths.setdefault(slide, path) != path:
            raise UserError(f"{mask_paths[slide]} and {path} are both masks of {slide}. Keep one.")
        if path.resolve() == slides.get(slide, Path()).resolve():
            raise UserError(
                f"{path} is among both the images and the masks. Keep the two in separate directories."
            )
    return mask_paths
