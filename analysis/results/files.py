"""Readers of a study's files, which raise an error that names a corrupt file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import yaml


class StudyError(Exception):
    """A study directory cannot be reported on. The message is addressed to the user."""


def read_file[Content](path: Path, read: Callable[[Path], Content]) -> Content:
    """Return `read(path)`, or raise a StudyError that names `path`."""
    try:
        return read(path)
    except (OSError, ValueError, KeyError, yaml.YAMLError) as error:
        raise StudyError(f"Cannot read {path}: {' '.join(str(error).split())}") from error


def read_yaml(path: Path, key: str) -> dict[str, Any]:
    """Return the mapping under `key` in a YAML file."""
    document = read_file(path, lambda path: yaml.safe_load(path.read_bytes()))
    if not isinstance(document, dict) or not isinstance(document.get(key), dict):
        raise StudyError(f"Cannot read {path}: it has no section {key!r}.")
    return document[key]


def read_parquet(
    path: Path, columns: Sequence[str], optional_columns: Sequence[str] = (), **options: Any
) -> pa.Table:
    """Read `columns`, and the `optional_columns` that exist. For small files this is faster than pandas."""

    def read_columns(path: Path) -> pa.Table:
        with pyarrow.parquet.ParquetFile(
            pa.BufferReader(path.read_bytes()), pre_buffer=False, **options
        ) as file:
            names = [*columns, *(name for name in optional_columns if name in file.schema_arrow.names)]
            return file.read(names, use_threads=False).select(names)

    return read_file(path, read_columns)


def read_predictions(path: Path, with_probabilities: bool = False) -> pd.DataFrame | None:
    """Read a table of predictions, and add the column `correct`, which is 0 or 1. None if it is absent."""
    if not path.exists():
        return None
    optional_columns = ["probabilities"] if with_probabilities else []
    table = read_parquet(path, ["image", "group", "label", "predicted"], optional_columns)
    rows = table.to_pandas(use_threads=False)
    return rows.assign(correct=(rows["label"] == rows["predicted"]).astype(float))
