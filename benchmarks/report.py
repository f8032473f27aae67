"""Measure `report` on synthetic studies: `python -m benchmarks.report [DIRECTORY]`.

The studies are kept in DIRECTORY, if one is given, since writing them takes longer than reporting on them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.synthetic_studies import ARMS, write_own_data_study, write_study

STUDY_SIZE = {"classes": 100, "points": 50, "trials": 30}
MANY_ARMS = ARMS | {f"arm{index}": {"gain": index / 2} for index in range(26)}
AXES = {"data": {name: {} for name in "abc"}, "labels": {name: {} for name in ("4", "10", "25")}}
STUDIES = {
    "100 (4 arms, 25 seeds)": lambda directory: write_study(directory, seeds=25, **STUDY_SIZE),
    "102 with fixed labels (3 arms, 34 seeds, 10,000 test images)": lambda directory: write_own_data_study(
        directory, seeds=34, images=100, **STUDY_SIZE
    ),
    "5,130 (30 arms, 9 cells, 19 seeds)": lambda directory: write_study(
        directory, arms=MANY_ARMS, axes=AXES, seeds=19, **STUDY_SIZE
    ),
}


def _get_child_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def measure_report(directory: Path) -> str:
    start_time, start_cpu_seconds = time.perf_counter(), _get_child_cpu_seconds()
    subprocess.run(
        [sys.executable, "-m", "platform.report", directory], stdout=subprocess.DEVNULL, check=True
    )
    seconds, size = time.perf_counter() - start_time, (directory / "report/index.html").stat().st_size
    return f"{seconds:.1f} s | {_get_child_cpu_seconds() - start_cpu_seconds:.1f} s | {size / 1e6:.1f} MB"


if __name__ == "__main__":
    print("| Runs | Wall time | CPU time | Page size |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for index, (name, write) in enumerate(STUDIES.items()):
            directory = Path(sys.argv[1] if sys.argv[1:] else scratch, str(index))
            if not (directory / "manifest.json").exists():
                write(directory)
            print(f"| {name} | {measure_report(directory)} |", flush=True)
