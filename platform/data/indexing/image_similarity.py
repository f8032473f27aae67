"""Decide whether two thumbnails show one image, up to lossy compression and resampling.

Tolerances are in 8-bit levels. They were set on copies of CIFAR-100 images, crops of photographs and rendered
letters; `benchmarks/duplicates.py` measures them on other images.
"""

import functools

import numpy as np

SIGNATURE_SIZE = 8
MIN_CONTRAST = 2.0
"""Below this standard deviation of luma an image is blank: compression noise is as large as its content."""

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CHROMA = np.array([[-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
_MAX_GRID_SIZE = 32
_RMS_TOLERANCE, _CELL_TOLERANCE, _CHROMA_TOLERANCE = 2.0, 7.0, 12.0
_RMS_TOLERANCE_PER_GRADIENT, _CELL_TOLERANCE_PER_GRADIENT = 0.08, 0.4
_MAX_RMS_PER_CONTRAST = 0.2
_MAX_SHIFT, _MAX_BLUR = 0.35, 0.1
_MIN_SMALL_IMAGE_NOISE_SCALE = 1.5
_MIN_RESIZABLE_SIZE = 32
"""Smaller images are not searched for resized copies, since a sub-pixel shift is what tells them apart."""


@functools.cache
def _create_filter(input_size: int, output_size: int) -> np.ndarray:
    """Return the (output_size, input_size) matrix of a Gaussian filter with σ = half an output cell."""
    offsets = (np.arange(input_size) + 0.5) * output_size / input_size - np.arange(output_size)[:, None] - 0.5
    weights = np.exp(-2 * offsets**2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _downsample_planes(planes: np.ndarray, size: int) -> np.ndarray:
    matrix = _create_filter(planes.shape[-1], size)
    return matrix @ planes @ matrix.T


def compute_signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Return the low-pass luma, (N, SIGNATURE_SIZE²), of RGB thumbnails (N, size, size, 3)."""
    return _downsample_planes(thumbnails @ _LUMA, SIGNATURE_SIZE).reshape(len(thumbnails), -1)


def _compute_derivatives(grids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the x and y derivatives and the Laplacian of (N, size, size)."""
    padded = np.pad(grids, ((0, 0), (1, 1), (1, 1)), "edge")
    left, right, up, down = (
        padded[:, 1:-1, :-2],
        padded[:, 1:-1, 2:],
        padded[:, :-2, 1:-1],
        padded[:, 2:, 1:-1],
    )
    return (right - left) / 2, (down - up) / 2, left + right + up + down - 4 * grids


def _remove_resampling(
    difference: np.ndarray, dx: np.ndarray, dy: np.ndarray, laplacian: np.ndarray
) -> np.ndarray:
    """Subtract the least-squares fit of a small shift of each of the four borders, and of a small blur."""
    x = np.linspace(0, 1, difference.shape[-1], dtype=np.float32)
    basis = [dx * x, dx * (1 - x), dy * x[:, None], dy * (1 - x[:, None]), laplacian]
    terms = np.stack(basis, axis=1)
    terms = terms.reshape(len(terms), 5, -1)
    coefficients = np.linalg.solve(
        terms @ terms.mT + np.eye(5), terms @ difference.reshape(len(terms), -1, 1)
    ).mT
    limits = np.array([_MAX_SHIFT] * 4 + [_MAX_BLUR])
    fitted = coefficients.clip(-limits, limits).astype(np.float32) @ terms
    return difference - fitted.reshape(difference.shape)


def confirm_duplicates(first: np.ndarray, second: np.ndarray, original_size: int) -> np.ndarray:
    """Return whether each pair of RGB thumbnails are copies; their files are about `original_size`.

    Compression adds noise that averages out within a few pixels, and resampling errs only near edges.
    Distinct images differ by more than that in at least one cell of the grid.
    """
    from scipy.ndimage import maximum_filter

    grid_size = min(max(original_size // 4, SIGNATURE_SIZE), _MAX_GRID_SIZE)
    first_luma, second_luma = (_downsample_planes(images @ _LUMA, grid_size) for images in (first, second))
    mean, difference = (first_luma + second_luma) / 2, first_luma - second_luma
    if original_size >= _MIN_RESIZABLE_SIZE:
        dx, dy, laplacian = _compute_derivatives(mean)
        difference = _remove_resampling(difference, dx, dy, laplacian)
        gradient, noise_scale = np.hypot(dx, dy), 1.0
    else:  # a cell averages too few pixels to remove the noise
        gradient = np.zeros_like(mean)
        noise_scale = max(_MIN_SMALL_IMAGE_NOISE_SCALE, (2 * grid_size / original_size) ** 2)
    rms_limit = np.minimum(
        noise_scale * _RMS_TOLERANCE
        + _RMS_TOLERANCE_PER_GRADIENT * np.sqrt(np.square(gradient).mean((1, 2))),
        _MAX_RMS_PER_CONTRAST * mean.std((1, 2)),
    )
    cell_limit = noise_scale * _CELL_TOLERANCE + _CELL_TOLERANCE_PER_GRADIENT * maximum_filter(
        gradient, (1, 3, 3)
    )
    is_copy = (difference.std((1, 2)) <= rms_limit) & (np.abs(difference) <= cell_limit).all((1, 2))
    chroma = np.moveaxis((first[is_copy].astype(np.float32) - second[is_copy]) @ _CHROMA.T, -1, 1)
    chroma_error = np.abs(_downsample_planes(chroma, grid_size // 2)).max((1, 2, 3))
    is_copy[is_copy] = chroma_error <= noise_scale * _CHROMA_TOLERANCE
    return is_copy
