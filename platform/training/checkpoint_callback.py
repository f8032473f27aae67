"""Saving and resuming a job, under `sweep` and `train` alike."""

import io
import time
from pathlib import Path

import torch

from platform.common.atomic_io import write_file
from platform.training.trainer import Trainer


class CheckpointCallback:
    """The base of a `TrainingCallback` for one job, which fits one model or several in turn.

    Each fit has its own file in `directory`. A subclass on another machine overrides the two file methods.
    """

    def __init__(self, directory: Path, period_seconds: float) -> None:
        self._directory, self._period_seconds = directory, period_seconds
        self._start_time = self._last_save_time = time.monotonic()
        self.restored_seconds = 0.0
        """Spent on the job before the checkpoint that it resumed from."""
        self.fraction = 0.0
        """Of the job's steps, over all its fits."""

    @property
    def total_seconds(self) -> float:
        return self.restored_seconds + time.monotonic() - self._start_time

    def read_checkpoint(self, path: Path) -> bytes | None:
        return path.read_bytes() if path.exists() else None

    def write_checkpoint(self, path: Path, content: bytes) -> None:
        write_file(path, content)

    def on_train_start(self, trainer: Trainer, fit_index: int, fit_count: int) -> None:
        """Restore the fit's checkpoint, if there is one."""
        self._fit_index, self._fit_count = fit_index, fit_count
        self._path = self._directory / f"{fit_index}.pt"
        if content := self.read_checkpoint(self._path):
            try:
                checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
                trainer.load_state_dict(checkpoint["run"])
            except Exception as error:
                raise RuntimeError(
                    f"Cannot load the checkpoint in {self._path}. Delete it to restart."
                ) from error
            self.restored_seconds = checkpoint["seconds"]
        self.update_fraction(trainer)

    def update_fraction(self, trainer: Trainer) -> None:
        self.fraction = (self._fit_index + trainer.step / trainer.config.settings.steps) / self._fit_count

    def save_checkpoint(self, trainer: Trainer) -> None:
        torch.save({"run": trainer.state_dict(), "seconds": self.total_seconds}, buffer := io.BytesIO())
        self.write_checkpoint(self._path, buffer.getvalue())
        self._last_save_time = time.monotonic()

    def save_checkpoint_if_due(self, trainer: Trainer) -> None:
        """Save once per period, and after each fit but the last unless the job is shorter than a period."""
        is_fit_done = (
            trainer.step == trainer.config.settings.steps and self.total_seconds > self._period_seconds
        )
        is_due = is_fit_done or time.monotonic() - self._last_save_time > self._period_seconds
        if is_due and self.fraction < 1:
            self.save_checkpoint(trainer)
