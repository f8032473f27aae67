"""Every use of Ray's private API. Review this file, and rerun tests/platform/tuning, when upgrading Ray."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray._private.worker
from ray._private import ray_constants

_raylet: Any = ray._raylet  # its type stub is incomplete
LOOPBACK_VARIABLES = {
    # Despite its name, this applies on Linux too: bind 127.0.0.1, and probe no public address for an IP.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Train polls the state API at port 8265, with the token, even if another process listens there.
    # An unknown scheme fails before any request. The scheduler releases placement groups instead.
    "RAY_API_SERVER_ADDRESS": "state-api-disabled://none",  # without `none`, Ray reads it as a host name
}
HOME_VARIABLES = ("HOME", "USERPROFILE")


def create_private_home(directory: Path) -> dict[str, str]:
    """Return variables under which Ray's API server sends no requests to cloud metadata servers.

    It sends them, even with usage statistics disabled, unless `~/ray_bootstrap_config.yaml` exists.
    """
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    return dict.fromkeys(HOME_VARIABLES, str(directory))


def reload_authentication() -> None:
    """Make Ray read `RAY_AUTH_MODE` and `RAY_AUTH_TOKEN` again. It caches them for the whole process."""
    _raylet.Config.initialize("")
    _raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def configure_driver(is_local: bool) -> Iterator[None]:
    """Set two flags that the arguments of `ray.init` do not control."""
    worker = ray._private.worker
    original_flags = ray_constants.ENABLE_RAY_CLUSTER, worker._worker_logs_enabled
    ray_constants.ENABLE_RAY_CLUSTER &= not is_local  # its variable is read only when Ray is imported
    worker._worker_logs_enabled = False  # raylet warnings ignore `log_to_driver`
    reload_authentication()
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER, worker._worker_logs_enabled = original_flags


class ProcessTitle(threading.Thread):
    """Keeps setting the title that the dashboard and `top` show, which Ray resets at each health check."""

    text = ""

    def run(self) -> None:
        while True:
            _raylet.setproctitle(f"ray::{self.text or 'RayTrainWorker idle'}")
            time.sleep(0.1)


def pause_pending_trial(tune_controller: Any, trial: Any) -> None:
    """Keep Tune from starting an actor for `trial`. Its `pause_trial` ignores a trial that has no actor."""
    tune_controller._set_trial_status(trial, trial.PAUSED)


def is_scheduling_timeout(error: BaseException) -> bool:
    """Return whether `TorchTrainer.fit` raised `error` because no node had resources for its workers."""
    return type(getattr(error, "controller_failure", None)).__name__ == "WorkerGroupStartupTimeoutError"
