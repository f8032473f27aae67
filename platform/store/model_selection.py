"""Selects the run whose model a study saves."""

import math
from dataclasses import dataclass

from analysis.results.arm_selection import select_best_index
from platform.data.sources.registry import DATASET_NAMES
from platform.planning.plan import Experiment
from platform.planning.run_config import RunConfig
from platform.training.run_result import OK


@dataclass(frozen=True)
class ModelSelection:
    experiment: Experiment
    seed: int


def select_model_run(results: dict[Experiment, list[dict[str, str]]]) -> ModelSelection | None:
    """Select the arm with the best mean validation score in the first cell, and its best seed."""
    cell = next(iter(results)).cell
    scores = {
        experiment: [float(row["validation_score"]) if row["status"] == OK else math.nan for row in rows]
        for experiment, rows in results.items()
        if experiment.cell == cell and any(row["status"] == OK for row in rows)
    }
    if not scores:
        return None
    best = list(scores)[int(select_best_index(list(scores.values())))]
    finished = [row for row in results[best] if row["status"] == OK]
    return ModelSelection(best, int(max(finished, key=lambda row: float(row["validation_score"]))["seed"]))


def get_model_config(selected_config: RunConfig) -> RunConfig:
    """Return the config of the saved model, which on a user's data also trains on the validation set."""
    settings = selected_config.settings
    is_user_data = (
        settings.data not in DATASET_NAMES and settings.labels_per_class == "all" and settings.labels is None
    )
    return (
        selected_config.replace_settings({"refit": True}, selected_config.seed)
        if is_user_data and settings.validation_per_class
        else selected_config
    )
