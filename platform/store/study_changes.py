"""How a study differs from the one that a directory holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platform.common.cache import compute_file_digest
from platform.planning.plan import Experiment
from platform.planning.run_config import get_bare_names
from platform.store.study_directory import PLUGIN_TEXT_KEY, StudyDirectory
from search_spaces.errors import UserError
from search_spaces.layers import Source, create_layer, merge_settings
from search_spaces.settings import FINGERPRINTED_SETTINGS
from search_spaces.study import Study

RANGE_PREFIX = "the search for "
_TUNING_KEYS = ("prune_after", "tuning_draws", "sampler")
DATA_CHANGED = "these images or labels are not the ones it used, or they are now decoded or split differently"


def get_conditions(experiment: Experiment, study: Study, data_fingerprint: str | None) -> dict[str, Any]:
    """Return what determines an experiment's results. The manifest keeps it, since study.yaml may be edited.

    Data and weights files are given by content, so that they may move.
    """
    general = {"method": experiment.default.method.name, "seed": study.seed, "prune_after": study.prune_after}
    general |= {"tuning_draws": study.tuning_draws, "sampler": study.sampler}
    content = {"data": data_fingerprint}
    if (weights := Path(experiment.default.settings.weights)).is_absolute() and weights.is_file():
        content["weights"] = compute_file_digest(weights)
    ranges = {
        RANGE_PREFIX + key: bounds.model_dump(exclude_defaults=True)
        for key, bounds in experiment.space.items()
    }
    return general | experiment.default.values | content | ranges


def _contains_range(outer: Mapping[str, Any] | None, inner: Mapping[str, Any] | None) -> bool:
    """Return whether `outer` has every value of `inner`, on the same scale, as Optuna requires."""
    if not outer or not inner or outer.keys() != inner.keys():
        return False
    if "choices" in inner:
        return all(choice in outer["choices"] for choice in inner["choices"])
    return outer["low"] <= inner["low"] and inner["high"] <= outer["high"]


def find_widened_ranges(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Return the settings whose range in the conditions `current` extends the one in `stored`."""
    return [
        key.removeprefix(RANGE_PREFIX)
        for key, bounds in current.items()
        if key.startswith(RANGE_PREFIX)
        and bounds != stored.get(key)
        and _contains_range(bounds, stored.get(key))
    ]


def _format_range(bounds: Mapping[str, Any] | None) -> str:
    if not bounds:
        return "off"
    return str(
        bounds.get("choices") or f"{bounds['low']:g} to {bounds['high']:g}{' (log)' * ('log' in bounds)}"
    )


def describe_condition_changes(
    experiment: Experiment, stored: Mapping[str, Any], current: Mapping[str, Any], is_tuned: bool
) -> list[str]:
    """Return a phrase for each difference between the conditions that makes the stored results out of date.

    A setting that only `current` has is from a later release, and is no change at its default. Nor is a wider
    range, or any option of the search if the stored study ran no trials (`is_tuned` is false).
    """
    weights, changes = experiment.default.settings.weights, []
    stored = {"tuning_draws": 1, "sampler": "tpe", **stored}  # earlier releases lack these keys
    non_default_keys = experiment.default.get_non_default_keys()
    added_keys = [key for key in current if key.startswith(RANGE_PREFIX) or key in non_default_keys]
    for key in dict.fromkeys([*stored, *added_keys]):
        if key in (PLUGIN_TEXT_KEY, *FINGERPRINTED_SETTINGS) or stored.get(key) == current.get(key):
            continue
        if not is_tuned and (key in _TUNING_KEYS or key.startswith(RANGE_PREFIX)):
            continue
        if key.startswith(RANGE_PREFIX):
            old, new = stored.get(key), current.get(key)
            if not _contains_range(new, old):
                changes.append(f"{key} was {_format_range(old)}, and is now {_format_range(new)}")
        elif key == "data":
            changes += [DATA_CHANGED] if current["data"] else []
        elif key == "weights" and Path(weights).is_absolute():
            changes.append(f"the weights {weights} changed")
        else:
            changes.append(f"{key} was {stored.get(key)}, and is now {current.get(key)}")
    return changes


def create_different_study_error(study_directory: StudyDirectory, difference: str) -> UserError:
    return UserError(f"{study_directory.path} holds a different study: {difference}. Choose another --out.")


def _count_stored(
    study_directory: StudyDirectory, table: str, column: str, first: int, planned_count: int
) -> int:
    """Count the values from `first` that `column` spans, or return `planned_count` if it was edited."""
    try:
        if not study_directory.is_edited(table):
            return max((int(row[column]) + 1 - first for row in study_directory.read_table(table)), default=0)
    except (KeyError, TypeError, ValueError):  # release 0.1.0 recorded no digest to detect the edit by
        pass
    return planned_count


def merge_stored_study(study: Study, stored: Study, study_directory: StudyDirectory) -> Study:
    """Return `study` with the arms and seeds that the directory has run, so that no row is removed."""
    trial_count = _count_stored(study_directory, "trials.csv", "trial", 0, stored.trials)
    if study.trials < trial_count:
        difference = f"it has run {trial_count} trials per arm, so --trials cannot be {study.trials}"
        raise create_different_study_error(study_directory, difference)
    if list(study.axes) != list(stored.axes):
        raise create_different_study_error(
            study_directory, f"its axes are {list(stored.axes)}, not {list(study.axes)}"
        )
    seed_count = _count_stored(study_directory, "results.csv", "seed", stored.seed, stored.seeds)
    update: dict[str, Any] = {"seeds": max(study.seeds, seed_count)}
    if not stored.arms.keys() <= study.arms.keys():
        layers = (
            create_layer(Source.STORED_STUDY, stored.settings),
            create_layer(Source.STUDY, study.settings),
        )
        bare_names = get_bare_names(arm.method for arm in study.arms.values())
        update |= {"arms": stored.arms | study.arms, "settings": merge_settings(layers, bare_names).values}
    return study.model_copy(update=update)
