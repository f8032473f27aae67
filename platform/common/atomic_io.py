"""Atomic file writes, and the formatting of YAML and CSV."""

import csv
import errno
import io
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from analysis.markup.spreadsheets import escape_csv_formula
from search_spaces.errors import UserError

PARTIAL_SUFFIX = ".partial"


def write_file(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())  # otherwise a power loss may persist the rename but not the content
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def format_yaml(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=110)


def write_yaml(path: Path, document: dict[str, Any]) -> None:
    write_file(path, format_yaml(document))


def format_csv(rows: list[dict[str, Any]], first_columns: list[str]) -> str:
    """Return `rows` as CSV, starting with `first_columns`. None and NaN become empty fields."""
    columns = list(dict.fromkeys([*first_columns, *(key for row in rows for key in row)]))
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: value for key, value in row.items() if value == value} for row in rows)
    return text.getvalue()


def format_csv_line(cells: Iterable[str | float]) -> str:
    """Return one CSV line. Text is quoted, so that splitting at semicolons cannot expose a formula."""
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue()


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows of `path`, or none if it does not exist."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _is_disk_full_error(error: BaseException | None) -> bool:
    """Check `error` and its causes, since Optuna and Tune wrap exceptions."""
    return error is not None and (
        (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT))
        or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or _is_disk_full_error(error.__cause__ or error.__context__)
    )


@contextmanager
def convert_disk_full_error(directory: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not _is_disk_full_error(error):
            raise
        raise UserError(
            f"The disk that holds {directory} is full. Make room, and the same command continues from here."
        ) from None
