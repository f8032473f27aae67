"""Time eager, captured and compiled steps (`modes`), or concurrent runs on one GPU (`sharing`)."""

import argparse
import functools
import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier, Lock
from typing import Any

from markdown_table import print_header, print_row
from timing import create_noise_dataset, create_trainer, get_synchronized_time, measure_step_seconds

from platform.training.trainer import Trainer
from search_spaces.library import load_recipe

CASES = {
    "`small_cnn`, 16 + 48 images": load_recipe("digits"),
    "`wrn_28_2`, 64 + 448 images": {},
    "`wrn_28_8`, 64 + 448 images": {"backbone": "wrn_28_8"},
    "`resnet50` at 128 px, 32 + 32 images": load_recipe("gpu_finetune") | {"weights": "random"},
}
TINY_CASES = {
    "`small_cnn`, 4 + 4 images": load_recipe("digits") | {"labelled_batch": 4, "unlabelled_batch": 4}
}
TIMED_STEPS = 30
PROCESS_COUNTS = (1, 2, 4)
SPAWN = multiprocessing.get_context("spawn")


def create_noise_trainer(values: dict[str, Any], execution: str) -> Trainer:
    values = values | {"execution": execution, "steps": 10**6}
    return create_trainer("fixmatch", values, create_noise_dataset(min(32, values.get("image_size", 32))))


def warm_up_trainer(values: dict[str, Any], execution: str) -> tuple[Trainer, Iterator[bool], float]:
    """Run the steps that compile and capture. Return the trainer, its step iterator and the elapsed time."""
    trainer = create_noise_trainer(values, execution)
    steps, start_time = trainer.train(), get_synchronized_time()
    list(itertools.islice(steps, 6))
    return trainer, steps, get_synchronized_time() - start_time


def time_modes(values: dict[str, Any], barrier: Barrier, lock: Lock) -> list[str]:
    """Return one table row. The processes compile concurrently, then time their steps under `lock`."""
    (
        (_, eager_steps, _),
        (_, graph_steps, graph_startup_seconds),
        (trainer, compiled_steps, compiled_startup_seconds),
    ) = (warm_up_trainer(values, mode) for mode in ("eager", "graph", "compiled"))
    barrier.wait()
    with lock:
        eager, graph, compiled = (
            measure_step_seconds(steps, warmup_steps=5, timed_steps=TIMED_STEPS)
            for steps in (eager_steps, graph_steps, compiled_steps)
        )
    compile_seconds = compiled_startup_seconds - graph_startup_seconds
    break_even = f"{compile_seconds / (graph - compiled):,.0f}" if compiled < graph else "never"
    milliseconds = (f"{1000 * seconds:.2f}" for seconds in (eager, graph, compiled))
    return [*milliseconds, f"{compile_seconds:.0f}", break_even, trainer.execution]


def compare_modes(cases: dict[str, dict[str, Any]]) -> None:
    columns = ["Eager, ms", "Graph, ms", "Compiled, ms", "Compile time, s", "Break-even, steps", "Execution"]
    print_header("A FixMatch step, with an empty compiler cache", ["Network", *columns])
    with SPAWN.Manager() as manager, ProcessPoolExecutor(len(cases), SPAWN) as executor:
        barrier, lock = manager.Barrier(len(cases), timeout=300), manager.Lock()
        rows = executor.map(functools.partial(time_modes, barrier=barrier, lock=lock), cases.values())
        for name, row in zip(cases, rows, strict=True):
            print_row(name, *row)


def time_shared_steps(values: dict[str, Any], barrier: Barrier, rank: int) -> list[float]:
    """Return seconds per step for each of PROCESS_COUNTS; 0 where `rank` is not below the count."""
    (_, steps, _), seconds = warm_up_trainer(values, "graph"), []
    for process_count in PROCESS_COUNTS:
        get_synchronized_time()
        barrier.wait()
        start_time = get_synchronized_time()
        list(itertools.islice(steps, TIMED_STEPS if rank < process_count else 0))
        seconds.append((get_synchronized_time() - start_time) / TIMED_STEPS if rank < process_count else 0)
    return seconds


def compare_sharing(cases: dict[str, dict[str, Any]]) -> None:
    print_header(
        "Total steps per second on one GPU, by process count", ["Network", *map(str, PROCESS_COUNTS)]
    )
    ranks = range(max(PROCESS_COUNTS))
    with SPAWN.Manager() as manager, ProcessPoolExecutor(len(ranks), SPAWN) as executor:
        for name, values in cases.items():
            barrier = manager.Barrier(len(ranks), timeout=120)
            by_rank = executor.map(
                time_shared_steps, itertools.repeat(values), itertools.repeat(barrier), ranks
            )
            slowest = map(max, zip(*by_rank, strict=True))
            print_row(
                name,
                *(f"{count / seconds:.0f}" for count, seconds in zip(PROCESS_COUNTS, slowest, strict=True)),
            )


if __name__ == "__main__":
    comparisons = {"modes": compare_modes, "sharing": compare_sharing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache_directory
        comparisons[arguments.comparison](TINY_CASES if arguments.tiny else CASES)
