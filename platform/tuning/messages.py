"""What the sweep, the Tune actors and the workers exchange. Importing this module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from platform.store.tensorboard import ScalarPoint
    from platform.training.job import Job
    from platform.training.run_result import RunResult


@dataclass(frozen=True)
class WorkerConfig:
    """What the worker groups of a sweep have in common."""

    study_name: str
    pickled_hardware: bytes
    """Train's controller unpickles this class too, and must not import torch."""
    worker_count: int
    resources_per_worker: dict[str, float]
    scratch_directory: Path
    is_local: bool
    environment: dict[str, str]
    file_server: Any
    method_sources: Any
    """An object reference to the driver's snapshot of `methods/`."""


@dataclass
class StatusUpdate:
    """A message from a job's workers, which reaches the driver as a Tune result."""

    fraction: float = 0.0
    curves: list[tuple[str, list[ScalarPoint]]] = field(default_factory=list)
    """(name of the TensorBoard run, points logged since the last update)"""
    has_new_checkpoint: bool = False
    is_suspended: bool = False
    """The job has saved the checkpoint that a shutdown requested."""
    placement_group: Any = None
    """Of the workers. Set in the first update of each attempt."""
    rung_result: RunResult | None = None
    """The job's result if it is pruned now. The workers wait for the decision."""
    result: RunResult | None = None
    crash_result: RunResult | None = None
    """One of several ranks raised an exception, so the worker group is about to exit."""
    worker_error: str = ""
    """Why the worker group exited."""
    is_transient: bool = False
    """The workers were lost while idle, or the cluster had no resources for them."""
    storage_error: OSError | None = None
    """A checkpoint could not be written, which ends the sweep."""


class JobSource(Protocol):
    """The sweep, as an executor sees it."""

    def create_job(self, slot_count: int) -> Job | None:
        """Return the next job, or None if every remaining job depends on a running one."""

    def update_job(self, job: Job, update: StatusUpdate) -> None:
        """Record the progress and the curves of a running job."""

    def should_prune(self, job: Job, step: int, score: float) -> bool: ...

    def finish_job(self, job: Job, result: RunResult) -> None: ...

    def show_progress(self, slot_count: int) -> None: ...
