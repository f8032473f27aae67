"""Each arm's search history, rebuilt from trials.csv and the ranges in the manifest."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from analysis.results.metrics import MetricInfo
from analysis.results.study import ArmInfo, Cell

MIN_RELIABLE_TRIALS = 20
MIN_IMPORTANCE_TRIALS = 4
# A quarter of 20 trials is the five that Optuna asks for.
TOP_FRACTION = 0.25
BOUND_TOLERANCE = 0.05
BOUND_TRIAL_COUNT = 3
BOUND_REGION = 0.25


@dataclass(frozen=True, eq=False)
class SearchHistory:
    trials: pd.DataFrame
    ranges: dict[str, dict[str, Any]]
    objective: MetricInfo = MetricInfo()  # noqa: RUF009 (it is frozen)
    """The trials' `validation_score` is its value multiplied by its direction."""

    @cached_property
    def values(self) -> dict[str, list[Any]]:
        """Each setting's value in each trial; None where it has none."""
        return {
            setting: [_restore_value(value, search_range) for value in self.trials[setting].tolist()]
            for setting, search_range in self.ranges.items()
            if setting in self.trials
        }

    @cached_property
    def chosen(self) -> dict[str, Any]:
        """The chosen trial's values; empty until the search has ended."""
        rows = self.trials["chosen"].to_numpy().nonzero()[0][:1]
        return {
            name: values[row]
            for row in rows
            for name, values in self.values.items()
            if values[row] is not None
        }

    @property
    def completed_scores(self) -> pd.Series:
        """The validation score of each trial; NaN for one that was pruned or failed."""
        return self.trials["validation_score"].where(self.trials["status"] == "ok").astype(float)

    def find_chosen_bounds(self) -> dict[str, str]:
        """Return "low" or "high" for each chosen setting that lies at that end of its range."""
        positions = {
            setting: _normalize_value(value, self.ranges[setting]) for setting, value in self.chosen.items()
        }
        return {
            setting: "low" if position < 0.5 else "high"
            for setting, position in positions.items()
            if position is not None and min(position, 1 - position) <= BOUND_TOLERANCE
        }

    def find_binding_bounds(self) -> dict[str, tuple[str, float]]:
        """Return the end and its value for each range that the trials give a reason to extend.

        The chosen value is at that end and is not the default, and the best trials, but not all, lie near
        it. 0 and 1 are left out, as they are the limits of most settings that reach them.
        """
        best_rows = self.completed_scores.reset_index(drop=True).dropna().nlargest(BOUND_TRIAL_COUNT).index
        bounds = {}
        for setting, end in self.find_chosen_bounds().items():
            search_range, values = self.ranges[setting], self.values[setting]
            bound = {"low": min, "high": max}[end](
                search_range.get("choices") or (search_range["low"], search_range["high"])
            )
            positions = [None if value is None else _normalize_value(value, search_range) for value in values]
            is_near = [p is not None and abs(p - (end == "high")) <= BOUND_REGION for p in positions]
            has_evidence = sum(is_near[row] for row in best_rows) == BOUND_TRIAL_COUNT and not all(is_near)
            if has_evidence and self.chosen[setting] != values[0] and bound not in (0, 1):
                bounds[setting] = end, bound
        return bounds

    def compute_importances(self) -> dict[str, float]:
        """Return PED-ANOVA importances that sum to 1; empty if the trials are insufficient."""
        settings = {name: values for name, values in self.values.items() if None not in values}
        scores = self._rank_trials()
        if len(settings) < 2 or len(scores) < MIN_IMPORTANCE_TRIALS or scores.nunique() < 2:
            return {}
        distributions = {
            name: _create_distribution(self.ranges[name], values) for name, values in settings.items()
        }
        study = _create_silent_study()
        study.add_trials(
            optuna.trial.create_trial(
                params={name: values[row] for name, values in settings.items()},
                distributions=distributions,
                value=score,
            )
            for row, score in enumerate(scores)
        )
        with warnings.catch_warnings(action="ignore"):  # about few trials or ties
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=TOP_FRACTION)
            raw = optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)
        total = sum(raw.values())
        return {name: importance / total for name, importance in raw.items()} if total > 0 else {}

    def _rank_trials(self) -> pd.Series:
        """Return ranks, worst first: failed, then pruned by steps and score, then completed by score.

        PED-ANOVA needs only the order, and leaving out the trials that stopped would hide the bad regions.
        """
        status = self.trials["status"]
        progress = self.trials["steps"].where(status == "pruned", -math.inf).mask(status == "ok", math.inf)
        score = self.trials["validation_score"].where(status.isin(["ok", "pruned"]))
        keys = pd.DataFrame({"progress": progress, "score": score}).fillna(-math.inf)
        return keys.groupby(["progress", "score"]).ngroup()


def create_search_histories(cell: Cell) -> dict[ArmInfo, SearchHistory]:
    objective = cell.study.get_metric_info(cell.study.objective)
    return {
        arm: SearchHistory(trials, cell.get_search_ranges(arm), objective)
        for arm, trials in cell.trials.items()
    }


def get_objective(searches: dict[ArmInfo, SearchHistory]) -> MetricInfo:
    """Return the objective, which all arms share."""
    return next((search.objective for search in searches.values()), MetricInfo())


def list_searched_settings(by_arm: dict[ArmInfo, SearchHistory]) -> list[str]:
    return list(dict.fromkeys(setting for search in by_arm.values() for setting in search.values))


def _restore_value(value: Any, search_range: dict[str, Any]) -> Any:
    """Return `value` with its original type: from CSV, the choice 2 can be read as 2.0 or "2"."""
    if pd.isna(value):
        return None

    def normalize_item(item: Any) -> float | str:
        try:
            return float(str(item))
        except ValueError:
            return str(item).lower()

    if "choices" not in search_range:
        return float(value)
    return next(
        (choice for choice in search_range["choices"] if normalize_item(choice) == normalize_item(value)),
        value,
    )


def _normalize_value(value: Any, search_range: dict[str, Any]) -> float | None:
    """Map `value` to [0, 1] within its range; None for unordered choices or fewer than three."""
    if "choices" in search_range:
        choices = search_range["choices"]
        if len(choices) < 3 or value not in choices or any(type(c) not in (int, float) for c in choices):
            return None
        return sorted(choices).index(value) / (len(choices) - 1)
    low, high = search_range["low"], search_range["high"]
    if not low < value < high:
        return float(value > low)
    scale = math.log if search_range.get("log") else float
    return (scale(value) - scale(low)) / (scale(high) - scale(low))


def _create_distribution(search_range: dict[str, Any], values: list[Any]) -> BaseDistribution:
    """Return the range as a distribution, widened to include `values`, since the default may lie outside."""
    if "choices" in search_range:
        return CategoricalDistribution(list(dict.fromkeys([*search_range["choices"], *values])))
    low, high = min(search_range["low"], *values), max(search_range["high"], *values)
    return FloatDistribution(low, high, log=search_range.get("log", False) and low > 0)


def _create_silent_study() -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize")
    optuna.logging.set_verbosity(verbosity)
    return study
