"""The built-in metrics under many weightings of the scored images at once, as resampling needs them.

Images are assigned to blocks, and a weighting gives each block a count: 0 or 1 in the jackknife, and the
number of draws in the bootstrap. All scores are in percent, over the classes that have a positive weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

MAX_BLOCKS = 400
"""Above this number of groups, they are assigned to this many blocks, which are resampled whole."""
CALIBRATION_BIN_COUNT = 15


@dataclass(frozen=True, eq=False)
class _WeightedPredictions:
    rows: pd.DataFrame
    blocks: np.ndarray
    """The block of each row."""
    weights: np.ndarray
    """Shape (samples, blocks)."""

    @cached_property
    def labels(self) -> np.ndarray:
        return self.rows["label"].to_numpy().astype(int)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return np.stack(self.rows["probabilities"].tolist())

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """Shape (samples, classes), with NaN for a class of no weight."""
        sizes = self.sum_by_key(self.labels)
        return np.where(sizes > 0, sizes, np.nan)

    @cached_property
    def correct_counts(self) -> np.ndarray:
        return self.sum_by_key(self.labels, self.rows["correct"].to_numpy())

    @property
    def recalls(self) -> np.ndarray:
        return 100 * self.correct_counts / self.class_sizes

    def sum_by_key(self, keys: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted sum of `values`, or count of rows, for each key: shape (samples, keys)."""
        block_count, key_count = self.weights.shape[1], keys.max() + 1
        sums = np.bincount(self.blocks * key_count + keys, values, block_count * key_count)
        return self.weights @ sums.reshape(block_count, key_count)

    def divide_by_size(self, sums: np.ndarray) -> np.ndarray:
        """Return `sums` of shape (samples, keys) as a percentage of each sample's total weight."""
        return 100 * sums.sum(axis=1) / np.nansum(self.class_sizes, axis=1)


def _average_classes(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=1) / np.count_nonzero(~np.isnan(values), axis=1)


def _compute_geometric_mean(scored: _WeightedPredictions) -> np.ndarray:
    recalls = scored.recalls
    floor = 1 / np.count_nonzero(~np.isnan(recalls), axis=1, keepdims=True)  # replaces 0, as in training
    return np.exp(_average_classes(np.log(np.where(recalls <= 0, floor, recalls))))


def _compute_macro_f1(scored: _WeightedPredictions) -> np.ndarray:
    num_classes, predicted = scored.labels.max() + 1, scored.rows["predicted"].to_numpy().astype(int)
    counts = scored.sum_by_key(predicted)[:, :num_classes]
    counts = np.pad(counts, [(0, 0), (0, num_classes - counts.shape[1])])
    true_positives = scored.sum_by_key(scored.labels, scored.labels == predicted)
    return _average_classes(200 * true_positives / (scored.class_sizes + counts))


def _compute_top5_accuracy(scored: _WeightedPredictions) -> np.ndarray:
    top_classes = scored.probabilities.argsort(axis=1, kind="stable")[:, -5:]
    is_hit = (top_classes == scored.labels[:, None]).any(axis=1)
    return scored.divide_by_size(scored.sum_by_key(scored.labels, is_hit))


def _compute_calibration_error(scored: _WeightedPredictions) -> np.ndarray:
    confidence = scored.probabilities.max(axis=1).astype(float)
    bins = np.ceil(confidence * CALIBRATION_BIN_COUNT).astype(int)
    is_correct = scored.labels == scored.rows["predicted"].to_numpy()
    return scored.divide_by_size(np.abs(scored.sum_by_key(bins, is_correct - confidence)))


def _compute_auroc(scored: _WeightedPredictions) -> np.ndarray:
    """Return the mean over classes of the weighted Mann-Whitney statistic, one class against the rest."""
    sizes, block_count = scored.class_sizes, scored.weights.shape[1]
    wins = np.zeros_like(sizes)
    for label in np.unique(scored.labels):
        scores, is_positive = scored.probabilities[:, label], scored.labels == label
        order = scores[is_positive].argsort()
        positive_scores, positive_blocks = scores[is_positive][order], scored.blocks[is_positive][order]
        # (positives, blocks): how many negatives of the block score below the positive. A tie counts half.
        below = np.zeros((len(order) + 1, block_count))
        for side in ("left", "right"):
            first_above = np.searchsorted(positive_scores, scores[~is_positive], side)
            np.add.at(below, (first_above, scored.blocks[~is_positive]), 0.5)
        by_positive = scored.weights @ below.cumsum(axis=0)[:-1].T
        wins[:, label] = (by_positive * scored.weights[:, positive_blocks]).sum(axis=1)
    return _average_classes(100 * wins / (sizes * (np.nansum(sizes, axis=1, keepdims=True) - sizes)))


_Scorer = Callable[[_WeightedPredictions], np.ndarray]

RECALL_METRICS: dict[str, _Scorer] = {
    "accuracy": lambda scored: scored.divide_by_size(scored.correct_counts),
    "balanced_accuracy": lambda scored: _average_classes(scored.recalls),
    "geometric_mean": _compute_geometric_mean,
    "worst_class_accuracy": lambda scored: np.fmin.reduce(scored.recalls, axis=1),
}
"""Metrics of the columns `label` and `correct` alone, where `correct` may be fractional."""
PROBABILITY_METRICS: dict[str, _Scorer] = {
    "top5_accuracy": _compute_top5_accuracy,
    "auroc": _compute_auroc,
    "calibration_error": _compute_calibration_error,
}
METRICS = RECALL_METRICS | {"macro_f1": _compute_macro_f1} | PROBABILITY_METRICS


def can_compute(predictions: pd.DataFrame, metric: str) -> bool:
    """Whether `metric` is built in, and `predictions` has the columns that it needs."""
    if metric in PROBABILITY_METRICS:
        return "probabilities" in predictions and bool(predictions["probabilities"].notna().all())
    return metric in METRICS


def assign_blocks(groups: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each image's block, and the number of blocks. A group is never split between blocks."""
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    block_count = min(len(unique_groups), MAX_BLOCKS)
    # Shuffled, because groups in class order would give blocks with too little variance.
    return np.random.default_rng(0).permutation(len(unique_groups))[group_indices] % block_count, block_count


def compute_weighted_scores(
    predictions: pd.DataFrame, metric: str, blocks: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return `metric` for each row of `weights`, of shape (samples, blocks); NaN where it is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return METRICS[metric](_WeightedPredictions(predictions, blocks, weights.astype(float)))


def compute_score(predictions: pd.DataFrame, metric: str) -> float:
    """Return `metric` with every row of `predictions` counted once."""
    blocks = np.zeros(len(predictions), dtype=int)
    return float(compute_weighted_scores(predictions, metric, blocks, np.ones((1, 1)))[0])
