"""Combines the arms that a command names with those that its study directory holds."""

from platform.planning.plan import plan_experiments
from platform.store.study_changes import merge_stored_study
from platform.store.study_directory import StudyDirectory
from platform.workflows.resume import ResumeOptions
from search_spaces.errors import UserError, create_unknown_name_error
from search_spaces.study import Study


def _remove_arms(study: Study, names: list[str]) -> Study:
    return study.model_copy(
        update={"arms": {name: arm for name, arm in study.arms.items() if name not in names}}
    )


def select_study_arms(study: Study, directory: StudyDirectory, options: ResumeOptions) -> Study:
    """Return `study` with the stored arms and seeds, and without the dropped arms."""
    stored, dropped_arms = directory.stored, options.get_dropped_arms(directory)
    known_arms = [*study.arms, *(stored.arms if stored else ()), *directory.manifest.get("dropped", ())]
    for name in options.drop_arms:
        if name not in known_arms:
            raise create_unknown_name_error("arm", name, known_arms)
        if name in (*options.redo_arms, *options.selected_arms):
            raise UserError(f"The arm {name} is named in --drop, and also in --redo or --arms.")
    selected = _remove_arms(study, dropped_arms)
    if stored:
        selected = merge_stored_study(selected, _remove_arms(stored, dropped_arms), directory)
    if not selected.arms:
        raise UserError(f"--drop leaves no arm in {directory.path}: {', '.join(dropped_arms)} are dropped.")
    for name in [name for name in selected.arms if name not in study.arms]:
        try:
            plan_experiments(selected.model_copy(update={"arms": {name: selected.arms[name]}}))
        except UserError as error:
            raise UserError(
                f"{directory.path} also holds the arm {name}, which is no longer valid: {error} "
                f"Add --drop {name} to take it out of the tables."
            ) from None
    return selected
