"""Per-class statistics of the Matthew effect, in which strong classes gain and weak classes lose."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.results.metrics import MetricInfo
from analysis.results.runs import CellRuns, count_worst_classes
from analysis.results.study import ArmInfo
from analysis.statistics.intervals import ROUNDING_ERROR, MeanEstimate, estimate_mean
from analysis.statistics.paired_differences import (
    compute_paired_difference,
    count_comparisons,
    find_unpairable_seeds,
)

COLLAPSE_THRESHOLD = 5.0
MIN_SLOPE_CLASSES = 3
_SLOPE = MetricInfo("slope", unit="")

ClassGains = dict[ArmInfo, list[tuple[np.ndarray, np.ndarray]]]
"""For each paired seed: every class's baseline accuracy on the other seeds, and its gain on this one."""


def measure_by_seed(records: CellRuns, measure: Callable[[pd.DataFrame], float]) -> dict[ArmInfo, pd.Series]:
    """Apply `measure` to the classes.parquet of every run, and return its values by arm and seed."""
    values = {
        arm: pd.Series({seed: measure(class_metrics) for seed, class_metrics in runs.items()}).dropna()
        for arm, runs in records.class_metrics.items()
    }
    return {arm: series for arm, series in values.items() if len(series)}


def compute_worst_class_mean(class_metrics: pd.DataFrame) -> float:
    accuracy = np.sort(_get_scored_values(class_metrics, "accuracy"))
    return accuracy[: count_worst_classes(len(accuracy))].mean()


def compare_worst_classes(records: CellRuns, reference_arm: ArmInfo | None) -> dict[ArmInfo, MeanEstimate]:
    """Return every other arm minus `reference_arm` on the mean accuracy of the worst classes.

    Empty with fixed labels, where an interval over seeds alone would be too narrow.
    """
    cell, scores = records.cell, measure_by_seed(records, compute_worst_class_mean)
    if reference_arm is None or reference_arm not in scores or cell.has_fixed_labels:
        return {}
    runs = {arm: cell.finished[arm].assign(worst_classes=values) for arm, values in scores.items()}
    comparison_count = count_comparisons(cell)
    return {
        arm: compute_paired_difference(runs[arm], runs[reference_arm], "worst_classes", comparison_count)
        for arm in runs
        if arm is not reference_arm
    }


def compute_class_deviation(class_metrics: pd.DataFrame) -> float:
    return _get_scored_values(class_metrics, "accuracy").std()


def count_collapsed_classes(class_metrics: pd.DataFrame) -> float:
    return int((_get_scored_values(class_metrics, "accuracy") < COLLAPSE_THRESHOLD).sum())


def compute_imbalance_ratio(class_metrics: pd.DataFrame) -> float:
    """Return the ratio of the highest to the lowest predictions per test image; infinite if one is 0."""
    rates = _get_scored_values(class_metrics, "predicted") / _get_scored_values(class_metrics, "test")
    return rates.max() / rates.min() if rates.min() > 0 else np.inf


def compute_class_gains(records: CellRuns) -> ClassGains:
    baseline = records.cell.baseline
    if baseline not in records.recalls:
        return {}
    gains = {
        arm: _compute_arm_gains(records, arm, baseline) for arm in records.recalls if arm is not baseline
    }
    return {arm: pairs for arm, pairs in gains.items() if pairs}


def estimate_slopes(gains: ClassGains, has_fixed_labels: bool = False) -> dict[ArmInfo, MeanEstimate]:
    """Return the slope of gain on baseline accuracy by arm. It is positive under the Matthew effect."""
    fitted = {
        arm: [np.polyfit(strength, gain, 1)[0] for strength, gain in pairs if strength.std() > ROUNDING_ERROR]
        for arm, pairs in gains.items()
    }
    # With fixed labels all seeds share the sampling error, so an interval over seeds is too narrow.
    if has_fixed_labels:
        fitted = {arm: [np.mean(values)] for arm, values in fitted.items() if values}
    return {
        arm: replace(estimate_mean(values, len(gains)), metric=_SLOPE)
        for arm, values in fitted.items()
        if values
    }


def _compute_arm_gains(
    records: CellRuns, arm: ArmInfo, baseline: ArmInfo
) -> list[tuple[np.ndarray, np.ndarray]]:
    arm_recalls, baseline_recalls = records.recalls[arm].align(
        records.recalls[baseline], join="inner", axis="index"
    )
    if len(baseline_recalls.columns) < 2:
        return []
    unpairable = find_unpairable_seeds(records.cell.finished[arm], records.cell.finished[baseline])
    pairs = []
    for seed in arm_recalls.columns.intersection(baseline_recalls.columns).difference(unpairable):
        # Strength comes from the other seeds. With the same seed, the baseline's noise would enter both
        # variables with opposite signs, and bias the slope downward.
        strength = baseline_recalls.to_numpy()[:, baseline_recalls.columns != seed].mean(axis=1)
        gain = arm_recalls[seed].to_numpy() - baseline_recalls[seed].to_numpy()
        is_known = ~np.isnan(strength + gain)
        if is_known.sum() >= MIN_SLOPE_CLASSES:
            pairs.append((strength[is_known], gain[is_known]))
    return pairs


def _get_scored_values(class_metrics: pd.DataFrame, column: str) -> np.ndarray:
    return class_metrics[column].to_numpy()[class_metrics["test"].to_numpy() > 0]
