"""Runs a sweep's missing jobs: it hands them to an executor, stores their results and shows progress."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from platform.common.console import console
from platform.common.hardware import Hardware, describe_nodes
from platform.common.progress import ProgressDisplay
from platform.common.shutdown import ShutdownRequest, defer_shutdown
from platform.estimation.eta import EtaEstimator
from platform.planning.placement import compute_placement, count_slots
from platform.store.tensorboard import append_points
from platform.training.job import Job
from platform.training.run_result import RunResult
from platform.tuning.messages import StatusUpdate
from platform.workflows.sweep_state import SweepState
from search_spaces.errors import UserError


class SweepRunner:
    """The `JobSource` of a sweep."""

    def __init__(self, state: SweepState) -> None:
        self.state, study = state, state.study
        self.job_count = state.count_remaining_runs()
        self.summary = (
            f"{study.name}: {len(study.arms)} arms, {study.trials} trials and {study.seeds} seeds each. "
            f"{self.job_count} runs to do"
        )
        self.display, self.shutdown = ProgressDisplay(), ShutdownRequest()
        self.retained_checkpoints: set[Path] = set()
        """Of crashed jobs, for their retry."""
        self._fractions: dict[Job, float] = {}
        self._eta_estimator = EtaEstimator(study.tuning_draws)
        self._start_time = self._last_job_time = time.monotonic()
        self._first_job_time: float | None = None
        self._training_seconds = 0.0

    def create_job(self, slot_count: int) -> Job | None:
        return self.state.create_job(slot_count)

    def update_job(self, job: Job, update: StatusUpdate) -> None:
        self._first_job_time = self._first_job_time or time.monotonic()
        self._fractions[job] = update.fraction
        for name, points in update.curves:
            append_points(
                self.state.directory.get_curve_directory(self.state.running_jobs[job], name), points
            )

    def should_prune(self, job: Job, step: int, score: float) -> bool:
        return self.state.should_prune(job, step, score)

    def finish_job(self, job: Job, result: RunResult) -> None:
        experiment_name, run_count = (
            self.state.running_jobs[job].name,
            result.steps / job.config.settings.steps,
        )
        self.state.store_result(job, result)
        self.state.write_tables()
        self._fractions.pop(job, None)
        self._eta_estimator.add_finished_job(experiment_name, result.seconds, run_count, not job.is_final)
        self._training_seconds += result.seconds
        self._last_job_time = time.monotonic()
        if result.traceback:
            self.retained_checkpoints.add(job.checkpoint_directory)
        else:
            shutil.rmtree(job.checkpoint_directory, ignore_errors=True)
        if result.has_failed:
            console.print(f"{job.name} {result.status}", style="red")

    def show_progress(self, slot_count: int) -> None:
        state, fractions = self.state, self._fractions
        remaining_seconds = self._eta_estimator.estimate_remaining_seconds(
            {experiment.name: state.count_remaining_trials(experiment) for experiment in state.experiments},
            {experiment.name: state.count_remaining_finals(experiment) for experiment in state.experiments},
            {job.name: (state.running_jobs[job].name, fractions[job] * job.draw_count) for job in fractions},
        )
        done_count = self.job_count - state.count_remaining_runs()
        activity = ", ".join(job.name for job in fractions) or "waiting for workers"
        self.display.update_progress(
            (done_count + sum(fractions.values())) / self.job_count,
            remaining_seconds and remaining_seconds / slot_count,
            f"{done_count}/{self.job_count} runs · "
            + ("saving checkpoints" if self.shutdown.is_requested else activity),
        )

    def get_timing(self) -> dict[str, float]:
        timing = {
            "wall_seconds": self._last_job_time - self._start_time,
            "start_up_seconds": (self._first_job_time or self._last_job_time) - self._start_time,
            "training_seconds": self._training_seconds,
        }
        return {name: round(seconds, 1) for name, seconds in timing.items()}


Executor = Callable[[SweepRunner, Hardware, str | None], None]
"""Calls `create_job` and `finish_job` until no job is left. Its last argument is the cluster's address."""


def execute_on_ray(runner: SweepRunner, hardware: Hardware, address: str | None) -> None:
    from platform.tuning.cluster import TOKEN_FILE_NAME, connect_cluster

    study, experiments = runner.state.study, runner.state.experiments
    with defer_shutdown() as runner.shutdown, connect_cluster(hardware, address) as cluster, runner.display:
        runner.shutdown.install_signal_handlers()  # again, because `ray.init` has replaced them
        if not (nodes := cluster.list_nodes()):
            raise UserError("The cluster has no node with a CPU to train on. Start one first.")
        nodes = [node for node in nodes if node.gpus] or nodes
        settings = [experiment.default.settings for experiment in experiments]
        max_slots = min(runner.job_count, len(experiments) * max(study.seeds, study.trials))
        placement = compute_placement(settings, nodes, max_slots)
        description = hardware.describe_machine() if cluster.is_local else describe_nodes(nodes)
        runner.state.directory.update_manifest(hardware=description | {"slots": placement.slots})
        worker_count = hardware.requested_resources.workers
        console.print(
            f"{runner.summary}, {placement.slots} at a time on the {'GPU' if placement.node.gpus else 'CPU'}"
            + ("" if cluster.is_local else f"s of {len(nodes)} node{'s' * (len(nodes) > 1)}")
            + (f", with {worker_count} workers each." if worker_count > 1 else ".")
        )
        if cluster.dashboard_url:
            console.print(f"Ray dashboard: http://{cluster.dashboard_url}/#/cluster")
            console.print(f"Its token is in {cluster.scratch_directory / TOKEN_FILE_NAME}")

        def count_current_slots() -> int:
            return min(max_slots, count_slots(placement, settings, cluster.list_nodes()))

        from platform.tuning.tuner import run_tuner

        run_tuner(study.name, runner, cluster, placement, count_current_slots, runner.shutdown)


def run_missing_jobs(state: SweepState, hardware: Hardware, address: str | None, executor: Executor) -> None:
    """Run the jobs that `state` lacks with `executor`, and write the study's tables and model."""
    state.write_tables()
    runner = SweepRunner(state)
    if runner.job_count:
        executor(runner, hardware, address)
        state.directory.update_manifest(timing=runner.get_timing())
    else:
        console.print(f"{runner.summary}.")
    state.directory.prune_checkpoints(runner.retained_checkpoints)
    state.write_model()
