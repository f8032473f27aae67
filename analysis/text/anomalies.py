"""Anomaly checks on a single run, shared by the report and `train`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from analysis.results.runs import RunRecord
from analysis.statistics import matthew_effect

MIN_ACCURACY_DROP = 5.0
MIN_STANDARD_ERRORS = 3
MAJORITY_FRACTION = 0.9
MIN_PSEUDO_LABEL_QUANTITY = 1.0


def detect_run_anomalies(run: RunRecord, validation_curve: str, validation_image_count: float) -> list[str]:
    """Return a sentence for each anomaly of `run`, with a `{}` field for the runs that show it."""
    curves, class_metrics = run.curves, run.class_metrics
    checks = {
        "Validation accuracy peaked and then fell in {}. Scores are of the final model, not of the peak.": (
            validation_curve in curves
            and _has_fallen_from_peak(curves[validation_curve].dropna().to_numpy(), validation_image_count)
        ),
        "Predictions collapsed onto a few classes in {}.": (
            class_metrics is not None
            and _has_collapsed(class_metrics["predicted"].to_numpy(), class_metrics["test"].to_numpy())
        ),
        f"A class ended under {matthew_effect.COLLAPSE_THRESHOLD:.0f}% accuracy in {{}}.": (
            class_metrics is not None and matthew_effect.count_collapsed_classes(class_metrics) > 0
        ),
        "The unlabeled images went unused in {}: "
        f"under {MIN_PSEUDO_LABEL_QUANTITY:.0f}% ever got a pseudo-label.": (
            "pseudo.quantity" in curves and curves["pseudo.quantity"].max() < MIN_PSEUDO_LABEL_QUANTITY
        ),
    }
    return [sentence for sentence, is_detected in checks.items() if is_detected]


def count_reachable_images(settings: Mapping[str, Any], unlabeled_count: int) -> int:
    """Return the maximum number of distinct unlabeled images that one run can sample."""
    return int(min(unlabeled_count, settings.get("steps", 1) * settings.get("unlabelled_batch", math.inf)))


def describe_unreached_images(reachable_count: int, unlabeled_count: int, runs: str) -> str:
    return (
        f"The batches of {runs} hold at most {reachable_count:,} of the {unlabeled_count:,} unlabeled "
        f"images. To use more, raise steps × unlabelled_batch above {unlabeled_count:,} with --set."
    )


def _has_fallen_from_peak(scores: np.ndarray, image_count: float) -> bool:
    """Whether the last score is below the peak by more than the sampling error of `image_count` images."""
    if not len(scores):
        return False
    standard_error = math.sqrt(max(0, scores[-1] * (100 - scores[-1])) / max(1, image_count))
    return scores.max() - scores[-1] > max(MIN_ACCURACY_DROP, MIN_STANDARD_ERRORS * standard_error)


def _has_collapsed(predicted_counts: np.ndarray, scored_counts: np.ndarray) -> bool:
    """Whether predictions cover one class only, or at most half as many classes as the labels do."""

    def count_majority_classes(counts: np.ndarray) -> int:
        return (np.sort(counts)[::-1].cumsum() < MAJORITY_FRACTION * counts.sum()).sum() + 1

    predicts_one_class = bool(np.count_nonzero(predicted_counts) == 1 < np.count_nonzero(scored_counts))
    return predicts_one_class or (
        2 * count_majority_classes(predicted_counts) <= count_majority_classes(scored_counts)
    )
