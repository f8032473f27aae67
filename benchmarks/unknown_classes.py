"""Detection of two unknown classes from five labels per known class, by FixMatch on frozen features.

python benchmarks/unknown_classes.py DIRECTORY [--draws 30] [--design]

Each image below DIRECTORY has its parent directory's name as its class. Every third file was used to choose
the score: --design measures on those, and otherwise they and their near-duplicates are excluded.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.torch
import torch
from markdown_table import print_header, print_row
from sklearn.metrics import roc_auc_score
from suggest_accuracy import HARDWARE, embed_sample

from platform.data.dataset import Dataset, load_stored_images
from platform.data.listing import OUT_OF_DISTRIBUTION, assign_folds
from platform.data.splits import exclude_held_out
from platform.models.novelty import NoveltyDetector
from platform.models.serialization import MODEL_FILE, pop_novelty_detector
from platform.planning.run_config import RunConfig
from platform.training.execute import execute_run
from platform.training.trainer import Trainer

PROTOCOL = {"labels_per_class": 5, "validation_per_class": 0, "folds": 5, "unlabelled": "rest"}
UNKNOWN_CLASS_COUNT = 2


class TrainerRecorder:
    def on_train_start(self, trainer: Trainer, fit_index: int, fit_count: int) -> None:
        self.trainer = trainer

    def on_step_end(self, trainer: Trainer, has_new_score: bool) -> bool:
        return True


def draw_dataset(dataset: Dataset, seed: int, is_present: bool) -> tuple[Dataset, np.ndarray]:
    """Make random classes unknown, and hold out a third of the images. Return the data and that third."""
    rows, known_count = dataset.train, len(dataset.class_names) - UNKNOWN_CLASS_COUNT
    held_out = rows[assign_folds(dataset.labels[rows], dataset.get_groups(rows), 3, seed) == 0]
    labels = np.random.default_rng(seed).permutation(len(dataset.class_names))[dataset.labels]
    labels[labels >= known_count] = OUT_OF_DISTRIBUTION
    train = exclude_held_out(dataset, rows, held_out)
    train = train if is_present else train[labels[train] >= 0]
    drawn = replace(
        dataset,
        class_names=[str(index) for index in range(known_count)],
        labels=labels,
        train=train,
        test=held_out[labels[held_out] >= 0],
        mean=dataset.images[train, 0].mean(0).tolist(),
    )
    return drawn, held_out


def measure_draw(dataset: Dataset, held_out: np.ndarray, config: RunConfig) -> dict[str, list[float]]:
    """Return by score: AUROC, recall at 5% false alarms, and recall and false alarms at the threshold."""
    result = execute_run(config, dataset, HARDWARE, recorder := TrainerRecorder(), is_final=True)
    assert not result.has_failed, result.traceback
    trainer, detector = (
        recorder.trainer,
        pop_novelty_detector(safetensors.torch.load(result.files[MODEL_FILE])),
    )
    features, labeled_features = (
        trainer.compute_outputs(trainer.optimizer_state.model.backbone.compute_raw_features, rows)
        for rows in (held_out, trainer.split.labeled)
    )
    labels = torch.from_numpy(dataset.labels[trainer.split.labeled])
    unwhitened = NoveltyDetector.fit_labeled_features(labeled_features, labels, detector.center, max_rank=0)
    scores = {
        "1 − confidence": 1 - trainer.predict_images(held_out).probabilities.max(1),
        "Nearest class mean": unwhitened(features).numpy(),
        "`novelty`": detector(features).numpy(),
    }
    is_unknown, measurements = dataset.labels[held_out] < 0, {}
    for name, score in scores.items():
        recall = np.mean(score[is_unknown] > np.quantile(score[~is_unknown], 0.95, method="higher"))
        measurements[name] = [roc_auc_score(is_unknown, score), recall]
    is_flagged = scores["`novelty`"] > detector.compute_threshold().value
    measurements["`novelty`"] += [is_flagged[is_unknown].mean(), is_flagged[~is_unknown].mean()]
    return measurements


def load_features(directory: Path, is_design: bool) -> tuple[Dataset, dict]:
    with TemporaryDirectory() as link_directory:
        dataset, values = embed_sample(directory, 10_000, Path(link_directory))
        links = load_stored_images(RunConfig.build("fixmatch", values, 0).settings).paths
        design = np.argsort([str(Path(link_directory, link).resolve()) for link in links])[::3]
    rows = (
        np.intersect1d(dataset.train, design)
        if is_design
        else exclude_held_out(dataset, dataset.train, design)
    )
    return replace(dataset, train=rows), values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--design", action="store_true")
    arguments = parser.parse_args()
    dataset, values = load_features(arguments.directory, arguments.design)
    columns = ["Score", "Unknown classes in the unlabeled set", "AUROC", "Flagged at 5% false alarms"]
    print_header(
        f"{len(dataset.train):,} images; mean ± standard deviation over {arguments.draws} draws, in percent",
        [*columns, "Flagged at the threshold", "False alarms there"],
    )
    for is_present in (True, False):
        draws = defaultdict(list)
        for seed in range(arguments.draws):
            config = RunConfig.build("fixmatch", values | PROTOCOL, seed)
            for name, row in measure_draw(*draw_dataset(dataset, seed, is_present), config).items():
                draws[name].append(row)
        for name, rows in draws.items():
            cells = [f"{column.mean():.1f} ± {column.std(ddof=1):.1f}" for column in 100 * np.transpose(rows)]
            print_row(name, "yes" if is_present else "no", *cells, *[""] * (4 - len(cells)))


if __name__ == "__main__":
    main()
