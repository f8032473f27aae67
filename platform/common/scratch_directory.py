"""A private temporary directory, and a cleanup process that removes it even if its creator is killed.

After `kill -9`, Ray's agents would otherwise run for over a minute, and its files would never be deleted.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SCRATCH_ENV_VAR = "SEMISWEEP_SCRATCH"
"""Processes that start with the directory's path in this variable are killed when it is removed."""


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a new directory of mode 0700."""
    # Not $TMPDIR where there is a /tmp: Ray's socket paths must fit in 107 bytes.
    directory = tempfile.mkdtemp(prefix="semisweep-", dir="/tmp" if os.access("/tmp", os.W_OK) else None)
    command = [sys.executable, "-P", __file__, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as cleanup_process:
        try:
            yield Path(directory)
        finally:
            cleanup_process.communicate(b"normal exit")


def _find_processes(directory: str) -> list[psutil.Process]:
    processes = psutil.process_iter(["environ"])
    return [
        process for process in processes if (process.info["environ"] or {}).get(SCRATCH_ENV_VAR) == directory
    ]


def _remove_processes_and_files(directory: str) -> None:
    while processes := _find_processes(directory):  # repeated, in case one was starting another
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    was_killed = not sys.stdin.read()  # returns when the creator closes the pipe, or dies
    _remove_processes_and_files(sys.argv[1])
    if was_killed:  # a process that had been forked but not yet executed has the variable only now
        time.sleep(3)
        _remove_processes_and_files(sys.argv[1])
