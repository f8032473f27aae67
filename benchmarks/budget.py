"""Measure the wall time and the accuracy of `sweep compare --budget`, beside scikit-learn's on its features.

python benchmarks/budget.py CASE DIRECTORY OUTPUT_DIRECTORY [--budget 10m] [--released SOURCE_TREE]

DIRECTORY holds the case's images, as train/CLASS/ and test/CLASS/ or, for `photographs`, as CLASS/. A case
starts with an empty cache, except that `skewed` reuses that of `cifar10` in the same OUTPUT_DIRECTORY.
`--budget none` omits the option. `--released` runs `compare` from another commit's source tree instead.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from markdown_table import print_header, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

from platform import api
from platform.common.cache import get_cache_root
from platform.common.hardware import Hardware
from platform.data.dataset import load_dataset
from platform.data.splits import compute_long_tail_counts
from platform.models.serialization import load_model
from platform.store.study_directory import BUDGET_KEY, StudyDirectory
from platform.training.feature_cache import load_plain_features


class Case(NamedTuple):
    budget: str
    labels_per_class: int
    train_per_class: int | None = None
    """With the labeled ones. None takes half of each class for test, and the rest for training."""
    test_per_class: int = 0
    unlabeled_imbalance: int = 1
    cache_of: str | None = None


CASES = {
    "photographs": Case("3m", 5),
    "cifar10": Case("10m", 4, 500, 100),
    "skewed": Case("150s", 4, 500, 100, unlabeled_imbalance=10, cache_of="cifar10"),
    "cifar100": Case("30m", 4, 150, 10),
}


def write_data(case: Case, source_directory: Path, data_directory: Path) -> None:
    """Copy the first images of each class."""
    class_directories = sorted((source_directory / ("train" if case.train_per_class else "")).iterdir())
    for label, directory in enumerate(class_directories):
        paths = sorted(directory.iterdir())
        train, test = paths[::2], paths[1::2]
        if case.train_per_class:
            max_count = case.train_per_class - case.labels_per_class
            count = compute_long_tail_counts(max_count, case.unlabeled_imbalance, len(class_directories))[
                label
            ]
            train = paths[: case.labels_per_class + count]
            test = sorted((source_directory / "test" / directory.name).iterdir())[: case.test_per_class]
        for subdirectory, sources in {
            f"train/{directory.name}": train[: case.labels_per_class],
            "unlabelled": train[case.labels_per_class :],
            f"test/{directory.name}": test,
        }.items():
            (data_directory / subdirectory).mkdir(parents=True, exist_ok=True)
            for source in sources:
                shutil.copy(source, data_directory / subdirectory / f"{label}-{source.name}")


def create_cache(cache_directory: Path) -> None:
    """Share the default cache's weights, so that no download is timed."""
    if not cache_directory.exists():
        (weights_directory := get_cache_root() / "weights").mkdir(parents=True, exist_ok=True)
        cache_directory.mkdir(parents=True)
        (cache_directory / "weights").symlink_to(weights_directory)
    os.environ["SEMISWEEP_CACHE"] = str(cache_directory)


def time_compare(data_directory: Path, study_directory: Path, budget: str, source_tree: Path) -> float:
    command = [sys.executable, "-m", "platform.sweep", "compare", "--data", data_directory]
    command += ["--out", study_directory, *([] if budget == "none" else ["--budget", budget])]
    start_time = time.perf_counter()
    environment = os.environ | {"PYTHONPATH": str(source_tree)}
    subprocess.run(command, cwd=source_tree, env=environment, stdout=sys.stderr, check=True)
    return time.perf_counter() - start_time


def measure_baselines(study_directory: Path) -> dict[str, float]:
    """Return the balanced test accuracy of untuned classifiers on the study's normalized features."""
    settings = load_model(study_directory).settings
    dataset, features = (
        load_dataset(settings),
        load_plain_features(settings, Hardware(os.cpu_count() or 1, 0)),
    )
    features, train, labels = (
        normalize(features - features[dataset.train].mean(0)),
        dataset.train,
        dataset.labels,
    )
    labeled = train[labels[train] >= 0]
    classifiers = {
        "Logistic regression": LogisticRegression(alpha=0.01, max_iter=1000).fit(
            features[labeled], labels[labeled]
        ),
        "LabelSpreading": LabelSpreading("knn", n_neighbors=10, alpha=0.9, max_iter=1000).fit(
            features[train], np.maximum(labels[train], -1)
        ),
    }
    return {
        name: 100 * balanced_accuracy_score(labels[dataset.test], classifier.predict(features[dataset.test]))
        for name, classifier in classifiers.items()
    }


def print_results(study_directory: Path, title: str, has_baselines: bool) -> None:
    manifest, runs = StudyDirectory(study_directory).manifest, api.load(study_directory).runs
    print_header(f"{title}: {manifest.get(BUDGET_KEY, 'no budget')}", ["Model", "Balanced accuracy"])
    for arm, scores in runs.groupby("arm", sort=False)["balanced_accuracy"]:
        print_row(
            arm + " (chosen)" * (arm == manifest["model"]["arm"]), f"{scores.mean():.1f} ± {scores.std():.1f}"
        )
    print_row(
        "The saved model", f"{runs.set_index('run')['balanced_accuracy'][manifest['model']['run']]:.1f}"
    )
    for name, score in measure_baselines(study_directory).items() if has_baselines else ():
        print_row(name, f"{score:.1f}")


def run_case() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--budget", help="by default the case's")
    parser.add_argument("--released", type=Path, metavar="SOURCE_TREE")
    arguments = parser.parse_args()
    case, output_directory = CASES[arguments.case], arguments.output_directory.resolve()
    budget = "none" if arguments.released else arguments.budget or case.budget
    name = f"{arguments.case}-{'released' if arguments.released else budget}"
    if (study_directory := output_directory / name).exists():
        parser.error(f"{study_directory} exists, and a resumed study cannot be timed")
    if not (data_directory := output_directory / f"{arguments.case}-data").exists():
        write_data(case, arguments.directory, data_directory)
    cache_name = f"{case.cache_of}-{CASES[case.cache_of].budget}" if case.cache_of else name
    create_cache(output_directory / f"{cache_name}-cache")
    source_tree = (arguments.released or Path(__file__).parents[1]).resolve()
    seconds = time_compare(data_directory, study_directory, budget, source_tree)
    print_results(study_directory, f"{name}, {seconds:.0f} s", has_baselines=not arguments.released)


if __name__ == "__main__":
    run_case()
