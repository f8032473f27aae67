"""How many flipped labels the audit finds: `python -m benchmarks.label_audit DIRECTORY`.

DIRECTORY holds one directory of images per class. Each draw flips 5% of the labels to other classes at
random, runs `compare` on the result, and reads the report's label_audit.csv. The images are embedded once,
into the cache. Only the scheduling differs from `sweep`: runs execute in this process.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.markdown_table import print_header, print_row
from platform import api
from platform.common.console import console
from tests.support.serial_executor import EXECUTOR_PATH, execute_serially

FLIPPED_FRACTION = 0.05
REVIEWED_FRACTION = 0.1


def draw_labels(image_directory: Path, labels_per_class: int | None, seed: int) -> pd.DataFrame:
    """Return `path`, `true_label` and `label`, which is empty for an unlabeled image and may be flipped."""
    rng, paths = np.random.default_rng(seed), sorted(image_directory.glob("*/*.*"))
    rows = pd.DataFrame({"path": map(str, paths), "true_label": [path.parent.name for path in paths]})
    labeled = rows.sample(frac=1, random_state=rng).groupby("true_label").head(labels_per_class or len(rows))
    rows["label"] = labeled["true_label"].reindex(rows.index, fill_value="")
    class_names = set(rows["true_label"])
    for index in rng.choice(labeled.index, round(FLIPPED_FRACTION * len(labeled)), replace=False):
        rows.loc[index, "label"] = rng.choice(sorted(class_names - {rows["true_label"][index]}))
    return rows


def measure_draw(directory: Path, rows: pd.DataFrame, **options: Any) -> dict[str, int]:
    """Run `compare` on `rows`. A flipped label that the audit does not list counts as missed."""
    directory.mkdir()
    rows[["path", "label"]].to_csv(directory / "labels.csv", index=False)
    with mock.patch(EXECUTOR_PATH, execute_serially), console.capture():
        api.sweep("compare", directory / "study", data=directory / "labels.csv", **options)
    labeled = rows[rows["label"] != ""]
    flipped = labeled[labeled["label"] != labeled["true_label"]].set_index("path")["true_label"]
    audit_path = directory / "study/report/label_audit.csv"
    audit = (
        pd.read_csv(audit_path, dtype=str) if audit_path.exists() else pd.DataFrame(columns=["path", "guess"])
    )
    reviewed = audit[: round(REVIEWED_FRACTION * len(labeled))]
    true_labels = reviewed["path"].map(lambda path: flipped.get(str((directory / path).resolve())))
    return {
        "labels": len(labeled),
        "listed": len(audit),
        "flipped": len(flipped),
        "found": true_labels.notna().sum(),
        "corrected": (true_labels == reviewed["guess"]).sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--labels-per-class", nargs="+", default=["8", "20", "all"])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--trials", type=int, default=0)
    parser.add_argument("--arms", default="labels_only,fixmatch")
    arguments = parser.parse_args()
    options = {name: getattr(arguments, name) for name in ("seeds", "trials", "arms")}
    columns = [
        "Labels per class",
        "Labels",
        "Listed",
        "Flips in the top 10%",
        "Worst draw",
        "Guess is the true class",
    ]
    print_header(f"{arguments.draws} draws", columns)
    for budget in arguments.labels_per_class:
        with tempfile.TemporaryDirectory() as scratch:
            labels_per_class = None if budget == "all" else int(budget)
            draws = pd.DataFrame(
                measure_draw(
                    Path(scratch, str(seed)),
                    draw_labels(arguments.directory.resolve(), labels_per_class, seed),
                    **options,
                )
                for seed in range(arguments.draws)
            )
        totals, worst = draws.sum(), (draws["found"] / draws["flipped"]).min()
        print_row(
            budget,
            draws["labels"].max(),
            f"{draws['listed'].mean():.0f}",
            f"{totals['found']} of {totals['flipped']} ({totals['found'] / totals['flipped']:.0%})",
            f"{worst:.0%}",
            f"{totals['corrected']} of {totals['found']}",
        )


if __name__ == "__main__":
    main()
