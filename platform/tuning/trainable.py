"""The Tune actor. It keeps one `TorchTrainer` running, and hands its workers one job after another.

Starting a trainer takes seconds, and handing over a job milliseconds.
"""

import asyncio
import traceback
from typing import Any

import ray
from ray import train, tune
from ray.train.backend import Backend, BackendConfig

from platform.common.cache import redirect_compiler_cache
from platform.common.imports import import_without_gc
from platform.provenance.snapshot import install_sources
from platform.tuning.messages import StatusUpdate, WorkerConfig
from platform.tuning.ray_internals import is_scheduling_timeout


class _SharedDevicesBackend(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the GPUs of the other ranks


class SingleNodeConfig(BackendConfig):
    """Lets the ranks meet in a file. `TorchConfig` opens a TCP store on every address, even for one rank."""

    backend: str | None = None
    backend_cls = _SharedDevicesBackend


def run_worker(loop_config: dict[str, Any]) -> None:
    """The `train_loop_per_worker`. Its first two calls must precede the imports of torch and `methods`."""
    redirect_compiler_cache()
    install_sources(ray.get(loop_config["worker_config"].method_sources))
    import_without_gc("platform.tuning.worker").serve_jobs(**loop_config)


def _fit_trainer(config: WorkerConfig, trainable: Any, name: str) -> None:
    """Run a worker group until it fails or `trainable` stops."""
    ray_torch = import_without_gc("ray.train.torch")  # not at the top: Train's controller imports this module
    is_single_node = config.is_local or config.worker_count == 1
    ray_torch.TorchTrainer(
        run_worker,
        train_loop_config={"worker_config": config, "trainable": trainable},
        torch_config=SingleNodeConfig() if is_single_node else ray_torch.TorchConfig(),
        scaling_config=train.ScalingConfig(
            num_workers=config.worker_count,
            use_gpu="GPU" in config.resources_per_worker,
            resources_per_worker=config.resources_per_worker,
        ),
        run_config=train.RunConfig(  # type: ignore[call-arg]
            name=name,
            storage_path=str(config.scratch_directory),
            # Tune retries, so that a job can move to the workers of another actor.
            failure_config=train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),  # type: ignore[call-arg]
            worker_runtime_env={"env_vars": config.environment},
        ),
    ).fit()


class JobTrainable(tune.Trainable):
    """An async actor, so that the workers can call it while Tune awaits `train`."""

    def setup(self, config: dict[str, Any]) -> None:
        self._jobs: asyncio.Queue[Any] = asyncio.Queue()
        self._updates: asyncio.Queue[StatusUpdate] = asyncio.Queue()
        self._decisions: asyncio.Queue[bool] = asyncio.Queue()
        self._fit_task: asyncio.Task[None] | None = None
        self._update, self._has_served, self._is_stopped = StatusUpdate(), False, False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._update.rung_result:  # the previous trial was pruned
            self._decisions.put_nowait(False)
        self._update = StatusUpdate()
        self._jobs.put_nowait(new_config["job"])
        return True

    async def train(self) -> dict[str, Any]:
        """Wait for the next update. Tune calls this again only if the scheduler lets the trial continue."""
        if self._update.worker_error:
            raise RuntimeError(self._update.worker_error)
        if self._update.rung_result:
            self._decisions.put_nowait(True)
        self._fit_task = self._fit_task or asyncio.create_task(self._run_worker_group())
        self._update = await self._updates.get()
        return super().train()

    def step(self) -> dict[str, Any]:
        return {"update": self._update}

    async def stop(self) -> None:
        """End the workers. On a shared cluster, wait until Train has removed its detached helper actor."""
        self._is_stopped = True
        self._decisions.put_nowait(False)
        self._jobs.put_nowait(None)
        if self._fit_task and not self.config["worker_config"].is_local:
            await self._fit_task
        super().stop()

    async def _run_worker_group(self) -> None:
        try:
            own_handle = ray.get_runtime_context().current_actor
            await asyncio.to_thread(_fit_trainer, self.config["worker_config"], own_handle, self.trial_id)
        except Exception as error:
            is_transient = self._has_served or is_scheduling_timeout(error)
            self._updates.put_nowait(
                StatusUpdate(worker_error=traceback.format_exc(), is_transient=is_transient)
            )

    async def get_job(self) -> Any:
        """Called by rank 0. Return the next job, or None after `stop`."""
        job, self._has_served = await self._jobs.get(), True
        return job

    async def report_status(self, update: StatusUpdate) -> bool:
        """Called by the workers. Return whether the job continues, which at a rung waits for Tune."""
        if self._is_stopped:
            raise RuntimeError("The Tune actor has stopped.")
        self._updates.put_nowait(update)
        return not update.rung_result or await self._decisions.get()
