"""Measure `segment` on a synthetic slide: `python benchmarks/segment.py [SIZE]`."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pyvips

CLASS_OPTIONS = "--class glass=1 --class white=2 --class gray=3"
TRAIN_OPTIONS = "--set backbone=small_cnn --set image_size=32 --set crop=shift --set steps=300 --set folds=2"
COMMANDS = [
    f"segment cut slides/a.tif scribbles.png {CLASS_OPTIONS} --regions 3",
    f"train --data patches/patches.csv {TRAIN_OPTIONS} --out run",
    "segment apply run slides/b.tif --truth truth.tif",
]


def create_class_map(size: int, seed: int) -> pyvips.Image:
    """Return a map of classes 1 to 3, in smooth regions several thousand pixels wide."""
    field = pyvips.Image.perlin(500, 500, cell_size=125, seed=seed, uchar=True).copy_memory()
    field = field.resize(size / 500, kernel="linear")
    return (1 + ((field > 110) & 1) + ((field > 145) & 1)).cast("uchar")


def render_slide(class_map: pyvips.Image, seed: int) -> pyvips.Image:
    """Render `class_map` so that classes 2 and 3 have the same color and differ only in texture scale."""

    def create_texture(grain: int, contrast: float, color: list[int]) -> pyvips.Image:
        size = class_map.width // grain + 1
        noise = pyvips.Image.gaussnoise(size, size, mean=128, sigma=contrast, seed=seed).cast("uchar")
        enlarged = (
            noise.copy_memory().resize(grain, kernel="linear").crop(0, 0, class_map.width, class_map.height)
        )
        return enlarged.linear(1, [level - 128 for level in color], uchar=True)

    tissue = (class_map == 2).ifthenelse(
        create_texture(12, 25, [200, 150, 180]), create_texture(32, 25, [200, 150, 180])
    )
    return (
        (class_map == 1).ifthenelse(create_texture(4, 3, [240, 240, 240]), tissue).copy(interpretation="srgb")
    )


def write_slides(directory: Path, size: int) -> None:
    """Write slide a with an untiled PNG of 4 px scribbles every 2,000 px, and slide b with a full mask."""
    (directory / "slides").mkdir()
    for seed, name in enumerate("ab"):
        image = render_slide(create_class_map(size, seed), seed)
        image.tiffsave(str(directory / f"slides/{name}.tif"), tile=True, compression="jpeg", Q=85)
    lines = ((pyvips.Image.xyz(1, size)[1] + 1000) % 2000 < 4).zoom(size, 1)
    (create_class_map(size, 0) & lines).pngsave(str(directory / "scribbles.png"), compression=1)
    create_class_map(size, 1).tiffsave(str(directory / "truth.tif"), tile=True, compression="deflate")


def measure_command(command: str, directory: Path) -> tuple[float, float]:
    """Return the wall time in seconds and the peak resident set size in GB."""
    program, start_time = Path(sys.executable).with_name("semisweep"), time.perf_counter()
    process = subprocess.Popen([program, *shlex.split(command)], cwd=directory, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{command}` exited with code {os.waitstatus_to_exitcode(status)}.")
    return time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:  # children inherit ru_maxrss
            executor.submit(
                write_slides, Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 20_000
            ).result()
        print("| Command | Seconds | Peak GB |\n|---|--:|--:|")
        for line in COMMANDS:
            print(
                "| `{}` | {:.0f} | {:.2f} |".format(line, *measure_command(line, Path(scratch))), flush=True
            )
