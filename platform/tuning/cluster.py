"""Starts a Ray instance that listens on loopback only, or connects to an existing cluster."""

import contextlib
import json
import logging
import os
import secrets
import site
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import ray

from platform.common.cache import get_cache_root
from platform.common.console import console
from platform.common.environment import override_environment
from platform.common.hardware import Hardware
from platform.common.memory_limit import get_memory_limit
from platform.common.openmp import get_openmp_environment
from platform.common.scratch_directory import SCRATCH_ENV_VAR, create_scratch_directory
from platform.tuning import ray_internals
from search_spaces.errors import UserError

TOKEN_FILE_NAME = "token"
_CODE_ROOT = Path(__file__).parents[2]
_PACKAGES = ("platform", "methods", "search_spaces", "analysis")
_MAX_START_ATTEMPTS = 3
_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"

_DRIVER_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even with verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # a sweep resumes from the study directory
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the searcher limits the number of trials
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_WARN_THRESHOLD_S": "1000000",  # the scheduler writes the study directory, which may be slow
}
_WORKER_VARIABLES = {
    "RAY_worker_niceness": "0",  # the default of 15 leaves a worker 3% of a core that another process uses
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a preempted worker is handled like any lost worker
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
}
_LOCAL_VARIABLES = ray_internals.LOOPBACK_VARIABLES | {
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "RAY_AUTH_MODE": "token",
    "RAY_TRAIN_METRICS_ENABLED": "0",  # both kinds of metrics need a Prometheus server
    "RAY_enable_metrics_collection": "0",
    "SPT_NOENV": "1",  # a new process title must not overwrite SCRATCH_ENV_VAR
}


@dataclass
class Cluster:
    hardware: Hardware
    """The driver's machine."""
    scratch_directory: Path
    """On the driver's machine. It is deleted when the sweep ends."""
    is_local: bool
    dashboard_url: str | None = None
    _nodes: dict[str, Hardware] = field(default_factory=dict)

    def list_nodes(self) -> list[Hardware]:
        """Return the nodes that are alive now and have a CPU."""
        if self.is_local:
            return [self.hardware]
        alive = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        for node in alive:
            if node["NodeID"] not in self._nodes:
                with contextlib.suppress(ray.exceptions.RayError):  # the node has just been lost
                    self._nodes[node["NodeID"]] = self._inspect_node(node)
        return [self._nodes[node["NodeID"]] for node in alive if node["NodeID"] in self._nodes]

    def _inspect_node(self, node: dict[str, Any]) -> Hardware:
        requested, resources = self.hardware.requested_resources, node["Resources"]
        # Ray's `memory` resource includes neither a Slurm job's limit nor that of a nested control group.
        task = ray.remote(get_memory_limit).options(num_cpus=0, label_selector=select_node(node["NodeID"]))
        memory_limit = ray.get(task.remote(), timeout=60)
        return Hardware(
            min(int(resources["CPU"]), requested.cpus or sys.maxsize),
            min(int(resources.get("GPU", 0)), sys.maxsize if requested.gpus is None else requested.gpus),
            requested,
            min(memory_limit, int(resources.get("memory", memory_limit))),
        )


def select_node(node_id: str | None = None) -> dict[str, str]:
    """Return a label selector for the node `node_id`, by default the caller's."""
    return {"ray.io/node-id": node_id or ray.get_runtime_context().get_node_id()}


def _init_ray(scratch_directory: Path, address: str, **options: Any) -> Any:
    # Workers import from the driver's working directory, which may contain a user's `methods.py`.
    with contextlib.chdir(scratch_directory):
        return ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **options)


def _start_local_ray(cluster: Cluster) -> None:
    """Retry after a timeout: the node exits if its agents take 15 s to start, as on a cold network disk."""
    hardware, directory = cluster.hardware, cluster.scratch_directory
    (directory / TOKEN_FILE_NAME).touch(0o600, exist_ok=False)
    (directory / TOKEN_FILE_NAME).write_text(os.environ["RAY_AUTH_TOKEN"])
    variables = {
        SCRATCH_ENV_VAR: str(directory),
        "SEMISWEEP_CACHE": str(get_cache_root()),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_CODE_ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    options = {
        "num_cpus": hardware.cpus,
        "num_gpus": hardware.gpus,
        "include_dashboard": None
        if hardware.requested_resources.dashboard
        else False,  # None: if it is installed
        "_temp_dir": str(directory / "ray"),  # Ray gives it mode 0777, so it lies inside the private one
    }
    for _ in range(_MAX_START_ATTEMPTS):
        try:
            with override_environment(variables | ray_internals.create_private_home(directory)):
                cluster.dashboard_url = _init_ray(directory, "local", **options).dashboard_url
            return
        except Exception as error:  # Ray raises no more specific type
            if "timed out during startup" not in str(error):
                raise
            console.print("Ray timed out while starting.", style="yellow")
    raise UserError(
        f"Ray did not start in {_MAX_START_ATTEMPTS} attempts (load average {psutil.getloadavg()[0]:.0f}). "
        "Run the same command when the machine is less busy."
    )


def _join_cluster(cluster: Cluster, address: str, variables: dict[str, str]) -> None:
    # Under `ray job submit`, Ray rejects a variable that the job also sets.
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    job_variables = job_config.get("runtime_env", {}).get("env_vars", {})
    runtime_env = {
        "py_modules": [str(_CODE_ROOT / name) for name in _PACKAGES],  # whatever version a node has installed
        "env_vars": {name: value for name, value in variables.items() if name not in job_variables},
    }
    try:
        _init_ray(cluster.scratch_directory, address, runtime_env=runtime_env)
    except (ConnectionError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"The cluster at {address} cannot be joined from this machine: {reason}") from None


@contextlib.contextmanager
def connect_cluster(hardware: Hardware, address: str | None) -> Iterator[Cluster]:
    """Connect to the cluster at `address`, or start a local one if it is None."""
    if ray.is_initialized():
        raise UserError("A sweep makes its own connection to Ray. Call ray.shutdown() first.")
    worker_variables = _WORKER_VARIABLES | get_openmp_environment()
    local_variables = _LOCAL_VARIABLES | worker_variables | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with contextlib.ExitStack() as stack:
        stack.callback(ray_internals.reload_authentication)
        cluster = Cluster(hardware, stack.enter_context(create_scratch_directory()), is_local=not address)
        stack.enter_context(override_environment(_DRIVER_VARIABLES | ({} if address else local_variables)))
        stack.enter_context(ray_internals.configure_driver(cluster.is_local))
        stack.callback(ray.shutdown)
        if address:
            _join_cluster(cluster, address, worker_variables)
        else:
            _start_local_ray(cluster)
        yield cluster
