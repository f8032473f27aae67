"""Fills the result of a final run: test metrics, per-class results, predictions and the model file."""

import copy

import numpy as np
import torch
from torch import Tensor

from platform.data.dataset import Dataset
from platform.data.sources.registry import DATASET_NAMES
from platform.data.splits import count_per_class
from platform.metrics.registry import compute_metrics
from platform.models.novelty import NoveltyDetector, compute_logits_and_novelty
from platform.models.serialization import MODEL_FILE, serialize_model
from platform.training.evaluation import Predictions
from platform.training.novelty_calibration import select_evenly
from platform.training.run_result import RunResult
from platform.training.trainer import Trainer


def tabulate_predictions(predictions: Predictions, dataset: Dataset) -> dict[str, np.ndarray]:
    return {
        "image": predictions.image_indices,
        "group": dataset.get_groups(predictions.image_indices),
        "label": predictions.labels,
        "predicted": predictions.predicted,
        "probabilities": predictions.probabilities,
    }


def _store_metrics(result: RunResult, trainer: Trainer, predictions: Predictions) -> None:
    dataset, split = trainer.dataset, trainer.split
    scores, labeled_counts = predictions.compute_class_scores(), count_per_class(dataset, split.labeled)
    result.metrics = compute_metrics(predictions.labels, predictions.probabilities)
    result.metrics |= scores.compute_recall_by_class_size(labeled_counts)
    for subset_name, image_indices in split.test_subsets.items():
        subset = predictions.select_images(image_indices)
        for name, value in compute_metrics(subset.labels, subset.probabilities).items():
            result.metrics[f"{subset_name}.{name}"] = value
    result.class_metrics = {
        "name": dataset.class_names,
        "labelled": labeled_counts,
        "unlabelled": count_per_class(dataset, split.unlabeled),
        "validation": count_per_class(dataset, split.validation),
        "test": scores.support,
        "accuracy": scores.recall,
        "predicted": scores.predicted_counts,
    }


def _tabulate_unlabeled_images(
    trainer: Trainer, image_indices: np.ndarray, detector: NoveltyDetector, temperature: float | None
) -> dict[str, np.ndarray]:
    settings, classifier = trainer.config.settings, trainer.optimizer_state.model
    if not settings.frozen:  # so that this pass costs a fraction of training, however large the set
        image_indices = select_evenly(image_indices, settings.steps * settings.unlabelled_batch)
    device_detector = copy.deepcopy(detector).to(trainer.device)

    def compute_columns(inputs: Tensor) -> Tensor:
        logits, novelty = compute_logits_and_novelty(classifier, device_detector, inputs)
        confidence, predicted = (logits / (temperature or 1)).softmax(1).max(1)
        return torch.stack([predicted.float(), confidence, novelty], dim=1)

    predicted, confidence, novelty = trainer.compute_outputs(compute_columns, image_indices).cpu().numpy().T
    return {
        "image": image_indices,
        "predicted": predicted.astype(int),
        "confidence": confidence,
        "novelty": novelty,
        "unknown": novelty > detector.compute_threshold().value,
    }


def evaluate_final_run(
    result: RunResult,
    trainer: Trainer,
    validation: Predictions,
    out_of_fold: Predictions | None,
    detector: NoveltyDetector | None,
) -> None:
    """Evaluate the model of `trainer`. This is the only use of the test split.

    `validation` calibrates the model. `out_of_fold` is scored if there is no test split.
    """
    dataset, split = trainer.dataset, trainer.split
    scored = trainer.predict_images(split.test) if len(split.test) else out_of_fold
    assert scored is not None
    temperature, unlabeled = validation.fit_temperature(), np.setdiff1d(split.unlabeled, split.labeled)

    def tabulate_with_confidence(predictions: Predictions) -> dict[str, np.ndarray]:
        confidence = predictions.compute_confidence(temperature)
        return tabulate_predictions(predictions, dataset) | {"confidence": confidence}

    _store_metrics(result, trainer, scored)
    result.metadata = {
        "scored_on": "test" if len(split.test) else "folds",
        "unlabelled_images": len(unlabeled),
        "execution": trainer.execution,
    }
    result.predictions = tabulate_with_confidence(scored)
    if validation is not scored:
        result.validation_predictions = tabulate_with_confidence(validation)
    if detector is not None:
        result.metadata["false_alarm_rate"] = round(detector.compute_threshold().false_alarm_rate, 4)
        if len(unlabeled) and trainer.config.settings.data not in DATASET_NAMES:
            result.unlabeled_predictions = _tabulate_unlabeled_images(
                trainer, unlabeled, detector, temperature
            )
    result.files[MODEL_FILE] = serialize_model(trainer.optimizer_state.model, dataset, temperature, detector)
