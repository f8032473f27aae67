"""Measure `predict` and `export`: `python benchmarks/predict.py DIR IMAGES [COPIES ...]`."""

import sys
import tempfile
from pathlib import Path

from segment import measure_command

if __name__ == "__main__":
    model, images = (Path(argument).resolve() for argument in sys.argv[1:3])
    print("| Command | Seconds | Peak GB |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        for copies in map(int, sys.argv[3:] or [1, 10]):
            (directory / str(copies)).mkdir()
            for copy in range(copies):
                (directory / f"{copies}/{copy}").symlink_to(images)
            seconds, peak = measure_command(f"predict '{model}' {copies}", directory)
            count = len((directory / "predictions.csv").read_bytes().splitlines()) - 1
            print(f"| `predict`, {count:,} images | {seconds:.0f} | {peak:.2f} |", flush=True)
        for name in ("model.onnx", "model.safetensors"):
            seconds, peak = measure_command(f"export '{model}' --out {name}", directory)
            print(f"| `export`, {name} | {seconds:.0f} | {peak:.2f} |", flush=True)
