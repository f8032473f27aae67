"""Time and peak memory of indexing a large parquet file: `python benchmarks/parquet.py DIRECTORY`.

The file is written to DIRECTORY, with a cache beside it, and both are deleted afterwards.
"""

import argparse
import io
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

IMAGE_SIZE, CLASS_COUNT = 512, 10


def write_parquet(path: Path, byte_count: float, row_group_bytes: float) -> None:
    """Write distinct JPEG images until the file has `byte_count` bytes."""
    generator = np.random.default_rng(0)
    noise = generator.integers(64, size=(IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)

    def encode_image() -> bytes:
        pattern = Image.fromarray(generator.integers(192, size=(8, 8, 3), dtype=np.uint8))
        pixels = np.asarray(pattern.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.NEAREST)) + noise
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=100, subsampling=0)
        return file.getvalue()

    def create_batch(row_count: int) -> pa.RecordBatch:
        images = [{"bytes": encode_image(), "path": None} for _ in range(row_count)]
        return pa.record_batch([images, np.arange(row_count) % CLASS_COUNT], schema=schema)

    schema = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "label": pa.int64()})
    batches_per_group = max(1, round(row_group_bytes / create_batch(100).nbytes))
    with pq.ParquetWriter(path, schema) as writer:
        while path.stat().st_size < byte_count:
            writer.write_table(pa.Table.from_batches([create_batch(100) for _ in range(batches_per_group)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--row-group-gigabytes", type=float, default=2.5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        path, os.environ["SEMISWEEP_CACHE"] = Path(directory, "images.parquet"), f"{directory}/cache"
        # In another process, so that its memory is not counted.
        sizes = 1e9 * arguments.gigabytes, 1e9 * arguments.row_group_gigabytes
        (writer := multiprocessing.Process(target=write_parquet, args=(path, *sizes))).start()
        writer.join()

        from platform.data.dataset import clear_data_caches, load_dataset
        from search_spaces.settings import RunSettings

        group_count = pq.read_metadata(path).num_row_groups
        print(f"{path.stat().st_size / 1e9:.1f} GB in {group_count} row groups")
        for name in ("first load", "second load"):
            clear_data_caches()
            start_time = time.perf_counter()
            image_count = len(load_dataset(RunSettings(data=str(path), image_size=64)).labels)
            peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            seconds = time.perf_counter() - start_time
            print(f"{name}: {image_count:,} images in {seconds:.1f} s, peak RSS {peak_gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
