"""Measure wall time and peak memory: `python benchmarks/commands.py ["sweep ablation_dst" ...]`."""

import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

COMMANDS = [
    "--help",
    "list",
    "sweep ablation_dts",
    "sweep ablation_dst --dry-run",
    "train --method fixmatch+dst --out small",
    "train --set backbone=wrn_28_2 --set image_size=32 --set steps=20 --set evaluations=1 --out large",
    "predict small 10 --out small.csv",
    "predict large 10000 --out large.csv",
    "export small --out small.onnx",
    "export large --out large.onnx",
    "sweep ablation_dst --arms fixmatch --trials 0 --seeds 1 --out one_run",
    "report one_run",
    "sweep ablation_dst",
    "sweep ablation_dst",  # the study is complete, so this only validates it and writes the report
    "report results/ablation_dst",
]
SAMPLE_INTERVAL_SECONDS = 5  # reading every process's memory map takes a tenth of a second


def measure_total_memory(processes: list[psutil.Process]) -> int:
    """Return the summed proportional set size in bytes, which counts shared pages once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def measure_process_tree_memory(process: psutil.Process) -> int:
    """Return the memory of `process` and its descendants, in bytes."""
    with suppress(psutil.Error):
        return measure_total_memory([process, *process.children(recursive=True)])
    return 0


def measure_command(command: str, directory: str) -> str:
    program, start_time, peak = Path(sys.executable).with_name("semisweep"), time.perf_counter(), 0
    process = subprocess.Popen([program, *shlex.split(command)], cwd=directory, stdout=sys.stderr)
    while process.returncode is None:
        try:
            process.wait(SAMPLE_INTERVAL_SECONDS)
        except subprocess.TimeoutExpired:
            peak = max(peak, measure_process_tree_memory(psutil.Process(process.pid)))
    seconds, gigabytes = time.perf_counter() - start_time, f"{peak / 1e9:.1f}" if peak else ""
    return f"| `{command}` | {process.returncode} | {seconds:.1f} | {gigabytes} |"


def write_images(directory: Path, image_count: int) -> None:
    directory.mkdir()
    for index in range(image_count):
        Image.effect_noise((32, 32), 64).save(directory / f"{index}.png")


if __name__ == "__main__":
    print("\n| Command | Exit code | Seconds | Peak GB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (10, 10_000):
            write_images(Path(scratch, str(count)), count)
        for line in sys.argv[1:] or COMMANDS:
            print(measure_command(line, scratch), flush=True)
