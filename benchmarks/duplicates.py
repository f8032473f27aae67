"""Duplicate detection: its recall, the images that it flags, and its cost.

python benchmarks/duplicates.py recall [DIRECTORY ...]   the digits, and each directory of photographs
python benchmarks/duplicates.py pairs DIRECTORY ...      draws the flagged pairs into NAME-pairs.png
python benchmarks/duplicates.py cost DIRECTORY ...       indexing with and without the search
python benchmarks/duplicates.py scaling                  the search alone, up to 500,000 generated images
"""

import argparse
import io
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from markdown_table import print_header, print_row
from PIL import Image

from platform.data.dataset import clear_data_caches
from platform.data.decoding.decoder import decode_image
from platform.data.image_cache import load_cached_images, load_duplicates
from platform.data.indexing.duplicates import MAX_THUMBNAIL_SIZE, find_duplicates, get_first_indices
from platform.data.sources.builtin import digits
from platform.data.sources.registry import find_source_in_any_layout

COPY_COUNT = 200
ENCODINGS = {
    "JPEG 70": (1, None, "jpeg", {"quality": 70}),
    "JPEG 90": (1, None, "jpeg", {"quality": 90}),
    "PNG": (1, None, "png", {}),
    "WebP 75": (1, None, "webp", {"quality": 75}),
    "¾, bicubic": (0.75, Image.Resampling.BICUBIC, "jpeg", {"quality": 75}),
    "½, bilinear": (0.5, Image.Resampling.BILINEAR, "jpeg", {"quality": 75}),
    "½, Lanczos": (0.5, Image.Resampling.LANCZOS, "jpeg", {"quality": 75}),
    "½, nearest": (0.5, Image.Resampling.NEAREST, "jpeg", {"quality": 75}),
}
"""The scale, resampling filter, format and options of each kind of copy."""


def cluster_thumbnails(thumbnails: np.ndarray, original_size: int) -> np.ndarray:
    keys = np.array([hash(thumbnail.tobytes()) for thumbnail in thumbnails])
    return find_duplicates(thumbnails, get_first_indices(keys), original_size).clusters


def write_copy(image: Image.Image, kind: str, directory: Path) -> Path:
    scale, resampling, file_format, options = ENCODINGS[kind]
    if scale != 1:
        image = image.resize((round(scale * image.width), round(scale * image.height)), resampling)
    image.save(path := directory / f"copy.{file_format}", **options)
    return path


def measure_recall(name: str, images: Sequence[Path | np.ndarray], size: int, directory: Path) -> None:
    """Print the recall of each encoding. They are searched separately, so that no copy links two others."""
    thumbnail_size = min(size, MAX_THUMBNAIL_SIZE)
    thumbnails = np.stack([decode_image(image, thumbnail_size, 3) for image in images])
    clusters = cluster_thumbnails(thumbnails, size)
    flagged_count = np.count_nonzero(np.bincount(clusters)[clusters] > 1)
    rows, recalls = np.random.default_rng(0).choice(len(images), COPY_COUNT, replace=False), []
    originals = [
        Image.open(io.BytesIO(image.read_bytes())) if isinstance(image, Path) else Image.fromarray(image)
        for image in (images[row] for row in rows)
    ]
    for kind, (scale, *_) in ENCODINGS.items():
        if scale != 1 and not isinstance(images[0], Path):
            recalls.append("")
            continue
        copies = [decode_image(write_copy(image, kind, directory), thumbnail_size, 3) for image in originals]
        clusters = cluster_thumbnails(np.concatenate([thumbnails, copies]), size)
        recalls.append(f"{100 * np.mean(clusters[rows] == clusters[len(images) :]):.1f}")
    print_row(name, f"{flagged_count:,} of {len(images):,} ({flagged_count / len(images):.2%})", *recalls)


def report_recall(directories: list[Path], scratch: Path) -> None:
    print_header("Copies found, %", ["Images", "In a cluster", *ENCODINGS])
    for size in (8, digits.IMAGE_SIZE):
        images = [decode_image(image, size, 1)[..., 0] for image in digits.load_plain().images]
        measure_recall(f"Digits, {size} px", images, size, scratch)
    for directory in directories:
        source = find_source_in_any_layout(str(directory))
        measure_recall(
            f"{directory.name}, {source.image_size} px",
            source.read_listing().images,
            source.image_size,
            scratch,
        )


def draw_flagged_pairs(directories: list[Path], _: Path) -> None:
    """Draw each flagged image above the first of its cluster, to tell real copies from false positives."""
    for directory in directories:
        source = find_source_in_any_layout(str(directory))
        clusters, images = load_duplicates(source).clusters, source.read_listing().images
        rows, size, column_count = np.flatnonzero(clusters != np.arange(len(images))), 96, 16
        sheet = Image.new("RGB", (column_count * size, (len(rows) // column_count + 1) * (2 * size + 8)))
        for position, row in enumerate(rows):
            pair = np.concatenate([decode_image(images[index], size, 3) for index in (row, clusters[row])])
            top, left = divmod(position, column_count)
            sheet.paste(Image.fromarray(pair), (left * size, top * (2 * size + 8)))
        sheet.save(f"{directory.name}-pairs.png")


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def index_directory(directory: Path, scratch: Path, *, search: bool) -> None:
    """List, decode and index into an empty cache. A listing with no root is not searched."""
    clear_data_caches()
    with tempfile.TemporaryDirectory(dir=scratch) as os.environ["SEMISWEEP_CACHE"]:
        source = find_source_in_any_layout(str(directory))
        listing = source.read_listing() if search else replace(source.read_listing(), root=None)
        load_cached_images(replace(source, read_listing=lambda: listing), min(source.image_size, 128))


def report_cost(directories: list[Path], scratch: Path) -> None:
    print_header("Indexing", ["Images", "CPU seconds without the search", "With the search", "Ratio"])
    for directory in directories:
        without, with_search = (
            measure_cpu_seconds(lambda: index_directory(directory, scratch, search=search))  # noqa: B023
            for search in (False, True)
        )
        print_row(directory.name, f"{without:.1f}", f"{with_search:.1f}", f"{with_search / without:.2f}")


def generate_thumbnails(count: int) -> np.ndarray:
    """Return smooth 32 px images, of which the last tenth are noisy copies of the first tenth."""
    generator, thumbnails = np.random.default_rng(0), np.empty((count, 32, 32, 3), np.uint8)
    frequencies = np.arange(8)
    basis = np.cos(np.pi * np.outer(np.arange(32) + 0.5, frequencies) / 32) / (1 + frequencies)
    for chunk in np.array_split(thumbnails, count // 1000):
        gray = 128 + basis @ generator.normal(0, 35, (len(chunk), 8, 8)) @ basis.T
        chunk[:] = gray.clip(8, 247)[..., None]
    noise = generator.integers(-8, 9, (count // 10, 32, 32, 1), np.int16)
    thumbnails[-(count // 10) :] = thumbnails[: count // 10] + noise
    return thumbnails


def report_scaling(_: list[Path], __: Path) -> None:
    print_header("The search alone", ["Images", "CPU seconds", "Copies found, %"])
    for count in (5_000, 50_000, 500_000):
        thumbnails, start_time = generate_thumbnails(count), time.process_time()
        clusters = find_duplicates(thumbnails, np.arange(count), 32).clusters
        seconds, copy_count = time.process_time() - start_time, count // 10
        recall = np.mean(clusters[:copy_count] == clusters[-copy_count:])
        print_row(f"{count:,}", f"{seconds:.2f}", f"{100 * recall:.1f}")


if __name__ == "__main__":
    reports = {
        "recall": report_recall,
        "pairs": draw_flagged_pairs,
        "cost": report_cost,
        "scaling": report_scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("report", choices=reports)
    parser.add_argument("directories", nargs="*", type=Path)
    arguments = parser.parse_args()
    find_duplicates(generate_thumbnails(1000), np.arange(1000), 32)  # imports SciPy before any timing
    with tempfile.TemporaryDirectory() as scratch_directory:
        reports[arguments.report](arguments.directories, Path(scratch_directory))
