"""Time the indexing of N and 10 N images and, optionally, training on a data set larger than RAM.

python benchmarks/own_data.py [--larger-than-memory]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from platform.data.dataset import load_dataset
from search_spaces.settings import RunSettings


def write_image_directory(root: Path, image_count: int, size: int) -> Path:
    """Write smooth random images: 20 per class and split, and unlabeled hard links to 60 others."""
    rng = np.random.default_rng(0)
    subdirectories = ["train/a", "train/b", "test/a", "test/b", "unlabelled", "unlabelled"]
    for index in range(image_count):
        file = root / subdirectories[min(index // 20, 5)] / f"{index}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        if index < 140:
            pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((size, size)).save(file)
        else:
            file.hardlink_to(file.with_stem(str(80 + index % 60)))
    return root


def time_indexing(scratch: Path) -> None:
    print("| Images | Size, px | Seconds to list, decode and check | Per 1,000 |\n|--:|--:|--:|--:|")
    for image_count, size in ((200, 32), (5_000, 32), (50_000, 32), (500, 640), (5_000, 640)):
        directory, start_time = (
            write_image_directory(scratch / f"{image_count}-{size}", image_count, size),
            time.perf_counter(),
        )
        load_dataset(RunSettings(data=str(directory), image_size=112))
        seconds = time.perf_counter() - start_time
        if image_count > 200:  # the first case is a warm-up
            print(
                f"| {image_count:,} | {size} | {seconds:.1f} | {1000 * seconds / image_count:.2f} |",
                flush=True,
            )


def measure_out_of_core_training(scratch: Path) -> None:
    size, memory = 1024, psutil.virtual_memory().total
    image_count = int(1.1 * memory / (3 * size**2))
    settings = [f"image_size={size}", "crop=none", "backbone=small_cnn", "steps=3", "evaluations=1"]
    settings += ["labelled_batch=2", "unlabelled_batch=2", "validation_per_class=1"]
    command = [
        sys.executable,
        "-m",
        "platform.train",
        "--data",
        write_image_directory(scratch / "large", image_count, size),
    ]
    command += ["--out", scratch / "run", *(f"--set={setting}" for setting in settings)]
    process, start_time, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), time.perf_counter(), 0
    while process.poll() is None:
        memory_info = process.memory_info()
        peak = max(peak, memory_info.rss - memory_info.shared)  # mapped pages are reclaimable
        time.sleep(0.1)
    seconds, decoded = time.perf_counter() - start_time, 3 * size**2 * image_count
    print(f"\n{image_count:,} images, {decoded / 1e9:.0f} GB decoded, with {memory / 1e9:.0f} GB of memory:")
    print(f"exit code {process.returncode} after {seconds:.0f} s, peak resident memory {peak / 1e9:.1f} GB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEMISWEEP_CACHE"] = str(Path(scratch, "cache"))
        time_indexing(Path(scratch))
        if "--larger-than-memory" in sys.argv:
            measure_out_of_core_training(Path(scratch))
