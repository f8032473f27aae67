"""Estimate the memory of a training step's activations, without reading any data."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from rich.filesize import decimal
from torch import Tensor
from torch.nn.modules.module import register_module_forward_hook

from methods.core.method import MethodConfigError
from platform.common.hardware import Hardware, is_small_network
from platform.estimation.step_timing import create_proxy_trainer
from platform.models.backbones import create_image_backbone
from platform.models.small_cnn import SmallCNN
from platform.planning.plan import Experiment
from platform.planning.run_config import RunConfig
from platform.training.method_factory import uses_bfloat16
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

REFERENCE_GPU_BYTES = 80 * 10**9
"""Advice for a machine without a GPU assumes GPUs of this size."""
_USABLE_FRACTION = 0.9  # the rest holds weights, gradients and optimizer state
_MAX_VIEWS = 4  # of one image, with gradient, in any shipped method
_NUM_CLASSES = 20


@functools.cache
def _measure_bytes_per_image(backbone_name: str, image_size: int) -> float:
    """Return the float32 bytes that autograd keeps for one image's backward pass."""
    settings = RunSettings(backbone=backbone_name, image_size=image_size, weights="random")
    storages: dict[int, int] = {}

    def record_storage(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.random.fork_rng(devices=[]):
        backbone = create_image_backbone(settings, [0.5] * 3, [0.25] * 3)
        backbone.mixed_precision = False
        with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
            features = backbone(torch.zeros(2, 3, image_size, image_size))
    weights = {tensor.untyped_storage().data_ptr() for tensor in backbone.state_dict().values()}
    return sum(size for address, size in storages.items() if address not in weights) / len(features)


def count_images_with_gradient(config: RunConfig) -> int:
    """Return the peak number of images with stored activations, in a step of the method's last stage."""
    changes = {"weights": "random", "steps": 1000, "evaluations": 1, "precision": "float32"}
    trainer = create_proxy_trainer(
        config.replace_settings(changes, config.seed), _NUM_CLASSES, torch.device("cpu")
    )
    events: list[list[int]] = []

    def record_forward(module: torch.nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(module, SmallCNN) and output.requires_grad:
            events.append(forward := [0])

            def record_backward(gradient: Tensor) -> None:
                if not forward[0]:  # a forward pass without a backward pass is not counted
                    forward[0] = len(gradient)
                    events.append([-len(gradient)])

            output.register_hook(record_backward)

    steps = trainer.train()
    trainer.step = trainer.config.settings.steps - 2  # the last step would evaluate
    with register_module_forward_hook(record_forward):
        next(steps)
    return max(itertools.accumulate(count for (count,) in events), default=0)


def estimate_activation_bytes(config: RunConfig, device: torch.device, threshold: float = 0) -> float:
    """Return a step's activation bytes over all workers, or 0 if an upper bound is below `threshold`."""
    settings = config.settings
    if is_small_network(settings):
        return 0
    try:
        image_bytes = _measure_bytes_per_image(settings.backbone, settings.image_size)
    except Exception:  # the backbone rejects RGB images of this size; `preflight` reports on the real ones
        return 0
    image_bytes /= 2 if uses_bfloat16(config, device) else 1
    if image_bytes * _MAX_VIEWS * (settings.labelled_batch + settings.unlabelled_batch) < threshold:
        return 0
    try:
        return image_bytes * count_images_with_gradient(config)
    except MethodConfigError:  # the method depends on the real data, which `preflight` checks
        return image_bytes * settings.labelled_batch


def assume_reference_gpus(hardware: Hardware) -> Hardware:
    """Return `hardware` with one reference GPU per worker, for a cluster that is not connected yet."""
    return replace(hardware, gpus=hardware.requested_resources.workers, gpu_memory=REFERENCE_GPU_BYTES)


def find_memory_shortage(experiments: Sequence[Experiment], hardware: Hardware) -> str | None:
    """Return a message if any experiment's activations exceed the memory of `hardware`."""
    workers = hardware.requested_resources.workers
    # Workers on the CPU share one machine's memory.
    capacity = hardware.gpu_memory * workers if hardware.gpus else hardware.memory
    device = hardware.device if torch.cuda.is_available() else torch.device("cpu")
    required_bytes = {
        experiment: estimate_activation_bytes(experiment.default, device, capacity)
        for experiment in experiments
    }
    experiment = max(required_bytes, key=required_bytes.__getitem__)
    if required_bytes[experiment] <= capacity:
        return None
    gpu_bytes = hardware.gpu_memory if hardware.gpus else REFERENCE_GPU_BYTES
    gpu_count = 2 ** max(0, math.ceil(math.log2(required_bytes[experiment] / (_USABLE_FRACTION * gpu_bytes))))
    gpu_size = decimal(gpu_bytes)
    if gpu_count > 1:
        remedy = f"It needs several workers: sweep with --set workers={gpu_count} on GPUs of {gpu_size}"
    else:
        remedy = f"It fits a GPU of {gpu_size}"
    capacity_subject = (
        f"{workers} GPU{'s have' if workers > 1 else ' has'}" if hardware.gpus else "this machine has"
    )
    return (
        f"A step of {experiment.name} keeps about {decimal(int(required_bytes[experiment]))} of "
        f"activations, and {capacity_subject} {decimal(capacity)}. {remedy}. "
        "Otherwise lower labelled_batch, unlabelled_batch or image_size."
    )


def check_activations_fit(experiments: Sequence[Experiment], hardware: Hardware) -> None:
    if shortage := find_memory_shortage(experiments, hardware):
        raise UserError(shortage)
