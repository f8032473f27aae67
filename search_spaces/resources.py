"""The hardware resources of a command, given with `--set`. They are not stored with the study."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from search_spaces.settings import Schema


class Resources(Schema):
    cpus: PositiveInt | None = None
    """Cores to use on each machine; by default all."""
    gpus: NonNegativeInt | None = None
    """GPUs to use on each machine; by default all."""
    slots: PositiveInt | None = None
    """Concurrent runs; by default as many as fit."""
    workers: PositiveInt = 1
    """In a sweep, the processes that share each run's batches; on GPUs, one per GPU."""
    checkpoint_seconds: PositiveFloat = 120
    """The interval between a run's checkpoints."""
    dashboard: bool = True
    """Whether a sweep starts Ray's dashboard."""
