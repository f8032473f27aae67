"""The commands that `python benchmarks gpu` runs, by part."""

import os
import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
TINY_SETTINGS = (
    "steps=8 evaluations=1 labelled_batch=4 unlabelled_batch=4 validation_per_class=1 execution=auto"
)


@dataclass(frozen=True)
class Task:
    name: str
    command: list[str]
    study_directory: Path | None = None
    """The output of a sweep, whose results.csv is the task's result. Other tasks print theirs."""


def create_tasks(options: Namespace) -> dict[str, list[Task]]:
    def create_script_task(name: str, module: str, *arguments: str) -> Task:
        return Task(name, [sys.executable, "-m", module, *arguments, *["--tiny"] * options.tiny])

    def create_sweep_task(
        name: str, study: str, data: str, arms: str, seeds: int, settings: str, tiny_settings: str = ""
    ) -> Task:
        """Return an untuned sweep. `settings` gives label counts, for which a directory has no default."""
        directory = options.out / name.partition(".")[0]
        command = [sys.executable, "-m", "platform.sweep", study, "--profile", "gpu", "--data", data]
        command += ["--out", str(directory), "--arms", arms, "--trials", "0"]
        command += ["--seeds", str(1 if options.tiny else options.seeds or seeds)]
        assignments = [*settings.split(), "dashboard=false", *options.set]
        assignments += f"{TINY_SETTINGS} {tiny_settings}".split() if options.tiny else []
        return Task(name, command + [word for item in assignments for word in ("--set", item)], directory)

    # Only these files are collected, since others import packages that a GPU machine may lack.
    test_files = [
        path for path in ROOT.glob("tests/**/test_*.py") if "torch.cuda." in path.read_text("utf-8")
    ]
    test_command = [sys.executable, "-m", "pytest", *map(str, test_files), "-q", "-k", "cuda or gpu"]
    test_command += ["-n", str(min((os.cpu_count() or 1) // 2, 8)), "--dist", "load", "--tb", "short"]
    cifar100 = "labels_per_class=4 validation_per_class=10"
    cifar10 = "labels_per_class=25 validation_per_class=10"
    few_labels, small_images = "labels_per_class=2", "image_size=32"
    frozen = f"{cifar100} frozen=true backbone=vit_base_patch14_dinov2.lvd142m"
    return {
        "correctness": [
            Task("cuda_tests", test_command),
            create_script_task("sweep_memory", "gpu.sweep_checks", "memory"),
            create_script_task("kill_and_resume", "gpu.sweep_checks", "resume"),
        ],
        # One study directory, to which each task adds arms.
        "headline": [
            create_sweep_task(
                f"dst.{name}", "ablation_dst", options.cifar100, arms, 3, cifar100, small_images
            )
            for name, arms in {
                "main": "fixmatch,dst",
                "baseline": "labels_only",
                "heads": "mutual_learning,linear_pseudo_head,nonlinear_pseudo_head",
            }.items()
        ],
        "speed": [
            create_script_task("usb", "peer", "fixmatch", "--data", options.cifar10),
            create_script_task("execution_modes", "gpu.execution", "modes"),
            create_script_task("shared_gpu", "gpu.execution", "sharing"),
        ],
        "records": [
            create_sweep_task(
                "cifar100_record",
                "compare",
                options.cifar100,
                "labels_only,aligned",
                3,
                frozen,
                "image_size=28",
            ),
            create_sweep_task(
                "cifar100_adapters",
                "benchmark_foundation",
                options.cifar100,
                "labels_only,fixmatch,vpet",
                1,
                cifar100,
                "image_size=28",
            ),
            create_sweep_task(
                "cifar10_record",
                "time_to_accuracy",
                options.cifar10,
                "freematch",
                3,
                f"{cifar10} slots=1",
                few_labels,
            ),
        ],
        "add_ons": [
            create_sweep_task(
                "hypermatch",
                "ablation_hypermatch",
                options.cifar10,
                "fixmatch,hypermatch",
                1,
                cifar10,
                few_labels,
            ),
            create_sweep_task(
                "sa_cutout",
                "benchmark_sa_cutout",
                options.cifar10,
                "freematch,sa_freematch",
                1,
                cifar10,
                few_labels,
            ),
            create_sweep_task(
                "saw",
                "ablation_saw",
                options.cifar10,
                "fixmatch,saw",
                1,
                "labels_per_class=1500 unlabelled_per_class=3000 validation_per_class=50",
                "labels_per_class=100 unlabelled_per_class=100",
            ),
            create_sweep_task(
                "bda",
                "ablation_bda",
                options.domains,
                "labels_only,fixmatch,bda",
                1,
                "labels=30 validation_per_class=1",
                small_images,
            ),
        ],
    }
