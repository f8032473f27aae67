"""The copies of its label files that a study or run directory keeps, as `labels/NUMBER/NAME`."""

from collections.abc import Sequence
from pathlib import Path

from platform.common.output_files import replace_directory

_DIRECTORY_NAME = "labels"


def store_label_files(directory: Path, label_files: Sequence[str]) -> list[str]:
    """Replace the copies in `directory` by those of `label_files`, and return their relative paths."""
    contents = {
        f"{number}/{path.name}": path.read_bytes() for number, path in enumerate(map(Path, label_files), 1)
    }
    stored = {
        f"{path.parent.name}/{path.name}": path.read_bytes()
        for path in map(Path, list_stored_label_files(directory))
    }
    if contents != stored:
        replace_directory(directory / _DIRECTORY_NAME, contents)
    return [f"{_DIRECTORY_NAME}/{name}" for name in contents]


def list_stored_label_files(directory: Path) -> list[str]:
    """Return the absolute paths of the copies, in order, as a value for the setting `label_files`."""
    paths = (
        path
        for path in directory.resolve().glob(f"{_DIRECTORY_NAME}/*/[!.~]*")
        if path.parent.name.isdecimal()
    )
    return [str(path) for path in sorted(paths, key=lambda path: int(path.parent.name))]
