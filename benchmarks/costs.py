"""Measure the overhead of add-ons and augmentation: `python benchmarks/costs.py [--data DIRECTORY]`."""

import itertools
import statistics
from typing import Any

from markdown_table import print_header, print_row
from timing import (
    ON_GPU,
    create_cifar_settings,
    create_noise_dataset,
    create_parser,
    create_trainer,
    measure_step_seconds,
)
from torch import nn

from platform.models.backbones import register_backbone
from platform.training.acceleration.step_executor import execute_steps
from platform.training.trainer import Trainer
from search_spaces.library import load_recipe

ADD_ONS = {"dst": {}, "saw": {}, "hypermatch": {}, "sa_cutout": {"sa_cutout.start": 0}}
RESNET_SETTINGS = {"weights": "random", "crop": "resized"}
AUGMENTATION_CASES = {
    "32 px, `wrn_28_2`": {},
    "96 px, `wrn_37_2`": {"image_size": 96, "backbone": "wrn_37_2"},
    "224 px, `resnet50`": load_recipe("gpu_finetune") | RESNET_SETTINGS | {"image_size": 224},
}


@register_backbone
def create_minimal_body(channels: int) -> nn.Module:
    """Return one convolution with WRN-28-2's output shape, to time a step without its backbone."""
    body = nn.Conv2d(channels, 128, 4, stride=4)
    body.num_features, body.capturable = 128, True
    return body


def time_interleaved(
    cases: dict[str, tuple[str, dict[str, Any]]], rounds: int, **timing_options: int
) -> dict[str, float]:
    runs = {name: create_trainer(*case).train() for name, case in cases.items()}
    times = [
        [measure_step_seconds(steps, **timing_options) for steps in runs.values()] for _ in range(rounds)
    ]
    return dict(zip(runs, map(statistics.median, zip(*times, strict=True)), strict=True))


def report_add_on_costs(values: dict[str, Any]) -> None:
    def create_cases(**shared_overrides: Any) -> dict[str, tuple[str, dict[str, Any]]]:
        with_add_on = {
            name: (f"fixmatch+{name}", values | overrides | shared_overrides)
            for name, overrides in ADD_ONS.items()
        }
        return {"": ("fixmatch", values | shared_overrides)} | with_add_on

    timing_options = {} if ON_GPU else {"timed_steps": 1}
    fast, joint = (
        time_interleaved(create_cases(passes=passes), 3, **timing_options) for passes in ("fast", "joint")
    )
    without_backbone = time_interleaved(
        create_cases(backbone=create_minimal_body.__name__), 3, timed_steps=20
    )
    print_header(
        "Overhead vs. FixMatch", ["Add-on", "By default", "`passes=joint`", "Excluding the backbone"]
    )
    for name in ADD_ONS:
        fractions = (
            fast[name] / fast[""] - 1,
            joint[name] / joint[""] - 1,
            (without_backbone[name] - without_backbone[""]) / fast[""],
        )
        print_row(f"`{name}`", *(f"{fraction:+.1%}" for fraction in fractions))


def time_augmentation(trainer: Trainer) -> float:
    """Return the seconds to sample and augment one batch; on a GPU, inside a CUDA graph."""
    loader, views = trainer.loader, trainer.method.views
    batch, generators = loader.sample_batch(0, views), [loader.get_generator(name) for name in views]
    steps = execute_steps(
        lambda: loader.augment_batch(batch, views), [], generators, trainer.config, trainer.device
    )
    return measure_step_seconds((loader.sample_batch(step, views), next(steps)) for step in itertools.count())


def report_augmentation_costs(values: dict[str, Any]) -> None:
    print_header("Augmentation in FixMatch", ["Images and backbone", "Batch", "ms", "Step, ms", "Fraction"])
    for name, overrides in AUGMENTATION_CASES.items():
        overrides = values | overrides
        size = overrides.get("image_size", 32)
        if size == 224 and not ON_GPU:
            overrides |= {"labelled_batch": 8, "unlabelled_batch": 8}
        trainer = create_trainer(
            "fixmatch",
            overrides,
            create_noise_dataset(size * 8 // 7 if overrides.get("crop") == "resized" else size),
        )
        step_seconds, augment_seconds = measure_step_seconds(trainer.train()), time_augmentation(trainer)
        batch = f"{overrides['labelled_batch']} + {overrides['unlabelled_batch']}"
        milliseconds = f"{1000 * augment_seconds:.1f}", f"{1000 * step_seconds:.0f}"
        print_row(name, batch, *milliseconds, f"{augment_seconds / step_seconds:.1%}")


if __name__ == "__main__":
    protocol = create_cifar_settings(create_parser(__doc__).parse_args().data, 8)
    report_add_on_costs(protocol)
    report_augmentation_costs(protocol)
