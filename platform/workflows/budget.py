"""`sweep --budget`: times a study, and chooses the settings and run counts that fit a wall time."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from platform.common.console import console
from platform.common.durations import format_duration, format_exact_duration
from platform.data.dataset import load_dataset
from platform.data.sources.registry import EMBEDDED_SOURCES, SYNTHETIC_DATASET
from platform.estimation.cost import StudyEstimator, create_estimator
from platform.estimation.dataset_probe import clear_probe_cache, probe_dataset
from platform.estimation.feature_plans import FEATURE_PLAN_KEYS, FeaturePlan, FeaturePlanner
from platform.estimation.run_counts import RUN_COUNT_KEYS, RunCountPlanner
from platform.estimation.startup import estimate_startup_seconds
from platform.planning.budget_choice import BudgetChoice
from platform.planning.plan import check_backbone_names, plan_experiments
from platform.planning.recipe_selection import select_adapted_recipe
from platform.planning.resolve import StudyRequest
from platform.training.feature_cache import FEATURE_CACHE_KEYS
from search_spaces.errors import UserError
from search_spaces.layers import Source
from search_spaces.settings import DataSettings, RunSettings
from search_spaces.study import Study

_RUN_TIME_FRACTION = 0.15
"""Of the time for embedding and runs, what the runs get before the features, which matter more."""
_INTERVAL_TIME_FRACTION = 0.35
"""The most that they get for a second seed, without which the report has no interval."""
_SAMPLED_PROTOCOL_KEYS = {"imbalance", "unlabelled_imbalance", "unlabelled_per_class", "foreign_share"}
_FROZEN_NETWORK_KEYS = {"backbone", "weights", "adapter", "frozen_views"}
_ADAPTED_SETTINGS: dict[str, Any] = {"frozen": False, "adapter": "lora"}
_MIN_ADAPTED_IMAGE_SIZE = 168
_MIN_ADAPTED_SEEDS = 2
_PASSES_PER_ADAPTED_IMAGE = 3  # in forward passes: a weak view, and a strong one with its backward pass
_ROUNDING_SECONDS = 1e-6
_MAX_OVERRUN = 1.05
_SUGGESTION_MARGIN = 1.2


@dataclass(frozen=True)
class Budget:
    seconds: int
    start_time: float
    """`time.monotonic()` at the start of the command."""

    @property
    def option(self) -> str:
        return f"--budget {format_exact_duration(self.seconds)}"

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def get_available_seconds(self) -> float:
        """Return the time that is left for caching and runs."""
        return self.seconds - estimate_startup_seconds() - self.get_elapsed_seconds()


class _Plan(NamedTuple):
    settings: dict[str, Any]
    counts: dict[str, int]
    cache_seconds: float
    run_seconds: float


def _time_study(study: Study, request: StudyRequest) -> StudyEstimator:
    experiments = plan_experiments(study)
    check_backbone_names(experiments)
    if not request.overrides.is_dry_run:
        for settings in (experiment.default.settings for experiment in experiments):
            if probe_dataset(settings) is None:
                load_dataset(settings)  # downloads it, or raises
                clear_probe_cache()
    if (estimator := create_estimator(experiments, request.overrides.hardware)) is None:
        raise UserError("--budget times the study on its data, which a dry run does not download.")
    return estimator


def _get_given_keys(study: Study) -> set[str]:
    return {key for settings, origin in study.list_setting_layers() if origin.is_given for key in settings}


def _may_choose_network(study: Study) -> bool:
    """Return whether the study has `frozen: auto`, on data and a backbone that suit either choice."""
    inferred_layers = (
        layer for layer in study.list_setting_layers() if layer.origin.source is Source.INFERRED
    )
    return (
        any("frozen" in layer.settings for layer in inferred_layers)
        and study.settings["data"] not in (*EMBEDDED_SOURCES, SYNTHETIC_DATASET)
        and str(study.settings["neck"]) == "0"  # as adapters require
        and not _FROZEN_NETWORK_KEYS & _get_given_keys(study)
    )


def _create_feature_planner(
    study: Study, request: StudyRequest, estimator: StudyEstimator
) -> FeaturePlanner | None:
    """Return None unless all experiments share frozen features whose settings are inferred."""
    experiment, variant_keys = next(iter(estimator.datasets)), set[str]()
    for settings in (
        *(arm.settings for arm in study.arms.values()),
        *(cell for values in study.axes.values() for cell in values.values()),
    ):
        variant_keys |= {key for key, value in settings.items() if value != study.settings.get(key)}
        variant_keys |= settings.keys() & FEATURE_PLAN_KEYS
    is_inferred = request.study_file.recipe and not request.overrides.recipe
    if not (
        is_inferred and experiment.default.settings.frozen and estimator.datasets[experiment][1].cached
    ) or variant_keys & {"frozen", *FEATURE_CACHE_KEYS, *DataSettings.model_fields}:
        return None
    free_keys = {*FEATURE_PLAN_KEYS} - _get_given_keys(study)
    if experiment.default.get_non_default_keys() & _SAMPLED_PROTOCOL_KEYS:  # they set the unlabeled counts
        free_keys.discard("unlabelled_limit")
    return FeaturePlanner(experiment.default, free_keys, estimator.profiler, estimator.hardware.cpus)


def _create_count_planner(study: Study, request: StudyRequest, estimator: StudyEstimator) -> RunCountPlanner:
    # A count of 0 was inferred from the labels, or is the profile's protocol.
    free_keys = [key for key in RUN_COUNT_KEYS if getattr(study, key) and not request.study_file.has_key(key)]
    return RunCountPlanner(study, free_keys, estimator)


def _divide_time(
    seconds: float, feature_planner: FeaturePlanner, count_planner: RunCountPlanner
) -> FeaturePlan:
    """Return the best features that leave the runs their fraction of `seconds`, or the least they need."""
    counts = count_planner.select_counts(_RUN_TIME_FRACTION * seconds)
    run_seconds = min(count_planner.estimate_seconds(counts), count_planner.estimate_seconds({}))
    interval_seconds = count_planner.estimate_seconds(count_planner.select_interval_counts())
    if interval_seconds <= _INTERVAL_TIME_FRACTION * seconds:
        run_seconds = max(run_seconds, interval_seconds)
    return feature_planner.select_plan(seconds - run_seconds)


def _plan_study(study: Study, request: StudyRequest, estimator: StudyEstimator, budget: Budget) -> _Plan:
    """Choose the features, then the counts. If `budget` is too short, return the fastest plan."""
    count_planner = _create_count_planner(study, request, estimator)
    if feature_planner := _create_feature_planner(study, request, estimator):
        features = _divide_time(budget.get_available_seconds(), feature_planner, count_planner)
        if "image_size" in features.settings:
            feature_planner.time_image_size(features.settings["image_size"])
        available_seconds = budget.get_available_seconds()
        features = _divide_time(available_seconds, feature_planner, count_planner)
    else:
        features = FeaturePlan({}, estimator.estimate_cache_cost()[0])
        available_seconds = budget.get_available_seconds()
    counts = count_planner.select_counts(available_seconds - features.seconds + _ROUNDING_SECONDS)
    return _Plan(features.settings, counts, features.seconds, count_planner.estimate_seconds(counts))


def _build_study(request: StudyRequest, budget: Budget, settings: dict[str, Any]) -> Study:
    return request.apply_budget(BudgetChoice(budget.seconds, settings, {})).build_study()


def _plan_adapted_study(
    frozen_study: Study, request: StudyRequest, frozen_estimator: StudyEstimator, budget: Budget
) -> _Plan | None:
    """Return a plan with adapters, if it fits at an image size at which they should beat frozen features."""
    recipe = select_adapted_recipe(frozen_estimator.hardware).recipe.settings
    given = {key: frozen_study.settings[key] for key in _get_given_keys(frozen_study) & recipe.keys()}
    settings = _ADAPTED_SETTINGS | {"image_size": max(recipe["image_size"], _MIN_ADAPTED_IMAGE_SIZE)}
    adapted = RunSettings.model_validate(
        {key: (recipe | settings | given)[key] for key in ("image_size", "steps", "unlabelled_batch")}
    )
    # A lower bound from the frozen backbone's time, since timing the adapters would spend a small budget.
    experiment, (_, sample) = next(iter(frozen_estimator.datasets.items()))
    backbone_cost = frozen_estimator.profiler.measure_backbone(experiment.default, sample)
    scale = (adapted.image_size / experiment.default.settings.image_size) ** 2
    image_count = adapted.steps * adapted.unlabelled_batch * len(frozen_study.arms)
    min_seconds = _PASSES_PER_ADAPTED_IMAGE * image_count * scale * backbone_cost.forward_seconds
    if min_seconds / backbone_cost.device_count > budget.get_available_seconds():
        return None
    settings = {key: value for key, value in settings.items() if key not in given}
    study = _build_study(request, budget, settings)
    plan = _plan_study(study, request, _time_study(study, request), budget)
    is_affordable = plan.cache_seconds + plan.run_seconds <= budget.get_available_seconds()
    has_enough_seeds = plan.counts.get("seeds", _MIN_ADAPTED_SEEDS) >= _MIN_ADAPTED_SEEDS
    return plan._replace(settings=settings) if is_affordable and has_enough_seeds else None


def _describe_times(plan: _Plan, budget: Budget) -> tuple[float, str]:
    seconds = {
        "planning": budget.get_elapsed_seconds(),
        "decoding and embedding": plan.cache_seconds,
        "runs": plan.run_seconds,
        "start-up and report": estimate_startup_seconds(),
    }
    parts = ", ".join(f"{name} {format_duration(value)}" for name, value in seconds.items())
    return sum(seconds.values()), f"about {format_duration(sum(seconds.values()))} ({parts})"


def choose_for_budget(request: StudyRequest, study: Study, budget: Budget) -> BudgetChoice:
    """Return the best choice for `study`, which `request` resolves to. Raises if none fits `budget`."""
    clear_probe_cache()
    console.print(f"Timing the study on this machine, for {budget.option}.")
    network: dict[str, Any] = {"frozen": True} if _may_choose_network(study) else {}
    if network and not study.settings["frozen"]:
        study = _build_study(request, budget, network)
    estimator = _time_study(study, request)
    if not (plan := _plan_adapted_study(study, request, estimator, budget) if network else None):
        plan = _plan_study(study, request, estimator, budget)
        plan = plan._replace(settings=network | plan.settings)
    choice = BudgetChoice(budget.seconds, plan.settings, plan.counts)
    total_seconds, times = _describe_times(plan, budget)
    if total_seconds > budget.seconds * _MAX_OVERRUN:
        unit = 10 if total_seconds < 300 else 60
        suggestion = format_exact_duration(unit * math.ceil(_SUGGESTION_MARGIN * total_seconds / unit))
        assignments = choice.format_assignments() or "with the settings and counts that you gave"
        raise UserError(
            f"{budget.option} is too short. The fastest plan, {assignments}, takes {times}. "
            f"Give --budget {suggestion} or more, or fewer --arms."
        )
    if not request.overrides.is_dry_run:  # which prints its own estimate
        console.print(f"Expected time: {times}.")
    return choice
