"""Archives the results that leave a study's tables, and counts the versions of each arm that were scored."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from platform.common.atomic_io import format_csv, read_csv
from platform.common.output_files import write_files
from platform.store.study_directory import StudyDirectory
from platform.training.run_result import OK


def parse_experiment_name(name: str) -> dict[str, str]:
    """Split `ARM/AXIS=VALUE/...` into the columns that identify the experiment's rows."""
    arm, *assignments = name.split("/")
    return {"arm": arm} | dict(assignment.split("=") for assignment in assignments)


def _get_revision(manifest: Mapping[str, Any], name: str) -> int:
    return manifest.get("provenance", {}).get(name, {}).get("revision", 1)


def archive_results(directory: StudyDirectory, name: str) -> dict[str, Any]:
    """Move the rows of the experiment `name` to `superseded/`, and return its item for the manifest.

    Its trials' predictions are copied. Its run directories and Optuna study stay, since a later revision has
    other names. Nothing is lost if the manifest is not written afterwards, and the call can be repeated.
    """
    keys, manifest = parse_experiment_name(name), directory.manifest
    archive = (
        directory.path / "superseded" / "-".join([*keys.values(), f"revision{_get_revision(manifest, name)}"])
    )
    record = {key: manifest.get(key, {}).get(name) for key in ("conditions", "provenance")}
    files: dict[str, bytes | str] = {"provenance.json": json.dumps(record, indent=2)}
    files |= {
        f"trials/{path.name}": path.read_bytes() for path in directory.path.glob(f"trials/{name}/*.parquet")
    }
    write_files(archive, files, on_conflict="back_up")
    for table in ("results.csv", "trials.csv"):
        rows = directory.read_table(table)
        if archived_rows := [row for row in rows if keys.items() <= row.items()]:
            other_rows = [row for row in rows if not keys.items() <= row.items()]
            write_files(archive, {table: format_csv(archived_rows, [])}, on_conflict="back_up")
            directory.write_outputs({table: format_csv(other_rows, list(rows[0]))})
    return {
        "arm": keys["arm"],
        "cell": name.partition("/")[2],
        "directory": archive.relative_to(directory.path).as_posix(),
        "scored_run_count": sum(row.get("status") == OK for row in read_csv(archive / "results.csv")),
    }


def record_scored_versions(directory: StudyDirectory, axes: Sequence[str]) -> None:
    """Add the version of each experiment in results.csv to the manifest's `scored_versions`.

    A version is a revision and the trial whose settings its final runs have, so it changes with `--redo`
    and when more trials choose other settings.
    """
    if directory.is_edited("results.csv") or directory.is_edited("trials.csv"):
        return

    def get_name(row: Mapping[str, str]) -> str:
        return "/".join([row.get("arm", ""), *(f"{axis}={row.get(axis)}" for axis in axes)])

    trial_rows = directory.read_table("trials.csv")
    chosen_trials = {get_name(row): int(row["trial"]) for row in trial_rows if row.get("chosen") == "True"}
    stored = directory.manifest.get("scored_versions", {})
    versions = {name: list(items) for name, items in stored.items()}
    for name in (get_name(row) for row in directory.read_table("results.csv") if row.get("status") == OK):
        version = {"revision": _get_revision(directory.manifest, name), "trial": chosen_trials.get(name, 0)}
        if version not in versions.setdefault(name, []):
            versions[name].append(version)
    if versions != stored:
        directory.update_manifest(scored_versions=versions)
