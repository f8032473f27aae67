"""Compare the runs per minute of this checkout with another's, on frozen features and on the digits.

python benchmarks/small_runs.py BASELINE_CHECKOUT DIRECTORY [--seeds N]

Each checkout runs `train` in one process on one thread, and the two alternate. A run's time is the `seconds`
of its results: all its fits, graph captures and evaluation, without start-up or embedding. The frozen runs
are `compare`'s, on the sample of DIRECTORY that labeling_round.py takes.
"""

import argparse
import csv
import itertools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from labeling_round import copy_sample
from markdown_table import print_header, print_row

# Uses only the command line, which all releases share.
WORKER_SCRIPT = """
import contextlib, io, json, runpy, sys
for line in sys.stdin:
    sys.argv = ["train", *json.loads(line)]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())), contextlib.suppress(SystemExit):
        runpy.run_module("platform.train", run_name="__main__")
    print(flush=True)
"""
# The image size changes only the time to embed.
FROZEN_SETTINGS = ["frozen=true", "neck=0", "steps=300", "image_size=28"]
FROZEN_METHODS = ["labels_only", "fixmatch", "freematch", "fixmatch+align"]
DIGITS_METHODS = ["labels_only", "fixmatch", "fixmatch+dst"]


class TrainingProcess:
    def __init__(self, checkout: Path, directory: Path) -> None:
        self._output_directories = (directory / str(index) for index in itertools.count())
        self._process = subprocess.Popen(
            [sys.executable, "-c", WORKER_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            text=True,
        )

    def train_run(self, options: list[str], settings: list[str]) -> dict[str, str]:
        """Return the run's row of results.csv."""
        output_directory = next(self._output_directories)
        assignments = [f"--set={setting}" for setting in [*settings, "cpus=1"]]
        arguments = [*options, *assignments, f"--out={output_directory}"]
        print(json.dumps(arguments), file=self._process.stdin, flush=True)
        self._process.stdout.readline()
        with (output_directory / "results.csv").open(encoding="utf-8-sig") as file:
            return next(csv.DictReader(file))

    def close(self) -> None:
        self._process.communicate()


def compare_checkouts(
    processes: list[TrainingProcess], methods: list[str], data: str, settings: list[str], seed_count: int
) -> None:
    columns = ["Method", "Baseline, runs/min", "This checkout", "Speedup", "Baseline accuracy", "Accuracy"]
    print_header(Path(data).name, columns)
    for process in processes:  # fills the caches, and imports what a run needs
        process.train_run([f"--data={data}"], [*settings, "steps=5"])
    method_seconds = []
    for method in methods:
        rows_by_seed = [
            [
                p.train_run([f"--data={data}", f"--method={method}", f"--seed={seed}"], settings)
                for p in processes
            ]
            for seed in range(seed_count)
        ]
        seconds, accuracies = (
            [statistics.fmean(float(row[column]) for row in rows) for rows in zip(*rows_by_seed, strict=True)]
            for column in ("seconds", "accuracy")
        )
        method_seconds.append(seconds)
        print_row(f"`{method}`", *format_rates(*seconds), *(f"{accuracy:.2f}" for accuracy in accuracies))
    print_row("All", *format_rates(*map(statistics.fmean, zip(*method_seconds, strict=True))), "", "")


def format_rates(baseline_seconds: float, seconds: float) -> list[str]:
    return [f"{60 / baseline_seconds:.1f}", f"{60 / seconds:.1f}", f"{baseline_seconds / seconds:.2f}×"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline_checkout", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        scratch = Path(temporary_directory)
        copy_sample(arguments.directory, scratch / "photos")
        checkouts = {"baseline": arguments.baseline_checkout, "current": Path(__file__).parents[1]}
        processes = [TrainingProcess(path.resolve(), scratch / name) for name, path in checkouts.items()]
        compare_checkouts(
            processes, FROZEN_METHODS, str(scratch / "photos"), FROZEN_SETTINGS, arguments.seeds
        )
        compare_checkouts(processes, DIGITS_METHODS, "digits", ["steps=300"], arguments.seeds)
        for process in processes:
            process.close()
