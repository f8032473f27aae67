"""Prints the plan, the remaining runs and the cost of a study, for `sweep --dry-run`."""

import shlex
from pathlib import Path

from rich.filesize import decimal

from platform.common.cache import get_cache_root
from platform.common.console import console
from platform.common.durations import format_duration
from platform.common.hardware import Hardware
from platform.estimation.activation_memory import assume_reference_gpus, find_memory_shortage
from platform.estimation.cost import estimate_study_cost
from platform.planning.placement import compute_placement
from platform.planning.plan import (
    Experiment,
    check_backbone_names,
    get_final_seeds,
    get_trial_budget,
    list_experiment_layers,
    plan_experiments,
)
from platform.planning.resolve import StudyRequest
from platform.store.study_directory import StudyDirectory
from platform.workflows.resume import (
    ResumeOptions,
    ResumePlan,
    describe_conflicts,
    describe_resume,
    plan_resume,
)
from platform.workflows.study_arms import select_study_arms
from search_spaces.layers import Layer, Source
from search_spaces.study import Study

_HEADLINE_SETTINGS = ("data", "labels_per_class", "backbone", "image_size", "steps")


def describe_cost(study: Study, experiments: list[Experiment], hardware: Hardware) -> str | None:
    if (cost := estimate_study_cost(study, experiments, hardware)) is None:
        return None
    max_duration, min_duration = format_duration(cost.seconds), format_duration(cost.seconds_if_all_pruned)
    lines = [
        f"Time: about {max_duration}, {cost.slots} at a time on the {'GPU' if hardware.gpus else 'CPU'}"
        + ("." if min_duration == max_duration else f"; pruning can cut that to {min_duration} at best."),
        f"Disk: about {decimal(cost.study_bytes)}"
        + (f", and up to {decimal(cost.checkpoint_bytes)} of checkpoints." if cost.checkpoint_bytes else "."),
    ]
    if cost.cache_bytes:
        lines.append(
            f"Cache: {decimal(cost.cache_bytes)} more in {get_cache_root()}. "
            f"Filling it takes {format_duration(cost.seconds_to_cache)} of the time above, once."
        )
    return "\n".join(lines)


def _print_layer(layer: Layer) -> None:
    assignments = ", ".join(f"{key}={value}" for key, value in layer.settings.items())
    console.print(f"  {layer.origin}: {assignments}")


def _describe_reason(
    experiment: Experiment, plan: ResumePlan, study: Study, directory: StudyDirectory
) -> str:
    """Return why `experiment` has runs left in `directory`."""
    if experiment.name not in directory.manifest.get("conditions", {}):
        return "new"
    if plan.changes:
        return plan.changes[0]
    stored_counts = {key: getattr(directory.stored, key) for key in ("trials", "seeds")}
    reasons = (
        ["--redo"]
        if plan.is_redone
        else [
            f"{key} rose from {count} to {getattr(study, key)}"
            for key, count in stored_counts.items()
            if count < getattr(study, key)
        ]
    )
    if plan.widened_keys and not plan.has_unsearched_range:
        reasons.append(f"wider range of {', '.join(plan.widened_keys)}")
    return "; ".join(reasons) or "unfinished or failed"


def _print_remaining_runs(
    study: Study, experiments: list[Experiment], directory: StudyDirectory, options: ResumeOptions
) -> list[Experiment]:
    """Print what the stored study lacks and why, and return the experiments that have runs left."""
    plans, run_counts = plan_resume(study, experiments, directory, options, datasets=None), {}
    console.print(f"\nLeft to run in {directory.path}, if its data and downloaded weights are unchanged:")
    for experiment, plan in plans.items():
        remaining = None if plan.changes else plan.remaining
        trial_count, final_count = remaining or (get_trial_budget(study, experiment), study.seeds)
        if trial_count or final_count:
            run_counts[experiment] = trial_count + final_count
            reason = _describe_reason(experiment, plan, study, directory)
            console.print(
                f"  {experiment.name}: {trial_count} trials and {final_count} final runs ({reason})"
            )
    console.print(f"{sum(run_counts.values())} runs to do.")
    for line in describe_resume(study, plans, directory, options):
        console.print(line)
    for line in describe_conflicts(plans, directory, options):
        console.print(line, style="yellow")
    return list(run_counts)


def print_dry_run_without_plugins(request: StudyRequest) -> None:
    """List the runs of a study whose plug-ins, which may define ranges and networks, are not to be run."""
    study = request.validate_without_plugins()
    experiments = plan_experiments(study)
    for note in study.notes:
        console.print(note)
    for experiment in experiments:
        console.print(f"{experiment.name}: {request.study_file.arms[experiment.arm].method}", style="bold")
    trial_count, final_count = len(experiments) * study.trials, len(experiments) * study.seeds
    console.print(f"Up to {trial_count} trials and {final_count} final runs in all.")
    for path in request.unrequested_plugins:
        console.print(f"The sweep would run the plug-in {path}", style="yellow")
    options = shlex.join(word for path in request.unrequested_plugins for word in ("--plugin", path))
    console.print(
        "No plug-in was run, and the rest of the study is valid. To run them, and see the search ranges, "
        f"the remaining runs and the cost, add {options}"
    )


def print_dry_run(
    study: Study, hardware: Hardware, output_directory: Path, options: ResumeOptions, is_local: bool = True
) -> None:
    """Print the plan, the runs that `output_directory` lacks and, if `is_local`, their estimated cost."""
    study_directory = StudyDirectory(output_directory)
    study = select_study_arms(study, study_directory, options)
    experiments = plan_experiments(study)
    check_backbone_names(experiments)
    if is_local:  # raises if the workers do not fit
        compute_placement([experiment.default.settings for experiment in experiments], [hardware])
    for note in study.notes:
        console.print(note)
    console.print("Shared settings by origin; the rest are defaults", style="bold")
    for layer in study.list_setting_layers():
        if layer.origin.source is not Source.DEFAULT:
            _print_layer(layer)
    for experiment in experiments:
        values = experiment.default.values
        console.print(f"{experiment.name}: {experiment.default.method.name}", style="bold")
        console.print("  " + ", ".join(f"{key}={values[key]}" for key in _HEADLINE_SETTINGS))
        for layer in list_experiment_layers(study, experiment):
            _print_layer(layer)
        if trials := get_trial_budget(study, experiment):
            ranges = [
                f"{key} {bounds.choices or f'{bounds.low:.3g} to {bounds.high:.3g}'}"
                for key, bounds in experiment.space.items()
            ]
            draws = (
                f", each on {experiment.tuning_draws} draws of the labels,"
                if experiment.tuning_draws > 1
                else ""
            )
            console.print(f"  {trials} trials{draws} over {', '.join(ranges)}")
        console.print(f"  final runs on seeds {', '.join(map(str, get_final_seeds(study)))}")
    trials = sum(get_trial_budget(study, experiment) for experiment in experiments)
    console.print(f"{trials} trials and {len(experiments) * study.seeds} final runs in all.")
    if shortage := find_memory_shortage(
        experiments, hardware if is_local else assume_reference_gpus(hardware)
    ):
        console.print(shortage, style="yellow")
    if study_directory.stored:
        experiments = _print_remaining_runs(study, experiments, study_directory, options)
    if experiments and is_local and (cost := describe_cost(study, experiments, hardware)):
        if study_directory.stored:
            console.print("For those arms, counted from their first run:")
        console.print(cost)
