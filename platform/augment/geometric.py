"""RandAugment's five geometric operations, as one affine resampling.

Coordinates are `grid_sample`'s: -1 and 1 are the outer edges of the first and last pixel.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

GEOMETRIC_OPERATIONS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")


def get_pixel_centers(image_size: int, device: torch.device) -> Tensor:
    return torch.linspace(1 / image_size - 1, 1 - 1 / image_size, image_size, device=device)


def create_affine_matrices(magnitudes: Tensor) -> Tensor:
    """Convert magnitudes (..., 5, n) of `GEOMETRIC_OPERATIONS` to output-to-input maps (..., 5n, 2, 3).

    As in Pillow, a rotation is counterclockwise, in degrees, about the center; a shear fixes the top-left
    corner; and a translation, a fraction of the image size, moves the content left or up.
    """
    # Each image has all five parameters, four of them zero.
    parameters = magnitudes.mT.diag_embed().transpose(-3, -2).flatten(-3, -2)
    degrees, shear_x, shear_y, translate_x, translate_y = parameters.unbind(-1)
    angle = degrees.deg2rad()
    cos, sin = angle.cos(), angle.sin()
    to_x = [cos, shear_x - sin, shear_x.add(translate_x, alpha=2)]
    to_y = [shear_y + sin, cos, shear_y.add(translate_y, alpha=2)]
    return torch.stack(to_x + to_y, dim=-1).unflatten(-1, (2, 3))


def apply_affine(images: Tensor, matrices: Tensor, interpolation: str, fill: int) -> Tensor:
    """Resample `images` by `matrices`. Unlike in Pillow, bilinear sampling blends edge pixels with `fill`."""
    # Elementwise, because a matrix product would lose coordinate precision under autocast or TF32.
    per_x, per_y, offset = matrices[..., None, None].unbind(2)
    centers = get_pixel_centers(images.shape[-1], images.device)
    grid = (offset.addcmul(per_x, centers) + per_y * centers[:, None]).permute(0, 2, 3, 1)
    return F.grid_sample(images - fill, grid, interpolation, "zeros", align_corners=False).add_(fill)
