"""Crops, flips and resizing, for the weak and evaluation views."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from platform.augment.geometric import get_pixel_centers
from search_spaces.settings import CENTER_CROP_FRACTION

MIN_AREA = 0.2
MAX_ASPECT_RATIO = 4 / 3
BOX_ATTEMPTS = 10


def resize_images(images: Tensor, size: int) -> Tensor:
    image_size = images.shape[-1]
    if image_size == size:
        return images.float()
    return F.interpolate(images.float(), size, mode="bilinear", antialias=image_size > size)


def crop_center(images: Tensor) -> Tensor:
    image_size = images.shape[-1]
    crop_size = round(image_size * CENTER_CROP_FRACTION)
    start = (image_size - crop_size) // 2
    return images[..., start : start + crop_size, start : start + crop_size]


def shift_images(images: Tensor, offsets: Tensor, is_flipped: Tensor) -> Tensor:
    """Shift each crop by `offsets` (2, B) pixels right and down, with reflection padding, then flip."""
    batch_size, channels, image_size, _ = images.shape
    last_index = image_size - 1
    unpadded = offsets[..., None] + torch.arange(image_size, device=images.device)
    columns, rows = last_index - (last_index - unpadded.abs()).abs()  # each (B, image_size)
    columns = torch.where(is_flipped[:, None], columns.flip(1), columns)
    pixels = (rows * image_size)[:, :, None] + columns[:, None, :]
    return (
        images.flatten(2)
        .gather(2, pixels.view(batch_size, 1, -1).expand(-1, channels, -1))
        .view(images.shape)
    )


def sample_crop_boxes(
    batch_size: int, generator: torch.Generator, device: torch.device, aspect_ratios: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Sample centers and half-sizes, each (2, B), x then y, as torchvision's `RandomResizedCrop` does.

    `aspect_ratios` (B,) are width over height of the original images, which are stored as squares.
    """
    area, ratio = torch.rand(2, BOX_ATTEMPTS, batch_size, generator=generator, device=device)
    area = MIN_AREA + (1 - MIN_AREA) * area
    ratio = torch.exp((2 * ratio - 1) * math.log(MAX_ASPECT_RATIO))
    if aspect_ratios is not None:
        ratio = ratio / aspect_ratios
    attempts = torch.stack([area * ratio, area / ratio]).sqrt()
    does_fit = attempts.amax(0) <= 1
    # Fewer than one square image in a million has no attempt that fits; its box is clamped.
    half_sizes = attempts.gather(1, does_fit.int().argmax(0).expand(2, 1, -1))[:, 0].clamp(max=1)
    position = 2 * torch.rand(2, batch_size, generator=generator, device=device) - 1
    if aspect_ratios is not None:  # an elongated image often has none, and gets the largest central box
        largest = (MAX_ASPECT_RATIO * torch.stack([1 / aspect_ratios, aspect_ratios])).clamp(max=1)
        half_sizes, position = torch.where(does_fit.any(0), half_sizes, largest), position * does_fit.any(0)
    return position * (1 - half_sizes), half_sizes


def crop_with_antialiasing(
    images: Tensor, centers: Tensor, half_sizes: Tensor, is_flipped: Tensor, size: int
) -> Tensor:
    """Resize each image's box to `size` with Pillow's antialiased bilinear filter, then flip."""
    image_size = images.shape[-1]
    x, y = centers[..., None] + half_sizes[..., None] * get_pixel_centers(
        size, images.device
    )  # each (B, size)
    targets = torch.stack([torch.where(is_flipped[:, None], x.flip(1), x), y])
    radii = 2 * (half_sizes / size).clamp(min=1 / image_size)
    distances = (
        targets[..., None] - get_pixel_centers(image_size, images.device)
    ).abs()  # (2, B, size, image_size)
    weights = (1 - distances / radii[..., None, None]).clamp(min=0)
    horizontal, vertical = (weights / weights.sum(-1, keepdim=True))[:, :, None]
    return vertical @ images.float() @ horizontal.mT


def crop_and_resize(
    images: Tensor, centers: Tensor, half_sizes: Tensor, is_flipped: Tensor, size: int
) -> Tensor:
    """Resize each image's box to `size` with bilinear interpolation, then flip."""
    x, y = centers[..., None] + half_sizes[..., None] * get_pixel_centers(
        size, images.device
    )  # each (B, size)
    x = torch.where(is_flipped[:, None], x.flip(1), x)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=1).permute(0, 2, 3, 1)
    return F.grid_sample(images.float(), grid, "bilinear", "border", align_corners=False)
