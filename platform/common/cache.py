"""The machine's cache: directories that are written once, atomically, and verified by a manifest."""

import functools
import getpass
import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from platform.common.atomic_io import PARTIAL_SUFFIX, convert_disk_full_error, write_file
from search_spaces.errors import UserError

MANIFEST_FILE = "entry_manifest.json"

REMOTE_FETCHERS: list[Callable[[str, Path], bool]] = []
"""Called for a missing entry before it is computed. A Ray worker's copies it from the driver's machine."""


class MissingEntryError(FileNotFoundError):
    """A cache entry that the caller cannot compute was pruned or damaged."""


def get_cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "semisweep"
    return Path(os.environ.get("SEMISWEEP_CACHE") or default).absolute()


def create_cache_root() -> Path:
    """Create the cache with mode 0700, since it holds decoded copies of the user's images.

    An existing directory that `SEMISWEEP_CACHE` names keeps its mode, so that a group can share it.
    """
    root = get_cache_root()
    root.mkdir(0o700, parents=True, exist_ok=True)
    if not os.environ.get("SEMISWEEP_CACHE") and root.stat().st_mode & 0o077:
        root.chmod(0o700)
    return root


def redirect_compiler_cache() -> None:
    """Keep the code that `torch.compile` generates in the cache. Call this before importing torch.

    torch's default is a predictable name in /tmp, which another user can create first.
    """
    if "TORCHINDUCTOR_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # `get_cache_entry` reports an unwritable cache if an entry is missing
            directory = create_cache_root() / f"inductor-{getpass.getuser()}"
            directory.mkdir(0o700, exist_ok=True)
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory)


def compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    return _compute_file_digest(path, path.stat().st_mtime_ns)


@functools.cache
def _compute_file_digest(path: Path, modified_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def get_cache_directory(kind: str, key: object, write_entry: Callable[[Path], None]) -> Path:
    return get_cache_entry(f"{kind}/{compute_digest(key)}", write_entry)


def write_entry_manifest(directory: Path) -> None:
    """Record the size, modification time and digest of every file in a cache entry."""
    manifest = {
        path.relative_to(directory).as_posix(): [
            path.stat().st_size,
            path.stat().st_mtime_ns,
            compute_file_digest(path),
        ]
        for path in directory.rglob("*")
        if path.is_file() and path.name != MANIFEST_FILE
    }
    write_file(directory / MANIFEST_FILE, json.dumps(manifest))


def _matches_manifest(directory: Path, *, compare_digests: bool) -> bool:
    """Return whether every recorded file has its size, and its modification time or its digest."""
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        for name, (size, modified_ns, expected_digest) in manifest.items():
            status = (directory / name).stat()
            if status.st_size != size:
                return False
            if status.st_mtime_ns != modified_ns and not (
                compare_digests and compute_file_digest(directory / name) == expected_digest
            ):
                return False
    except (OSError, ValueError, TypeError, AttributeError):  # the manifest itself is missing or damaged
        return False
    return True


def _build_entry(entry: str, write_entry: Callable[[Path], None]) -> None:
    directory = get_cache_root() / entry
    partial_directory = directory.with_suffix(PARTIAL_SUFFIX)
    for stale in (directory, partial_directory):
        if stale.exists():
            shutil.rmtree(stale)
    partial_directory.mkdir()
    try:
        if not any(fetch_entry(entry, partial_directory) for fetch_entry in REMOTE_FETCHERS):
            write_entry(partial_directory)
        write_entry_manifest(partial_directory)
        partial_directory.rename(directory)
    finally:
        shutil.rmtree(partial_directory, ignore_errors=True)


def get_cache_entry(entry: str, write_entry: Callable[[Path], None]) -> Path:
    """Return the directory of `entry`. If it is missing or damaged, one process fills it, atomically."""
    directory = get_cache_root() / entry
    if _matches_manifest(directory, compare_digests=False):
        with suppress(OSError):  # a read-only cache
            os.utime(directory)  # its last use, for `cache prune`
        return directory
    with ExitStack() as stack:
        stack.enter_context(convert_disk_full_error(get_cache_root()))
        try:
            create_cache_root()
            directory.parent.mkdir(exist_ok=True)
            stack.enter_context(FileLock(directory.with_suffix(".lock")))
        except OSError as error:
            if _matches_manifest(directory, compare_digests=True):  # a read-only copy of a cache
                return directory
            raise UserError(
                f"Cannot write to the cache {get_cache_root()}: {error.strerror}. "
                "Set SEMISWEEP_CACHE to a writable directory."
            ) from None
        if _matches_manifest(directory, compare_digests=True):
            write_entry_manifest(directory)  # after a copy, the new modification times spare later hashing
        else:
            _build_entry(entry, write_entry)
    return directory


def open_cache_entry(entry: str) -> Path:
    """Return the directory of an existing or remote `entry`. Raises MissingEntryError."""

    def raise_missing(directory: Path) -> None:
        raise MissingEntryError(f"{entry} is no longer in {get_cache_root()}. Run the command again.")

    return get_cache_entry(entry, raise_missing)
