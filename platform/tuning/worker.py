"""The loop of a Ray Train worker: get a job from its Tune actor, train it and report the result."""

import functools
import pickle
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray.train.collective import broadcast_from_rank_zero

from platform.common import cache
from platform.common.hardware import Hardware
from platform.data.dataset import Dataset
from platform.models import pretrained
from platform.provenance.versions import get_versions
from platform.store.tensorboard import select_scalar_points
from platform.training.checkpoint_callback import CheckpointCallback
from platform.training.job import Job, execute_job
from platform.training.run_result import PRUNED, RunResult
from platform.training.trainer import Trainer
from platform.tuning.messages import StatusUpdate, WorkerConfig
from platform.tuning.ray_internals import ProcessTitle

_HEARTBEAT_INTERVAL_SECONDS = 1
_PROCESS_TITLE = ProcessTitle(daemon=True)


def pack_dataset(dataset: Dataset) -> ray.ObjectRef:
    """Put `dataset` in the object store. Memory-mapped images are replaced by their path in the cache."""
    if not isinstance(dataset.images, np.memmap):
        return ray.put((pickle.dumps(dataset), None))
    path = Path(str(dataset.images.filename))
    return ray.put((pickle.dumps(replace(dataset, images=np.empty(0))), Path(*path.parts[-3:])))


@functools.lru_cache(maxsize=4)  # the images of the same object are already on the GPU
def _unpack_dataset(packed_dataset: ray.ObjectRef) -> Dataset:
    content, path = ray.get(packed_dataset)
    if path is None:
        return pickle.loads(content)

    def raise_missing_entry(directory: Path) -> None:
        raise FileNotFoundError(f"{path} is no longer in the driver's cache")

    directory = cache.get_cache_entry(path.parent.as_posix(), raise_missing_entry)
    return replace(pickle.loads(content), images=np.load(directory / path.name, mmap_mode="r"))


def _fetch_cache_entry(file_server: Any, entry: str, directory: Path) -> bool:
    """Copy `entry` from the driver's cache into `directory`, and return whether it exists there."""
    names = ray.get(file_server.list_cache_entry.remote(entry))
    for name in names:
        with (directory / name).open("wb") as file:
            while chunk := ray.get(file_server.read_cache_chunk.remote(f"{entry}/{name}", file.tell())):
                file.write(chunk)
    return bool(names)


def _broadcast(value: Any) -> Any:
    return broadcast_from_rank_zero(value) if ray.train.get_context().get_world_size() > 1 else value


class _WorkerCallback(CheckpointCallback):
    """Reports a job's status to the Tune actor, and keeps its checkpoints on the file server."""

    def __init__(self, job: Job, config: WorkerConfig, trainable: Any, hardware: Hardware) -> None:
        super().__init__(job.checkpoint_directory, hardware.requested_resources.checkpoint_seconds)
        self._job, self._title = job, f"{config.study_name} {job.name}"
        self._trainable, self._file_server = trainable, config.file_server
        self._is_rank_zero = ray.train.get_context().get_world_rank() == 0
        self._update, self._last_heartbeat_time = StatusUpdate(), time.monotonic()
        self.is_pruned = False

    def read_checkpoint(self, path: Path) -> bytes | None:
        return ray.get(self._file_server.read_checkpoint.remote(path))

    def write_checkpoint(self, path: Path, content: bytes) -> None:
        self.report_status()  # a resumed job does not log the curves before its checkpoint again
        try:
            ray.get(self._file_server.write_checkpoint.remote(path, content))
            self._update.has_new_checkpoint = True
        except ray.exceptions.RayTaskError as error:
            self.report_status(storage_error=error.cause)

    def report_status(self, **fields: Any) -> bool:
        """On rank 0, send the pending update with `fields`. Return whether the job continues."""
        update, self._update = replace(self._update, fraction=self.fraction, **fields), StatusUpdate()
        return not self._is_rank_zero or ray.get(self._trainable.report_status.remote(update))

    def on_train_start(self, trainer: Trainer, fit_index: int, fit_count: int) -> None:
        super().on_train_start(trainer, fit_index, fit_count)
        self._curve_name = self._job.name + (f" part {fit_index + 1}" if fit_count > 1 else "")
        self._point_count = len(trainer.logger.points)

    def on_step_end(self, trainer: Trainer, has_new_score: bool) -> bool:
        self.update_fraction(trainer)
        # In steps of 5%, because Ray keeps a metric for each distinct title.
        _PROCESS_TITLE.text = f"{self._title} {5 * int(20 * self.fraction)}%"
        if new_points := trainer.logger.points[self._point_count :]:
            self._update.curves.append((self._curve_name, select_scalar_points(new_points)))
            self._point_count += len(new_points)
        if has_new_score and self.should_prune(trainer.step, trainer.validation_score):
            return False
        if self._is_rank_zero:
            if time.monotonic() - self._last_heartbeat_time > _HEARTBEAT_INTERVAL_SECONDS:
                self._last_heartbeat_time = time.monotonic()
                self.report_status()
                if ray.get(self._file_server.is_checkpoint_requested.remote()) and self.fraction < 1:
                    self.save_checkpoint(trainer)
                    self.report_status(is_suspended=True)
            self.save_checkpoint_if_due(trainer)
        return True

    def should_prune(self, step: int, score: float) -> bool:
        if step in self._job.rungs:
            result = RunResult(PRUNED, step, self.total_seconds, score, versions=get_versions())
            self.is_pruned = not _broadcast(self.report_status(rung_result=result))
        return self.is_pruned


def serve_jobs(worker_config: WorkerConfig, trainable: Any) -> None:
    """Run jobs until the Tune actor `trainable` stops."""
    hardware: Hardware = pickle.loads(worker_config.pickled_hardware)
    cache.REMOTE_FETCHERS.append(functools.partial(_fetch_cache_entry, worker_config.file_server))
    _PROCESS_TITLE.start()
    placement_group, rank = ray.util.get_current_placement_group(), ray.train.get_context().get_world_rank()
    if placement_group and worker_config.is_local and worker_config.worker_count > 1:
        if hardware.gpus:
            from ray.train.torch import get_device  # slow to import

            torch.cuda.set_device(get_device())
        url = f"file://{worker_config.scratch_directory / placement_group.id.hex()}"
        backend = "nccl" if hardware.gpus else "gloo"
        torch.distributed.init_process_group(backend, url, world_size=worker_config.worker_count, rank=rank)
    while payload := _broadcast(None if rank else ray.get(trainable.get_job.remote())):
        content, packed_dataset, digests = payload
        pretrained.DRIVER_WEIGHT_DIGESTS.update(digests)
        job: Job = pickle.loads(content)
        callback = _WorkerCallback(job, worker_config, trainable, hardware)
        callback.report_status(placement_group=placement_group)
        result = execute_job(job, _unpack_dataset(packed_dataset), hardware, callback)
        if result.traceback and worker_config.worker_count > 1:
            # The other ranks may be waiting in a collective, so the whole group must restart.
            ray.get(trainable.report_status.remote(StatusUpdate(crash_result=result)))
            raise RuntimeError(result.status)
        if not callback.is_pruned:
            callback.report_status(result=result)
        _PROCESS_TITLE.text = ""
        if hardware.gpus:
            torch.cuda.synchronize()  # raises after a sticky CUDA error, so that a new worker takes over
            torch.cuda.empty_cache()  # other slots may share the GPU
