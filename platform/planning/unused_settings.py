"""Rejects a setting that has no effect on any run that it applies to."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from methods.core.method import UnusedSettings
from platform.models.backbones import is_pretrained
from platform.planning.plan import Experiment, plan_experiments
from platform.planning.run_config import RunConfig, filter_method_settings, parse_method
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings
from search_spaces.study import Study


def iter_unused_settings(config: RunConfig) -> Iterator[UnusedSettings]:
    """Yield every `unused_settings` rule of `config.method`, with canonical setting names."""
    if not all(component.is_shipped() for component in config.method.components):
        return  # a plug-in may read a setting that its base class does not
    for component in config.method.components:
        prefix = "" if component is config.method.base else f"{component.name}."
        for rule in component.unused_settings:
            canonical_names = {
                name: name if name in RunSettings.model_fields else prefix + name
                for name in (*rule.names, *rule.condition)
            }
            condition = {canonical_names[name]: value for name, value in rule.condition.items()}
            yield UnusedSettings(*(canonical_names[name] for name in rule.names), **condition)


def _explain_unused_setting(experiment: Experiment, name: str) -> str | None:
    """Return why the setting `name` affects no trial of `experiment`, or None if it may affect one."""
    config, values = experiment.default, experiment.default.values
    rules = [
        *iter_unused_settings(config),
        UnusedSettings("pretrained_rate_factor", "layer_decay", frozen=True),
    ]
    if not is_pretrained(values["backbone"], values["weights"]):
        condition = {key: values[key] for key in ("backbone", "weights")}
        rules.append(UnusedSettings("pretrained_rate_factor", **condition))
    for rule in rules:
        applies = all(
            values[key] == value and key not in experiment.space for key, value in rule.condition.items()
        )
        if name in rule.names and applies:
            terms = " and ".join(f"{key}={str(value).lower()}" for key, value in rule.condition.items())
            return f"{config.method.name} does not use it" + (f" with {terms}" if terms else "")
    return None


def _plan_arm(study: Study, arm_name: str) -> list[Experiment]:
    return plan_experiments(study.model_copy(update={"arms": {arm_name: study.arms[arm_name]}}))


def _find_unused_reason(experiments: Iterable[Experiment], key: str) -> str | None:
    """Return why none of `experiments` uses the setting `key`, or None if one may."""
    reason = None
    for experiment in experiments:
        (name,) = filter_method_settings(experiment.default.method, {key: None})
        if not (reason := _explain_unused_setting(experiment, name)):
            return None
    return reason


def check_overrides_are_used(study: Study, overrides: Mapping[str, Any]) -> None:
    """Raise `UserError` unless each of `overrides` affects an arm that does not set that key itself."""
    plan_arm = functools.cache(functools.partial(_plan_arm, study))
    for key in overrides:
        arm_names = [
            name
            for name, arm in study.arms.items()
            if filter_method_settings(method := parse_method(arm.method), {key: None}).keys()
            - filter_method_settings(method, arm.settings).keys()
        ]
        experiments = (experiment for name in arm_names for experiment in plan_arm(name))
        if reason := _find_unused_reason(experiments, key):
            raise UserError(f"--set {key} would change nothing: {reason}. Remove it.")


def check_arm_settings_are_used(study: Study, arm_settings: Mapping[str, Mapping[str, Any]]) -> None:
    """Raise `UserError` if an arm's setting in the study file, given in `arm_settings`, has no effect.

    An arm may restate the value that it would have anyway, which keeps that setting out of its search.
    """
    for arm_name, arm in study.arms.items():
        settings = filter_method_settings(parse_method(arm.method), arm_settings[arm_name])
        experiments = _plan_arm(study, arm_name) if settings else []
        for name, value in settings.items():
            reason = _find_unused_reason(experiments, name)
            if reason and value != RunConfig.build(arm.method, study.settings, study.seed).values[name]:
                raise UserError(f"The arm {arm_name} sets {name}, but {reason}. Remove it.")
