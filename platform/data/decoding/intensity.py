"""The intensity range of a data set whose images are not 8-bit, and the scaling of samples by it."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from platform.data.decoding.containers import ImageReference, has_high_depth_header, iter_image_data
from platform.data.decoding.errors import UnreadableImageError
from platform.data.decoding.image_files import ImageFile, Samples, read_image

IntensityRange = tuple[float, float]
"""The sample values that become levels 0 and 255."""
FULL_16_BIT_RANGE: IntensityRange = (0.0, 65535.0)

_MAX_HEADERS_READ = 1000
_MAX_IMAGES_MEASURED = 128
_FILL_VALUES = (-(2**31), -32768, -32767, -9999, 65535, 2**32 - 1)
"""Conventional markers of missing or saturated samples."""
_MAX_MAGNITUDE = 1e30
"""Beyond it a float is a marker too: GIS software writes ±3.4e38."""
_MAX_12_BIT_VALUE = 4095


@dataclass(frozen=True)
class _Extent:
    """The extremes of one image's samples."""

    low: float
    high: float
    block_low: float
    """The lowest value that a whole 2 × 2 block reaches, which a dead pixel does not affect."""
    block_high: float


def _mask_fill_values(values: np.ndarray) -> np.ndarray:
    """Return `values` as floats, with NaN for the markers of missing data."""
    floats = values.astype(np.result_type(values.dtype, np.float32))
    floats[np.isin(floats, _FILL_VALUES) | (np.abs(floats) > _MAX_MAGNITUDE)] = np.nan
    return floats


def _measure_extent(values: np.ndarray) -> _Extent:
    """Return NaN for an extreme that no valid sample gives."""
    floats = _mask_fill_values(values)
    corners = [floats[:-1, :-1], floats[:-1, 1:], floats[1:, :-1], floats[1:, 1:]]
    block_maxima = functools.reduce(np.maximum, corners)
    block_minima = functools.reduce(np.minimum, corners)
    reductions = (np.fmin, floats), (np.fmax, floats), (np.fmin, block_maxima), (np.fmax, block_minima)
    return _Extent(*(float(ufunc.reduce(array, None, initial=np.nan)) for ufunc, array in reductions))


def _combine_extents(extents: Sequence[_Extent]) -> IntensityRange:
    """Return the extremes over all images, without isolated pixels that lie far outside the others."""
    extremes = np.array([value for extent in extents for value in (extent.low, extent.high)])
    low = float(np.fmin.reduce([extent.block_low for extent in extents]))
    high = float(np.fmax.reduce([extent.block_high for extent in extents]))
    if low < high:
        margin = high - low
        extremes = np.append(extremes[(extremes >= low - margin) & (extremes <= high + margin)], [low, high])
    return float(np.fmin.reduce(extremes)), float(np.fmax.reduce(extremes))


def _round_to_bit_depth(low: float, high: float) -> IntensityRange:
    """Return (0, 2ⁿ − 1) if the values fill at least half of it, so that adding images changes nothing."""
    if not low < high:  # masks of 0 and 65535, or blank images
        return FULL_16_BIT_RANGE
    if low < 0:
        return low, high
    maximum = 2.0 ** math.ceil(high).bit_length() - 1
    return (0.0, maximum) if 2 * (high - low) >= maximum else (low, high)


def _select_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(len(items), max_count)).astype(int)]


def _iter_high_depth_samples(images: Sequence[ImageReference]) -> Iterator[np.ndarray]:
    rows = []
    for row in _select_evenly(range(len(images)), _MAX_HEADERS_READ):
        with suppress(UnreadableImageError):  # decoding names the file
            if has_high_depth_header(images[row]):
                rows.append(row)
    for _, image in iter_image_data(images, _select_evenly(rows, _MAX_IMAGES_MEASURED)):
        if isinstance(image, np.ndarray):
            yield image
            continue
        with suppress(UnreadableImageError), read_image(image) as content:
            if isinstance(content, Samples):
                yield content.values


def measure_intensity_range(images: Sequence[ImageReference]) -> IntensityRange | None:
    """Return the range of an even sample of `images`, or None if it is all 8-bit. Pass no test image."""
    extents = [_measure_extent(values) for values in _iter_high_depth_samples(images)]
    return _round_to_bit_depth(*_combine_extents(extents)) if extents else None


def check_intensity_range(
    path: ImageFile, values: np.ndarray, intensity_range: IntensityRange | None
) -> None:
    """Raise UnreadableImageError if `values` are on another scale than the training `intensity_range`."""
    step = max(1, math.isqrt(values.size // 2**16))
    sample = _mask_fill_values(values[::step, ::step])
    sample = sample[~np.isnan(sample)]
    if not sample.any():
        return
    low, high = float(sample.min()), float(sample.max())
    if intensity_range is None:
        is_compatible = values.dtype.kind != "f" and low >= 0 and _MAX_12_BIT_VALUE < high <= 65535
        expected = "are 8-bit"
    else:
        range_low, range_high = intensity_range
        span = range_high - range_low
        is_normalized = values.dtype.kind == "f" and low >= -1 and high <= 1 and span >= 255
        is_compatible = not is_normalized and range_low - span <= np.median(sample) <= range_high + span
        expected = f"range from {range_low:g} to {range_high:g}"
    if not is_compatible:
        raise UnreadableImageError(
            f"{path} has {values.dtype.name} values from {low:g} to {high:g}, but the training images "
            f"{expected}. Save it on their scale."
        )


def scale_to_uint8(values: np.ndarray, intensity_range: IntensityRange | None) -> np.ndarray:
    """Map `intensity_range`, by default that of 16 bits, linearly to 0..255. NaN becomes 0."""
    if values.dtype == np.uint8:
        return values
    low, high = intensity_range or FULL_16_BIT_RANGE
    levels = values.astype(np.result_type(values.dtype, np.float32)).clip(low, high)
    return np.nan_to_num((levels - low) / ((high - low) / 255), copy=False).round().astype(np.uint8)
