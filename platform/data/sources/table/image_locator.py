"""Resolves a labels file's reference to an image: a path, a name, an id, or an annotation tool's URL."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from platform.data.decoding.image_files import has_image_suffix
from platform.data.sources.traversal import is_hidden_or_system, normalize_name

_LABEL_STUDIO_UPLOAD = re.compile(r".*/(?:data|media)/upload/(?:\d+/)?([^/]+)")
_LABEL_STUDIO_PREFIX = re.compile(r"[0-9a-f]{8}-")
_LABEL_STUDIO_LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=(.+)")

Parts = tuple[str, ...]


def _split_path(path: str) -> Parts:
    return tuple(part for part in normalize_name(path).casefold().split("/") if part not in ("", "."))


def _list_spellings(reference: str) -> list[Parts]:
    """Return the paths that `reference` can stand for, in order of precedence."""
    if upload := _LABEL_STUDIO_UPLOAD.fullmatch(reference):
        name = unquote(upload[1])
        names = [name, name[9:]] if _LABEL_STUDIO_PREFIX.match(name) else [name]
        return list(map(_split_path, names))
    if local_file := _LABEL_STUDIO_LOCAL_FILE.fullmatch(reference):
        return [_split_path(unquote(local_file[1]))]
    if re.match(r"\w\w+://[^\[\]]*$", reference):
        return [_split_path(unquote(urlsplit(reference).path))]
    return [_split_path(reference)]


class ImageLocator:
    """Finds images below `directory`, which it walks only if a reference is not an exact path."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @cached_property
    def _files_by_name(self) -> dict[str, list[tuple[Parts, Path]]]:
        """By name with and without the suffix: the relative path spelled likewise, and the file."""
        files: dict[str, list[tuple[Parts, Path]]] = defaultdict(list)
        visited: set[str] = set()
        for parent, subdirectories, names in os.walk(self.directory, followlinks=True):
            if (real_path := os.path.realpath(parent)) in visited:  # through a link
                subdirectories.clear()
                continue
            visited.add(real_path)
            subdirectories[:] = sorted(name for name in subdirectories if not is_hidden_or_system(name))
            parent_parts = _split_path(os.path.relpath(parent, self.directory))
            for name in sorted(
                name for name in names if has_image_suffix(name) and not is_hidden_or_system(name)
            ):
                path = Path(parent, name)
                for key in (*_split_path(name), *_split_path(path.stem)):
                    files[key].append(((*parent_parts, key), path))
        return files

    def find_exact(self, reference: str) -> Path | None:
        """Return the file whose path is `reference`, absolute or from the directory."""
        # macOS spells accented names with other code points than a spreadsheet does.
        spellings = (reference, normalize_name(reference), unicodedata.normalize("NFD", reference))
        return next(filter(os.path.isfile, map(self.directory.joinpath, spellings)), None)

    def find_matches(self, reference: str, allow_other_directories: bool) -> list[Path]:
        """Return the files that `reference` can mean, whatever their letter case and suffix.

        With `allow_other_directories`, one of the two paths may also lack leading directories of the other.
        """
        for parts in filter(None, _list_spellings(reference)):
            overlaps = {
                path: (overlap, len(file_parts) == len(parts))
                for file_parts, path in self._files_by_name.get(parts[-1], [])
                if file_parts[-(overlap := min(len(parts), len(file_parts))) :] == parts[-overlap:]
                and (allow_other_directories or file_parts == parts)
            }
            if overlaps:
                return [path for path, overlap in overlaps.items() if overlap == max(overlaps.values())]
        return []
