"""Reads a file given as `--labels`: a CSV file whose `path` and `label` columns update a data set."""

import functools
import os
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from platform.data.listing import UNLABELED
from platform.data.sources.split_names import may_mean_unlabeled, parse_split_name
from platform.data.sources.table.labels_csv import read_labels_csv
from platform.data.sources.table.labels_file import NUMBER, normalize_spelling, unescape_cell
from platform.data.sources.traversal import escape_name, normalize_name
from search_spaces.errors import UserError


def _normalize_path(path: str) -> str:
    return os.path.normpath(normalize_name(escape_name(path)).replace("\\", "/").strip()).lstrip()


def _compute_class_key(name: str) -> str | Decimal:
    """Return one key for typed or spreadsheet spellings: `Cat` and `cat`, `007` and `7`."""
    key = normalize_spelling(name)
    return Decimal(key) if NUMBER.fullmatch(key) else key


class LabelUpdateReader:
    """Resolves the rows of label files against the images at `paths`, which are relative to `root`."""

    def __init__(self, paths: Sequence[str], root: Path) -> None:
        self._root = root
        self._row_by_path = {_normalize_path(path): row for row, path in enumerate(paths)}

    @functools.cached_property
    def _rows_by_folded_path(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for path, row in self._row_by_path.items():
            rows.setdefault(path.casefold(), []).append(row)
        return rows

    def _find_row(self, cell: str, location: str) -> int:
        for reference in (unescape_cell(cell), cell):
            path = _normalize_path(reference)
            if Path(path).is_absolute():
                path = _normalize_path(os.path.relpath(path, self._root))
            if path in self._row_by_path:
                return self._row_by_path[path]
            if len(rows := self._rows_by_folded_path.get(path.casefold(), [])) == 1:
                return rows[0]
        raise UserError(
            f"{location}: the data has no image {cell!r}. Paths are relative to {self._root}, such as "
            f"{next(iter(self._row_by_path))!r}. If the image was moved or deleted, remove the line."
        )

    def read_updates(self, file: Path, class_names: Sequence[str]) -> tuple[dict[int, str], list[str]]:
        """Return the class name for each image that `file` labels, and notes on respelled classes."""
        table = read_labels_csv(file, reads_optional_columns=False)
        resolver = _ClassResolver(class_names)
        updates: dict[int, str] = {}
        first_lines: dict[int, int] = {}
        for record in table.records:
            location = f"{file}, line {record.line}"
            if not (class_name := resolver.resolve_label(table.get_cell(record, "label"), location)):
                continue
            row = self._find_row(table.get_cell(record, "path"), location)
            first_line = first_lines.setdefault(row, record.line)
            if updates.setdefault(row, class_name) != class_name:
                raise UserError(
                    f"{file}, lines {first_line} and {record.line}: one image has the labels "
                    f"{updates[row]!r} and {class_name!r}. Remove one line."
                )
        if not updates:
            raise UserError(
                f"{file} has no label in its column label. If you typed labels on its page, give the file "
                "that the page saved, which is in the browser's download directory."
            )
        notes = [
            f"{file.name}: {old!r} is read as the class {new!r}." for old, new in resolver.aliases.items()
        ]
        return dict(sorted(updates.items())), notes


class _ClassResolver:
    """Maps the cells of one file's label column to existing or new class names."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = set(class_names)
        self._names_by_key: dict[str | Decimal, list[str]] = {}
        for name in class_names:
            self._names_by_key.setdefault(_compute_class_key(name), []).append(name)
        self._new_name_by_key: dict[str | Decimal, str] = {}
        self.aliases: dict[str, str] = {}

    def resolve_label(self, cell: str, location: str) -> str:
        """Return the class that `cell` names, or "" if it marks an unlabeled image."""
        name = normalize_name(unescape_cell(cell))
        if not name or name in self._class_names:
            return name
        key = _compute_class_key(name)
        if len(matches := self._names_by_key.get(key, [])) > 1:
            raise UserError(f"{location}: the label {name!r} can be {matches[0]!r} or {matches[1]!r}.")
        if matches:
            return self.aliases.setdefault(name, matches[0])
        is_escaped = unescape_cell(cell) != cell
        if key == "" or (not is_escaped and parse_split_name(name) == UNLABELED):
            return ""
        if not is_escaped and may_mean_unlabeled(name):
            raise UserError(
                f"{location}: the label {name!r} can be a new class, or mark an image without a label. For "
                f"the first, put an apostrophe before it: '{name}. For the second, empty the cell."
            )
        if (first_name := self._new_name_by_key.setdefault(key, name)) != name:
            raise UserError(f"{location}: are {first_name!r} and {name!r} one class? Use one spelling.")
        return name
