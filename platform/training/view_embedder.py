"""Computes the frozen features of one batch's views, as the feature cache stores them."""

import numpy as np
import torch

from methods.core.network import Backbone
from platform.augment.augmenters import ImageAugmenter
from platform.common.hardware import Hardware, has_fast_bfloat16
from platform.models.class_token import skip_unused_tokens
from search_spaces.settings import RunSettings


def uses_bfloat16_views(settings: RunSettings, hardware: Hardware) -> bool:
    """Return whether augmented views are embedded in bfloat16. The plain view never is."""
    return settings.precision != "float32" and has_fast_bfloat16(hardware.inference_device)


class ViewEmbedder:
    """Embeds views of one `kind`. The plain view is what `predict` computes: always float32."""

    def __init__(self, encoder: Backbone, settings: RunSettings, hardware: Hardware, kind: str) -> None:
        self._kind, self._hardware = kind, hardware
        self._augmenter = ImageAugmenter(settings, hardware.device)
        self._is_mixed_precision = kind != "plain" and uses_bfloat16_views(settings, hardware)
        self._encoder = skip_unused_tokens(encoder.to(hardware.inference_device))

    @torch.no_grad()
    def embed_images(
        self,
        images: np.ndarray,
        seed: int = 0,
        aspect_ratios: np.ndarray | None = None,
        slots: list[int] | slice = slice(None),
    ) -> np.ndarray:
        """Augment the uint8 `images` as one batch, and return the features of those at `slots`."""
        device = self._hardware.device
        inputs = self._augmenter.create_view(
            self._kind,
            torch.from_numpy(images).to(device),
            torch.Generator(device).manual_seed(seed),
            None if aspect_ratios is None else torch.tensor(aspect_ratios, device=device),
        )
        self._encoder.mixed_precision = self._is_mixed_precision
        return self._encoder(inputs[slots].to(self._hardware.inference_device)).cpu().numpy()
