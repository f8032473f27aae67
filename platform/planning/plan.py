"""Expands a resolved study into experiments, each with its default configuration and search space."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from analysis.markup.math_text import MathError
from analysis.markup.study_math import mark_study_math
from platform.models.backbones import check_backbone_name
from platform.planning.optimizer_defaults import get_optimizer_defaults
from platform.planning.run_config import (
    RunConfig,
    filter_method_settings,
    merge_method_settings,
    parse_method,
)
from search_spaces.errors import UserError
from search_spaces.layers import Layer, MergedSettings, Origin, Source, create_layer, group_by_origin
from search_spaces.settings import DataSettings, RunSettings
from search_spaces.study import SEED_LIMIT, Arm, SearchRange, Study

_LEARNING_RATE_SPREAD = 3
_ALWAYS_SEARCHED = {"learning_rate": SearchRange(spread=_LEARNING_RATE_SPREAD)}
_MAX_EXPERIMENTS = 2000


@dataclass(frozen=True, eq=False)
class Experiment:
    """One arm in one cell of the axes: one Optuna study, and one entry in the results table."""

    arm: str
    cell: dict[str, str]
    default: RunConfig
    """The first trial. Its seed is the tuning seed, which no final run has."""
    space: dict[str, SearchRange]
    tuning_draws: int = 1
    """Runs per trial, on consecutive seeds from the tuning seed."""
    sampler: str = "tpe"

    @property
    def trial_steps(self) -> int:
        return self.tuning_draws * self.default.settings.steps

    @property
    def cell_name(self) -> str:
        return "/".join(f"{axis}={value}" for axis, value in self.cell.items())

    @property
    def name(self) -> str:
        return f"{self.arm}/{self.cell_name}".rstrip("/")

    def iter_boundary_configs(self) -> Iterator[RunConfig]:
        """Yield the default configuration with one searched setting at a time at each bound or choice."""
        for key, bounds in self.space.items():
            for value in bounds.choices or (bounds.low, bounds.high):
                yield self.default.replace_settings({key: value}, self.default.seed)


def _resolve_range(key: str, bounds: SearchRange, default: Any, is_suggestion: bool) -> SearchRange | None:
    """Return numeric bounds that include `default`. A suggested range is widened; an explicit one raises."""
    if default is None:
        raise UserError(f"The search for {key} needs a value for its first trial. Set {key} under settings.")
    if bounds.choices:
        if default in bounds.choices:
            return bounds
        widened = SearchRange(choices=[default, *bounds.choices])
    elif isinstance(default, str | bool):
        raise UserError(f"{key} is not a number, so its search needs a list of choices.")
    else:
        convert_number = round if isinstance(default, int) else float
        if bounds.spread:
            if default <= 0:  # a disabled loss weight stays disabled
                return None
            low, high = convert_number(default / bounds.spread) or 1, convert_number(default * bounds.spread)
            return SearchRange(low=low, high=high, log=True) if low < high else None
        assert bounds.low is not None and bounds.high is not None
        low, high = convert_number(min(bounds.low, default)), convert_number(max(bounds.high, default))
        widened = SearchRange(low=low, high=high, log=bounds.log and low > 0)
        if bounds.low <= default <= bounds.high:
            return widened
    if not is_suggestion:
        raise UserError(
            f"The search for {key} must include its first trial, {default!r}. "
            f"Widen the range, or give {key} another value under settings."
        )
    return widened


def _compute_learning_rate_range(settings: RunSettings, optimizers: SearchRange) -> SearchRange:
    """Return a range that includes the default learning rate of each searched optimizer."""
    defaults = (get_optimizer_defaults(choice, settings.optimiser) for choice in optimizers.choices or ())
    rates = [settings.learning_rate, *(values["learning_rate"] for values in defaults if values)]
    return SearchRange(
        low=min(rates) / _LEARNING_RATE_SPREAD, high=max(rates) * _LEARNING_RATE_SPREAD, log=True
    )


def _merge_experiment_settings(study: Study, arm_name: str, cell: dict[str, str]) -> MergedSettings:
    """Merge the study's shared settings with those of the cell and the arm."""
    arm = study.arms[arm_name]
    layers = [
        create_layer(Source.STUDY, study.settings),
        *(create_layer(Source.AXIS, study.axes[axis][name], f"{axis}={name}") for axis, name in cell.items()),
        create_layer(Source.ARM, arm.settings, arm_name),
    ]
    return merge_method_settings(parse_method(arm.method), layers)


def _create_search_space(
    study: Study, arm: Arm, default: RunConfig, origins: Mapping[str, Origin]
) -> dict[str, SearchRange]:
    method, values = default.method, default.values
    suggested = _ALWAYS_SEARCHED | {
        f"{component.name}.{key}": SearchRange.model_validate(bounds)
        for component in method.components
        for key, bounds in component.Settings.search.items()
    }
    layers = [create_layer(Source.STUDY, study.search), create_layer(Source.ARM, arm.search)]
    if optimizers := merge_method_settings(method, layers).values.get("optimiser"):
        suggested["learning_rate"] = _compute_learning_rate_range(default.settings, optimizers)
    ranges = merge_method_settings(method, [create_layer(Source.DEFAULT, suggested), *layers])
    # A setting that defines an arm or a cell is not searched, except for the learning rate.
    fixed = {key for key, origin in origins.items() if origin.source is not Source.STUDY}
    fixed -= {*_ALWAYS_SEARCHED, *filter_method_settings(method, arm.search)}
    fixed |= filter_method_settings(method, dict.fromkeys(study.pinned)).keys()
    space = {}
    for key, bounds in ranges.values.items():
        if key in DataSettings.model_fields:
            raise UserError(
                f"{key} cannot be searched, since every arm must get the same data. Make it an axis."
            )
        is_suggestion = ranges.origins[key].source is Source.DEFAULT
        if key not in fixed and (resolved_range := _resolve_range(key, bounds, values[key], is_suggestion)):
            space[key] = resolved_range
    return space


def _create_experiment(study: Study, arm_name: str, cell: dict[str, str]) -> Experiment:
    arm, settings = study.arms[arm_name], _merge_experiment_settings(study, arm_name, cell)
    default = RunConfig.build(arm.method, settings.values, study.seed + SEED_LIMIT)
    space = _create_search_space(study, arm, default, settings.origins)
    return Experiment(arm_name, cell, default, space, study.tuning_draws, study.sampler)


def list_experiment_layers(study: Study, experiment: Experiment) -> list[Layer]:
    """Return, by origin, the values of `experiment` that are neither shared settings nor fixed defaults."""
    origins = _merge_experiment_settings(study, experiment.arm, experiment.cell).origins
    config = experiment.default
    for key in sorted(config.get_non_default_keys() - origins.keys()):
        origins[key] = Origin(Source.DEFAULT, "derived from the data or the method")
    layers = group_by_origin({key: value for key, value in config.values.items() if key in origins}, origins)
    return [layer for layer in layers if layer.origin.source is not Source.STUDY]


def plan_experiments(study: Study) -> list[Experiment]:
    if len(study.arms) * math.prod(map(len, study.axes.values())) > _MAX_EXPERIMENTS:
        raise UserError(f"The study has more than {_MAX_EXPERIMENTS:,} combinations of arms and axes.")
    try:
        mark_study_math(study.model_dump())
    except MathError as error:
        raise UserError(str(error)) from None
    cells = [dict(zip(study.axes, values, strict=True)) for values in itertools.product(*study.axes.values())]
    experiments = [_create_experiment(study, name, cell) for cell in cells for name in study.arms]
    for experiment in experiments:
        list(experiment.iter_boundary_configs())  # raises if a range leaves its setting's bounds
    return experiments


def check_backbone_names(experiments: list[Experiment]) -> None:
    """Raise `UserError` if a default or searched backbone does not exist. No data is read."""
    backbones = {experiment.default.settings.backbone for experiment in experiments}
    backbones.update(name for experiment in experiments for name in experiment.default.extra_backbones)
    ranges = (experiment.space["backbone"] for experiment in experiments if "backbone" in experiment.space)
    for backbone in backbones.union(str(choice) for bounds in ranges for choice in bounds.choices or ()):
        check_backbone_name(backbone)


def get_final_seeds(study: Study) -> range:
    return range(study.seed, study.seed + study.seeds)


def get_trial_budget(study: Study, experiment: Experiment) -> int:
    return study.trials if experiment.space else 0
