"""Write the predicted mask at full resolution, and a downscaled overlay for inspection."""

import colorsys
from pathlib import Path

import numpy as np
import pyvips
from PIL import Image, ImageColor, ImageDraw, ImageFont

from analysis.plots.style import COLORS
from platform.data.decoding.intensity import IntensityRange, scale_to_uint8
from platform.data.decoding.libvips import convert_libvips_errors
from platform.segmentation.masks import Legend, decode_mask_values
from platform.segmentation.slide_reader import Slide
from platform.segmentation.sliding_window import ClassGrid

_MAX_OVERLAY_SIZE = 2048
_OPACITY = 0.4
_LINE_HEIGHT = 24
_GOLDEN_ANGLE_FRACTION = 0.381966


def write_mask(path: Path, class_grid: ClassGrid, slide: Slide, legend: Legend) -> None:
    values = decode_mask_values(legend.values())[class_grid.class_indices]
    interpretation = "srgb" if values.shape[-1] == 3 else "b-w" if values.dtype == np.uint8 else "grey16"
    mask = pyvips.Image.new_from_array(values, interpretation=interpretation).zoom(
        class_grid.stride, class_grid.stride
    )
    mask.crop(0, 0, slide.width, slide.height).tiffsave(
        str(path),
        tile=True,
        tile_width=512,
        tile_height=512,
        compression="deflate",
        level=1,
        pyramid=True,
        region_shrink="nearest",
    )


def _create_palette(count: int) -> np.ndarray:
    colors = [ImageColor.getrgb(color) for color in COLORS]
    hues = [colorsys.hsv_to_rgb(n * _GOLDEN_ANGLE_FRACTION % 1, 0.8, 230) for n in range(len(colors), count)]
    return np.array([*colors, *hues]).astype(np.uint8)


def write_overlay(
    path: Path,
    class_grid: ClassGrid,
    slide: Slide,
    class_names: list[str],
    intensity_range: IntensityRange | None,
) -> None:
    scale = min(1, _MAX_OVERLAY_SIZE / max(slide.height, slide.width))
    with convert_libvips_errors(slide.path):
        thumbnail = scale_to_uint8(slide.image.resize(scale, kernel="linear").numpy(), intensity_range)
    height, width = thumbnail.shape[:2]
    ys, xs = (
        (2 * np.arange(n) + 1) * full // (2 * n) for n, full in ((height, slide.height), (width, slide.width))
    )
    palette = _create_palette(len(class_names))
    blended = Image.blend(
        Image.fromarray(thumbnail), Image.fromarray(palette[class_grid.get_pixel_classes(ys, xs)]), _OPACITY
    )

    canvas = Image.new(
        "RGB",
        (max(width, 12 * _LINE_HEIGHT), height + _LINE_HEIGHT * len(class_names) + _LINE_HEIGHT // 2),
        "white",
    )
    canvas.paste(blended)
    drawing, font = ImageDraw.Draw(canvas), ImageFont.load_default(_LINE_HEIGHT * 2 // 3)
    for class_index, name in enumerate(class_names):
        top = height + _LINE_HEIGHT // 3 + class_index * _LINE_HEIGHT
        drawing.rectangle(
            (8, top, _LINE_HEIGHT + 2, top + _LINE_HEIGHT - 6), tuple(palette[class_index].tolist())
        )
        drawing.text((_LINE_HEIGHT + 10, top), name, "black", font)
    canvas.save(path, quality=90)
