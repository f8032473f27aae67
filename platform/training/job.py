"""A tuning trial or final run of a sweep, in any process."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from platform.common.hardware import Hardware
from platform.data.dataset import Dataset
from platform.planning.run_config import RunConfig
from platform.provenance.versions import get_versions
from platform.training.execute import execute_run
from platform.training.label_draws import execute_draws
from platform.training.run_result import RunResult


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    """Such as `dst seed 1`. Unique within a sweep."""
    config: RunConfig
    checkpoint_directory: Path
    """On the driver's machine."""
    is_final: bool
    rungs: tuple[int, ...] = ()
    """The steps at which the job waits for a pruning decision."""
    draw_count: int = 1
    """The study's `tuning_draws` for a trial, and 1 for a final run."""


def execute_job(job: Job, dataset: Dataset, hardware: Hardware, callback: Any) -> RunResult:
    """Train `job`. `callback` is a `CheckpointCallback` and a `TrialCallback`."""
    if job.draw_count > 1:
        result = execute_draws(job.config, dataset, hardware, callback, job.draw_count)
    else:
        result = execute_run(job.config, dataset, hardware, callback, job.is_final)
    return replace(result, seconds=result.seconds + callback.restored_seconds, versions=get_versions())
