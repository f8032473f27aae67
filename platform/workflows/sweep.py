"""Runs a resolved study: the checks, the missing trials and seeds, and the report."""

from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path

from platform.common.atomic_io import convert_disk_full_error
from platform.common.console import console
from platform.common.hardware import Hardware
from platform.data.dataset import Dataset, load_dataset
from platform.data.sources.builtin.public_datasets import MissingDataError
from platform.estimation.activation_memory import check_activations_fit
from platform.planning.budget_choice import BudgetChoice
from platform.planning.placement import compute_placement
from platform.planning.plan import Experiment, check_backbone_names, plan_experiments
from platform.store.image_table import write_image_tables
from platform.store.study_directory import BUDGET_KEY, StudyDirectory
from platform.store.superseded import record_scored_versions
from platform.workflows.cluster_address import resolve_address
from platform.workflows.preflight import run_preflight
from platform.workflows.report import show_report
from platform.workflows.resume import (
    ResumeOptions,
    check_resumable,
    commit_resume,
    describe_resume,
    plan_resume,
)
from platform.workflows.study_arms import select_study_arms
from platform.workflows.sweep_runner import execute_on_ray, run_missing_jobs
from platform.workflows.sweep_state import SweepState
from platform.workflows.thumbnails import write_thumbnails
from search_spaces.errors import UserError
from search_spaces.study import Study


def get_default_directory(study_name: str, profile: str, data: str) -> Path:
    """Return `results/STUDY[-PROFILE][-DATA]`."""
    data_name = Path(data).stem if Path(data).is_file() else Path(data).name
    name_parts = [study_name, "" if profile == "quick" else profile, data_name]
    return Path("results", "-".join(filter(None, name_parts)))


def _load_available_datasets(
    experiments: list[Experiment], study_directory: StudyDirectory
) -> tuple[dict[Experiment, Dataset], list[str]]:
    """Return the data set of each experiment, and a message for each missing public data set.

    Raises if every data set is missing, or if the directory holds results on a missing one.
    """
    datasets: dict[Experiment, Dataset] = {}
    errors: dict[str, MissingDataError] = {}
    for experiment in experiments:
        data = experiment.default.settings.data
        try:
            if data not in errors:
                datasets[experiment] = load_dataset(experiment.default.settings)
        except MissingDataError as error:
            errors[data] = error
        if data in errors and experiment.name in study_directory.manifest.get("conditions", {}):
            raise errors[data]
    if not datasets:
        raise UserError("\n".join(map(str, errors.values())))
    return datasets, [f"Skipping the runs on {data}: {error}" for data, error in errors.items()]


def run_study(
    study: Study,
    output_directory: Path,
    hardware: Hardware,
    address: str | None,
    options: ResumeOptions,
    budget_choice: BudgetChoice | None = None,
) -> bool:
    """Run what the directory lacks, and return whether every run succeeded. Checks precede all writes."""
    address = resolve_address(address, output_directory)
    study_directory = StudyDirectory(output_directory)
    # The lock refuses a second process before the slow checks.
    with study_directory.acquire_lock() if study_directory.stored else nullcontext():
        study = select_study_arms(study, study_directory, options)
    experiments = plan_experiments(study)
    check_backbone_names(experiments)
    if not address:
        # Raises if the workers do not fit.
        compute_placement([experiment.default.settings for experiment in experiments], [hardware])
        check_activations_fit(experiments, hardware)
    for note in study.notes:
        console.print(note)
    datasets, missing_data = _load_available_datasets(experiments, study_directory)
    for message in missing_data:
        console.print(message, style="yellow")
    experiments = list(datasets)
    plans = plan_resume(study, experiments, study_directory, options, datasets)
    check_resumable(plans, study_directory, options)
    datasets = run_preflight(experiments, hardware)
    data_notes = list(dict.fromkeys(note for dataset in datasets.values() for note in dataset.notes))

    with convert_disk_full_error(study_directory.path), study_directory.acquire_lock():
        for line in describe_resume(study, plans, study_directory, options):
            console.print(line)
        record_scored_versions(study_directory, list(study.axes))  # those of an interrupted or older sweep
        fields = commit_resume(plans, study_directory, options)
        fields[BUDGET_KEY] = budget_choice and asdict(budget_choice)
        study_directory.write_study(study, experiments, fields, data_notes)
        try:
            with closing(SweepState(study, experiments, study_directory)) as state:
                run_missing_jobs(state, hardware, address, execute_on_ray)
        except (KeyboardInterrupt, SystemExit):
            console.print("Stopped. The same command continues from here.")
            raise
        record_scored_versions(study_directory, list(study.axes))
        write_image_tables(study_directory, experiments)
        write_thumbnails(output_directory, experiments)
        show_report(output_directory)
    for message in missing_data:
        console.print(f"{message} Then the same command runs them.", style="red")
    return state.is_complete and not missing_data
