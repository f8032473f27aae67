"""The model that a study saved: the arm that validation selected, and its predictions."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.resampling.selection_bias import SelectionBootstrap
from analysis.resampling.weighted_metrics import RECALL_METRICS, can_compute, compute_score
from analysis.results.arm_selection import select_best_index
from analysis.results.files import read_file, read_predictions
from analysis.results.runs import read_class_metrics
from analysis.results.study import ArmInfo, Cell, StudyResults


@dataclass(frozen=True, eq=False)
class SelectedModel:
    cell: Cell
    arm: ArmInfo
    run: str
    """The run's directory, relative to the study's."""

    @property
    def is_refitted(self) -> bool:
        """Whether it was retrained on all labels, and is not one of the arm's seeds."""
        return self.run not in set(self.cell.finished[self.arm]["run"])

    @cached_property
    def expected_score(self) -> float | None:
        """The study's first metric for the selected arm, on images that the selection did not score."""
        return estimate_selected_score(self.cell, list(self.cell.finished), self.arm)

    @cached_property
    def test_score(self) -> float | None:
        """The saved model's test score; None without a test set."""
        return None if self.cell.is_cross_validated else self.read_result(self.cell.study.metric)

    @cached_property
    def scored_run(self) -> Path | None:
        """The model's own run, or the arm's first if that run is unscored or was selected by its score."""
        own_run = [] if self.cell.selects_on_scored_folds else [self.run]
        runs = [*own_run, *self.cell.finished[self.arm]["run"].dropna()]
        directories = (self.cell.study.directory / run for run in runs)
        complete = (
            directory
            for directory in directories
            if (directory / "predictions.parquet").exists() and (directory / "classes.parquet").exists()
        )
        return next(complete, None)

    @property
    def prediction_source(self) -> str:
        """A sentence that names the run and images behind `confusions`."""
        if self.cell.is_cross_validated:
            return f"One seed of {self.arm.mention}: out-of-fold predictions of the labeled images."
        is_own = self.scored_run == self.cell.study.directory / self.run
        return f"{'The saved model' if is_own else f'One seed of {self.arm.mention}'}, on the test images."

    @cached_property
    def class_metrics(self) -> pd.DataFrame:
        """The scored run's classes.parquet; empty without one."""
        class_metrics = self.scored_run and read_class_metrics(self.scored_run)
        return pd.DataFrame(columns=["name", "labelled"]) if class_metrics is None else class_metrics

    @cached_property
    def confusions(self) -> pd.DataFrame:
        """The count `images` of each pair of `label` and `predicted`, in descending order."""
        if (
            self.scored_run is None
            or (rows := read_predictions(self.scored_run / "predictions.parquet")) is None
        ):
            return pd.DataFrame(columns=["label", "predicted", "images"], dtype=int)
        counts = rows.groupby(["label", "predicted"]).size().reset_index(name="images")
        return counts.sort_values("images", ascending=False, kind="stable")

    @property
    def errors(self) -> pd.DataFrame:
        return self.confusions[self.confusions["label"] != self.confusions["predicted"]]

    @cached_property
    def class_outcomes(self) -> pd.DataFrame:
        """`images`, `wrong` and `accuracy` of each class that was scored, weakest first."""
        images, wrong = (rows.groupby("label")["images"].sum() for rows in (self.confusions, self.errors))
        wrong = wrong.reindex(images.index, fill_value=0)
        class_outcomes = pd.DataFrame(
            {"images": images, "wrong": wrong, "accuracy": 100 - 100 * wrong / images}
        )
        return class_outcomes.sort_values(["accuracy", "wrong"], ascending=[True, False])

    def read_held_out_predictions(self) -> pd.DataFrame | None:
        """Return `image`, `group`, `label` and `correct` for images that did not train or select the model.

        With a test set these are its own predictions. Otherwise they are its arm's out-of-fold predictions,
        corrected for the selection of settings and arm on the same labels, so `correct` is fractional.
        """
        cell, arms = self.cell, list(self.cell.finished)
        if not cell.is_cross_validated:
            return read_predictions(cell.study.directory / self.run / "predictions.parquet")
        is_selected = cell.selects_on_scored_folds and len(arms) > 1
        if is_selected and (bootstrap := _create_selection_bootstrap(cell, arms, "accuracy")):
            return bootstrap.score_images().reset_index()
        return pd.concat(by_seed.values()) if (by_seed := cell.read_predictions(self.arm)) else None

    def read_result(self, column: str) -> float | None:
        """Return `column` of the results.csv of the model's own run; None if it has no value."""
        if not (path := self.cell.study.directory / self.run / "results.csv").exists():
            return None
        value = read_file(
            path, lambda path: float(pd.read_csv(path).reindex([0], columns=[column]).iloc[0, 0])
        )
        return None if np.isnan(value) else value

    def get_class_name(self, class_index: int) -> str:
        return str(self.class_metrics["name"].get(class_index, class_index))

    def list_confusions(self, class_index: int) -> list[tuple[str, int]]:
        """Return the classes predicted in error for `class_index` with their counts, in descending order."""
        errors = self.errors[self.errors["label"] == class_index]
        return list(zip(map(self.get_class_name, errors["predicted"]), errors["images"], strict=True))


def select_best_arm(cell: Cell, arms: list[ArmInfo]) -> ArmInfo:
    """Return the arm that the sweep's selection rule picks from `arms`."""
    return arms[int(select_best_index([_get_validation_scores(cell, arm) for arm in arms]))]


def estimate_selected_score(cell: Cell, arms: list[ArmInfo], selected: ArmInfo) -> float | None:
    """Return the first metric of `selected`, corrected for its selection from `arms` on the scored folds.

    Seeds are averaged, so the selection of a seed never enters. None if the correction lacks its inputs.
    """
    metric = cell.study.metric
    mean = cell.compute_means(metric).get(selected)
    if not cell.selects_on_scored_folds or len(arms) == 1 or mean is None:
        return mean
    if (bootstrap := _create_selection_bootstrap(cell, arms, metric)) is None:
        return None
    if metric in RECALL_METRICS:
        score = compute_score(bootstrap.score_images(), metric)
    else:
        offsets = [cell.tuning_offsets.get(arm, {}).get(metric, 0) for arm in arms]
        score = mean - bootstrap.estimate_bias(metric, arms.index(selected), offsets)
    return float(np.clip(score, 0, 100))


def _create_selection_bootstrap(cell: Cell, arms: list[ArmInfo], metric: str) -> SelectionBootstrap | None:
    """Return the bootstrap of the selection from `arms`; None if it or `metric` lacks predictions."""
    objective = cell.study.objective
    if not all(predictions := [cell.read_predictions(arm) for arm in arms]):
        return None
    candidates = [pd.concat(by_seed.values()) for by_seed in predictions]
    if not all(can_compute(rows, name) for rows in candidates for name in (metric, objective)):
        return None
    # NaN for a failed seed, which lowers its arm's mean in every bootstrap sample.
    direction = cell.study.get_metric_info(objective).direction
    seed_factors = [np.where(_get_validation_scores(cell, arm).isna(), np.nan, direction) for arm in arms]

    def select_arms(scores: np.ndarray) -> np.ndarray:
        return select_best_index([scores[:, [index]] * factors for index, factors in enumerate(seed_factors)])

    return SelectionBootstrap(candidates, objective, select_arms)


def _get_validation_scores(cell: Cell, arm: ArmInfo) -> pd.Series:
    """Return the arm's validation scores by seed, with NaN for a failed run."""
    runs = cell.results[arm].reindex(columns=["status", "validation_score"])
    return runs["validation_score"].where(runs["status"] == "ok")


def find_selected_model(study: StudyResults) -> SelectedModel | None:
    """Return the model that the manifest names; None until a sweep has ended."""
    saved = study.manifest.get("model") or {}
    for cell in study.cells:
        if cell.name == saved.get("cell") and (arm := cell.find_finished_arm(saved["arm"])):
            return SelectedModel(cell, arm, saved["run"])
    return None
