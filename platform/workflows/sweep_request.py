"""Resolves a sweep's study, with what its directory has stored and what `--budget` chooses."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from platform.common.durations import format_exact_duration
from platform.planning.auto_defaults import is_enabled
from platform.planning.budget_choice import BudgetChoice
from platform.planning.resolve import StudyRequest
from platform.store.study_directory import BUDGET_KEY, StudyDirectory
from platform.workflows.budget import Budget, choose_for_budget
from search_spaces.errors import UserError
from search_spaces.study import Study


def _find_inferred_feature_settings(stored: Study) -> dict[str, Any]:
    """Return the image size and augmented fraction of `stored`'s frozen features, unless `--set` gave any."""
    shared = {key: value for key, value in stored.settings.items() if key not in stored.pinned}
    shared["frozen"] = stored.settings.get("frozen")
    candidates = [arm.settings for arm in stored.arms.values() if "image_size" in arm.settings] + [shared]
    for settings in candidates:
        if is_enabled(settings.get("frozen")):
            inferred = {key: settings[key] for key in ("image_size", "augmented_fraction") if key in settings}
            return {"augmented_fraction": 1.0} | inferred  # earlier releases lack that setting
    return {}


def _read_stored_choice(directory: StudyDirectory, budget: Budget | None) -> BudgetChoice | None:
    choice = BudgetChoice(**directory.manifest[BUDGET_KEY]) if BUDGET_KEY in directory.manifest else None
    if budget and (choice is None or choice.seconds != budget.seconds):
        planned = f"with --budget {format_exact_duration(choice.seconds)}" if choice else "without --budget"
        raise UserError(
            f"{directory.path} was planned {planned}, and keeps its settings. Omit {budget.option} to resume "
            "it, or to add --trials or --seeds. Or choose another --out, which reuses the cached features."
        )
    return choice


def resolve_sweep(
    request: StudyRequest, output_directory: Path, budget: Budget | None
) -> tuple[Study, BudgetChoice | None]:
    """Return the resolved study, and the choice to store with it."""
    directory = StudyDirectory(output_directory)
    if directory.stored:
        choice = _read_stored_choice(directory, budget)
        stored_settings = _find_inferred_feature_settings(directory.stored)
        overrides = replace(request.overrides, stored_feature_settings=stored_settings)
        request = replace(request, overrides=overrides)
        return (request.apply_budget(choice) if choice else request).resolve_study(), choice
    study = request.resolve_study()
    if budget is None:
        return study, None
    choice = choose_for_budget(request, study, budget)
    return request.apply_budget(choice).build_study(), choice
