"""SA-CutOut, from SA-FixMatch (Li et al., ICLR 2025).

Random Cutout helps only when it masks the region that the network already relies on. SA-CutOut locates
that region with Grad-CAM and masks it, so the pseudo-label must be predicted from other features.

A reconstruction: the authors released no code. Where the paper takes one peak from each connected
region of high attention, this takes every local maximum there, which needs no loop over images and
is the same whenever a region has one peak.
"""

from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from methods.core.method import AddOn, Method, Seam, UnusedSettings
from methods.core.network import Classifier, freeze_running_statistics, use_eval_mode
from methods.core.outcome import Outcome
from methods.core.settings import PartSettings, Share
from methods.core.task import Batch, Pool, View


def compute_grad_cam(classifier: Classifier, images: Tensor) -> Tensor:
    """M = max(0, Σ_d α_d A_d), α_d = ⟨∂ top logit / ∂A_d⟩, as (B, H, W) with a peak of 1 or all 0."""
    with torch.no_grad(), freeze_running_statistics(classifier):
        activations = classifier.backbone.feature_map(images).float()
    # Only pooling and head are differentiated, and in evaluation mode, where images do not interact.
    with torch.enable_grad(), use_eval_mode(classifier):
        features = classifier.backbone.pool_feature_map(activations.requires_grad_())
        top_logits = classifier.head(features).amax(1)
        (gradient,) = torch.autograd.grad(top_logits.sum(), activations)
    attention = (gradient.mean((2, 3), keepdim=True) * activations.detach()).sum(1, keepdim=True).relu()
    attention = F.interpolate(attention, images.shape[2:], mode="bilinear")
    return (attention / attention.amax((2, 3), keepdim=True)).nan_to_num(0)[:, 0]


def _compute_box_starts(length: int, box_size: int, device: torch.device) -> Tensor:
    """For each center along an axis, where its box starts once shifted inside the image."""
    return (torch.arange(length, device=device) - box_size // 2).clamp(0, length - box_size)


def select_box_centers(attention: Tensor, box: tuple[int, int], threshold: float) -> Tensor:
    """Among peaks of at least `threshold`, the one whose box has the highest mean, as row · W + column."""
    tops, lefts = (
        _compute_box_starts(n, box_size, attention.device)
        for n, box_size in zip(attention.shape[1:], box, strict=True)
    )
    box_means = F.avg_pool2d(F.avg_pool2d(attention, (box[0], 1), 1), (1, box[1]), 1)[:, tops][:, :, lefts]
    is_peak = (attention >= threshold) & (attention == F.max_pool2d(attention, 3, 1, padding=1))
    return box_means.where(is_peak, -1).flatten(1).argmax(1)


def fill_boxes(images: Tensor, centers: Tensor, box: tuple[int, int], fill: float) -> Tensor:
    def compute_axis_mask(center: Tensor, length: int, box_size: int) -> Tensor:
        starts = _compute_box_starts(length, box_size, images.device)[center, None]
        offset = torch.arange(length, device=images.device) - starts
        return (offset >= 0) & (offset < box_size)

    height, width = images.shape[2:]
    rows, columns = (
        compute_axis_mask(centers // width, height, box[0]),
        compute_axis_mask(centers % width, width, box[1]),
    )
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], fill)


class SACutOut(AddOn, name="sa_cutout"):
    """The strong view's Cutout hides the region that the network attends to most."""

    class Settings(PartSettings):
        start: Share = 0.8
        """The fraction of the run with ordinary Cutout, while the first features are learned."""
        side: Annotated[float, Field(gt=0, le=1)] = 0.5
        """The box's size, as a fraction of `image_size`."""
        attention_threshold: Share = 0.5
        """θ: a peak below this fraction of the highest is no candidate."""
        placement: Literal["attention", "random"] = "attention"
        """random is the control: a box of the same size anywhere."""
        fill: float = 0.48
        """The box's gray level, on a scale of 0 to 1."""

        search = {"start": {"low": 0.0, "high": 0.8}, "side": {"low": 0.25, "high": 0.5}}

        @property
        def grace(self) -> float:
            return (1 + self.start) / 2

    settings: Settings
    unused_settings = (UnusedSettings("attention_threshold", placement="random"),)
    needs = frozenset({Seam.WEAK_STRONG})
    needs_feature_map = True

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        self._is_active = False

    def before_step(self, base: Method, step: int, pool: Pool) -> None:
        self._is_active = step >= self.settings.start * base.clock.steps

    def edit_views(self, views: dict[str, View]) -> dict[str, View]:
        if self._is_active and "strong" in views:
            return views | {"strong": replace(views["strong"], kind="strong_uncut")}
        return views

    def edit_batch(self, base: Method, batch: Batch) -> Batch:
        if not (self._is_active and "strong" in batch.views):
            return batch
        images = batch.views["strong"]
        height, width = images.shape[2:]
        box = max(1, round(self.settings.side * height)), max(1, round(self.settings.side * width))
        centers = torch.randint(height * width, (len(images),), device=images.device)
        if self.settings.placement == "attention":
            attention = compute_grad_cam(base.classifier, images)
            self._is_flat = attention.amax((1, 2)) == attention.amin((1, 2))  # these keep the random position
            centers = centers.where(
                self._is_flat, select_box_centers(attention, box, self.settings.attention_threshold)
            )
        return replace(
            batch, views=batch.views | {"strong": fill_boxes(images, centers, box, self.settings.fill)}
        )

    def extend(self, base: Method, batch: Batch, outcome: Outcome) -> None:
        if self._is_active and "strong" in batch.views and self.settings.placement == "attention":
            outcome.logs["sa_cutout.flat_maps"] = self._is_flat.float().mean()
