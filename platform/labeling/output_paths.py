"""The paths of a labeling CSV file and its page. This module loads no library, so errors come at once."""

import itertools
from pathlib import Path

from search_spaces.errors import UserError


def get_page_path(csv_path: Path) -> Path:
    return csv_path.with_suffix(".html")


def _find_existing_paths(csv_path: Path) -> list[Path]:
    return [path for path in (csv_path, get_page_path(csv_path)) if path.exists()]


def select_csv_path(requested_path: Path | None) -> Path:
    """Return `requested_path`, or the first unused `suggestions-NUMBER.csv`.

    Even an unmodified pair of files is not replaced, since a browser may hold labels typed on that page.
    """
    if requested_path is None:
        paths = (Path(f"suggestions-{number}.csv") for number in itertools.count(1))
        return next(path for path in paths if not _find_existing_paths(path))
    if requested_path.suffix.lower() != ".csv":
        raise UserError(f"--out is the CSV file to write, and {requested_path} does not end in .csv.")
    if existing_paths := _find_existing_paths(requested_path):
        raise UserError(
            f"{existing_paths[0]} exists, and may hold labels that you typed. Choose another --out, or "
            f"delete {' and '.join(map(str, existing_paths))}."
        )
    return requested_path
