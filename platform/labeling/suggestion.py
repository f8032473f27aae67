"""Select the unlabeled images to label next, and guess their classes."""

from dataclasses import dataclass

import numpy as np

from platform.common.hardware import Hardware
from platform.data.dataset import Dataset, load_dataset
from platform.data.listing import NO_LABEL
from platform.data.splits import create_split, exclude_held_out
from platform.labeling.embedding import embed_with_model
from platform.labeling.herding import compute_uncertainty, normalize_features, select_by_herding
from platform.models.serialization import StoredModel
from platform.training.feature_cache import load_plain_features
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

SAMPLE_SIZE = 15_000
"""Selection takes time quadratic in the number of candidates, so it runs on a random sample of this many."""


@dataclass(frozen=True)
class Suggestion:
    row: int
    """The image's index in the data set."""
    guess: str = ""
    confidence: float | None = None


def find_candidates(dataset: Dataset, validation: np.ndarray) -> np.ndarray:
    """Return the unlabeled rows that training may use: one per duplicate cluster that has no label.

    `dataset` has excluded the test set's duplicates and groups; those of `validation` are excluded here.
    """
    assert dataset.clusters is not None
    rows = exclude_held_out(dataset, dataset.train, validation)
    rows = rows[~np.isin(dataset.clusters[rows], dataset.clusters[dataset.labels != NO_LABEL])]
    return np.sort(rows[np.unique(dataset.clusters[rows], return_index=True)[1]])


def _predict_nearest_mean(
    features: np.ndarray, labeled_features: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return for each of `features` the label whose mean has the highest cosine similarity."""
    present_labels = np.unique(labels)
    means = np.stack([labeled_features[labels == label].mean(0) for label in present_labels])
    return present_labels[(features @ means.T / np.linalg.norm(means, axis=1).clip(min=1e-12)).argmax(1)]


def suggest_images(
    settings: RunSettings, model: StoredModel | None, count: int, hardware: Hardware
) -> tuple[list[Suggestion], str]:
    """Return up to `count` images of `settings.data`, the most useful first, and a sentence on the method."""
    dataset = load_dataset(settings)
    validation = create_split(dataset, settings, 0).validation if model else dataset.train[:0]
    candidates = find_candidates(dataset, validation)
    if not (candidate_count := len(candidates)):
        raise UserError(
            f"{settings.data} has no unlabeled image that is distinct from the labeled and held-out ones. "
            "Add images to unlabeled/, or to its CSV file with an empty label. If its subdirectories are not "
            "classes, use --set class_level=0."
        )
    if candidate_count > (sample_size := max(SAMPLE_SIZE, count)):
        candidates = np.sort(np.random.default_rng(0).choice(candidates, sample_size, replace=False))
    labeled = dataset.train[dataset.labels[dataset.train] >= 0]
    rows, weights = np.concatenate([candidates, labeled]), None
    if model:
        features, probabilities = embed_with_model(model, settings, rows, hardware)
        if model.temperature is not None:
            weights = compute_uncertainty(probabilities[: len(candidates)])
    else:
        features = load_plain_features(settings, hardware)[rows]
    candidate_features, labeled_features = np.split(normalize_features(features), [len(candidates)])
    selected = select_by_herding(candidate_features, labeled_features, count, weights)

    selected_rows, labels = candidates[selected].tolist(), dataset.labels[labeled]
    if model:
        suggestions = [
            Suggestion(row, model.class_names[values.argmax()], float(values.max()))
            for row, values in zip(selected_rows, probabilities[selected], strict=True)
        ]
    elif len(np.unique(labels)) > 1:
        guesses = _predict_nearest_mean(candidate_features[selected], labeled_features, labels)
        names = (dataset.class_names[label] for label in guesses)
        suggestions = list(map(Suggestion, selected_rows, names))
    else:
        suggestions = list(map(Suggestion, selected_rows))
    sample = f", from a random sample of {len(candidates):,}" * (len(candidates) < candidate_count)
    method = "MaxHerding" if weights is None else "UHerding"
    return suggestions, (
        f"Selected {len(selected):,} of {candidate_count:,} distinct unlabeled images by {method}{sample}, "
        f"given {len(labeled):,} labeled images."
    )
