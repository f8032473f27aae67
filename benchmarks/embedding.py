"""Compare the time and the accuracy of frozen features with those of another commit, at equal image size.

python benchmarks/embedding.py DIRECTORY RELEASED_SOURCE_TREE OUTPUT_DIRECTORY [--images N] [--views V]

DIRECTORY holds CLASS/IMAGE. Each commit embeds the same images in its own process, with an empty cache, and
the time includes loading the weights. This commit's untuned `compare` methods then learn from both sets of
features, with the same labels and seeds. Features that OUTPUT_DIRECTORY already holds are reused.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from markdown_table import print_header, print_row

_LABELS_PER_CLASS = 4


def save_features(values: dict, output_path: Path, is_released: bool) -> None:
    """Embed with the `platform` on the path. The functions had other names in release 0.1.0."""
    import timm  # noqa: F401  (its import is not timed)

    from platform.data.dataset import load_dataset
    from search_spaces.resources import Resources
    from search_spaces.settings import RunSettings

    if is_released:
        from platform.frozen import as_trained_on as load_training_inputs
        from platform.hardware import Hardware

        hardware = Hardware.detect(Resources())
    else:
        from platform.common.hardware import Hardware
        from platform.training.feature_cache import load_training_inputs

        hardware = Hardware.detect_local(Resources())
    settings = RunSettings(**{key: values[key] for key in values.keys() & RunSettings.model_fields})
    dataset, start_time = load_dataset(settings), time.perf_counter()
    features = np.asarray(load_training_inputs(dataset, settings, hardware).images)
    np.savez(output_path, features=features, labels=dataset.labels, seconds=time.perf_counter() - start_time)


def load_features(values: dict, path: Path, released_tree: Path | None) -> dict[str, np.ndarray]:
    from platform.common.openmp import get_openmp_environment

    if not path.exists():
        with TemporaryDirectory() as cache_directory:
            variables = {
                "SEMISWEEP_CACHE": cache_directory,
                "PYTHONPATH": str(released_tree or Path(__file__).resolve().parents[1]),
            }
            variables |= {} if released_tree else get_openmp_environment()  # as the commands set them
            request = json.dumps([values, str(path), released_tree is not None])
            subprocess.run(
                [sys.executable, __file__, "--embed", request], env=os.environ | variables, check=True
            )
    return dict(np.load(path))


def measure_accuracy(stored: dict[str, np.ndarray], method: str, values: dict, seed: int) -> float:
    """Return the accuracy on a random third of the images, which the run does not train on."""
    import torch

    from platform.data.dataset import Dataset
    from platform.data.splits import Split
    from platform.planning.run_config import RunConfig
    from platform.training.trainer import Trainer

    torch.set_num_threads(1)
    features, labels = stored["features"], stored["labels"]
    test, train = np.split(np.random.default_rng(seed).permutation(len(labels)), [len(labels) // 3])
    classes, plain = np.unique(labels), features[train, 0]
    labeled = np.concatenate([train[labels[train] == label][:_LABELS_PER_CLASS] for label in classes])
    mean, std = plain.mean(0).tolist(), [float(np.sqrt(plain.var(0).mean()))]
    dataset = Dataset(list(map(str, classes)), features, labels, train, test, mean, std, "")
    split = Split(labeled, np.setdiff1d(train, labeled), test[:0], test, {})
    trainer = Trainer(RunConfig.build(method, values, seed), dataset, split, torch.device("cpu"))
    list(trainer.train())
    return trainer.predict_images(test).compute_metric("accuracy")


def copy_sample(source_directory: Path, image_count: int, data_directory: Path) -> None:
    class_directories = sorted(source_directory.glob("*/"))
    for directory in class_directories:
        (target := data_directory / "train" / directory.name).mkdir(parents=True, exist_ok=True)
        for path in sorted(directory.iterdir())[: image_count // len(class_directories)]:
            shutil.copyfile(path, target / path.name)


def run_benchmark() -> None:
    from scipy import stats

    from search_spaces.recipes import get_recipe

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("directory", "released_source_tree", "output_directory"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--crop", default="shift", help="compare uses resized for images above 96 px")
    parser.add_argument("--views", type=int, default=1, help="frozen_views")
    parser.add_argument("--augmented-fraction", type=float, default=0.33)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--methods", nargs="*", default=["fixmatch", "freematch"])
    arguments = parser.parse_args()
    output_directory = arguments.output_directory
    copy_sample(arguments.directory, arguments.images, output_directory / "data")
    values = get_recipe("frozen_linear").settings | {
        "data": str(output_directory / "data"),
        "image_size": arguments.image_size,
        "crop": arguments.crop,
        "frozen_views": arguments.views,
        "augmented_fraction": arguments.augmented_fraction,
    }
    released = load_features(values, output_directory / "released.npz", arguments.released_source_tree)
    current = load_features(values, output_directory / "current.npz", None)
    assert np.array_equal(released["labels"], current["labels"])

    columns = ["Images", "Views", "Released, s", "Now, s", "Speedup", "Largest change of a plain feature"]
    print_header(f"Embedding at {arguments.image_size} px", columns)
    print_row(
        *current["features"].shape[:2],
        *(f"{stored['seconds']:.1f}" for stored in (released, current)),
        f"{released['seconds'] / current['seconds']:.2f}×",
        f"{np.abs(released['features'] - current['features'])[:, 0].max():.0e}",
    )
    print_header(f"{arguments.draws} label draws", ["Method", "Released", "Now", "Difference, 95% interval"])
    for method in arguments.methods:
        before, after = (
            [measure_accuracy(stored, method, settings, seed) for seed in range(arguments.draws)]
            for stored, settings in [(released, values | {"augmented_fraction": 1}), (current, values)]
        )
        low, high = stats.ttest_rel(after, before).confidence_interval()
        difference = f"{np.mean(after) - np.mean(before):+.2f} ± {(high - low) / 2:.2f}"
        print_row(method, f"{np.mean(before):.1f}", f"{np.mean(after):.1f}", difference)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--embed"]:
        embed_values, embed_path, is_released_tree = json.loads(sys.argv[2])
        save_features(embed_values, Path(embed_path), is_released_tree)
    else:
        run_benchmark()
