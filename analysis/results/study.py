"""A study's results, divided into its arms and the cells of its axes."""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.resampling import jackknife
from analysis.resampling.selection_bias import TuningBias
from analysis.resampling.weighted_metrics import (
    METRICS,
    PROBABILITY_METRICS,
    RECALL_METRICS,
    can_compute,
    compute_score,
)
from analysis.results.files import read_predictions, read_yaml
from analysis.results.metrics import DEFAULT_OBJECTIVE, MetricInfo, describe_metric

DEFAULT_METRICS = ["accuracy", "worst_class_accuracy"]
MAX_RESAMPLED_SEEDS = 10
"""The limit on seeds in the jackknife. Using fewer seeds than exist only widens the interval."""


@dataclass(frozen=True, eq=False)
class ArmInfo:
    name: str
    label: str
    method: str | None
    ticks: frozenset[str]
    published: dict[str, float]
    style_index: int | None
    """Its index in the palette; None for the baseline, which is gray."""

    @property
    def mention(self) -> str:
        """The label for use in a sentence: quoted if it contains a comma."""
        return f"“{self.label}”" if "," in self.label else self.label


@dataclass(frozen=True, eq=False)
class StudyResults:
    directory: Path
    plan: dict[str, Any]
    """The content of study.yaml."""
    manifest: dict[str, Any]
    results: pd.DataFrame
    trials: pd.DataFrame

    @property
    def title(self) -> str:
        return self.plan.get("title") or self.plan["name"]

    @property
    def report(self) -> dict[str, Any]:
        return self.plan.get("report", {})

    @property
    def metrics(self) -> list[str]:
        return self.report.get("metrics", DEFAULT_METRICS)

    @property
    def metric(self) -> str:
        """The metric on which arms are compared."""
        return self.metrics[0]

    @property
    def objective(self) -> str:
        """The metric of `validation_score`, which holds its negative if lower is better."""
        return self.plan.get("settings", {}).get("objective", DEFAULT_OBJECTIVE)

    def get_metric_info(self, column: str | None = None) -> MetricInfo:
        """Return the name, unit and direction of `column`, or else of the compared metric."""
        return describe_metric(column or self.metric, self.manifest.get("metrics", {}))

    @cached_property
    def score_source(self) -> str:
        """The adjective for the study's scores: "test" or "cross-validated"."""
        names = {"test": "test", "folds": "cross-validated"}
        sources = set(self.results.get("scored_on", []))
        return " or ".join(name for source, name in names.items() if source in sources) or "test"

    @property
    def score_name(self) -> str:
        """The name of the compared score, such as "test accuracy"."""
        return f"{self.score_source} {self.get_metric_info().label}"

    @property
    def axes(self) -> dict[str, dict[str, dict[str, Any]]]:
        return self.plan.get("axes", {})

    @property
    def override_sections(self) -> list[dict[str, Any]]:
        """The settings that study.yaml gives to each axis value and to each arm."""
        by_value = [settings for values in self.axes.values() for settings in values.values()]
        return [*by_value, *(arm.get("settings", {}) for arm in self.plan["arms"].values())]

    @cached_property
    def arms(self) -> dict[str, ArmInfo]:
        """The arms in the study's order, followed by any that only results.csv names."""
        plans = {name: self.plan["arms"].get(name, {}) for name in [*self.plan["arms"], *self.results["arm"]]}
        labels = {name: plan.get("label") or name for name, plan in plans.items()}
        label_counts = Counter(labels.values())
        style_indices = itertools.count()
        return {
            name: ArmInfo(
                name=name,
                label=labels[name] if label_counts[labels[name]] == 1 else f"{labels[name]} ({name})",
                method=plan.get("method"),
                ticks=frozenset(plan.get("ticks", [])),
                published=plan.get("published", {}),
                style_index=None if name == self.report.get("baseline") else next(style_indices),
            )
            for name, plan in plans.items()
        }

    @cached_property
    def cells(self) -> list["Cell"]:
        values = [dict.fromkeys([*planned, *self.results[axis]]) for axis, planned in self.axes.items()]
        return [Cell(self, dict(zip(self.axes, point, strict=True))) for point in itertools.product(*values)]


@dataclass(frozen=True, eq=False)
class Cell:
    """One combination of the axes' values. A study without axes has one cell, with no name."""

    study: StudyResults
    values: dict[str, str]
    _replicates: dict[tuple[ArmInfo, str], pd.DataFrame] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        return "/".join(f"{axis}={value}" for axis, value in self.values.items())

    @property
    def title(self) -> str:
        return ", ".join(f"{axis} = {value}" for axis, value in self.values.items())

    @cached_property
    def results(self) -> dict[ArmInfo, pd.DataFrame]:
        """Every final run of each arm, indexed by seed."""
        return self._group_by_arm(self.study.results.set_index("seed").sort_index())

    @cached_property
    def trials(self) -> dict[ArmInfo, pd.DataFrame]:
        return self._group_by_arm(self.study.trials.sort_values("trial"))

    @cached_property
    def finished(self) -> dict[ArmInfo, pd.DataFrame]:
        """The runs whose status is ok, for the arms that have any. Scores exclude any tuning bias."""
        finished = {arm: runs[runs["status"] == "ok"] for arm, runs in self.results.items()}
        return {arm: self._subtract_tuning_bias(arm, runs) for arm, runs in finished.items() if len(runs)}

    @cached_property
    def failed(self) -> dict[ArmInfo, pd.DataFrame]:
        failed = {arm: runs[runs["status"] != "ok"] for arm, runs in self.results.items()}
        return {arm: runs for arm, runs in failed.items() if len(runs)}

    @property
    def baseline(self) -> ArmInfo | None:
        return self.find_finished_arm(self.study.report.get("baseline"))

    @property
    def reference(self) -> ArmInfo | None:
        named = self.find_finished_arm(self.study.report.get("reference"))
        return named or next(iter(self.finished), None)

    def get_scores(self, column: str) -> dict[ArmInfo, pd.Series]:
        """Return `column` of results.csv by seed, for the arms that have a value in it."""
        scores = {arm: runs[column].dropna() for arm, runs in self.finished.items() if column in runs}
        return {arm: values for arm, values in scores.items() if len(values)}

    def compute_means(self, column: str) -> dict[ArmInfo, float]:
        return {arm: values.mean() for arm, values in self.get_scores(column).items()}

    def rank_arms(self) -> list[ArmInfo]:
        """Return the arms that have a score on the compared metric, best mean first."""
        means, direction = self.compute_means(self.study.metric), self.study.get_metric_info().direction
        return sorted(means, key=lambda arm: -direction * means[arm])

    @cached_property
    def settings(self) -> dict[ArmInfo, dict[str, Any]]:
        """The settings that each arm's final runs stored, tuned values included.

        If no run has stored any, every arm has those of study.yaml that no axis or arm overrides.
        """
        stored = {}
        for arm, runs in self.results.items():
            paths = (self.study.directory / run / "config.yaml" for run in runs["run"].dropna())
            if path := next(filter(Path.exists, paths), None):
                stored[arm] = read_yaml(path, "settings")
        overridden = set().union(*self.study.override_sections)
        shared = {k: v for k, v in self.study.plan.get("settings", {}).items() if k not in overridden}
        return stored or dict.fromkeys(self.study.arms.values(), shared)

    @cached_property
    def has_fixed_labels(self) -> bool:
        """Whether all seeds have the same labeled images, and so do not vary the data."""
        return all(
            settings.get("labels_per_class") == "all" and not settings.get("labels")
            for settings in self.settings.values()
        )

    @cached_property
    def is_cross_validated(self) -> bool:
        return any("folds" in set(runs.get("scored_on", [])) for runs in self.results.values())

    @cached_property
    def selects_on_scored_folds(self) -> bool:
        """Whether the labels that give the scores also select the settings and the arm."""
        validation_sizes = [settings.get("validation_per_class") for settings in self.settings.values()]
        return self.is_cross_validated and 0 in validation_sizes

    def is_tuned_on_scored_folds(self, arm: ArmInfo) -> bool:
        """Whether the arm's settings were chosen from several trials, on the labels that score it."""
        if not self.selects_on_scored_folds or (trials := self.trials.get(arm)) is None:
            return False
        return trials["chosen"].any() and (trials["status"] == "ok").sum() > 1

    @cached_property
    def tuning_offsets(self) -> dict[ArmInfo, dict[str, float]]:
        """The tuning bias that `finished` excludes, by arm and metric."""
        offsets = {}
        for arm, bias in self._tuning_biases.items():
            corrected = pd.concat(self.read_predictions(arm).values())
            offsets[arm] = {
                metric: compute_score(bias.finals, metric) - compute_score(corrected, metric)
                for metric in RECALL_METRICS
            } | {
                metric: bias.estimate_for_metric(metric)
                for metric in self.study.metrics
                if metric not in RECALL_METRICS and all(can_compute(rows, metric) for rows in bias.trials)
            }
        return offsets

    def find_biased_arms(self, metric: str | None = None) -> list[ArmInfo]:
        """Return the arms whose `metric`, or else compared score, has a tuning bias that is not corrected."""
        return [
            arm
            for arm in self.finished
            if self.is_tuned_on_scored_folds(arm)
            and (metric or self.study.metric) not in self.tuning_offsets.get(arm, {})
        ]

    def read_predictions(self, arm: ArmInfo, max_seeds: int | None = None) -> dict[int, pd.DataFrame]:
        """Return the predictions of the arm's finished runs by seed. `correct` excludes any tuning bias."""
        predictions = self._read_final_predictions(arm, max_seeds)
        if bias := self._tuning_biases.get(arm):
            for rows in predictions.values():
                rows["correct"] -= rows["image"].map(bias.by_image).fillna(0)
        return predictions

    def compute_replicates(self, arm: ArmInfo, metric: str) -> pd.DataFrame:
        """Return jackknife replicates of shape (blocks, seeds); empty unless the labels are fixed."""
        if not self.has_fixed_labels or metric not in METRICS:
            return pd.DataFrame()
        if (arm, metric) not in self._replicates:
            self._replicates[arm, metric] = pd.DataFrame(
                {
                    seed: pd.Series(jackknife.compute_replicates(rows, metric))
                    for seed, rows in self.read_predictions(arm, MAX_RESAMPLED_SEEDS).items()
                    if can_compute(rows, metric)
                }
            )
        return self._replicates[arm, metric]

    @cached_property
    def labels_only_arms(self) -> list[ArmInfo]:
        """The finished arms that have the method of `report.baseline`."""
        baseline = self.study.arms.get(self.study.report.get("baseline", ""))
        return [arm for arm in self.finished if baseline and arm.method == baseline.method]

    def matches_heading(self, heading: str) -> bool:
        """Whether all axis values named in `heading`, such as `moco, cifar100`, are this cell's."""
        named = set(heading.split(", ")) & {value for values in self.study.axes.values() for value in values}
        return named <= set(self.values.values())

    def get_search_ranges(self, arm: ArmInfo) -> dict[str, dict[str, Any]]:
        """Return the range of each setting that the arm searched."""
        search_name = f"{arm.name}/{self.name}" if self.name else arm.name
        return self.study.manifest.get("searched", {}).get(search_name, {})

    @property
    def unfinished_searches(self) -> list[ArmInfo]:
        """The arms whose final runs predate an increase of the trial budget."""
        return [
            arm
            for arm in self.finished
            if self.get_search_ranges(arm) and len(self.trials.get(arm, [])) < self.study.plan["trials"]
        ]

    def find_finished_arm(self, name: str | None) -> ArmInfo | None:
        return next((arm for arm in self.finished if arm.name == name), None)

    @cached_property
    def _tuning_biases(self) -> dict[ArmInfo, TuningBias]:
        """For the arms that were tuned on the scored folds, and have the predictions to estimate it."""
        biases, objective = {}, self.study.objective
        for arm in filter(self.is_tuned_on_scored_folds, self.results):
            completed = self.trials[arm][self.trials[arm]["status"] == "ok"]
            directory = self.study.directory / "trials" / arm.name / self.name
            tables = [
                self._read_prediction_file(directory / f"{trial}.parquet") for trial in completed["trial"]
            ]
            usable = [rows for rows in tables if rows is not None and can_compute(rows, objective)]
            if len(usable) == len(tables) and (finals := self._read_final_predictions(arm)):
                direction = self.study.get_metric_info(objective).direction
                biases[arm] = TuningBias(
                    usable, completed["chosen"].argmax(), pd.concat(finals.values()), objective, direction
                )
        return biases

    def _subtract_tuning_bias(self, arm: ArmInfo, runs: pd.DataFrame) -> pd.DataFrame:
        """Shift every seed's scores by the same amount, so that their standard deviation is kept."""
        offsets = self.tuning_offsets.get(arm, {})
        shifted = {name: (runs[name] - offsets[name]).clip(0, 100) for name in offsets if name in runs}
        return runs.assign(**shifted) if shifted else runs

    def _read_final_predictions(self, arm: ArmInfo, max_seeds: int | None = None) -> dict[int, pd.DataFrame]:
        runs = self.results[arm]
        return {
            seed: rows
            for seed, run in runs.loc[runs["status"] == "ok", "run"].dropna().iloc[:max_seeds].items()
            if (rows := self._read_prediction_file(self.study.directory / run / "predictions.parquet"))
            is not None
        }

    def _read_prediction_file(self, path: Path) -> pd.DataFrame | None:
        needs_probabilities = PROBABILITY_METRICS.keys() & {*self.study.metrics, self.study.objective}
        return read_predictions(path, with_probabilities=bool(needs_probabilities))

    def _group_by_arm(self, rows: pd.DataFrame) -> dict[ArmInfo, pd.DataFrame]:
        for axis, value in self.values.items():
            rows = rows[rows[axis] == value]
        groups = dict(list(rows.groupby("arm")))
        return {arm: groups[name] for name, arm in self.study.arms.items() if name in groups}
