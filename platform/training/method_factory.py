"""Creates the method of a run, with its networks, from the run's configuration."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from methods.core.method import Method
from methods.core.network import Backbone, use_eval_mode
from methods.core.task import Task
from platform.common.hardware import has_fast_bfloat16
from platform.data.dataset import Dataset
from platform.data.splits import Split
from platform.models.backbones import AdaptedBackbone, create_backbone
from platform.planning.run_config import RunConfig
from platform.training.batch_loader import BatchLoader
from platform.training.distributed import enable_batch_sharding, get_world_size, register_gradient_sync

_MAX_IMAGES_PER_CLASS_MEAN = 32


def uses_bfloat16(config: RunConfig, device: torch.device) -> bool:
    precision = config.settings.precision
    is_requested = precision == "bfloat16" or (precision == "auto" and has_fast_bfloat16(device))
    return is_requested and not config.method.base.full_precision


def _compute_class_means(
    backbone: AdaptedBackbone, config: RunConfig, dataset: Dataset, split: Split, device: torch.device
) -> Tensor:
    """Return (C, width) mean features of the labeled images. A class without any gets the others' mean."""
    labels, class_indices = dataset.labels[split.labeled], range(len(dataset.class_names))
    by_class = [split.labeled[labels == label][:_MAX_IMAGES_PER_CLASS_MEAN] for label in class_indices]
    loader = BatchLoader(dataset, split, config.settings, config.seed, device)
    with use_eval_mode(backbone.to(device)):
        features = loader.apply_to_images(backbone.compute_raw_features, np.concatenate(by_class))
    means = torch.stack([rows.mean(0) for rows in features.split(list(map(len, by_class)))])
    return means.where(means.isfinite(), means.nanmean(0))


def create_method(config: RunConfig, dataset: Dataset, split: Split, device: torch.device) -> Method:
    settings = config.settings
    class_means: dict[str, Tensor] = {}

    def create_run_backbone(**changes: Any) -> Backbone:
        backbone_settings = config.get_backbone_settings(**changes)
        backbone = create_backbone(backbone_settings, dataset)
        backbone.mixed_precision = uses_bfloat16(config, device)
        if isinstance(backbone, AdaptedBackbone):
            if (name := backbone_settings.backbone) not in class_means:
                class_means[name] = _compute_class_means(backbone, config, dataset, split, device)
            backbone.set_class_means(class_means[name])
        for layer in backbone.modules():
            if isinstance(layer, _BatchNorm) and layer.momentum:
                layer.momentum = 1 - task.decay(1 - layer.momentum)
        if get_world_size() > 1:
            enable_batch_sharding(backbone)
        return backbone

    task = Task(
        classes=len(dataset.class_names),
        labels=torch.from_numpy(dataset.labels[split.labeled]),
        unlabelled_size=len(split.unlabeled),
        steps=settings.steps,
        labelled_batch=settings.labelled_batch,
        unlabelled_batch=settings.unlabelled_batch,
        new_backbone=create_run_backbone,
        passes=settings.passes,
        strong_labelled_weight=settings.strong_labelled_weight,
        longest_average=settings.longest_average,
        has_adapter=settings.adapter != "none",
    )
    method = config.method.build(config.component_settings, task).to(device)
    if get_world_size() > 1:
        method.register_forward_hook(register_gradient_sync)
    return method
