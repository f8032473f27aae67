"""Loading and validation of a study directory."""

import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd
import yaml

from analysis.markup.math_text import MathError
from analysis.markup.study_math import mark_study_math
from analysis.results.files import StudyError, read_file
from analysis.results.study import DEFAULT_METRICS, StudyResults

FORMAT_VERSION = 1
_ARM_ROLES = ("baseline", "reference", "subject")


def load_study(directory: Path) -> StudyResults:
    for name in ("study.yaml", "manifest.json"):
        if not (directory / name).is_file():
            cause = f"it has no {name}" if directory.is_dir() else "there is no such directory"
            raise StudyError(f"{directory} is not a study directory: {cause}. Give a sweep's --out.")

    manifest = read_file(directory / "manifest.json", lambda path: json.loads(path.read_bytes()))
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise StudyError(f"{directory} is not a study directory: its manifest.json gives no format.")
    if version > FORMAT_VERSION:
        raise StudyError(
            f"{directory} has format {version}, newer than {FORMAT_VERSION}. Upgrade semisweep to read it."
        )

    plan = read_file(directory / "study.yaml", lambda path: yaml.safe_load(path.read_bytes()))
    if not isinstance(plan, dict) or not {"name", "arms", "seeds", "trials"} <= plan.keys():
        raise StudyError(f"{directory / 'study.yaml'} is incomplete: it needs name, arms, seeds, trials.")

    try:
        plan = mark_study_math(plan)
    except MathError as error:
        raise StudyError(f"{directory / 'study.yaml'}: {error}") from None

    keys = ["arm", *plan.get("axes", {})]
    results = _read_rows(directory / "results.csv", [*keys, "status", "run", "split"], ["seed", "seconds"])
    metrics = plan.get("report", {}).get("metrics", DEFAULT_METRICS)
    if non_numeric := [name for name in metrics if name in results and not _is_numeric(results[name])]:
        raise StudyError(
            f"Cannot report {', '.join(non_numeric)}: in {directory / 'results.csv'} it is not a number."
        )
    if results.duplicated([*keys, "seed"]).any():
        raise StudyError(f"{directory / 'results.csv'} lists the same arm and seed twice.")
    numeric_columns = ["trial", "validation_score", "steps", "seconds"]
    trials = _read_rows(directory / "trials.csv", [*keys, "status", "chosen"], numeric_columns)
    return StudyResults(directory, plan, manifest, results, trials.assign(chosen=trials["chosen"] == "True"))


def select_arms(study: StudyResults, names: Collection[str]) -> StudyResults:
    """Return `study` with only the arms `names`, and a note that lists the others."""
    if unknown_names := [name for name in names or [""] if name not in study.arms]:
        raise StudyError(
            f"{study.directory} has no arm {unknown_names[0]!r}. It has {', '.join(study.arms)}."
        )
    if not (omitted := [name for name in study.arms if name not in names]):
        return study
    # The answer is omitted too, since it describes a selection among all arms.
    omitted_keys = ["answer", *(key for key in _ARM_ROLES if study.report.get(key) in omitted)]
    plan = study.plan | {
        "arms": {name: arm for name, arm in study.plan["arms"].items() if name in names},
        "report": {key: value for key, value in study.report.items() if key not in omitted_keys},
        "notes": [f"Left out by --arms: {', '.join(omitted)}.", *study.plan.get("notes", [])],
    }
    results, trials = (rows[rows["arm"].isin(names)] for rows in (study.results, study.trials))
    return replace(study, plan=plan, results=results, trials=trials)


def _read_csv(path: Path, text_columns: list[str], numeric_columns: list[str]) -> pd.DataFrame:
    """Read a CSV file in which only an empty field is missing, so that `NA` and `007` stay strings."""
    converters = dict.fromkeys(text_columns, lambda field: field or None)  # faster than `dtype`
    rows = pd.read_csv(path, converters=converters, keep_default_na=False, na_values=[""])
    if missing := [column for column in text_columns + numeric_columns if column not in rows]:
        raise ValueError(f"it has no column {', '.join(missing)}")
    if non_numeric := [column for column in numeric_columns if not _is_numeric(rows[column])]:
        raise ValueError(f"column {', '.join(non_numeric)} must hold numbers")
    return rows


def _is_numeric(column: pd.Series) -> bool:
    return column.empty or column.dtype.kind in "if"


def _read_rows(path: Path, text_columns: list[str], numeric_columns: list[str]) -> pd.DataFrame:
    if not path.exists():  # no run has finished yet
        return pd.DataFrame(columns=text_columns + numeric_columns)
    return read_file(path, lambda path: _read_csv(path, text_columns, numeric_columns))
