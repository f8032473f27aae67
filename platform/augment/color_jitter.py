"""The color distortion of SimCLR (Chen et al., 2020), equivalent to torchvision's `ColorJitter`."""

from itertools import permutations

import torch
from torch import Tensor

from platform.augment import photometric
from platform.augment.op_assignment import append_padding_image, assign_operations

MAGNITUDE_RANGES = {
    photometric.adjust_brightness: (0.6, 1.4),
    photometric.adjust_contrast: (0.6, 1.4),
    photometric.adjust_saturation: (0.6, 1.4),
    photometric.adjust_hue: (-0.1, 0.1),
}
ORDERS = list(permutations(range(len(MAGNITUDE_RANGES))))
SKIPPED_GROUP_COUNT = len(ORDERS) // 4  # so an image is jittered with probability 0.8
GRAYSCALE_PROBABILITY = 0.2


class ColorJitter:
    """Applies four operations in a random order for each image, with one group of images per order."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.min_magnitudes, self.max_magnitudes = torch.tensor(
            list(MAGNITUDE_RANGES.values()), device=device
        ).T[..., None]
        # (steps, orders): at each step, the groups sorted by their operation at that step.
        self.groups_by_step = torch.tensor(ORDERS, device=device).T.argsort(dim=1, stable=True)

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return self.apply_params(images, *self.sample_params(len(images), generator))

    def sample_params(self, batch_size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Sample image indices and magnitudes, each (steps, operations, images per operation)."""
        by_order = assign_operations(batch_size, len(ORDERS), SKIPPED_GROUP_COUNT, 1, generator, self.device)[
            0
        ]
        groups = by_order[self.groups_by_step].reshape(len(MAGNITUDE_RANGES), len(MAGNITUDE_RANGES), -1)
        levels = torch.rand(groups.shape, generator=generator, device=self.device)
        return groups, self.min_magnitudes.lerp(self.max_magnitudes, levels)

    def apply_params(self, images: Tensor, groups: Tensor, magnitudes: Tensor) -> Tensor:
        batch = append_padding_image(images)
        for indices, group_magnitudes in zip(
            groups.flatten(1), magnitudes[..., None, None, None], strict=True
        ):
            chunks = batch.index_select(0, indices).chunk(len(MAGNITUDE_RANGES))
            outputs = [
                operation(chunk, m)
                for operation, chunk, m in zip(MAGNITUDE_RANGES, chunks, group_magnitudes, strict=True)
            ]
            batch.index_copy_(0, indices, torch.cat(outputs).clamp_(0, photometric.MAX_PIXEL_VALUE))
        return batch[:-1]


def apply_random_grayscale(images: Tensor, generator: torch.Generator) -> Tensor:
    is_gray = (
        torch.rand(len(images), 1, 1, 1, generator=generator, device=images.device) < GRAYSCALE_PROBABILITY
    )
    return images.lerp(photometric.compute_luma(images), is_gray.float())
