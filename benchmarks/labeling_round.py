"""Time two rounds of docs/labeling.md's loop, from an empty image cache, and count the features computed.

python benchmarks/labeling_round.py DIRECTORY [--keep OUTPUT_DIRECTORY]

Each image below DIRECTORY has its parent directory's name as its class. A sample of 600 is used, with
5 labels per class. The suggested images are labeled with their true classes.
"""

import argparse
import csv
import os
import shutil
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from markdown_table import print_header, print_row
from segment import measure_command

from platform.common.cache import get_cache_root
from platform.data.sources.traversal import iter_image_files

IMAGE_COUNT, LABELS_PER_CLASS, SUGGESTION_COUNT = 600, 5, 20


def copy_sample(source_directory: Path, data_directory: Path) -> dict[str, str]:
    """Write a partly labeled sample, and return the true class of each path in it."""
    classes, class_counts = {}, Counter()
    for index, source in enumerate(Random(0).sample(list(iter_image_files(source_directory)), IMAGE_COUNT)):
        class_counts[name := source.parent.name] += 1
        path = f"{name if class_counts[name] <= LABELS_PER_CLASS else 'unlabeled'}/{index}{source.suffix}"
        (data_directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, data_directory / path)
        classes[path] = name
    return classes


def fill_labels(csv_path: Path, classes: dict[str, str]) -> None:
    with csv_path.open(encoding="utf-8-sig", newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    with csv_path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((path, classes[path]) for path in paths)])


def count_feature_rows(cache_directory: Path) -> int:
    return sum(len(np.load(path, mmap_mode="r")) for path in cache_directory.glob("features/**/features.npy"))


def time_rounds(source_directory: Path, directory: Path) -> None:
    classes, cache_directory = copy_sample(source_directory, directory / "photos"), directory / "cache"
    (weights_directory := get_cache_root() / "weights").mkdir(parents=True, exist_ok=True)
    cache_directory.mkdir()
    (cache_directory / "weights").symlink_to(weights_directory)  # so that no download is timed twice
    os.environ["SEMISWEEP_CACHE"] = str(cache_directory)

    def time_command(command: str) -> None:
        previous_count = count_feature_rows(cache_directory)
        seconds, _ = measure_command(command, directory)
        print_row(
            f"`{command}`", f"{seconds:.0f}", f"{count_feature_rows(cache_directory) - previous_count:,}"
        )

    print_header(
        f"{IMAGE_COUNT} images of {source_directory.name}", ["Command", "Seconds", "Feature rows computed"]
    )
    time_command("sweep compare --data photos --out round1")
    time_command(f"suggest round1 --count {SUGGESTION_COUNT} --out next.csv")
    fill_labels(directory / "next.csv", classes)
    time_command("sweep compare --data photos --labels next.csv --out round2")
    time_command("report round1 round2")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--keep", type=Path, help="a new directory in which to leave the studies")
    arguments = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        time_rounds(arguments.directory, (arguments.keep or Path(temporary_directory)).resolve())
