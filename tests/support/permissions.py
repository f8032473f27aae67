"""Checks that other local users cannot access a running sweep's files and sockets."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

SHARED_DIRECTORIES = [Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"), Path(tempfile.gettempdir())]
_INSTALL_PREFIXES = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]))
_CACHE_VARIABLES = {"SEMISWEEP_CACHE", "XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"}


def create_user_environment(root):
    """Return the environment of a new user whose home and TMPDIR, under `root`, everyone can list."""
    directories = {"HOME": root / "home", "TMPDIR": root / "tmp"}
    for directory in directories.values():
        directory.mkdir(0o755)
    inherited = {name: value for name, value in os.environ.items() if name not in _CACHE_VARIABLES}
    return inherited | {name: str(directory) for name, directory in directories.items()}


def list_used_paths(processes):
    """Return the working directories, open and mapped files and Unix sockets, except installed code."""
    names = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            names |= {process.cwd(), *(file.path for file in (*process.open_files(), *process.memory_maps()))}
            names |= {connection.laddr for connection in process.net_connections("unix")}
    paths = {Path(name) for name in names if name.startswith("/") and not name.startswith(_INSTALL_PREFIXES)}
    return {path for path in paths if path.exists()}


def is_private(path, root):
    """Return whether `path`, or a directory between `root` and it, is accessible only to its owner."""
    below_root = [part for part in (path, *path.parents) if root in part.parents]
    statuses = [part.lstat() for part in below_root]
    return any(s.st_uid == os.getuid() and not stat.S_IMODE(s.st_mode) & 0o077 for s in statuses)


def assert_owner_only_access(processes, token_file, environment):
    token, session_directory = token_file.read_text(), token_file.parent
    assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
    assert stat.S_IMODE(session_directory.stat().st_mode) == 0o700

    used_paths = list_used_paths(processes)
    assert any(path.is_socket() and session_directory in path.parents for path in used_paths)
    for root in SHARED_DIRECTORIES:
        assert not [path for path in used_paths if root in path.parents and not is_private(path, root)]

    home, temporary = Path(environment["HOME"]), Path(environment["TMPDIR"])
    assert list(home.glob(".cache/semisweep/images/*/images.npy"))
    for root in (home, temporary):
        paths = set(root.rglob("*")) - {home / ".cache"}
        assert not [path for path in paths if not is_private(path, root)]

    for process in processes:
        with suppress(psutil.NoSuchProcess):
            assert token not in " ".join(process.cmdline())  # which everyone can read
