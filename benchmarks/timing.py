"""Trainer construction and step timing for the training benchmarks."""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from platform.common.hardware import Hardware
from platform.data.dataset import Dataset, load_dataset
from platform.data.splits import create_split
from platform.planning.run_config import RunConfig
from platform.training.trainer import Trainer
from search_spaces.resources import Resources

HARDWARE = Hardware.detect_local(Resources())
ON_GPU = HARDWARE.gpus > 0
WARMUP_STEPS, TIMED_STEPS = (30, 100) if ON_GPU else (1, 3)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", default="cifar10", help="CIFAR-10: its name, or a directory that holds it")
    return parser


def create_cifar_settings(data: str, cpu_batch_size: int) -> dict[str, Any]:
    """Return FixMatch's CIFAR-10 settings. On a CPU the labeled batch size is `cpu_batch_size`."""
    batch_size = 64 if ON_GPU else cpu_batch_size
    return {
        "data": data,
        "labels_per_class": 25,
        "labelled_batch": batch_size,
        "unlabelled_batch": 7 * batch_size,
    }


def create_noise_dataset(size: int) -> Dataset:
    images = np.random.default_rng(0).integers(256, size=(600, size, size, 3), dtype=np.uint8)
    rows = np.arange(len(images))
    return Dataset(list("0123456789"), images, rows % 10, rows[100:], rows[:100], [0.5] * 3, [0.25] * 3, "")


def create_trainer(
    method: str, values: dict[str, Any], dataset: Dataset | None = None, seed: int = 0
) -> Trainer:
    config = RunConfig.build(method, values, seed)
    torch.set_num_threads(HARDWARE.get_thread_count(config.settings))
    torch.backends.cudnn.benchmark = True
    dataset = dataset or load_dataset(config.settings)
    return Trainer(config, dataset, create_split(dataset, config.settings, seed), HARDWARE.device)


def get_synchronized_time() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_step_seconds(
    steps: Iterable[object], warmup_steps: int = WARMUP_STEPS, timed_steps: int = TIMED_STEPS
) -> float:
    """Return the median. CUDA is synchronized only every 10 steps, so launches stay asynchronous."""
    stride = 10 if ON_GPU else 1
    timestamps = [
        get_synchronized_time()
        for _ in itertools.islice(steps, warmup_steps - 1, warmup_steps + timed_steps, stride)
    ]
    return statistics.median(end - start for start, end in itertools.pairwise(timestamps)) / stride


if __name__ == "__main__":
    print(HARDWARE.describe_machine())
