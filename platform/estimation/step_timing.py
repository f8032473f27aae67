"""Estimate a run's cost from a few timed steps with random weights.

A slow backbone is not trained. The method runs on a small proxy backbone, which counts the images in its
forward and backward passes, and those counts are multiplied by the real backbone's time per image.
"""

import functools
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_hook
from torch.utils._pytree import tree_leaves

from methods.core.network import Backbone
from platform.augment.augmenters import ImageAugmenter
from platform.common.hardware import Hardware
from platform.data.dataset import Dataset
from platform.data.splits import Split
from platform.models.backbones import convert_image_size_errors, create_image_backbone
from platform.models.small_cnn import SmallCNN
from platform.planning.run_config import RunConfig
from platform.training.acceleration.cpu_graph import CpuGraph
from platform.training.acceleration.step_executor import is_cpu_graph_requested
from platform.training.method_factory import uses_bfloat16
from platform.training.trainer import Trainer
from platform.training.view_embedder import ViewEmbedder, uses_bfloat16_views
from search_spaces.settings import RunSettings

_MAX_TIMED_STEP_SECONDS = 0.05
_MIN_MEASUREMENT_SECONDS = 0.4
_MAX_REPEAT_SECONDS = 2
_PROXY_IMAGE_SIZE = 8
_WARMUP_STEPS = 5  # the fifth captures the graph
_TIMED_STEPS = 5


@dataclass(frozen=True)
class BackboneCost:
    """A backbone's time per image, including augmentation, and its size."""

    forward_seconds: float
    forward_backward_seconds: float
    feature_dim: int
    weight_bytes: int
    device_count: int = 1
    """The times are for one core or GPU, and are assumed to scale linearly to this many."""
    augmented_view_ratio: float = 1.0
    """For frozen features, the time of an augmented view over `forward_seconds`, that of the plain one."""


@dataclass(frozen=True)
class RunCost:
    step_seconds: float
    evaluation_seconds_per_image: float
    model_bytes: int
    checkpoint_bytes: int


def _count_tensor_bytes(state: object) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(state) if isinstance(leaf, Tensor))


def _measure_seconds(action: Callable[[], object], device: torch.device) -> float:
    """Time `action`. On the CPU this is thread time, which is insensitive to the machine's load."""
    clock = time.thread_time if device.type == "cpu" else time.perf_counter
    start_time = clock()
    action()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return clock() - start_time


def _repeat_rows(sample: np.ndarray, count: int) -> np.ndarray:
    return sample[np.arange(count) % len(sample)]


def _measure_seconds_per_image(
    action: Callable[[np.ndarray], object], sample: np.ndarray, max_batch_size: int, device: torch.device
) -> float:
    """Increase the batch size until a pass takes _MIN_MEASUREMENT_SECONDS, or is `max_batch_size`."""
    batch_size = 2
    while True:
        run_batch = functools.partial(action, _repeat_rows(sample, batch_size))
        seconds = _measure_seconds(run_batch, device)
        if seconds < _MAX_REPEAT_SECONDS or device.type != "cpu":  # the first pass selects kernels
            seconds = _measure_seconds(run_batch, device)
        if seconds > _MIN_MEASUREMENT_SECONDS or batch_size == max_batch_size:
            return seconds / batch_size
        batch_size = min(4 * batch_size, max_batch_size)


def _measure_embedding_seconds(
    backbone: Backbone, settings: RunSettings, sample: np.ndarray, hardware: Hardware
) -> tuple[float, float]:
    """Return the seconds per plain view and per augmented view, as the feature cache computes them."""
    kinds = ["plain", "strong"] if uses_bfloat16_views(settings, hardware) else ["plain"]
    embedders = (ViewEmbedder(backbone.eval(), settings, hardware, kind) for kind in kinds)
    seconds = [
        _measure_seconds_per_image(
            embedder.embed_images, sample, settings.unlabelled_batch, hardware.inference_device
        )
        for embedder in embedders
    ]
    return seconds[0], seconds[-1]


def _measure_training_seconds(
    backbone: Backbone, config: RunConfig, sample: np.ndarray, device: torch.device
) -> tuple[float, float]:
    """Return the seconds per image of a forward pass, and of one with its backward pass."""
    backbone.to(device).mixed_precision = uses_bfloat16(config, device)
    augmenter, generator = ImageAugmenter(config.settings, device), torch.Generator(device)

    def compute_features(kind: str, images: np.ndarray) -> Tensor:
        return backbone(augmenter.create_view(kind, torch.from_numpy(images).to(device), generator))

    @torch.no_grad()
    def run_forward(images: np.ndarray) -> None:
        compute_features("weak", images)

    def run_forward_backward(images: np.ndarray) -> None:
        compute_features("strong", images).square().mean().backward()

    training_seconds, forward_seconds = (
        _measure_seconds_per_image(action, sample, config.settings.unlabelled_batch, device)
        for action in (run_forward_backward, run_forward)
    )
    return forward_seconds, training_seconds


def measure_backbone_cost(config: RunConfig, sample: np.ndarray, hardware: Hardware) -> BackboneCost:
    settings, channels = config.settings, sample.shape[-1]
    random_init_settings = settings.model_copy(update={"weights": "random", "neck": 0})
    backbone = create_image_backbone(random_init_settings, [0.5] * channels, [0.25] * channels)
    sizes = backbone.width, _count_tensor_bytes(backbone.state_dict())
    with convert_image_size_errors(settings):
        if not settings.frozen:
            return BackboneCost(*_measure_training_seconds(backbone, config, sample, hardware.device), *sizes)
        seconds, augmented_seconds = _measure_embedding_seconds(backbone, settings, sample, hardware)
    return BackboneCost(seconds, seconds, *sizes, augmented_view_ratio=augmented_seconds / max(seconds, 1e-9))


def _create_small_trainer(
    config: RunConfig, sample: np.ndarray, num_classes: int, device: torch.device
) -> Trainer:
    """Create a trainer with the real batch sizes on a minimal data set made from `sample`."""
    rows = np.arange(max(num_classes, len(sample)))
    channels = sample.shape[-1]
    dataset = Dataset(
        class_names=list(map(str, range(num_classes))),
        images=_repeat_rows(sample, len(rows)),
        labels=rows % num_classes,
        train=rows,
        test=rows,
        mean=[0.5] * channels,
        std=[0.25] * (channels if sample.dtype == np.uint8 else 1),
        fingerprint="",
    )
    unlabeled_rows = _repeat_rows(rows, (_TIMED_STEPS + 1) * config.settings.unlabelled_batch)
    return Trainer(
        config,
        dataset,
        Split(_repeat_rows(rows, 8 * num_classes), unlabeled_rows, rows[:0], rows, {}),
        device,
    )


def _measure_step_seconds(
    trainer: Trainer, get_added_seconds: Callable[[], float] = float
) -> tuple[float, float]:
    """Return the time of a step, and the time that the run spends on capturing CPU graphs.

    The former is the median in the middle of each stage, averaged by the stages' lengths.

    The median excludes occasional passes over the unlabeled set. `get_added_seconds` returns a running total
    of extrapolated time to include.
    """
    steps, stage_fractions = trainer.train(), trainer.method.stages
    mean_seconds, capture_seconds = 0.0, 0.0
    for stage_fraction, end in zip(stage_fractions, itertools.accumulate(stage_fractions), strict=True):
        trainer.step = round((end - stage_fraction / 2) * trainer.config.settings.steps)
        seconds = []
        for _ in range(_WARMUP_STEPS + _TIMED_STEPS):
            added_before = get_added_seconds()
            seconds.append(
                _measure_seconds(lambda: next(steps), trainer.device) + get_added_seconds() - added_before
            )
        step_seconds = statistics.median(seconds[-_TIMED_STEPS:])
        mean_seconds += stage_fraction * step_seconds
        if CpuGraph.name in trainer.execution:  # the first step is omitted, since it initializes libraries
            capture_seconds += sum(warmup - step_seconds for warmup in seconds[1:_WARMUP_STEPS])
    return mean_seconds, capture_seconds


def _measure_directly(
    config: RunConfig, sample: np.ndarray, num_classes: int, device: torch.device, step_count: int
) -> RunCost:
    """Time `config`. Capturing is amortized over `step_count`, the steps of the real run."""
    trainer = _create_small_trainer(config, sample, num_classes, device)
    rows = trainer.split.unlabeled
    evaluation_seconds = min(
        _measure_seconds(lambda: trainer.compute_logits(rows), device) for _ in range(2)
    ) / len(rows)
    step_seconds, capture_seconds = _measure_step_seconds(trainer)
    return RunCost(
        step_seconds + capture_seconds / step_count,
        evaluation_seconds,
        _count_tensor_bytes(trainer.optimizer_state.model.state_dict()),
        _count_tensor_bytes(trainer.state_dict()),
    )


def create_proxy_trainer(config: RunConfig, num_classes: int, device: torch.device) -> Trainer:
    """Create a trainer with the same method and batch sizes, and a small backbone on random images."""
    proxy_settings = {
        "backbone": "small_cnn",
        "image_size": _PROXY_IMAGE_SIZE,
        "execution": "eager",
        "adapter": "none",
    }
    proxy_settings |= {
        key: "small_cnn" for key, value in config.values.items() if value in config.extra_backbones
    }
    sample = np.random.default_rng(0).integers(
        256, size=(16, _PROXY_IMAGE_SIZE, _PROXY_IMAGE_SIZE, 3), dtype=np.uint8
    )
    return _create_small_trainer(
        config.replace_settings(proxy_settings, config.seed), sample, num_classes, device
    )


def _extrapolate_run_cost(
    config: RunConfig, backbone_cost: BackboneCost, num_classes: int, device: torch.device
) -> RunCost:
    trainer, forward_costs = create_proxy_trainer(config, num_classes, device), []

    def add_forward_cost(module: torch.nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(module, SmallCNN):
            forward_costs.append(
                len(output)
                * (
                    backbone_cost.forward_backward_seconds
                    if output.requires_grad
                    else backbone_cost.forward_seconds
                )
            )

    with register_module_forward_hook(add_forward_cost):
        step_seconds, _ = _measure_step_seconds(
            trainer, lambda: sum(forward_costs) / backbone_cost.device_count
        )
    # A checkpoint has a copy of the backbone for the momentum, the EMA and any teacher or peer.
    state, first_weight = trainer.state_dict(), next(trainer.method.classifier.backbone.parameters())
    copy_count = sum(
        isinstance(leaf, Tensor) and leaf.shape == first_weight.shape for leaf in tree_leaves(state)
    )
    model_bytes = backbone_cost.weight_bytes + 4 * backbone_cost.feature_dim * (
        config.settings.neck or num_classes
    )
    return RunCost(
        step_seconds,
        backbone_cost.forward_seconds / backbone_cost.device_count,
        model_bytes,
        _count_tensor_bytes(state) + copy_count * model_bytes,
    )


def _is_too_slow_to_time(backbone_cost: BackboneCost, settings: RunSettings) -> bool:
    image_count = settings.labelled_batch + settings.unlabelled_batch
    return image_count * backbone_cost.forward_backward_seconds > _MAX_TIMED_STEP_SECONDS


def measure_run_cost(
    config: RunConfig,
    backbone_cost: BackboneCost | None,
    sample: np.ndarray,
    num_classes: int,
    device: torch.device,
) -> RunCost:
    """Measure a run's cost on `sample`, a few rows of the data. `backbone_cost` is None without pixels."""
    # 1,000 steps leave no stage empty. Compilation is disabled, because it takes minutes.
    step_count, is_graph = config.settings.steps, config.settings.execution != "eager"
    if device.type == "cpu":
        is_graph = is_cpu_graph_requested(config.settings)
    changes = {
        "weights": "random",
        "steps": max(step_count, 1000),
        "execution": "graph" if is_graph else "eager",
    }
    config = config.replace_settings(changes | {"evaluations": 1}, config.seed)
    settings = config.settings
    if backbone_cost and settings.frozen:
        shape = len(sample), 2 * settings.frozen_views, backbone_cost.feature_dim
        sample = np.random.default_rng(0).random(shape, dtype=np.float32)
    elif backbone_cost and _is_too_slow_to_time(backbone_cost, settings):
        return _extrapolate_run_cost(config, backbone_cost, num_classes, device)
    return _measure_directly(config, sample, num_classes, device, step_count)
