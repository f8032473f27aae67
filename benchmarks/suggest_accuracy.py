"""Compare suggested labels with 1, 2 and 3 times as many random ones, on held-out images.

python benchmarks/suggest_accuracy.py DIRECTORY [--images N] [--draws 10] [--initial-labels 2]

Each image below DIRECTORY has its parent directory's name as its class. Models are those of `compare`
on a CPU, untuned, with one weak and one strong view.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from markdown_table import print_header, print_row
from scipy import stats

from platform.common.hardware import Hardware
from platform.data.dataset import Dataset, load_dataset, load_stored_images
from platform.data.listing import NO_LABEL, assign_folds
from platform.data.sources.traversal import iter_image_files
from platform.data.splits import Split, create_fold_splits, exclude_held_out
from platform.labeling.herding import compute_uncertainty, normalize_features, select_by_herding
from platform.labeling.suggestion import find_candidates
from platform.planning.recipe_selection import select_frozen_recipe
from platform.planning.run_config import RunConfig
from platform.training.evaluation import Predictions
from platform.training.feature_cache import load_plain_features, load_training_inputs
from platform.training.trainer import Trainer
from search_spaces.layers import merge_settings
from search_spaces.resources import Resources

HARDWARE = Hardware.detect_local(Resources(gpus=0))
BUDGETS, MULTIPLES = (10, 20, 40), (1, 2, 3)
SELECTORS = ("MaxHerding", "UHerding")


def embed_sample(
    directory: Path, image_count: int, link_directory: Path, has_strong_view: bool = True
) -> tuple[Dataset, dict]:
    """Return frozen features with true labels, and the settings. No image is held out yet."""
    paths = list(iter_image_files(directory.resolve()))
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[:image_count]]
    for index, path in enumerate(paths):
        (link_directory / f"{index}{path.suffix}").symlink_to(path)
    values = merge_settings(select_frozen_recipe(str(link_directory), HARDWARE, has_neck=False).layers).values
    values |= {"data": str(link_directory), "frozen_views": 1}
    settings = RunConfig.build("labels_only", values, 0).settings
    names = [paths[int(Path(name).stem)].parent.name for name in load_stored_images(settings).paths]
    class_names, labels = np.unique(names, return_inverse=True)
    dataset = load_dataset(settings)
    if has_strong_view:
        dataset = load_training_inputs(dataset, settings, HARDWARE)
    else:  # the plain view fills the strong view's slot, which `labels_only` never reads
        features = load_plain_features(settings, HARDWARE)
        images, mean = np.stack([features, features], 1), features.mean(0).tolist()
        dataset = replace(dataset, images=images, mean=mean, std=[float(np.sqrt(features.var(0).mean()))])
    return replace(
        dataset, images=np.asarray(dataset.images), labels=labels, class_names=class_names.tolist()
    ), values


def measure_draw(dataset: Dataset, config: RunConfig, initial_count: int) -> dict[tuple[str, int], float]:
    """Return balanced accuracy on a held-out third, by selection method and number of added labels."""
    rng, rows, labels = np.random.default_rng(config.seed), dataset.train, dataset.labels
    test = rows[assign_folds(labels[rows], dataset.get_groups(rows), 3, config.seed) == 0]
    train = rng.permutation(exclude_held_out(dataset, rows, test))
    initial = np.concatenate([train[labels[train] == label][:initial_count] for label in np.unique(labels)])
    known_labels = np.where(np.isin(np.arange(len(labels)), initial), labels, NO_LABEL)
    candidates = find_candidates(replace(dataset, labels=known_labels), test)
    dataset = replace(dataset, mean=dataset.images[train, 0].mean(0).tolist())

    def create_split(added: np.ndarray) -> Split:
        labeled = np.concatenate([initial, added])
        return Split(labeled, np.setdiff1d(train, labeled), rows[:0], test, {})

    def train_model(split: Split) -> Trainer:
        trainer = Trainer(config, dataset, split, HARDWARE.device)
        list(trainer.train())
        return trainer

    def score_model(trainer: Trainer) -> float:
        return trainer.predict_images(test).compute_metric("balanced_accuracy")

    first_model = train_model(first_split := create_split(rows[:0]))
    folds = create_fold_splits(dataset, first_split, min(initial_count, 5), config.seed)
    out_of_fold = Predictions.concatenate([train_model(fold).predict_images(fold.test) for fold in folds])
    temperature = out_of_fold.fit_temperature()
    uncertainty = compute_uncertainty(
        (first_model.compute_logits(candidates) / temperature).softmax(1).numpy()
    )
    features = normalize_features(dataset.images[np.concatenate([candidates, initial]), 0])
    scores = {("none", 0): score_model(first_model)}
    for name, weights in zip(SELECTORS, (None, uncertainty), strict=True):
        order = candidates[select_by_herding(*np.split(features, [len(candidates)]), max(BUDGETS), weights)]
        scores |= {(name, count): score_model(train_model(create_split(order[:count]))) for count in BUDGETS}
    order = rng.permutation(candidates)
    for count in {budget * multiple for budget in BUDGETS for multiple in MULTIPLES}:
        scores["random", count] = score_model(train_model(create_split(order[:count])))
    return scores


def print_curve(title: str, draws: list[dict[tuple[str, int], float]]) -> None:
    scores = defaultdict(list)
    for draw in draws:
        for key, score in draw.items():
            scores[key].append(score)
    columns = [*SELECTORS, *(f"Random, {multiple}×" for multiple in MULTIPLES)]
    columns += [f"{name} − random, 2× (95% interval)" for name in SELECTORS]
    print_header(f"{title}: {np.mean(scores['none', 0]):.1f}% before", ["Labels added", *columns])
    for budget in BUDGETS:
        keys = [(name, budget) for name in SELECTORS] + [("random", budget * factor) for factor in MULTIPLES]
        cells = [f"{np.mean(scores[key]):.1f}" for key in keys]
        for name in SELECTORS:
            low, high = stats.ttest_rel(
                scores[name, budget], scores["random", 2 * budget]
            ).confidence_interval()
            cells.append(f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f}")
        print_row(budget, *cells)


def run_benchmark() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--images", type=int, default=4000, help="the size of the random sample of images")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument(
        "--initial-labels", type=int, default=2, help="per class; 20 in all are needed to calibrate"
    )
    parser.add_argument("--methods", nargs="+", default=["labels_only", "fixmatch"])
    arguments = parser.parse_args()
    has_strong_view = arguments.methods != ["labels_only"]
    with TemporaryDirectory() as link_directory:
        dataset, values = embed_sample(
            arguments.directory, arguments.images, Path(link_directory), has_strong_view
        )
    torch.set_num_threads(1)
    for method in arguments.methods:
        configs = (RunConfig.build(method, values, seed) for seed in range(arguments.draws))
        draws = [measure_draw(dataset, config, arguments.initial_labels) for config in configs]
        print_curve(f"{arguments.directory.name}, {len(dataset.train):,} images, {method}", draws)


if __name__ == "__main__":
    run_benchmark()
