"""Writes a run directory. Its results.csv is written last, and marks the run as finished."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from platform.common.atomic_io import format_csv, format_yaml
from platform.common.output_files import write_files
from platform.models.serialization import CONFIG_FILE, PROVENANCE_FILE
from platform.planning.run_config import RunConfig
from platform.store.prediction_tables import create_prediction_tables, serialize_table
from platform.training.run_result import RunResult

_FIRST_METRICS = ("accuracy", "balanced_accuracy", "geometric_mean", "worst_class_accuracy")


def get_result_columns(axes: list[str]) -> list[str]:
    """Return the first columns of results.csv, which the studies of all releases have."""
    return ["arm", *axes, "seed", "status", *_FIRST_METRICS, "validation_score", "seconds", "run", "split"]


def write_run(
    directory: Path,
    arm: str,
    cell: dict[str, str],
    config: RunConfig,
    result: RunResult,
    provenance: Mapping[str, Any],
) -> None:
    """Write the run's files, replacing those of an earlier attempt. Edited files are backed up."""
    files: dict[str, bytes | str] = {
        CONFIG_FILE: format_yaml(config.to_document()),
        PROVENANCE_FILE: json.dumps({**provenance, "versions": result.versions}, indent=2),
    }
    tables = {"curves": pd.DataFrame(result.curves, columns=["step", "curve", "class", "value"])}
    if result.class_metrics:
        # Not CSV, where a spreadsheet would evaluate a class named `=1+1` as a formula.
        tables["classes"] = pd.DataFrame(result.class_metrics).reset_index(names="class")
    if result.predictions:
        tables |= create_prediction_tables(result, config.settings)
    files |= {f"{name}.parquet": serialize_table(table) for name, table in tables.items()}
    files |= result.files
    if result.traceback:
        files["error.txt"] = result.traceback
    metrics = result.metrics | {"validation_score": result.validation_score, "seconds": result.seconds}
    row: dict[str, Any] = {
        name: value if value is None else round(value, 4) for name, value in metrics.items()
    }
    row |= {
        "arm": arm,
        **cell,
        "seed": config.seed,
        "status": result.status,
        "run": ".",
        "split": result.split_id,
        **result.metadata,
    }
    files["results.csv"] = format_csv([row], get_result_columns(list(cell)))
    write_files(directory, files, on_conflict="back_up", remove_stale=True)
