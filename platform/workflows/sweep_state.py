"""The runs that the plan needs less those that the study directory has, as a sequence of jobs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from platform.planning.plan import Experiment, get_final_seeds, get_trial_budget
from platform.planning.run_config import RunConfig
from platform.store.model_selection import get_model_config, select_model_run
from platform.store.optuna_storage import open_storage
from platform.store.run_directory import write_run
from platform.store.study_directory import StudyDirectory
from platform.training.job import Job
from platform.training.run_result import OK, RunResult
from platform.tuning.search import Search, SearchTrial
from search_spaces.study import Study


@dataclass(frozen=True)
class FinalRun:
    experiment: Experiment
    config: RunConfig
    is_refit: bool = False
    """Trained only to be the study's model, and therefore in no table."""

    @property
    def name(self) -> str:
        return f"{self.experiment.name} {'refit' if self.is_refit else 'seed'} {self.config.seed}"


class SweepState:
    def __init__(
        self,
        study: Study,
        experiments: list[Experiment],
        directory: StudyDirectory,
        is_read_only: bool = False,
    ) -> None:
        self.study, self.experiments, self.directory = study, experiments, directory
        tuned = [experiment for experiment in experiments if get_trial_budget(study, experiment)]
        self._storage = storage = open_storage(directory.optuna_database, is_read_only) if tuned else None
        self.searches = {
            experiment: Search(
                experiment,
                storage,
                study.trials,
                study.prune_after,
                directory.add_revision_suffix(experiment, experiment.name),
            )
            for experiment in tuned
            if storage
        }
        self.running_jobs: dict[Job, Experiment] = {}
        self._trials: dict[Job, SearchTrial] = {}
        self._final_runs: dict[Job, FinalRun] = {}
        self._started_names: set[str] = set()
        """Of final runs. A failed one is retried by the next command, not by this one."""
        self._rows: dict[Experiment, dict[int, dict[str, str]]] = {}
        """By seed, under the currently chosen settings only. A failed run's stays until its retry ends."""
        self._missing_runs: dict[Experiment, dict[int, FinalRun]] = {}
        for experiment in experiments:
            self._read_results(experiment)

    def _create_final_run(self, experiment: Experiment, seed: int) -> FinalRun:
        """Use the default settings if no trial is complete."""
        values = self.searches[experiment].chosen_values if experiment in self.searches else {}
        return FinalRun(experiment, experiment.default.replace_settings(values, seed))

    def _read_results(self, experiment: Experiment) -> None:
        runs = {seed: self._create_final_run(experiment, seed) for seed in get_final_seeds(self.study)}
        rows = {
            seed: row
            for seed in runs
            if (row := self.directory.read_result_row(experiment, runs[seed].config))
        }
        self._rows[experiment] = rows
        self._missing_runs[experiment] = {
            seed: run for seed, run in runs.items() if rows.get(seed, {}).get("status") != OK
        }

    def count_remaining_trials(self, experiment: Experiment) -> int:
        return self.searches[experiment].remaining_count if experiment in self.searches else 0

    def count_remaining_finals(self, experiment: Experiment) -> int:
        """An upper bound, because an extended search may choose the same settings again."""
        is_searching = self.count_remaining_trials(experiment) > 0
        return self.study.seeds if is_searching else len(self._missing_runs[experiment])

    def count_remaining_runs(self) -> int:
        """Count the trials and final runs. The refit counts only when no other run remains."""
        counts = (self.count_remaining_trials(e) + self.count_remaining_finals(e) for e in self.experiments)
        return sum(counts) or int(self._find_missing_refit() is not None)

    def create_job(self, slot_count: int) -> Job | None:
        """Return the next job. Trials go first, because later jobs depend on them; the refit goes last."""
        # With one trial at a time, a seeded search is reproducible. Only surplus slots allow more.
        max_running_count = max(1, slot_count // max(1, len(self.searches)))
        ready_searches = [
            search
            for search in self.searches.values()
            if search.started_count < search.budget and search.running_count < max_running_count
        ]
        if ready_searches:
            return self._create_trial_job(min(ready_searches, key=lambda search: search.started_count))
        for experiment, runs in self._missing_runs.items():
            for run in [] if self.count_remaining_trials(experiment) else runs.values():
                if run.name not in self._started_names:
                    return self._create_final_job(run)
        refit = None if self.running_jobs else self._find_missing_refit()
        return self._create_final_job(refit) if refit and refit.name not in self._started_names else None

    def _create_trial_job(self, search: Search) -> Job:
        experiment, trial = search.experiment, search.start_trial()
        self.directory.check_weights_file(experiment, trial.config)
        job = Job(
            f"{experiment.name} trial {trial.number}",
            trial.config,
            self.directory.get_checkpoint_directory(experiment, trial.config, trial.number),
            is_final=False,
            rungs=search.rungs,
            draw_count=experiment.tuning_draws,
        )
        self.running_jobs[job], self._trials[job] = experiment, trial
        return job

    def _create_final_job(self, run: FinalRun) -> Job:
        self.directory.check_weights_file(run.experiment, run.config)
        job = Job(
            run.name,
            run.config,
            self.directory.get_checkpoint_directory(run.experiment, run.config),
            is_final=True,
        )
        self.running_jobs[job], self._final_runs[job] = run.experiment, run
        self._started_names.add(run.name)
        return job

    def should_prune(self, job: Job, step: int, score: float) -> bool:
        return self.searches[self.running_jobs[job]].should_prune(self._trials[job], step, score)

    def store_result(self, job: Job, result: RunResult) -> None:
        experiment = self.running_jobs.pop(job)
        provenance = self.directory.get_run_provenance(experiment)
        self.directory.add_versions(result.versions)
        if job.is_final:
            run_directory = self.directory.get_run_directory(experiment, job.config)
            write_run(run_directory, experiment.arm, experiment.cell, job.config, result, provenance)
            if not self._final_runs.pop(job).is_refit:
                self._rows[experiment][job.config.seed] = (
                    self.directory.read_result_row(experiment, job.config) or {}
                )
                del self._missing_runs[experiment][job.config.seed]
            return
        trial = self._trials.pop(job)
        if result.predictions:  # before the score, so that no finished trial lacks them
            self.directory.write_trial_predictions(experiment, trial.number, result.predictions)
        trial.optuna_trial.set_user_attr("provenance", provenance | {"versions": result.versions})
        self.searches[experiment].finish_trial(trial, result)
        if not self.count_remaining_trials(experiment):
            self._read_results(experiment)

    def get_rows(self, experiment: Experiment) -> list[dict[str, str]]:
        """Return the rows of results.csv in order of seed, so that ties do not depend on completion order."""
        return [row for _, row in sorted(self._rows[experiment].items())]

    def has_progress(self, experiment: Experiment) -> bool:
        """Return whether `experiment` has a checkpoint, or a trial or final run that did not crash."""
        trial_rows = self.searches[experiment].get_rows() if experiment in self.searches else []
        statuses = [row["status"] for row in (*self.get_rows(experiment), *trial_rows)]
        has_result = any(not status.startswith("failed") for status in statuses)
        return has_result or self.directory.has_checkpoints(experiment)

    def _has_succeeded(self, run: FinalRun) -> bool:
        return (self.directory.read_result_row(run.experiment, run.config) or {}).get("status") == OK

    def _select_model_run(self) -> FinalRun | None:
        """Return the run whose model the study keeps, or None if every run failed."""
        if not (
            selection := select_model_run(
                {experiment: self.get_rows(experiment) for experiment in self.experiments}
            )
        ):
            return None
        selected_config = self._create_final_run(selection.experiment, selection.seed).config
        config = get_model_config(selected_config)
        return FinalRun(
            selection.experiment, config, is_refit=config.to_document() != selected_config.to_document()
        )

    def _find_missing_refit(self) -> FinalRun | None:
        run = self._select_model_run()
        return run if run and not self._has_succeeded(run) else None

    @property
    def is_complete(self) -> bool:
        """Whether the same command would find nothing to do."""
        return (
            all(row["status"] == OK for rows in self._rows.values() for row in rows.values())
            and not any(search.has_crashes for search in self.searches.values())
            and self._find_missing_refit() is None
        )

    def write_tables(self) -> None:
        axes = list(self.study.axes)
        self.directory.write_results([row for e in self.experiments for row in self.get_rows(e)], axes)
        self.directory.write_trials(
            [row for search in self.searches.values() for row in search.get_rows()], axes
        )

    def write_model(self) -> None:
        if (run := self._select_model_run()) and self._has_succeeded(run):
            self.directory.write_model(run.experiment, run.config)

    def close(self) -> None:
        for search in self.searches.values():
            search.requeue_running_trials()
        if self._storage:
            self._storage.remove_session()
            self._storage.engine.dispose()


@contextmanager
def preview_sweep_state(
    study: Study, experiments: list[Experiment], directory: StudyDirectory
) -> Iterator[SweepState]:
    """Yield a state to read from. It uses a copy of the database, because opening a search writes to it."""
    with closing(SweepState(study, experiments, directory, is_read_only=True)) as state:
        yield state
