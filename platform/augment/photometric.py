"""Operations on pixel values, as Pillow defines them, but without rounding or clamping.

Each takes images (n, C, H, W) and magnitudes (n, 1, 1, 1), and modifies neither. Pixels are selected by
`lerp` with weights of 0 or 1, which is several times faster on a CPU than `where`.
"""

import torch
from torch import Tensor

MAX_PIXEL_VALUE = 255


def compute_luma(images: Tensor) -> Tensor:
    """Return the ITU-R 601 luma, (n, 1, H, W)."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.chunk(3, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def identity(images: Tensor, _: Tensor) -> Tensor:
    return images


def invert(images: Tensor, _: Tensor) -> Tensor:
    return MAX_PIXEL_VALUE - images


def autocontrast(images: Tensor, _: Tensor) -> Tensor:
    minimum = images.amin((2, 3), keepdim=True)
    value_range = images.amax((2, 3), keepdim=True) - minimum
    stretched = (images - minimum).mul_(MAX_PIXEL_VALUE / value_range.clamp(min=1))
    return images.lerp(stretched, value_range.sign())  # a constant channel is unchanged


def equalize(images: Tensor, _: Tensor) -> Tensor:
    levels = images.flatten(2).long()  # (n, C, pixels)
    counts = levels.new_zeros(*levels.shape[:2], MAX_PIXEL_VALUE + 1).scatter_add_(
        2, levels, torch.ones_like(levels)
    )
    exclusive_cumsum = counts.cumsum(2) - counts
    # Pillow uses an integer step over all pixels but the brightest, and returns the input if the step is 0.
    step = exclusive_cumsum.gather(2, levels.amax(2, keepdim=True)) // MAX_PIXEL_VALUE
    lookup_table = (exclusive_cumsum + (step >> 1)).div(step.clamp(min=1)).floor_()
    return images.lerp(lookup_table.gather(2, levels).view_as(images), step.sign().float()[..., None])


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    step = torch.exp2(8 - bits.floor())
    return (images / step).floor_().mul_(step)


def solarize(images: Tensor, threshold: Tensor) -> Tensor:
    return images.lerp(MAX_PIXEL_VALUE - images, images.clone().ge_(threshold.floor()))


def solarize_add(images: Tensor, amount: Tensor) -> Tensor:
    return images.addcmul(images < 128, amount.floor())


def adjust_brightness(images: Tensor, factor: Tensor) -> Tensor:
    return images * factor


def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    return compute_luma(images).lerp(images, factor)


def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    return compute_luma(images).mean((2, 3), keepdim=True).lerp(images, factor)


def adjust_sharpness(images: Tensor, factor: Tensor) -> Tensor:
    """Blend with a 3×3 smoothing filter (weight 5 at the center, 1 elsewhere) that skips the border."""
    rows = (images[:, :, :-2] + images[:, :, 1:-1]).add_(images[:, :, 2:])
    box = (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:])
    smooth = images.clone()
    smooth[..., 1:-1, 1:-1].mul_(4).add_(box).div_(13)
    return smooth.lerp_(images, factor)


def adjust_hue(images: Tensor, hue_shift: Tensor) -> Tensor:
    """Rotate the HSV hue by `hue_shift` turns, keeping each pixel's largest and smallest channel value."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.chunk(3, dim=1)
    value = images.amax(1, keepdim=True)
    minimum = images.amin(1, keepdim=True)
    chroma = value - minimum
    # From red to cyan, in either direction, one channel changes at a time, so their changes add up.
    from_red = (value - red).add_(green).add_(blue).sub_(minimum, alpha=2)
    angle = from_red.div_(chroma.clamp(min=1e-3).mul_(6)).copysign_(green - blue).add_(hue_shift)
    # A channel is full within 1/6 of a turn of its own hue, and at the minimum beyond 1/3.
    offset = angle - torch.arange(3, device=images.device).view(3, 1, 1) / 3
    fade = offset.sub_(offset.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return value.addcmul(chroma, fade, value=-1)
