"""Removal of the user's directories from report text, so that a report can be shared."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from analysis.results.study import StudyResults

# The directories of a quoted absolute path, which may contain spaces, or else of a bare one. Not of a URL.
_DIRECTORY_PREFIX = re.compile(r"""(?<=['"])/[^'"\n]*/(?=[^'"\n]*['"])|(?<![^\s(\[=,'"])/(?:[^\s/]+/)+""")


def shorten_path(value: Any) -> str:
    """Return the last component of an absolute path, and any other value as text."""
    path = PurePath(str(value))
    return (path.name or path.anchor) if path.is_absolute() else str(value)


def remove_directories(text: str, study: StudyResults) -> str:
    """Return `text`, such as a note or an exception's message, with no absolute path in it."""
    # The study's own directories are removed literally first, since an unquoted one may contain spaces.
    directories = {str(parent) for path in _iter_known_paths(study) for parent in path.parents[:-1]}
    for directory in sorted(directories, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/]){re.escape(directory)}/", "", text)
    return _DIRECTORY_PREFIX.sub("", text)


def _iter_known_paths(study: StudyResults) -> Iterator[PurePath]:
    sections = [study.plan.get("settings", {}), *study.override_sections]
    values = {value for settings in sections for value in settings.values() if isinstance(value, str)}
    values |= {*study.plan.get("plugins", []), str(study.directory.resolve())}
    return (path for path in map(PurePath, values) if path.is_absolute())
