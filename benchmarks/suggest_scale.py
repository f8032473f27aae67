"""Measure the time and memory of `suggest` on embedded images: `python benchmarks/suggest_scale.py [COUNT]`.

The images are random PNG files. A one-layer backbone embeds them quickly, in DINOv2-small's 384 dimensions.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from markdown_table import print_header, print_row
from PIL import Image
from safetensors.numpy import save_file
from segment import measure_command

PLUGIN_SOURCE = """
from torch import nn
from platform.models.backbones import register_backbone

@register_backbone
def projection(channels):
    body = nn.Conv2d(channels, 384, 16, bias=False)
    body.num_features = 384
    return body
"""
EMBEDDING_OPTIONS = (
    "--plugin plugin.py --set backbone=projection --set weights=w.safetensors --set image_size=16"
)
TRAIN_OPTIONS = "--method labels_only --set frozen=true --set neck=0 --set folds=2"
NUM_CLASSES, LABELS_PER_CLASS = 10, 10


def write_inputs(directory: Path, image_count: int) -> None:
    rng = np.random.default_rng(0)
    class_means = rng.integers(128, size=(NUM_CLASSES, 16, 16, 3), dtype=np.uint8)
    for index in range(image_count):
        label = index % NUM_CLASSES
        path = (
            directory
            / f"images/{label if index < NUM_CLASSES * LABELS_PER_CLASS else 'unlabeled'}/{index}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(class_means[label] + rng.integers(128, size=(16, 16, 3), dtype=np.uint8)).save(path)
    (directory / "plugin.py").write_text(PLUGIN_SOURCE)
    weights = rng.normal(0, 0.03, (384, 3, 16, 16)).astype(np.float32)
    save_file({"weight": weights}, directory / "w.safetensors")


if __name__ == "__main__":
    image_count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with TemporaryDirectory() as temporary_directory:
        write_inputs(directory := Path(temporary_directory), image_count)
        os.environ["SEMISWEEP_CACHE"] = str(directory / "cache")
        measure_command(f"train --data images {EMBEDDING_OPTIONS} {TRAIN_OPTIONS} --out run", directory)
        print_header(
            f"`suggest` on {image_count:,} embedded images", ["DIR", "--count", "Seconds", "Peak GB"]
        )
        for name, options in {"images": EMBEDDING_OPTIONS, "run": "--plugin plugin.py"}.items():
            for count in (20, 1000):
                seconds, peak = measure_command(f"suggest {name} --count {count} {options}", directory)
                print_row(name, f"{count:,}", f"{seconds:.0f}", f"{peak:.2f}")
