"""Compare step times with USB's: `python benchmarks/peer.py [METHOD ...] [--data DIRECTORY]`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from commands import measure_process_tree_memory
from markdown_table import print_header, print_row
from timing import (
    HARDWARE,
    ON_GPU,
    TIMED_STEPS,
    WARMUP_STEPS,
    create_cifar_settings,
    create_parser,
    create_trainer,
    measure_step_seconds,
)
from torch.utils.flop_counter import FlopCounterMode

from platform.common.cache import get_cache_directory
from platform.common.hardware import has_fast_bfloat16
from platform.data.dataset import load_dataset
from search_spaces.settings import RunSettings

BENCHMARK_DIRECTORY = Path(__file__).parent
USB = "semilearn==0.3.2"
IDENTICALLY_NAMED = "fixmatch flexmatch freematch softmatch dash uda comatch simmatch mixmatch remixmatch vat"
USB_NAMES = {
    **{name: (name, None) for name in IDENTICALLY_NAMED.split()},
    **{name: (name.replace("_", ""), None) for name in ("pseudo_label", "pi_model", "mean_teacher")},
    **{f"fixmatch+{name}": ("fixmatch", name) for name in ("saw", "darp", "crest")},
    "debiasmatch": ("fixmatch", "debiaspl"),
    "labels_only": ("fullysupervised", None),
}
ROUNDS = 3


def install_usb(directory: Path) -> None:
    """Install USB without its dependencies, so that both libraries use the same torch."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", directory, USB]
    subprocess.run(command, check=True, stdout=sys.stderr)


def start_usb(data_path: Path) -> subprocess.Popen[str]:
    directory = get_cache_directory("usb", USB, install_usb)
    command = [sys.executable, "-W", "ignore", BENCHMARK_DIRECTORY / "usb.py", directory, data_path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def create_request(method: str, values: dict[str, Any], options: dict[str, Any]) -> str:
    settings = {
        **dict(zip(("algorithm", "imb_algorithm"), USB_NAMES[method], strict=True)),
        **{"net": values.get("backbone", "wrn_28_2"), "num_labels": 10 * values["labels_per_class"]},
        **{"batch_size": values["labelled_batch"], "uratio": 7},
    }
    # The warm-up consumes the prefetched batches: 4 × `num_workers`.
    worker_count = options.get("num_workers", 1)
    warmup_steps, timed_steps = (
        (4 * worker_count + 4, max(16, 6 * worker_count)) if ON_GPU else (WARMUP_STEPS, TIMED_STEPS)
    )
    return json.dumps(
        {"settings": settings | options, "warmup_steps": warmup_steps, "timed_steps": timed_steps}
    )


def time_interleaved(
    usb: subprocess.Popen[str], method: str, values: dict[str, Any], round_count: int = 1
) -> tuple[float, float, float]:
    """Return seconds per step of semisweep, default USB and tuned USB; the first and last alternate."""

    def time_usb(options: dict[str, Any]) -> float:
        print(create_request(method, values, options), file=usb.stdin, flush=True)
        return float(usb.stdout.readline().split()[0])

    # USB starts 3 × `num_workers` loader processes, two of them for the unlabeled set.
    # Without `use_cat` its weak view has no gradient, as in semisweep.
    tuned = {"amp": ON_GPU, "num_workers": max(1, HARDWARE.cpus // 2)}
    candidates = [{}, *(tuned | {"use_cat": use_cat} for use_cat in ([False, True] if ON_GPU else [False]))]
    candidate_times = list(map(time_usb, candidates))
    steps = create_trainer(method, values).train()
    semisweep_times, best_times = [measure_step_seconds(steps)], [min(candidate_times)]
    for _ in range(round_count - 1):
        best_times.append(time_usb(candidates[candidate_times.index(best_times[0])]))
        semisweep_times.append(measure_step_seconds(steps))
    return statistics.median(semisweep_times), candidate_times[0], statistics.median(best_times)


def measure_peak_flops() -> float:
    """Return the higher FLOP/s of a large matrix product and a convolution, in the backbone's dtype."""
    dtype = torch.bfloat16 if has_fast_bfloat16(HARDWARE.device) else torch.float32
    size, count = (8192, 4096) if ON_GPU else (2048, 128)
    matrix, images, kernels = (
        torch.randn(shape, dtype=dtype, device=HARDWARE.device)
        for shape in ((size, size), (count, 8, 8, 128), (128, 3, 3, 128))
    )
    images, kernels = images.permute(0, 3, 1, 2), kernels.permute(0, 3, 1, 2)
    products = (matrix @ matrix for _ in range(100))
    convolutions = (torch.conv2d(images, kernels, padding=1) for _ in range(100))
    return max(
        2 * size**3 / measure_step_seconds(products, timed_steps=20),
        2 * images.numel() * 9 * 128 / measure_step_seconds(convolutions, timed_steps=20),
    )


def count_step_flops(values: dict[str, Any]) -> int:
    steps = create_trainer("fixmatch", values | {"execution": "eager"}).train()
    with FlopCounterMode(display=False) as counter:
        next(steps)
    return counter.get_total_flops()


def measure_peak_memory(process: subprocess.Popen[str], request: str) -> list[str]:
    """Send `request` to `process`, and return its peak host and GPU memory as table cells."""
    print(request, file=process.stdin)
    process.stdin.close()
    peak, monitored_process = 0, psutil.Process(process.pid)
    while process.poll() is None:
        peak = max(peak, measure_process_tree_memory(monitored_process))
        time.sleep(0.05)
    gpu_bytes = int(process.stdout.read().split()[-1])
    return [f"{peak / 1e9:.2f}", f"{gpu_bytes / 1e9:.2f}" if ON_GPU else "no GPU"]


def start_semisweep() -> subprocess.Popen[str]:
    code = (
        "from timing import *; import json;"
        "measure_step_seconds(create_trainer('fixmatch', json.loads(input())).train());"
        "print(torch.cuda.max_memory_reserved() if ON_GPU else 0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], cwd=BENCHMARK_DIRECTORY, text=True, **pipes)


COLUMNS = ["semisweep, ms", "USB default, ms", "USB tuned, ms", "Speedup vs. default", "vs. tuned"]


def format_timing_cells(semisweep_seconds: float, *peer_seconds: float) -> list[str]:
    return [f"{1000 * time:.4g}" for time in (semisweep_seconds, *peer_seconds)] + [
        f"{time / semisweep_seconds:.2f}×" for time in peer_seconds
    ]


def compare_fixmatch(data_path: Path, values: dict[str, Any], round_count: int) -> None:
    batch = f"{values['labelled_batch']} + {values['unlabelled_batch']} images"
    print_header(f"FixMatch, {batch}", ["Backbone", *COLUMNS, "GFLOP", "Peak GFLOP/s", "Utilization"])
    with start_usb(data_path) as usb:
        for backbone in ["wrn_28_2", "wrn_28_8"] if ON_GPU else ["wrn_28_2"]:
            backbone_values = values | {"backbone": backbone}
            times, rate = (
                time_interleaved(usb, "fixmatch", backbone_values, round_count),
                measure_peak_flops(),
            )
            step_flops = count_step_flops(backbone_values)
            utilization = f"{step_flops / rate / times[0]:.0%}"
            print_row(
                f"`{backbone}`",
                *format_timing_cells(*times),
                f"{step_flops / 1e9:.0f}",
                f"{rate / 1e9:.0f}",
                utilization,
            )


def compare_peak_memory(data_path: Path, values: dict[str, Any]) -> None:
    print_header("Peak memory of FixMatch on WRN-28-2", ["", "Host, GB", "GPU, GB"])
    print_row("semisweep", *measure_peak_memory(start_semisweep(), json.dumps(values)))
    for name, options in {"default": {}, "tuned": {"use_cat": False, "amp": ON_GPU}}.items():
        print_row(
            f"USB {name}",
            *measure_peak_memory(start_usb(data_path), create_request("fixmatch", values, options)),
        )


def compare_other_methods(data_path: Path, values: dict[str, Any], methods: list[str]) -> None:
    batch = f"{values['labelled_batch']} + {values['unlabelled_batch']} images"
    print_header(f"WRN-28-2, {batch}", ["Method", *COLUMNS])
    with start_usb(data_path) as usb:
        for method in methods:
            print_row(f"`{method}`", *format_timing_cells(*time_interleaved(usb, method, values)))


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("methods", nargs="*", help="by default all that both libraries implement")
    options.add_argument("--tiny", action="store_true", help="one round of FixMatch, on a small batch")
    arguments = options.parse_args()
    methods, dataset = arguments.methods or list(USB_NAMES), load_dataset(RunSettings(data=arguments.data))
    with tempfile.TemporaryDirectory() as scratch:
        data_path, splits = Path(scratch, "data.npz"), {"train": dataset.train, "test": dataset.test}
        labels = {f"{name}_labels": dataset.labels[rows] for name, rows in splits.items()}
        np.savez(data_path, **{name: dataset.images[rows] for name, rows in splits.items()}, **labels)
        if "fixmatch" in methods:
            values = create_cifar_settings(arguments.data, 2 if arguments.tiny else 16)
            compare_fixmatch(data_path, values, 1 if arguments.tiny else ROUNDS)
            if not arguments.methods:
                compare_peak_memory(data_path, values)
        if others := [method for method in methods if method != "fixmatch"]:
            compare_other_methods(data_path, create_cifar_settings(arguments.data, 4), others)


if __name__ == "__main__":
    main()
