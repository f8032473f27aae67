"""Runs a sweep's jobs in the calling process, for tests and benchmarks whose subject is not Ray."""

from platform.common.console import console
from platform.data.dataset import load_dataset
from platform.training.checkpoint_callback import CheckpointCallback
from platform.training.feature_cache import load_training_inputs
from platform.training.job import execute_job

EXECUTOR_PATH = "platform.workflows.sweep.execute_on_ray"
"""The executor that `sweep` passes to `run_missing_jobs`."""


class SerialCallback(CheckpointCallback):
    """Saves and resumes the job's checkpoints, and asks the pruner."""

    def __init__(self, runner, job, hardware):
        super().__init__(job.checkpoint_directory, hardware.requested_resources.checkpoint_seconds)
        self.runner, self.job = runner, job

    def on_step_end(self, trainer, has_new_score):
        self.update_fraction(trainer)
        if has_new_score and self.should_prune(trainer.step, trainer.validation_score):
            return False
        self.save_checkpoint_if_due(trainer)
        return True

    def should_prune(self, step, score):
        return step in self.job.rungs and self.runner.should_prune(self.job, step, score)


def execute_serially(runner, hardware, address):
    console.print(f"{runner.summary}.")
    while job := runner.create_job(slot_count=1):
        settings, callback = job.config.settings, SerialCallback(runner, job, hardware)
        dataset = load_training_inputs(load_dataset(settings), settings, hardware)
        runner.finish_job(job, execute_job(job, dataset, hardware, callback))


def use_serial_executor(monkeypatch):
    """Make `sweep` use `execute_serially` in this process."""
    monkeypatch.setattr(EXECUTOR_PATH, execute_serially)
