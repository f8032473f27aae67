"""Cutout (DeVries and Taylor, 2017), with the geometry and color of FixMatch's PyTorch ports."""

import torch
from torch import Tensor

from platform.augment.photometric import compute_luma

FILL_COLOR = (125, 123, 114)
FIXED_SIZE_COLOR = (127, 127, 127)


class Cutout:
    """Fills one square in each image, whose size is up to `max_fraction` of the image size.

    With `is_fixed_size`, the size is always that fraction, rounded to whole pixels.
    """

    def __init__(self, max_fraction: float, device: torch.device, is_fixed_size: bool = False) -> None:
        self.max_fraction = max_fraction
        self.is_fixed_size = is_fixed_size
        rgb = FIXED_SIZE_COLOR if is_fixed_size else FILL_COLOR
        color = torch.tensor(rgb, dtype=torch.float32, device=device).view(1, 3, 1, 1)
        self.fill_by_channels = {3: color, 1: compute_luma(color).round()}

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        samples = torch.rand(3, len(images), generator=generator, device=images.device) * images.shape[-1]
        sizes = samples[2] * self.max_fraction
        if self.is_fixed_size:
            sizes.fill_(round(self.max_fraction * images.shape[-1]))
        return self.apply_params(images, centers=samples[:2], sizes=sizes)

    def apply_params(self, images: Tensor, centers: Tensor, sizes: Tensor) -> Tensor:
        """Fill the squares with `centers` (2, B), x then y, and `sizes` (B,), both in pixels."""
        # The corner is clamped first: a square moves inwards at the top and left, and is clipped elsewhere.
        corners = centers.sub(sizes, alpha=0.5).clamp_(min=0).floor_()
        from_corner = torch.arange(images.shape[-1], device=images.device) - corners[..., None]
        columns, rows = ((from_corner >= 0) & (from_corner < sizes[:, None])).float()  # each (B, S)
        mask = rows[:, None, :, None] * columns[:, None, None, :]
        return images.lerp(self.fill_by_channels[images.shape[1]], mask)
