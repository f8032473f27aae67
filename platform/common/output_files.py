"""Atomic writes of outputs, which never replace a file that semisweep did not write or that was edited.

A file is recognized by its SHA-256 digest. A directory of outputs lists its files' digests in `.files.json`,
which moves with it. A single file's digest is recorded in the cache, so that nothing is left beside it.
"""

import hashlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from platform.common.atomic_io import PARTIAL_SUFFIX, convert_disk_full_error, write_file
from platform.common.cache import create_cache_root, get_cache_root
from platform.common.console import console
from search_spaces.errors import UserError

INVENTORY_FILE_NAME = ".files.json"
Inventory = dict[str, list[str]]
"""By file name, the digests that mark the file as unmodified."""
FileContents = Mapping[str, bytes | str]


def _hash_file(path: Path) -> str | None:
    """Return the SHA-256 digest of `path`, or None unless it is a regular file."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_contents(files: FileContents) -> dict[str, str]:
    return {
        name: hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()
        for name, content in files.items()
    }


def _create_conflict_error(paths: list[Path], option: str) -> UserError:
    more_text = f" (and {len(paths) - 1} more in that directory)" if len(paths) > 1 else ""
    return UserError(
        f"{paths[0]}{more_text} was edited, or semisweep has no record of writing it. "
        f"Choose another {option}, or move or delete it."
    )


@contextmanager
def _convert_os_errors(path: Path, advice: str = "") -> Iterator[None]:
    try:
        with convert_disk_full_error(path):
            yield
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. {advice}".strip()) from None


@contextmanager
def _create_staging_path(parent: Path, name: str) -> Iterator[Path]:
    """Yield an unused path on `parent`'s file system. It is hidden, so that image listings skip it."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", parent) as directory:
        yield Path(directory, name)


def _get_marker_path(digest: str) -> Path:
    return get_cache_root() / "outputs" / digest


def _check_replaceable(path: Path) -> None:
    if path.exists() and not ((digest := _hash_file(path)) and _get_marker_path(digest).exists()):
        raise _create_conflict_error([path], "--out")


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` when the block ends without an exception."""
    target = path.resolve() if path.is_symlink() else path
    with _convert_os_errors(path, "Choose another --out."):
        _check_replaceable(target)
        with _create_staging_path(target.parent, path.name) as staged:
            yield staged
            _check_replaceable(target)
            # With a read-only cache the output is still written, and a later command refuses to replace it.
            with suppress(OSError):
                create_cache_root()
                write_file(_get_marker_path(str(_hash_file(staged))), b"")
            staged.replace(target)


def _check_empty(directory: Path) -> None:
    if directory.exists() and any(entry.suffix != PARTIAL_SUFFIX for entry in directory.iterdir()):
        raise UserError(f"{directory} is not empty. Choose another --out.")


@contextmanager
def stage_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory to fill, whose content appears at `path`, which must be absent or empty."""
    with _convert_os_errors(path, "Choose another --out."):
        _check_empty(path)
        with _create_staging_path(path if path.exists() else path.parent, "output") as staged:
            staged.mkdir()
            yield staged
            _check_empty(path)
            if not path.exists():
                staged.rename(path)
                return
            # An existing directory may be a mount point or the working directory, so it is not replaced.
            for entry in list(staged.iterdir()):
                entry.rename(path / entry.name)


def _read_inventory(directory: Path) -> Inventory:
    """Read the inventory, as empty if it is damaged. That of release 0.1.0 has names without digests."""
    try:
        stored = json.loads((directory / INVENTORY_FILE_NAME).read_bytes())
        if isinstance(stored, list):
            return {name: [] for name in stored}
        return {name: list(digests) for name, digests in stored.items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return {}


def _hash_existing_files(directory: Path, names: set[str]) -> dict[str, str | None]:
    """Hash the files `names`. Paths outside `directory` are ignored, since an inventory is untrusted."""
    root = directory.resolve()
    return {
        name: _hash_file(root / name)
        for name in sorted(names)
        if (root / name).exists(follow_symlinks=False) and (root / name).parent.resolve().is_relative_to(root)
    }


def is_file_edited(path: Path) -> bool:
    """Return whether `write_files` wrote `path`, and it has been changed or deleted since."""
    digests = _read_inventory(path.parent).get(path.name)
    return bool(digests) and _hash_file(path) not in (digests or [])


def _find_conflicts(
    existing: Mapping[str, str | None], inventory: Inventory, digests: Mapping[str, str]
) -> list[str]:
    """Return the existing files whose content is neither recorded nor about to be written again."""
    return [
        name
        for name, digest in existing.items()
        if digest is None or digest not in (digests.get(name), *inventory.get(name, []))
    ]


def _create_backup_directory(parent: Path) -> Path:
    """Create the first unused `backup-N` in `parent`."""
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (directory := parent / f"backup-{number}").mkdir()
            break
    return directory


def _move_to_backup(directory: Path, names: list[str]) -> Path:
    backup = _create_backup_directory(directory)
    for name in names:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).rename(backup / name)
    return backup


def back_up_outputs(directory: Path) -> Path:
    """Move the files that `write_files` wrote to `backup-N/`, the last written first, and return that."""
    names = list(_read_inventory(directory))
    existing = _hash_existing_files(directory, set(names))
    return _move_to_backup(directory, [name for name in reversed(names) if name in existing])


def _print_backup_notice(names: list[str], backup: Path) -> None:
    names_text = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    console.print(f"Moved to {backup}, as edited or without a recorded digest: {names_text}.", style="yellow")


def write_files(
    directory: Path,
    files: FileContents,
    *,
    on_conflict: Literal["refuse", "back_up"] = "refuse",
    remove_stale: bool = False,
    option: str = "--out",
) -> None:
    """Write `files`, each atomically, into a directory that may also hold other files.

    A conflict is an edited or unknown file under one of the names. "refuse" raises UserError, naming
    `option`, before anything is written; "back_up" moves the file to `backup-N/`. Outputs of release 0.1.0,
    whose edits cannot be detected, are backed up in both modes. `remove_stale` deletes the unmodified files
    that earlier calls wrote and that `files` lacks.
    """
    digests = _hash_contents(files)
    with _convert_os_errors(directory):
        inventory = _read_inventory(directory)
        existing = _hash_existing_files(directory, {*files, *inventory})
        conflicts = _find_conflicts(existing, inventory, digests)
        unhashed = {name for name in conflicts if inventory.get(name) == []}
        refused = [directory / name for name in conflicts if name in files and name not in unhashed]
        if refused and on_conflict == "refuse":
            raise _create_conflict_error(refused, option)
        if moved := [name for name in conflicts if name in files or (remove_stale and name in unhashed)]:
            _print_backup_notice(moved, _move_to_backup(directory, moved))
            existing = {name: digest for name, digest in existing.items() if name not in moved}
        if remove_stale:
            for name in existing.keys() - files.keys() - set(conflicts):
                (directory / name).unlink()
                del existing[name]
        updated = {name: inventory[name] for name in existing if name not in files}
        updated |= {name: [digest] for name, digest in digests.items()}
        changed = [name for name in files if existing.get(name) != digests[name]]
        # While files are being replaced both versions are listed, so that a kill leaves no apparent edit.
        pending = updated | {name: [existing[name], digests[name]] for name in changed if name in existing}
        if pending != inventory:
            write_file(directory / INVENTORY_FILE_NAME, json.dumps(pending))
        for name in changed:
            write_file(directory / name, files[name])
        if updated != pending:
            write_file(directory / INVENTORY_FILE_NAME, json.dumps(updated))


def replace_directory(directory: Path, files: FileContents) -> None:
    """Replace `directory` as a whole, so that it never holds files of two versions.

    Files that the user added are carried over. Edited or unrecorded outputs stay in `backup-N/` beside it.
    """
    digests = _hash_contents(files)
    with _convert_os_errors(directory):
        inventory = _read_inventory(directory)
        existing = _hash_existing_files(directory, {*files, *inventory})
        if existing == digests:
            write_files(directory, files)  # only records the digests
            return
        with _create_staging_path(directory.parent, directory.name) as staged:
            write_files(staged, files)
            if not directory.exists():
                staged.rename(directory)
                return
            backup = _create_backup_directory(directory.parent)
            previous = directory.rename(backup / directory.name)
            staged.rename(directory)
        for path in list(previous.iterdir()):
            if path.name not in (INVENTORY_FILE_NAME, *existing):
                shutil.move(path, directory / path.name)
        if conflicts := _find_conflicts(existing, inventory, digests):
            _print_backup_notice(conflicts, previous)
        else:
            shutil.rmtree(backup)
