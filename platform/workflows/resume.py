"""Decides which of a study directory's results are up to date, and which the command may add runs to."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from platform.data.dataset import Dataset
from platform.data.splits import create_split
from platform.planning.plan import Experiment
from platform.planning.plugins import hash_plugin_text
from platform.provenance.versions import get_versions
from platform.store.run_provenance import Provenance
from platform.store.study_changes import (
    DATA_CHANGED,
    RANGE_PREFIX,
    create_different_study_error,
    describe_condition_changes,
    find_widened_ranges,
    get_conditions,
)
from platform.store.study_directory import PLUGIN_TEXT_KEY, StudyDirectory
from platform.store.superseded import archive_results, parse_experiment_name
from platform.training.run_result import OK
from platform.workflows.sweep_state import preview_sweep_state
from search_spaces.errors import UserError, create_unknown_name_error
from search_spaces.settings import DataSettings
from search_spaces.study import Study

_MAX_LISTED_REASONS = 4
_MAX_CHANGES_PER_REASON = 3


@dataclass(frozen=True)
class ResumeOptions:
    redo_arms: Collection[str] = ()
    assume_unchanged: bool = False
    drop_arms: Collection[str] = ()
    selected_arms: Collection[str] = ()
    """The arms that `--arms` names, which restores them if they were dropped."""

    def get_dropped_arms(self, directory: StudyDirectory) -> list[str]:
        """Return the arms that this or an earlier command dropped, and that this one does not restore."""
        restored = {*self.selected_arms, *self.redo_arms}
        earlier = [arm for arm in directory.manifest.get("dropped", []) if arm not in restored]
        return list(dict.fromkeys([*earlier, *self.drop_arms]))


@dataclass
class ResumePlan:
    """What the command does with one experiment."""

    conditions: dict[str, Any]
    provenance: Provenance
    changes: list[str] = field(default_factory=list)
    """Why the stored results are out of date."""
    has_only_code_changes: bool = False
    widened_keys: list[str] = field(default_factory=list)
    """Settings whose range now contains the stored one. The search continues in it."""
    is_redone: bool = False
    """The stored results are superseded."""
    needs_assumption: bool = False
    """The stored results are unrecorded, and runs would be added to them or their plug-in's text changed."""
    remaining: tuple[int, int] | None = None
    """The numbers of trials and final runs left. None if all are."""

    @property
    def has_unsearched_range(self) -> bool:
        """Whether a range is wider, but the trial budget is spent."""
        return bool(self.widened_keys) and self.remaining is not None and not self.remaining[0]


ResumePlans = dict[Experiment, ResumePlan]


def _inspect_progress(
    study: Study, plans: ResumePlans, directory: StudyDirectory, datasets: Mapping[Experiment, Dataset]
) -> set[Experiment]:
    """Set `remaining`, add changed splits to `changes`, and return the experiments without any progress."""
    experiments_by_data: dict[object, Experiment] = {}

    @functools.cache
    def hash_split(experiment: Experiment, seed: int) -> str:
        dataset = datasets[experiment]
        return create_split(dataset, experiment.default.settings, seed).compute_identity(dataset)

    def has_changed_split(experiment: Experiment, rows: list[dict[str, str]]) -> bool:
        data_settings = experiment.default.settings.model_dump_json(include=set(DataSettings.model_fields))
        representative = experiments_by_data.setdefault((datasets[experiment], data_settings), experiment)
        rows = [row for row in rows if row["status"] == OK]
        return any(row["split"] != hash_split(representative, int(row["seed"])) for row in rows)

    with preview_sweep_state(study, list(plans), directory) as state:
        for experiment, plan in plans.items():
            plan.remaining = (
                state.count_remaining_trials(experiment),
                state.count_remaining_finals(experiment),
            )
            if experiment in datasets and has_changed_split(experiment, state.get_rows(experiment)):
                plan.changes.append(DATA_CHANGED)
        return {experiment for experiment in plans if not state.has_progress(experiment)}


def _compare_provenance(experiment: Experiment, plan: ResumePlan, directory: StudyDirectory) -> bool:
    """Update `plan` with changes of code and weights. Return whether a redo would record anything new."""
    if stored := directory.get_stored_provenance(experiment):
        changes = plan.provenance.describe_changes(stored)
        has_other_weights = plan.provenance.describe_changes(stored | {"code": plan.provenance.code})
        plan.has_only_code_changes = bool(changes) and not plan.changes and not has_other_weights
        plan.changes += changes
        is_assumed = stored["is_assumed"] or "earlier_code_digests" in stored
        return bool(plan.changes) or is_assumed or stored["versions"] != get_versions()
    config, adds_runs = experiment.default, any(plan.remaining or ())
    stored_text = directory.manifest["conditions"][experiment.name].get(PLUGIN_TEXT_KEY)
    current_text = hash_plugin_text([*config.component_settings, config.settings.backbone])
    plan.needs_assumption = adds_runs or stored_text != current_text
    if adds_runs and config.settings.weights not in ("default", "random"):
        plan.changes.append("release 0.1.0 made its runs, and loaded and normalized such weights differently")
    return True


def plan_resume(
    study: Study,
    experiments: list[Experiment],
    directory: StudyDirectory,
    options: ResumeOptions,
    datasets: Mapping[Experiment, Dataset] | None,
) -> ResumePlans:
    """Compare `experiments` with the directory, without writing to it.

    Without `datasets`, as in a dry run, neither the data nor downloadable weights are compared.
    """
    for arm in options.redo_arms:
        if arm not in study.arms:
            raise create_unknown_name_error("arm", arm, study.arms)
    stored_conditions, dropped_arms = (
        directory.manifest.get("conditions", {}),
        options.get_dropped_arms(directory),
    )
    for name in sorted(stored_conditions.keys() - {experiment.name for experiment in experiments}):
        if parse_experiment_name(name)["arm"] not in dropped_arms:
            raise create_different_study_error(directory, f"it also has {name}")
    plans = {
        experiment: ResumePlan(
            get_conditions(experiment, study, datasets[experiment].fingerprint if datasets else None),
            Provenance.collect(
                [experiment.default, *experiment.iter_boundary_configs()], with_weights=datasets is not None
            ),
        )
        for experiment in experiments
    }
    stored_plans = {
        experiment: plan for experiment, plan in plans.items() if experiment.name in stored_conditions
    }
    is_tuned = directory.stored is None or directory.stored.trials > 0
    for experiment, plan in stored_plans.items():
        stored = stored_conditions[experiment.name]
        plan.changes = describe_condition_changes(experiment, stored, plan.conditions, is_tuned)
        plan.widened_keys = find_widened_ranges(stored, plan.conditions) if is_tuned else []
    comparable = {experiment: plan for experiment, plan in stored_plans.items() if not plan.changes}
    without_progress = (
        _inspect_progress(study, comparable, directory, datasets or {}) if comparable else set()
    )
    for experiment, plan in stored_plans.items():
        is_redoable = _compare_provenance(experiment, plan, directory) or bool(plan.widened_keys)
        is_requested = experiment.arm in options.redo_arms and is_redoable
        # An arm whose runs have all crashed needs no option once its code is corrected.
        if is_requested or (experiment in without_progress and (plan.changes or plan.needs_assumption)):
            plan.is_redone, plan.needs_assumption, plan.remaining = True, False, None
        elif plan.has_only_code_changes and options.assume_unchanged:
            plan.changes = []
    return plans


def _join_arm_names(experiments: Iterable[Experiment], separator: str = ", ") -> str:
    return separator.join(dict.fromkeys(experiment.arm for experiment in experiments))


def _describe_outdated(outdated: ResumePlans, directory: StudyDirectory) -> Iterator[str]:
    experiments_by_reason = defaultdict(list)
    for experiment, plan in outdated.items():
        reason = "; ".join(list(dict.fromkeys(plan.changes))[:_MAX_CHANGES_PER_REASON])
        experiments_by_reason[reason].append(experiment)
    yield f"{directory.path} holds results that are out of date:"
    for reason, experiments in list(experiments_by_reason.items())[:_MAX_LISTED_REASONS]:
        yield f"  {_join_arm_names(experiments)}: {reason}"
    if len(experiments_by_reason) > _MAX_LISTED_REASONS:
        yield "  …"
    experiment, plan = next(iter(outdated.items()))
    stored_digest = (directory.get_stored_provenance(experiment) or {}).get("code_digest")
    is_edited = stored_digest not in (None, plan.provenance.code_digest)
    archive = f" ({directory.get_code_archive(str(stored_digest))} has the code)" if is_edited else ""
    yield (
        f"Add --redo {_join_arm_names(outdated, ',')} to run them again: their old runs are kept, and other "
        f"arms are unaffected. Or --drop them, undo the change{archive}, or choose another --out."
    )
    if all(plan.has_only_code_changes for plan in outdated.values()):
        yield "If the edit changes no result, --assume-unchanged keeps their runs, and the report says so."


def describe_conflicts(plans: ResumePlans, directory: StudyDirectory, options: ResumeOptions) -> list[str]:
    """Return lines that say why the command cannot continue in `directory`, and which options let it."""
    outdated = {experiment: plan for experiment, plan in plans.items() if plan.changes and not plan.is_redone}
    lines = list(_describe_outdated(outdated, directory)) if outdated else []
    unrecorded = [
        experiment
        for experiment, plan in plans.items()
        if plan.needs_assumption and experiment not in outdated
    ]
    if unrecorded and not options.assume_unchanged:
        lines.append(
            f"The code that made the runs of {_join_arm_names(unrecorded)} in {directory.path} is "
            f"unrecorded, and may have changed. Add --redo {_join_arm_names(unrecorded, ',')} to "
            "run them again (their old runs are kept), or --assume-unchanged if you know that their methods "
            "and weights have not changed."
        )
    return lines


def check_resumable(plans: ResumePlans, directory: StudyDirectory, options: ResumeOptions) -> None:
    if conflicts := describe_conflicts(plans, directory, options):
        raise UserError("\n".join(conflicts))


def describe_resume(
    study: Study, plans: ResumePlans, directory: StudyDirectory, options: ResumeOptions
) -> Iterator[str]:
    """Yield a line for each effect of `--redo`, `--drop` and wider ranges, in a sweep or a dry run."""
    if dropped_arms := options.get_dropped_arms(directory):
        yield f"Dropped from the tables: {', '.join(dropped_arms)}. To restore an arm, name it in --arms."
    if redone := [experiment for experiment, plan in plans.items() if plan.is_redone]:
        yield f"To run again: {_join_arm_names(redone)}. The sweep moves the earlier results to superseded/."
    if current_arms := sorted(set(options.redo_arms) - {experiment.arm for experiment in redone}):
        yield f"Already up to date, so not restarted: {', '.join(current_arms)}."
    widened = {
        e: plan for e, plan in plans.items() if plan.widened_keys and not plan.changes and not plan.is_redone
    }
    if unsearched := [experiment for experiment, plan in widened.items() if plan.has_unsearched_range]:
        yield (
            f"The ranges of {_join_arm_names(unsearched)} are wider, but all {study.trials} trials have run. "
            "Raise --trials, which applies to every arm, to continue the search in them, or add "
            f"--redo {_join_arm_names(unsearched, ',')} to restart it."
        )
    if continued := [experiment for experiment in widened if experiment not in unsearched]:
        yield f"The search of {_join_arm_names(continued)} continues in its wider ranges."


def _create_provenance_record(
    plan: ResumePlan, stored: dict[str, Any] | None, revision: int
) -> dict[str, Any]:
    """Return an experiment's provenance for the manifest."""
    document = plan.provenance.to_document()
    if stored is None or plan.is_redone:
        initial = {"revision": revision + plan.is_redone, "is_assumed": plan.needs_assumption}
        return initial | {"versions": get_versions()} | document
    if stored["code_digest"] != document["code_digest"]:
        document["earlier_code_digests"] = [*stored.get("earlier_code_digests", []), stored["code_digest"]]
    return stored | document


def commit_resume(plans: ResumePlans, directory: StudyDirectory, options: ResumeOptions) -> dict[str, Any]:
    """Archive the code and the superseded and dropped results, and return the manifest's new fields."""
    manifest, dropped_arms = directory.manifest, options.get_dropped_arms(directory)
    conditions, provenance = dict(manifest.get("conditions", {})), dict(manifest.get("provenance", {}))
    superseded, searched = list(manifest.get("superseded", [])), {}
    archived_names = [name for name in conditions if parse_experiment_name(name)["arm"] in dropped_arms]
    for name in archived_names:
        archive_results(directory, name)
    for experiment, plan in plans.items():
        name, stored = experiment.name, directory.get_stored_provenance(experiment)
        kept_keys = {PLUGIN_TEXT_KEY}  # it is part of the hashes of release 0.1.0
        searched[name] = {
            key: bounds.model_dump(exclude_none=True) for key, bounds in experiment.space.items()
        }
        if plan.is_redone:
            superseded.append(
                archive_results(directory, name) | {"reasons": list(dict.fromkeys(plan.changes))}
            )
            archived_names.append(name)
            kept_keys = set()
        elif plan.has_unsearched_range:  # the manifest keeps the ranges that the trials were drawn from
            kept_keys |= {RANGE_PREFIX + key for key in plan.widened_keys}
            searched[name] = manifest["searched"].get(name, searched[name])
        stays_unrecorded = name in conditions and not (stored or plan.is_redone or plan.needs_assumption)
        kept = {key: value for key, value in conditions.get(name, {}).items() if key in kept_keys}
        conditions[name] = plan.conditions | kept
        directory.current_provenance[name] = plan.provenance
        if not stays_unrecorded:
            provenance[name] = _create_provenance_record(plan, stored, directory.get_revision(experiment))
            directory.write_code_archive(plan.provenance)
    model = manifest.get("model")
    if model and f"{model['arm']}/{model['cell']}".rstrip("/") in archived_names:
        model = None
    return {
        "conditions": conditions,
        "provenance": provenance,
        "searched": searched,
        "superseded": superseded,
        "dropped": dropped_arms or None,
        "model": model,
    }
