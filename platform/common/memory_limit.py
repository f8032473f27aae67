"""The memory that this process may use, which in a container or a Slurm job is less than the host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_SLURM_LIMIT_MULTIPLIERS = {
    "SLURM_MEM_PER_NODE": None,
    "SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE",
}
"""A variable that holds a limit in MiB -> the variable by which it is multiplied."""


def _read_cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the limits of this process's control group and its ancestors, under cgroup v2 or v1."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, file_names = root / "sys/fs/cgroup", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, file_names = root / "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for file in (
            mount / directory / name for directory in (group, *group.parents) for name in file_names
        ):
            with suppress(OSError, ValueError):  # a container sees only its own level; `max` is no limit
                yield int(file.read_text())


def _read_slurm_limits() -> Iterator[int]:
    """Yield Slurm's limits, which it may enforce without a control group. 0 means the whole node."""
    for name, count_name in _SLURM_LIMIT_MULTIPLIERS.items():
        with suppress(KeyError, ValueError):
            if limit := int(os.environ[name]) * (int(os.environ[count_name]) if count_name else 1):
                yield limit * 2**20


def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the lowest limit in bytes. `root` holds `proc` and `sys`."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits(root), *_read_slurm_limits()])
