"""Print docs/speed.md's tables: `python benchmarks [PART ...] [--data DIR]`, or `python benchmarks gpu`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent.resolve()
CIFAR_PARTS = ["peer", "costs", "steps"]
PARTS = [*CIFAR_PARTS, "accuracy", "commands", "sweeps"]


def run_parts() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default all of {', '.join(PARTS)}")
    parser.add_argument("--data", default="cifar10", help="CIFAR-10: its name, or a directory that holds it")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}; choose from {', '.join(PARTS)}")
    subprocess.run([sys.executable, BENCHMARK_DIRECTORY / "timing.py"], check=True)
    for part in arguments.parts or PARTS:
        data = ["--data", arguments.data] if part in CIFAR_PARTS else []
        subprocess.run([sys.executable, BENCHMARK_DIRECTORY / f"{part}.py", *data], check=True)


if __name__ == "__main__":
    # Child processes import the source tree, whether or not the package is installed.
    search_path = [str(BENCHMARK_DIRECTORY.parent), str(BENCHMARK_DIRECTORY), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    if sys.argv[1:2] == ["gpu"]:
        from gpu.runner import run_gpu_benchmarks

        sys.exit(run_gpu_benchmarks(sys.argv[2:]))
    run_parts()
