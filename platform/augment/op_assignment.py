"""Assigns a random operation to each image, with static shapes.

The batch is partitioned at random into one equal group per operation, padded with a dummy index, so each
image is processed once. Each image's operation is exactly uniform; only the counts per batch vary less than
with independent sampling.
"""

import math

import torch
from torch import Tensor


def assign_operations(
    batch_size: int,
    group_count: int,
    skipped_group_count: int,
    round_count: int,
    generator: torch.Generator,
    device: torch.device,
) -> Tensor:
    """Return image indices (round_count, group_count, group size), with `batch_size` as the padding index.

    The images of `skipped_group_count` further groups are omitted. Rounds are independent.
    """
    total_group_count = group_count + skipped_group_count
    group_size = math.ceil(batch_size / total_group_count)
    order = torch.rand(
        round_count, total_group_count * group_size, generator=generator, device=device
    ).argsort(dim=1)
    return order.clamp_(max=batch_size).view(round_count, total_group_count, group_size)[:, :group_count]


def append_padding_image(images: Tensor) -> Tensor:
    """Return a copy of `images` with one more image, which the padding index reads and writes."""
    # Newly allocated so that it is never channels-last, in which per-channel work is slow.
    batch = images.new_empty(len(images) + 1, *images.shape[1:])
    batch[:-1] = images
    batch[-1].zero_()
    return batch
