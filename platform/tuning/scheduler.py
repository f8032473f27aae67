"""The Tune searcher and scheduler. Every job is a Tune trial; the `JobSource` creates and prunes them.

Tune's `OptunaSearch` would store pruned trials as complete, and its ASHA would rank different arms together.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from platform.common.shutdown import ShutdownRequest
from platform.training.job import Job
from platform.training.run_result import RunResult
from platform.tuning.messages import JobSource, StatusUpdate
from platform.tuning.ray_internals import pause_pending_trial

MAX_FAILURES = 3
"""Of a job's workers, with no checkpoint in between."""
_POLL_INTERVAL_SECONDS = 0.25
_SHUTDOWN_TIMEOUT_SECONDS = 20  # Slurm and Kubernetes allow 30 after SIGTERM


class _Stateless:
    """Tune pickles its searcher and scheduler for `Tuner.restore`, which a sweep does not use."""

    def __getstate__(self) -> None:
        return None

    def __deepcopy__(self, memo: object) -> "_Stateless":
        return self

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


@dataclass
class _Attempt:
    """One execution of a job. A retry is a new attempt of the same Tune trial."""

    job: Job
    failure_count: int = 0
    is_retry: bool = False
    has_started: bool = False
    placement_group: Any = None
    crash_result: RunResult | None = None
    worker_error: str = "The Tune actor of the worker died."
    is_transient: bool = False


class JobScheduler(_Stateless, FIFOScheduler):
    """Limits the running trials to the cluster's slots, prunes them, and counts their failures.

    Tune destroys all but one of the actors that have no next trial. A trial whose job has ended therefore
    stays idle, and is stopped only when a waiting trial can reuse its actor and its warm workers.
    """

    def __init__(
        self, source: JobSource, count_slots: Callable[[], int], shutdown: ShutdownRequest, file_server: Any
    ) -> None:
        super().__init__()
        self._source, self._count_slots = source, count_slots
        self._shutdown, self._file_server = shutdown, file_server
        self._slot_count, self._last_poll_time = count_slots(), time.monotonic()
        self._attempts: dict[str, _Attempt] = {}
        """Of the unfinished jobs, by trial ID."""
        self._waiting_trials: deque[Trial] = deque()
        self._idle_trials: list[Trial] = []
        self.is_finished = False

    def admit_job(self, trial_id: str) -> Job | None:
        """Return the job of a new trial, if a slot is free. At most one trial is admitted per Tune step."""
        if self._waiting_trials or len(self._attempts) >= self._slot_count or self._shutdown.is_requested:
            return None
        if job := self._source.create_job(self._slot_count):
            self._attempts[trial_id] = _Attempt(job)
        self.is_finished = not self._attempts
        return job

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        """Called for a new trial, and after `on_trial_error` for a retry."""
        if attempt := self._attempts.get(trial.trial_id):
            self._waiting_trials.append(trial)
            if attempt.is_retry:
                pause_pending_trial(tune_controller, trial)  # its slot may have been lost with a node
        else:
            tune_controller.stop_trial(trial)  # `on_trial_error` has failed its job

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Called once per Tune step."""
        if self.is_finished or self._is_shutdown_complete():
            self.is_finished = True
            tune_controller.request_stop_experiment()
        elif self._waiting_trials and len(self._attempts) - len(self._waiting_trials) < self._slot_count:
            if self._idle_trials:
                tune_controller.stop_trial(self._idle_trials.pop())
            return self._waiting_trials.popleft()
        elif time.monotonic() - self._last_poll_time > _POLL_INTERVAL_SECONDS:
            self._slot_count, self._last_poll_time = self._count_slots(), time.monotonic()
            self._source.show_progress(self._slot_count)
            if self._shutdown.is_requested:
                self._file_server.request_checkpoints.remote()
        return None

    def _is_shutdown_complete(self) -> bool:
        is_saving = any(attempt.has_started for attempt in self._attempts.values())
        is_timed_out = self._shutdown.elapsed_seconds > _SHUTDOWN_TIMEOUT_SECONDS
        return self._shutdown.is_requested and (is_timed_out or not is_saving)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        update: StatusUpdate = result["update"]
        attempt = self._attempts[trial.trial_id]
        if update.storage_error:
            raise update.storage_error
        attempt.placement_group = attempt.placement_group or update.placement_group
        attempt.crash_result = attempt.crash_result or update.crash_result  # later ones only lost a peer
        if update.has_new_checkpoint:
            attempt.failure_count = 0
        if update.worker_error:  # the trainable raises next, and Tune retries the trial
            attempt.worker_error, attempt.is_transient = update.worker_error, update.is_transient
            return self.CONTINUE
        attempt.has_started = True
        self._source.update_job(attempt.job, update)
        job_result, rung = update.result, update.rung_result
        update.result = None  # Tune keeps each trial's last update, and a result holds a model
        if rung and self._source.should_prune(attempt.job, rung.steps, rung.validation_score or 0.0):
            job_result = rung
        if not job_result and not update.is_suspended:
            return self.CONTINUE
        del self._attempts[trial.trial_id]
        self._idle_trials.append(trial)
        if job_result:
            self._source.finish_job(attempt.job, job_result)
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        """Prepare a retry, or fail the job after `MAX_FAILURES`."""
        attempt = self._attempts.pop(trial.trial_id)
        if attempt.placement_group:  # a killed Train controller does not release it
            ray.util.remove_placement_group(attempt.placement_group)
        self._slot_count = self._count_slots()
        failure_count = attempt.failure_count + (attempt.has_started or not attempt.is_transient)
        if failure_count < MAX_FAILURES:
            self._attempts[trial.trial_id] = _Attempt(attempt.job, failure_count, is_retry=True)
        elif attempt.has_started:
            result = RunResult(
                f"failed: its worker died {MAX_FAILURES} times", traceback=attempt.worker_error
            )
            self._source.finish_job(attempt.job, attempt.crash_result or result)
        else:
            raise RuntimeError(f"A Ray Train worker could not be started: {attempt.worker_error}")


class JobSearcher(_Stateless, Searcher):
    """Suggests the jobs that `scheduler` admits."""

    def __init__(self, scheduler: JobScheduler, create_config: Callable[[Job], dict[str, Any]]) -> None:
        Searcher.__init__(self)
        self._scheduler, self._create_config = scheduler, create_config

    def suggest(self, trial_id: str) -> Any:
        if not self._scheduler.is_finished and (job := self._scheduler.admit_job(trial_id)):
            return self._create_config(job)
        return Searcher.FINISHED if self._scheduler.is_finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has already stored the result."""
