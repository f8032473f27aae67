"""Compare the two components that semisweep implements itself with their library counterparts.

python benchmarks/libraries.py
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.torch
import timm
import torch
from markdown_table import print_header, print_row

from platform.data.dataset import Dataset, load_dataset
from platform.data.splits import create_split
from platform.models.backbones import create_image_backbone
from platform.planning.run_config import RunConfig
from platform.training.trainer import Trainer
from search_spaces.errors import UserError
from search_spaces.library import load_recipe
from search_spaces.settings import RunSettings

FIRST_OPTIMIZER_SCRIPT = """
import time, torch, platform.training.execute
start_time = time.process_time()
torch.optim.SGD([torch.zeros(1)], fused=True)
print(time.process_time() - start_time)
"""


class TorchOptimizer:
    """One `torch.optim.SGD`, fused and with tensor rates, in place of a trainer's parameter groups."""

    def __init__(self, trainer: Trainer) -> None:
        groups = trainer.optimizer_state.groups
        self._initial_lrs = [group.initial_lr for group in groups]
        options = [{"params": g.weights, "lr": g.lr, "weight_decay": g.weight_decay} for g in groups]
        self._optimizer = torch.optim.SGD(options, momentum=0.9, nesterov=True, fused=True)
        self.zero_grad = self._optimizer.zero_grad

    def step(self, lr_factor: torch.Tensor) -> None:
        for group, initial_lr in zip(self._optimizer.param_groups, self._initial_lrs, strict=True):
            torch.mul(lr_factor, initial_lr, out=group["lr"])
        self._optimizer.step()


def measure_step_seconds(config: RunConfig, dataset: Dataset) -> list[float]:
    """Return the median CPU time of a step with parameter groups and with `torch.optim`, in alternation."""
    split = create_split(dataset, config.settings, 0)
    trainers = [Trainer(config, dataset, split, torch.device("cpu")) for _ in range(2)]
    trainers[1].optimizer_state.groups = [TorchOptimizer(trainers[1])]
    iterators, durations = [trainer.train() for trainer in trainers], ([], [])
    for _ in range(config.settings.steps):
        for steps, seconds in zip(iterators, durations, strict=True):
            start_time = time.process_time()
            next(steps)
            seconds.append(time.process_time() - start_time)
    return [statistics.median(seconds) for seconds in durations]


def compare_optimizers() -> None:
    torch.set_num_threads(1)
    features, rows = np.random.default_rng(0).random((600, 4, 384), np.float32), np.arange(600)
    frozen = Dataset(list("0123456789"), features, rows % 10, rows[:500], rows[500:], [0.5] * 384, [1], "")
    print_header("Milliseconds per step", ["Run", "Functional API", "`torch.optim.SGD`"])
    for recipe in ("frozen_linear", "digits_short"):
        for method in ("labels_only", "fixmatch"):
            config = RunConfig.build(method, load_recipe(recipe), 0)
            dataset = frozen if config.settings.frozen else load_dataset(config.settings)
            print_row(
                f"{recipe}, {method}", *(f"{1e3 * s:.2f}" for s in measure_step_seconds(config, dataset))
            )
    seconds = float(subprocess.check_output([sys.executable, "-c", FIRST_OPTIMIZER_SCRIPT]))
    print(f"\nThe first `torch.optim.SGD` of a process takes {seconds:.1f} s, to import torch._dynamo.")


def describe_loading(load: Callable[[Path], torch.nn.Module], path: Path, expected: torch.Tensor) -> str:
    try:
        body = load(path)
    except (UserError, RuntimeError, KeyError, ValueError):
        return "error"
    return "loaded" if torch.equal(body.blocks[0].attn.qkv.weight, expected) else "random weights, no error"


def compare_checkpoint_loading(directory: Path) -> None:
    def load_with_semisweep(path: Path) -> torch.nn.Module:
        settings = RunSettings(backbone="test_vit", weights=str(path), image_size=32)
        return create_image_backbone(settings, [0.5], [0.5]).body

    def load_with_timm(path: Path) -> torch.nn.Module:
        overlay = {"file": str(path)}
        return timm.create_model("test_vit", True, pretrained_cfg_overlay=overlay, img_size=32, num_classes=0)

    state = timm.create_model("test_vit").state_dict()
    checkpoints = {
        "timm": {"state_dict": state, "args": argparse.Namespace(mean=None, std=None)},
        "MAE": {"model": state | {"mask_token": torch.zeros(1, 1, 4)}},
        "MoCo v3": {"state_dict": {f"module.base_encoder.{key}": value for key, value in state.items()}},
        "DINO": {"teacher": {f"backbone.{key}": value for key, value in state.items()}},
        "NumPy scalars beside the weights": {"state_dict": state, "lr": np.float64(0.1)},
    }
    for name, checkpoint in checkpoints.items():
        torch.save(checkpoint, directory / name)
    safetensors.torch.save_file(state, directory / "safetensors without a suffix")
    print_header("Checkpoint formats", ["Format", "semisweep", "timm alone"])
    for path in sorted(directory.iterdir()):
        expected = state["blocks.0.attn.qkv.weight"]
        print_row(
            path.name, *(describe_loading(f, path, expected) for f in (load_with_semisweep, load_with_timm))
        )


if __name__ == "__main__":
    compare_optimizers()
    with TemporaryDirectory() as scratch:
        compare_checkpoint_loading(Path(scratch))
