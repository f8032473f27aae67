"""RandAugment (Cubuk et al., 2020), with FixMatch's, HyperMatch's or timm's operations and magnitudes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from platform.augment import photometric
from platform.augment.geometric import GEOMETRIC_OPERATIONS, apply_affine, create_affine_matrices
from platform.augment.op_assignment import append_padding_image, assign_operations


@dataclass(frozen=True)
class RandAugmentPolicy:
    photometric_ranges: dict[Callable[[Tensor, Tensor], Tensor], tuple[float, float]]
    """Each operation's magnitude at levels 0 and 1."""
    geometric_limits: tuple[float, ...]
    """Magnitudes at level 1, in the order of `GEOMETRIC_OPERATIONS`; the sign is random."""
    sample_levels: Callable[[Tensor, torch.Generator], Tensor]
    """Fills a tensor with levels from 0 to 1."""
    skips_half: bool
    """Whether a sampled operation is applied only with probability ½."""
    interpolation: str
    fill: int
    has_fixed_cutout: bool = False
    """Whether the Cutout that follows always has its largest size."""


NO_MAGNITUDE = (0, 0)
BLEND_OPERATIONS = (
    photometric.adjust_brightness,
    photometric.adjust_saturation,
    photometric.adjust_contrast,
    photometric.adjust_sharpness,
)

POLICIES = {
    "fixmatch": RandAugmentPolicy(
        photometric_ranges={
            photometric.identity: NO_MAGNITUDE,
            photometric.autocontrast: NO_MAGNITUDE,
            photometric.equalize: NO_MAGNITUDE,
            photometric.posterize: (4, 8),
            photometric.solarize: (0, 256),
            **dict.fromkeys(BLEND_OPERATIONS, (0.05, 0.95)),
        },
        geometric_limits=(30, 0.3, 0.3, 0.3, 0.3),
        sample_levels=lambda levels, generator: levels.uniform_(generator=generator),
        skips_half=False,
        interpolation="nearest",
        fill=0,
    ),
    # rand-m10-mstd2, filled with timm's default gray where DST's code uses the data's mean color.
    "timm": RandAugmentPolicy(
        photometric_ranges={
            photometric.invert: NO_MAGNITUDE,
            photometric.autocontrast: NO_MAGNITUDE,
            photometric.equalize: NO_MAGNITUDE,
            photometric.posterize: (0, 4),
            photometric.solarize: (0, 256),
            photometric.solarize_add: (0, 110),
            **dict.fromkeys(BLEND_OPERATIONS, (0.1, 1.9)),
        },
        geometric_limits=(30, 0.3, 0.3, 0.45, 0.45),
        sample_levels=lambda levels, generator: levels.normal_(1, 0.2, generator=generator).clamp_(0, 1),
        skips_half=True,
        interpolation="bilinear",
        fill=128,
    ),
}
# The PyTorch port of FixMatch that CCSSL and HyperMatch build on: integer magnitudes from 1 to 9 of 10.
POLICIES["hypermatch"] = replace(
    POLICIES["fixmatch"],
    sample_levels=lambda levels, generator: levels.random_(1, 10, generator=generator).div_(10),
    skips_half=True,
    has_fixed_cutout=True,
)


class RandAugment:
    """Applies `round_count` operations to each image, sampled with replacement."""

    def __init__(self, policy: RandAugmentPolicy, round_count: int, device: torch.device) -> None:
        self.policy = policy
        self.round_count = round_count
        self.device = device
        ranges = [*policy.photometric_ranges.values(), *((0, limit) for limit in policy.geometric_limits)]
        self.min_magnitudes, self.max_magnitudes = torch.tensor(ranges, dtype=torch.float32, device=device).T[
            ..., None
        ]

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return self.apply_params(images, *self.sample_params(len(images), generator))

    def sample_params(self, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Sample image indices and magnitudes, each (rounds, operations, group size); geometric ones last."""
        operation_count = len(self.min_magnitudes)
        skipped_group_count = operation_count if self.policy.skips_half else 0
        groups = assign_operations(
            batch_size, operation_count, skipped_group_count, self.round_count, generator, self.device
        )
        levels = self.policy.sample_levels(torch.empty(groups.shape, device=self.device), generator)
        magnitudes = self.min_magnitudes.lerp(self.max_magnitudes, levels)
        signed = magnitudes[:, -len(GEOMETRIC_OPERATIONS) :]
        signed.copysign_(torch.rand(signed.shape, generator=generator, device=self.device) - 0.5)
        return groups, magnitudes

    def apply_params(self, images: Tensor, groups: Tensor, magnitudes: Tensor) -> Tensor:
        operations = self.policy.photometric_ranges
        group_size = groups.shape[2]
        sizes = [group_size] * len(operations) + [group_size * len(GEOMETRIC_OPERATIONS)]
        amounts_by_round = magnitudes[:, : len(operations), :, None, None, None]
        matrices_by_round = create_affine_matrices(magnitudes[:, len(operations) :])
        # Pixel values are rounded, as in Pillow, because histograms and thresholds need integers.
        batch = append_padding_image(images).round_()
        for indices, amounts, matrices in zip(
            groups.flatten(1), amounts_by_round, matrices_by_round, strict=True
        ):
            *chunks, geometric_chunk = batch.index_select(0, indices).split_with_sizes(sizes)
            outputs = [
                operation(x, amount) for operation, x, amount in zip(operations, chunks, amounts, strict=True)
            ]
            outputs.append(
                apply_affine(geometric_chunk, matrices, self.policy.interpolation, self.policy.fill)
            )
            batch.index_copy_(0, indices, torch.cat(outputs).clamp_(0, photometric.MAX_PIXEL_VALUE).round_())
        return batch[:-1]
