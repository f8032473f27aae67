"""The records of finished runs, aggregated while reading so that thousands fit in memory."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.results.files import read_file, read_parquet
from analysis.results.study import ArmInfo, Cell

WORST_FRACTION = 0.2
SCALAR_CLASS_INDEX = -1

# Curves derived here from the per-class curves.
WORST_RECALL = "worst_classes.recall"
WORST_QUANTITY = "worst_classes.quantity"
WORST_QUALITY = "worst_classes.quality"


@dataclass(frozen=True, eq=False)
class RunRecord:
    class_metrics: pd.DataFrame | None
    """classes.parquet, indexed by class."""
    curves: pd.DataFrame
    """One row per step and one column per curve. A per-class curve appears as its mean over classes."""
    last_by_class: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class CellRuns:
    """The finished runs of one cell."""

    cell: Cell

    @cached_property
    def runs(self) -> dict[ArmInfo, dict[int, RunRecord]]:
        return {
            arm: {
                seed: read_run(self.cell.study.directory / run) for seed, run in rows["run"].dropna().items()
            }
            for arm, rows in self.cell.finished.items()
        }

    @cached_property
    def class_metrics(self) -> dict[ArmInfo, dict[int, pd.DataFrame]]:
        class_metrics = {
            arm: {seed: run.class_metrics for seed, run in runs.items() if run.class_metrics is not None}
            for arm, runs in self.runs.items()
        }
        return {arm: by_seed for arm, by_seed in class_metrics.items() if by_seed}

    @cached_property
    def recalls(self) -> dict[ArmInfo, pd.DataFrame]:
        """Accuracy with one row per scored class and one column per seed."""
        return {
            arm: pd.DataFrame({seed: rows["accuracy"] for seed, rows in by_seed.items()}).dropna(how="all")
            for arm, by_seed in self.class_metrics.items()
        }

    @cached_property
    def class_names(self) -> dict[int, str]:
        first_runs = [next(iter(by_seed.values())) for by_seed in self.class_metrics.values()]
        return {
            class_index: name for rows in first_runs for class_index, name in rows["name"].fillna("").items()
        }

    @cached_property
    def mean_curves(self) -> dict[ArmInfo, pd.DataFrame]:
        return {
            arm: pd.concat([run.curves for run in runs.values()]).groupby(level=0).mean()
            for arm, runs in self.runs.items()
            if runs
        }

    @cached_property
    def curve_names(self) -> set[str]:
        return {curve for curves in self.mean_curves.values() for curve in curves}


def count_worst_classes(num_classes: int) -> int:
    """Return the number of classes that count as the worst: 2 of 10, 20 of 100."""
    return max(1, round(WORST_FRACTION * num_classes))


def select_validation_curve(records: CellRuns) -> str:
    """Return the name of the compared metric's validation curve if it was logged, else accuracy's."""
    curve = f"validation.{records.cell.study.metric}"
    return curve if curve in records.curve_names else "validation.accuracy"


def read_class_metrics(directory: Path) -> pd.DataFrame | None:
    columns = ["class", "name", "labelled", "unlabelled", "test", "accuracy", "predicted"]
    if not (path := directory / "classes.parquet").exists():
        return None
    rows = read_parquet(path, columns)
    values = {name: rows[name].to_numpy() for name in columns}
    return pd.DataFrame(values, index=values.pop("class"), copy=False)


def read_class_counts(cell: Cell, column: str) -> list[np.ndarray]:
    """Return `column` of classes.parquet from each arm's first run."""
    runs = [run for runs in cell.finished.values() for run in runs["run"].dropna()[:1]]
    paths = [cell.study.directory / run / "classes.parquet" for run in runs]
    return [read_parquet(path, [column])[column].to_numpy() for path in paths if path.exists()]


def read_run(directory: Path) -> RunRecord:
    class_metrics = read_class_metrics(directory)
    if not (path := directory / "curves.parquet").exists():
        return RunRecord(class_metrics, pd.DataFrame(), {})
    steps, scalars, by_class = read_file(path, _read_curves)
    class_means = {name: _compute_weighted_mean(values, 1.0) for name, values in by_class.items()}
    curves = class_means | scalars | _compute_worst_class_curves(by_class, class_metrics)
    last_by_class = {
        name: values[~np.isnan(class_means[name])][-1].copy()
        for name, values in by_class.items()
        if not np.isnan(class_means[name]).all()
    }
    values = np.array(list(curves.values())).reshape(len(curves), len(steps)).T
    return RunRecord(class_metrics, pd.DataFrame(values, steps, list(curves)), last_by_class)


def _read_curves(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return the steps, the scalar curves (steps,) and the per-class curves (steps, classes)."""
    rows = read_parquet(path, ["step", "curve", "class", "value"], read_dictionary=["curve"])
    if not len(rows):
        return np.array([], dtype=int), {}, {}
    # In numpy, because a pandas pivot of every run would take most of the report's time.
    step_indices, steps = pd.factorize(rows["step"].to_numpy(), sort=True)
    curve = rows["curve"].combine_chunks()
    names, codes = curve.dictionary.to_pylist(), curve.indices.to_numpy()
    columns = rows["class"].to_numpy() - SCALAR_CLASS_INDEX
    values = np.full((len(names), len(steps), columns.max() + 1), np.nan)
    values[codes, step_indices, columns] = rows["value"].to_numpy()
    values[np.isinf(values)] = np.nan
    per_class = np.bincount(codes, weights=columns, minlength=len(values)) > 0
    curves = list(zip(names, values, per_class, strict=True))
    return (
        steps,
        {name: curve[:, 0] for name, curve, has_classes in curves if not has_classes},
        {name: curve[:, 1:] for name, curve, has_classes in curves if has_classes},
    )


def _compute_worst_class_curves(
    by_class: dict[str, np.ndarray], class_metrics: pd.DataFrame | None
) -> dict[str, np.ndarray]:
    """Return recall and pseudo-label curves of the classes with the lowest recall at each step."""
    if (recall := by_class.get("validation.recall")) is None:
        return {}
    measured = ~np.isnan(recall)
    ranks = recall.argsort(axis=1, kind="stable").argsort(axis=1)  # NaN sorts last.
    worst = measured & (ranks < count_worst_classes(int(measured.any(axis=0).sum())))
    curves = {WORST_RECALL: _compute_weighted_mean(recall, worst)}
    if (quantity := by_class.get("pseudo.class_quantity")) is None:
        return curves
    unlabeled_weights = worst.astype(float)
    if class_metrics is not None and len(class_metrics) == recall.shape[1]:
        unlabeled_weights *= class_metrics["unlabelled"].to_numpy()
    curves[WORST_QUANTITY] = _compute_weighted_mean(quantity, unlabeled_weights)
    if (quality := by_class.get("pseudo.class_quality")) is not None:
        curves[WORST_QUALITY] = _compute_weighted_mean(quality, unlabeled_weights * quantity)
    return curves


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
    """Return the weighted mean over the classes that are not NaN; NaN at a step where all are."""
    weights = np.where(np.isnan(values * weights), 0, weights)
    with np.errstate(invalid="ignore"):
        return np.nansum(values * weights, axis=1) / weights.sum(axis=1)
