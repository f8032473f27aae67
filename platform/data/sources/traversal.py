"""Directory traversal in an order, and with names, that do not depend on the operating system."""

import itertools
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from platform.data.decoding.image_files import has_image_suffix

_SYSTEM_FILE_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def is_hidden_or_system(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILE_NAMES


def normalize_name(name: str) -> str:
    """Return NFC, since macOS spells accented names with other code points."""
    return unicodedata.normalize("NFC", name)


def escape_name(name: Path | str) -> str:
    """Return text that can be stored: a byte of the file name that is not UTF-8 becomes `\\xe9`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def format_names(names: Iterable[str], max_count: int = 5) -> str:
    shown = list(map(escape_name, itertools.islice(names, max_count + 1)))
    return ", ".join(shown[:max_count]) + ", ..." * (len(shown) > max_count)


def _sort_entries(entries: Iterable[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    visible = (entry for entry in entries if not is_hidden_or_system(entry.name))
    return sorted(visible, key=lambda entry: normalize_name(entry.name))


def list_subdirectories(directory: Path) -> dict[str, Path]:
    entries = _sort_entries(entry for entry in os.scandir(directory) if entry.is_dir())
    return {normalize_name(entry.name): Path(entry.path) for entry in entries}


def iter_files(directory: Path) -> Iterator[Path]:
    """Yield the files at any depth, except hidden and system files."""
    for entry in _sort_entries(os.scandir(directory)):
        if entry.is_dir():
            yield from iter_files(directory / entry.name)
        else:
            yield directory / entry.name


def iter_image_files(directory: Path) -> Iterator[Path]:
    return filter(has_image_suffix, iter_files(directory))
