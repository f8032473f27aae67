"""Run the GPU benchmarks in order. A finished task is skipped, so the same command resumes."""

import argparse
import contextlib
import csv
import os
import signal
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from markdown_table import print_header, print_row

from gpu.tasks import Task, create_tasks

PART_TIMEOUT_SECONDS = 510
SHUTDOWN_TIMEOUT_SECONDS = 25  # a sweep saves its checkpoints on SIGTERM
METRICS = ["accuracy", "balanced_accuracy", "validation_score", "seconds"]


def print_study_summary(directory: Path) -> None:
    with (directory / "results.csv").open(newline="", encoding="utf-8") as file:
        reader = csv.DictReader(file)
        rows = [row for row in reader if row["status"] == "ok"]
        columns = list(reader.fieldnames or [])
    runs_by_arm = defaultdict(list)
    for row in rows:  # the axes' columns lie between these two
        runs_by_arm[
            ", ".join(row[key] for key in columns[columns.index("arm") : columns.index("seed")])
        ].append(row)
    print_header(f"{directory.name}: means over seeds", ["arm", "seeds", *METRICS, "execution"])
    for arm, runs in runs_by_arm.items():
        means = (f"{statistics.fmean(float(run[metric]) for run in runs):.1f}" for metric in METRICS)
        print_row(arm, len(runs), *means, "; ".join(sorted({run["execution"] for run in runs})))


def wait_or_terminate(process: subprocess.Popen[bytes], timeout: float) -> str:
    """Return the task's status. No process of its group outlives this call."""
    try:
        exit_code = process.wait(timeout)
        return f"failed with exit code {exit_code}" if exit_code else "ok"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SHUTDOWN_TIMEOUT_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_task(task: Task, output_directory: Path, timeout: float) -> str:
    """Run `task` and return its status. Output goes to NAME.partial.md, renamed NAME.md on success."""
    result_path = output_directory / f"{task.name}.md"
    if result_path.exists():
        return "ok"
    if timeout <= 0:
        return "not started"
    partial_path = result_path.with_suffix(".partial.md")
    with partial_path.open("w") as result, result_path.with_suffix(".log").open("a") as log:
        stdout = log if task.study_directory else result
        status = wait_or_terminate(
            subprocess.Popen(task.command, stdout=stdout, stderr=log, process_group=0), timeout
        )
        if task.study_directory and (task.study_directory / "results.csv").exists():
            with contextlib.redirect_stdout(result):
                print_study_summary(task.study_directory)
    print(partial_path.read_text(), end="")
    if status == "ok":
        partial_path.rename(result_path)
    return status


def run_gpu_benchmarks(arguments: list[str]) -> int:
    """Return the exit code: 1 if any task is unfinished."""
    parser = argparse.ArgumentParser("python benchmarks gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help="parts or single tasks; by default all")
    parser.add_argument("--out", type=Path, help="by default results/gpu, or results/gpu-tiny")
    parser.add_argument("--cifar100", default="cifar100", help="a data set's name, or a directory")
    parser.add_argument("--cifar10", default="cifar10", help="likewise")
    parser.add_argument("--domains", default="visda2017", help="likewise, with two domains or more")
    parser.add_argument("--seeds", type=int, help="for every study")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every study")
    parser.add_argument("--tiny", action="store_true", help="a few small steps, to rehearse on a CPU")
    options = parser.parse_args(arguments)
    options.out = options.out or Path("results", "gpu-tiny" if options.tiny else "gpu")
    parts = create_tasks(options)
    valid_names = [*parts, *(task.name for tasks in parts.values() for task in tasks)]
    if unknown := set(options.names) - set(valid_names):
        parser.error(f"unknown part or task {unknown.pop()}; choose from {', '.join(valid_names)}")
    options.out.mkdir(parents=True, exist_ok=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running task is terminated too
    statuses = []
    for part, tasks in parts.items():
        deadline = time.monotonic() + PART_TIMEOUT_SECONDS
        for task in (task for task in tasks if {part, task.name} & set(options.names or parts)):
            start_time = time.monotonic()
            statuses.append(run_task(task, options.out, deadline - start_time))
            print(
                f"\n{part}, {task.name}: {statuses[-1]} ({time.monotonic() - start_time:.0f} s)", flush=True
            )
    return int(set(statuses) != {"ok"})
