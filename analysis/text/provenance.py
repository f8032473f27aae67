"""The provenance of a study's results: the page's footer, and cautions about gaps in it."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from analysis.document.formatting import format_count, format_duration, format_list
from analysis.results.study import ArmInfo, Cell, StudyResults


def _count_duplicates(names: list[str]) -> list[str]:
    return [
        name if name_count == 1 else f"{name_count} × {name}" for name, name_count in Counter(names).items()
    ]


def _get_record(cell: Cell, arm: ArmInfo) -> dict[str, Any] | None:
    return cell.study.manifest.get("provenance", {}).get(f"{arm.name}/{cell.name}".rstrip("/"))


def describe_code(cell: Cell, arm: ArmInfo) -> str:
    if not (record := _get_record(cell, arm)):
        return "unrecorded"
    return record["code_digest"][:8] + " (assumed)" * record["is_assumed"]


def describe_weights(cell: Cell, arm: ArmInfo) -> str:
    """Return the digests of the arm's pre-trained weights; empty if none are recorded."""
    return ", ".join(digest[:8] for digest in (_get_record(cell, arm) or {}).get("weights", {}).values())


def has_different_code(*entries: tuple[Cell, ArmInfo]) -> bool:
    """Whether the recorded code or weights of these entries differ."""
    recorded = [entry for entry in entries if _get_record(*entry)]
    return len({(describe_code(*entry), describe_weights(*entry)) for entry in recorded}) > 1


def _find_versions(study: StudyResults) -> dict[str, list[str]]:
    """Return by library every version that ran a trial or run, in order of first use."""
    records = [study.manifest.get("versions", {}), *study.manifest.get("later_versions", [])]
    names = dict.fromkeys(name for record in records for name in record)
    return {name: list(dict.fromkeys(record[name] for record in records if name in record)) for name in names}


def _count_scored_versions(study: StudyResults) -> dict[str, int]:
    """Return by arm how many of its versions have had final runs, in the cell that has the most."""
    revisions = Counter(
        (item["arm"], item["cell"])
        for item in study.manifest.get("superseded", [])
        if item["scored_run_count"]
    )
    revisions.update((arm.name, cell.name) for cell in study.cells for arm in cell.finished)
    # `scored_versions` also counts the settings that more trials replaced, but older studies lack it.
    counts = [(arm, count) for (arm, _), count in revisions.items()]
    counts += [
        (name.partition("/")[0], len(each))
        for name, each in study.manifest.get("scored_versions", {}).items()
    ]
    return dict(sorted(counts))


def _describe_scored_versions(study: StudyResults) -> Iterator[str]:
    counts = _count_scored_versions(study)
    images = "the test set" if study.score_source == "test" else "the same held-out images"
    if repeated := [
        f"{arm.mention} ({counts[name]})" for name, arm in study.arms.items() if counts.get(name, 0) > 1
    ]:
        yield (
            f"Several versions have been scored on {images}: {format_list(repeated)}. The tables show the "
            "last, whose score is optimistic if the earlier scores guided the changes."
        )
    if dropped := [name for name in study.manifest.get("dropped", []) if name in counts]:
        yield f"Dropped after scoring on {images}: {format_list(dropped)}."


def _find_edited_tables(study: StudyResults) -> list[str]:
    try:
        inventory = json.loads((study.directory / ".files.json").read_bytes())
        return [
            name
            for name in ("results.csv", "trials.csv")
            if name in inventory
            and hashlib.sha256((study.directory / name).read_bytes()).hexdigest() not in inventory[name]
        ]
    except (FileNotFoundError, ValueError):  # release 0.1.0 recorded no digests
        return []


def describe_provenance_cautions(study: StudyResults) -> Iterator[str]:
    records = [(arm, _get_record(cell, arm)) for cell in study.cells for arm in cell.results]
    if unrecorded := dict.fromkeys(arm.mention for arm, record in records if not record):
        yield f"The code and weights behind {format_list(unrecorded)} are unrecorded, and may have changed."
    if assumed := dict.fromkeys(arm.mention for arm, record in records if record and record["is_assumed"]):
        yield (
            f"The code and weights behind the earlier runs of {format_list(assumed)} are unrecorded. "
            "Later runs were added with --assume-unchanged."
        )
    if edited_arms := dict.fromkeys(
        arm.mention for arm, record in records if "earlier_code_digests" in (record or {})
    ):
        yield (
            f"The code of {format_list(edited_arms)} changed after some of its runs, which were kept with "
            "--assume-unchanged."
        )
    yield from _describe_scored_versions(study)
    if mixed := [
        f"{name} ({', '.join(each)})" for name, each in _find_versions(study).items() if len(each) > 1
    ]:
        yield f"The study has run under several versions of {format_list(mixed)}."
    if edited := _find_edited_tables(study):
        yield (
            f"This report reads {format_list(edited)} as edited after the sweep. "
            "Running the sweep again restores the runs' own rows."
        )


def describe_provenance(study: StudyResults) -> dict[str, str]:
    manifest = study.manifest
    metadata = {"Study": study.plan["name"]}
    if hardware := manifest.get("hardware"):
        devices = [
            hardware["processor"],
            format_count(hardware["cpus"], "CPU"),
            *_count_duplicates(hardware["gpus"]),
        ]
        devices += [format_count(hardware["nodes"], "node")] if "nodes" in hardware else []
        metadata["Hardware"] = (
            f"{', '.join(filter(None, devices))}; {format_count(hardware['slots'], 'run')} at a time"
        )
    if timing := manifest.get("timing"):
        labels = {"wall_seconds": "in all", "start_up_seconds": "to start", "training_seconds": "of training"}
        metadata["Time"] = ", ".join(
            f"{format_duration(timing[key])} {label}" for key, label in labels.items() if key in timing
        )
    if model := manifest.get("model"):
        source = ", ".join(filter(None, [model["arm"], model["cell"], model["run"]]))
        metadata["Saved model"] = f"{source}; chosen on validation, never on test scores"
    metadata["Versions"] = ", ".join(
        f"{name} {' and '.join(each)}" for name, each in _find_versions(study).items()
    )
    entries = [(cell, arm) for cell in study.cells for arm in cell.results]
    metadata["Code"] = ", ".join(
        dict.fromkeys(f"{arm.name} {describe_code(cell, arm)}" for cell, arm in entries)
    )
    metadata["Weights"] = ", ".join(
        dict.fromkeys(filter(None, (describe_weights(*entry) for entry in entries)))
    )
    metadata["Data fingerprint"] = ", ".join(dict.fromkeys(manifest.get("data", {}).values()))
    metadata["Shared settings"] = ", ".join(f"{k}={v}" for k, v in study.plan.get("settings", {}).items())
    return {name: text for name, text in metadata.items() if text}
