"""Creates the named views that methods request, from images, frozen features or synthetic patches."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from platform.augment import crops
from platform.augment.color_jitter import ColorJitter, apply_random_grayscale
from platform.augment.cutout import Cutout
from platform.augment.photometric import MAX_PIXEL_VALUE
from platform.augment.randaugment import POLICIES, RandAugment
from platform.augment.shared_offsets import SharedOffsetAugmenter
from platform.data.dataset import Dataset
from search_spaces.settings import RunSettings, ViewSettings


class Augmenter(Protocol):
    def create_view(
        self, kind: str, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None = None
    ) -> Tensor:
        """Convert stored images to the backbone's inputs, without reading anything back to the host.

        `aspect_ratios` (B,) are width over height of the original images, for `crop=original`.
        """


class ImageAugmenter:
    def __init__(self, settings: ViewSettings, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.randaugment = RandAugment(POLICIES[settings.randaugment], settings.operations, device)
        self.cutout = Cutout(settings.cutout, device, self.randaugment.policy.has_fixed_cutout)
        self.jitter = ColorJitter(device)
        self.transforms: dict[str, Callable[[Tensor, torch.Generator, Tensor | None], Tensor]] = {
            "plain": self._create_plain_view,
            "weak": self._create_weak_view,
            "weak_center": self._create_weak_center_view,
            "strong_uncut": self._create_strong_uncut_view,
            "strong": self._create_strong_view,
            "contrastive": self._create_contrastive_view,
        }

    def create_view(
        self, kind: str, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None = None
    ) -> Tensor:
        """Convert square uint8 (B, H, W, C) to channels-last float32 (B, C, S, S) in [0, 1]."""
        if kind not in self.transforms:
            raise ValueError(f"Unknown view kind {kind!r}; expected one of {', '.join(self.transforms)}.")
        # Skipping autograd's bookkeeping saves a sixth of a small batch's time. The result is allocated
        # outside, because the network must be able to save it for the backward pass.
        with torch.inference_mode():
            pixels = self.transforms[kind](images.permute(0, 3, 1, 2), generator, aspect_ratios)
        result = torch.empty_like(pixels, memory_format=torch.channels_last)
        # Interpolation can exceed 1 by a rounding error.
        return result.copy_(pixels).div_(MAX_PIXEL_VALUE).clamp_(max=1)

    def _create_plain_view(self, images: Tensor, *_: object) -> Tensor:
        if self.settings.has_center_crop:
            images = crops.crop_center(images)
        return crops.resize_images(images, self.settings.image_size)

    def _create_weak_view(
        self, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None
    ) -> Tensor:
        return self._crop_and_flip(self.settings.crop, images, generator, aspect_ratios)

    def _create_weak_center_view(
        self, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None
    ) -> Tensor:
        """Apply the evaluation crop and the weak view's random flip."""
        cropped = crops.crop_center(images) if self.settings.has_center_crop else images
        return self._crop_and_flip("none", cropped, generator, aspect_ratios)

    def _create_strong_uncut_view(
        self, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None
    ) -> Tensor:
        return self.randaugment(self._create_weak_view(images, generator, aspect_ratios), generator)

    def _create_strong_view(
        self, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None
    ) -> Tensor:
        return self.cutout(self._create_strong_uncut_view(images, generator, aspect_ratios), generator)

    def _create_contrastive_view(
        self, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None
    ) -> Tensor:
        crop = "resized" if self.settings.crop == "shift" else self.settings.crop
        cropped = self._crop_and_flip(crop, images, generator, aspect_ratios)
        return apply_random_grayscale(self.jitter(cropped, generator), generator)

    def _crop_and_flip(
        self, crop: str, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None
    ) -> Tensor:
        batch_size, size = len(images), self.settings.image_size
        flip_probability = 0.5 if self.settings.flip else 0
        is_flipped = torch.rand(batch_size, generator=generator, device=self.device) < flip_probability
        if crop in ("resized", "original"):
            boxes = crops.sample_crop_boxes(batch_size, generator, self.device, aspect_ratios)
            resample = crops.crop_and_resize if crop == "resized" else crops.crop_with_antialiasing
            return resample(images, *boxes, is_flipped, size)
        max_shift = images.shape[-1] // 8 if crop == "shift" else 0
        offsets = torch.randint(
            -max_shift, max_shift + 1, (2, batch_size), generator=generator, device=self.device
        )
        return crops.resize_images(crops.shift_images(images, offsets, is_flipped), size)


class FeatureAugmenter:
    """Selects among the views of frozen features, which were augmented before they were embedded."""

    def create_view(
        self, kind: str, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None = None
    ) -> Tensor:
        """Sample one view of `kind` for each image from (B, 2V, D), where V weak views precede V strong."""
        return self.gather_view(kind, images, torch.arange(len(images), device=images.device), generator)

    @staticmethod
    def gather_view(
        kind: str, features: Tensor, rows: Tensor, generator: torch.Generator, out: Tensor | None = None
    ) -> Tensor:
        """Return `create_view` of `features[rows]`, without reading their other views."""
        view_count = features.shape[1]
        start = 0 if kind in ("plain", "weak") else view_count // 2
        if kind == "plain" or view_count == 2:
            view_indices = torch.full_like(rows, start)
        else:
            stop = start + view_count // 2
            view_indices = torch.randint(start, stop, rows.shape, generator=generator, device=rows.device)
        return torch.index_select(
            features.flatten(0, 1), 0, view_indices.add_(rows, alpha=view_count), out=out
        )


class PatchAugmenter:
    """Creates views of the synthetic multi-view data, using the known content of each patch."""

    def __init__(self, settings: ViewSettings) -> None:
        self._removal_probability = settings.cutout  # π

    def create_view(
        self, kind: str, images: Tensor, generator: torch.Generator, aspect_ratios: Tensor | None = None
    ) -> Tensor:
        """For a strong view, mask one class feature with probability π, and otherwise all other patches."""
        if kind == "strong":
            removal_draw, feature_draw = torch.rand(
                2, len(images), 1, generator=generator, device=images.device
            )
            is_single_view = images[:, 1].norm(dim=-1) < 0.5  # their only feature is never masked
            patch = torch.arange(images.shape[1], device=images.device)
            feature = ((feature_draw < 0.5) | is_single_view).long()
            is_masked = torch.where(removal_draw < self._removal_probability, patch == feature, patch >= 2)
            images = images.masked_fill(is_masked[:, :, None, None], 0)
        return images.permute(0, 3, 1, 2)


def create_augmenter(dataset: Dataset, settings: RunSettings, device: torch.device) -> Augmenter:
    if dataset.is_frozen:
        augmenter = FeatureAugmenter()
        return SharedOffsetAugmenter(augmenter.create_view) if settings.augmented_fraction < 1 else augmenter
    return ImageAugmenter(settings, device) if dataset.has_pixels else PatchAugmenter(settings)
