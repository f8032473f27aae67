"""The score that `compare` reports when labels are random: `python -m benchmarks.selection_bias`.

No model can beat chance on such labels, so a mean above it is bias. Each draw is a whole `compare` study on
new images, with no test set. Only the scheduling differs from `sweep`: runs execute in this process.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import save_file

from analysis.results.loading import load_study
from analysis.results.selected_model import estimate_selected_score, find_selected_model, select_best_arm
from analysis.statistics.paired_differences import compute_difference
from platform import api
from platform.common.console import console
from platform.models.small_cnn import SmallCNN
from tests.support.serial_executor import EXECUTOR_PATH, execute_serially

CLASS_COUNT = 4
UNITS_PER_CLASS = 9
"""Independent labels: images, images with their copies, or groups."""
UNLABELED_COUNT = 40
IMAGE_SIZE = 32
CHANCE = 100 / CLASS_COUNT
DATA_KINDS = ("independent", "copies_and_groups")
SETTINGS = {"backbone": "small_cnn", "image_size": 16, "frozen": True, "gpus": 0}
SETTINGS |= {"folds": 3, "steps": 12, "evaluations": 1, "labelled_batch": 16, "unlabelled_batch": 16}


def write_random_labels(directory: Path, data_kind: str, seed: int) -> Path:
    """Write smooth random images and their CSV file, and return its path.

    With "copies_and_groups", half of the labeled images have a JPEG copy, which the file does not declare,
    and the others share a `group` with a similar image. Either would leak its label across folds.
    """
    rng, rows = np.random.default_rng(seed), []
    directory.mkdir(parents=True)

    def write_image(pixels: np.ndarray, label: str = "", group: str = "", suffix: str = "png") -> None:
        name = f"{len(rows)}.{suffix}"
        image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((IMAGE_SIZE, IMAGE_SIZE))
        image.save(directory / name, quality=90)
        rows.append([name, label, group])

    for unit, label in enumerate(rng.permutation(np.arange(CLASS_COUNT).repeat(UNITS_PER_CLASS))):
        pixels, class_name = rng.uniform(0, 255, (4, 4, 3)), f"class{label}"
        if data_kind == "independent":
            write_image(pixels, class_name)
        elif unit % 2:
            write_image(pixels, class_name)
            write_image(pixels, class_name, suffix="jpg")
        else:
            for _ in range(2):
                write_image(pixels + rng.normal(0, 25, pixels.shape), class_name, f"group{unit}")
    for _ in range(UNLABELED_COUNT):
        write_image(rng.uniform(0, 255, (4, 4, 3)))
    with (directory / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "group"], *rows])
    return directory / "labels.csv"


def run_draw(directory: Path, data_kind: str, seed: int, **options: Any) -> Path:
    """Run `compare` with `options` on one draw of images and labels, and return the study directory."""
    data = write_random_labels(directory / "data", data_kind, seed)
    torch.manual_seed(seed)
    save_file(SmallCNN(3).state_dict(), weights := directory / "weights.safetensors")
    settings = SETTINGS | {"weights": str(weights)}
    with (
        mock.patch(EXECUTOR_PATH, execute_serially),
        mock.patch("platform.workflows.sweep.show_report"),  # read_scores needs no page
        console.capture(),
    ):
        api.sweep("compare", directory / "study", data=data, settings=settings, **options)
    return directory / "study"


def read_scores(study_directory: Path) -> dict[str, float]:
    """Return the chosen model's score and the gain over labels-only, uncorrected and as reported."""
    study = load_study(study_directory)
    model = find_selected_model(study)
    assert model and model.expected_score is not None
    cell, [baseline] = model.cell, model.cell.labels_only_arms
    others = [arm for arm in cell.finished if arm is not baseline]
    best, uncorrected = select_best_arm(cell, others), study.results.groupby("arm")[study.metric].mean()
    best_score = estimate_selected_score(cell, others, best)
    assert best_score is not None
    return {
        "Chosen model, uncorrected": uncorrected[model.arm.name],
        "Chosen model, reported": model.expected_score,
        "Gain, uncorrected": uncorrected[best.name] - uncorrected[baseline.name],
        "Gain, reported": best_score - cell.compute_means(study.metric)[baseline],
        "Gain called significant (%)": 100.0 * abs(compute_difference(cell, best, baseline).sign),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_kinds", nargs="*", help=f"by default {' and '.join(DATA_KINDS)}")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep the studies in this directory, and reuse those in it")
    arguments = parser.parse_args()
    if unknown := set(arguments.data_kinds) - set(DATA_KINDS):
        parser.error(f"unknown data kind {unknown.pop()}")
    print(f"Balanced accuracy, mean ± standard error over {arguments.draws} draws. Chance is {CHANCE:.1f}.")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEMISWEEP_CACHE"] = str(Path(scratch, "cache"))
        for data_kind in arguments.data_kinds or DATA_KINDS:
            rows = []
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.draws):
                directory = (arguments.keep or Path(scratch)) / f"{data_kind}-{seed}"
                if not directory.exists():
                    run_draw(directory, data_kind, seed, trials=6, seeds=3)
                rows.append(read_scores(directory / "study"))
            print(f"\n{data_kind}")
            for name, values in pd.DataFrame(rows).items():
                print(f"  {name}: {values.mean():.1f} ± {values.sem():.1f}", flush=True)


if __name__ == "__main__":
    main()
