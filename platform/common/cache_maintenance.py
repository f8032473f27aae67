"""Lists and deletes cache entries. Only files that an entry's manifest records are ever deleted."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from platform.common.atomic_io import PARTIAL_SUFFIX
from platform.common.cache import MANIFEST_FILE, get_cache_root

_ENTRY_NAME = re.compile(rf"[0-9a-f]{{16}}(-[0-9a-f]+)*({re.escape(PARTIAL_SUFFIX)})?")


@dataclass(frozen=True)
class CacheEntry:
    directory: Path
    files: list[Path]
    byte_count: int
    last_use_time: float

    @property
    def kind(self) -> str:
        return self.directory.parent.name

    @property
    def is_partial(self) -> bool:
        """Whether a process is writing it, or was killed while it did."""
        return self.directory.suffix == PARTIAL_SUFFIX


def _iter_subdirectories(directory: Path) -> Iterator[Path]:
    return (path for path in sorted(directory.glob("*/")) if not path.is_symlink())


def _read_entry(directory: Path) -> CacheEntry | None:
    """Return None unless `directory` has an entry's name, and a manifest or the lock file of its writer."""
    if not _ENTRY_NAME.fullmatch(directory.name):
        return None
    with suppress(OSError, ValueError, TypeError):
        files = [path for path in directory.iterdir() if path.is_file()]
        if directory.suffix != PARTIAL_SUFFIX:
            recorded_names = {*json.loads((directory / MANIFEST_FILE).read_bytes()), MANIFEST_FILE}
            files = [path for path in files if path.name in recorded_names]
        elif not directory.with_suffix(".lock").exists():
            return None
        byte_count = sum(path.lstat().st_size for path in files)
        return CacheEntry(directory, files, byte_count, directory.stat().st_mtime)
    return None


def list_cache_entries() -> list[CacheEntry]:
    directories = (
        path for kind in _iter_subdirectories(get_cache_root()) for path in _iter_subdirectories(kind)
    )
    return [entry for entry in map(_read_entry, directories) if entry]


def delete_cache_entry(entry: CacheEntry) -> bool:
    """Delete the files of `entry`, and return True; return False if a process is writing it."""
    try:
        with FileLock(entry.directory.with_suffix(".lock"), blocking=False):
            if entry.is_partial:
                shutil.rmtree(entry.directory, ignore_errors=True)
                return True
            # The manifest goes last, so that an interrupted deletion can be repeated.
            for path in sorted(entry.files, key=lambda path: path.name == MANIFEST_FILE):
                path.unlink(missing_ok=True)
            with suppress(OSError):  # it holds other files
                entry.directory.rmdir()
    except Timeout:
        return False
    return True
