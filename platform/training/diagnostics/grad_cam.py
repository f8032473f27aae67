"""Grad-CAM heatmaps, for the same validation images in every arm."""

import io

import numpy as np
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor
from torch.nn import functional as F

from methods.core.network import use_eval_mode
from methods.sa_cutout import compute_grad_cam
from platform.training.run_result import RunResult
from platform.training.trainer import Trainer

_IMAGE_COUNT = 10
_TILE_SIZE = 96
_HIGHLIGHT_COLOR = (1.0, 0.35, 0.0)
_CAPTION = "Top: images. Bottom: in orange, the regions that most increase the predicted class's logit."


def render_grad_cam(trainer: Trainer, result: RunResult) -> None:
    model = trainer.optimizer_state.model
    validation = trainer.split.validation if len(trainer.split.validation) else trainer.split.labeled

    def stack_image_and_heatmap(images: Tensor) -> Tensor:
        opacity = 0.7 * compute_grad_cam(model, images)[:, None] ** 2
        rgb = images.expand(-1, 3, -1, -1)
        return torch.cat([rgb, rgb.lerp(images.new_tensor(_HIGHLIGHT_COLOR).view(3, 1, 1), opacity)], dim=1)

    selected_indices = validation[np.unique(np.linspace(0, len(validation) - 1, _IMAGE_COUNT).astype(int))]
    with use_eval_mode(model):
        panels = trainer.loader.apply_to_images(stack_image_and_heatmap, selected_indices)
    tiles = F.interpolate(panels, _TILE_SIZE, mode="bilinear", antialias=True).unflatten(1, (2, 3))
    # From (image, row, channel, y, x) to (row · y, image · x, channel), with white between the tiles.
    grid = F.pad(tiles, (0, 3, 0, 3), value=1).permute(1, 3, 0, 4, 2).flatten(2, 3).flatten(0, 1)
    buffer, png_info = io.BytesIO(), PngInfo()
    png_info.add_text("Description", _CAPTION)
    Image.fromarray((255 * grid).round().byte().cpu().numpy()).save(buffer, "PNG", pnginfo=png_info)
    result.files["pictures/Grad-CAM.png"] = buffer.getvalue()
