"""The label audit: given labels that held-out predictions contradict."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.results.files import read_parquet
from analysis.results.selected_model import SelectedModel

_COLUMNS = ["path", "label", "probabilities"]


@dataclass(frozen=True, eq=False)
class LabelAudit:
    audited_count: int
    """The number of labeled images that have a held-out prediction."""
    suspects: pd.DataFrame
    """`path`, `label`, `predicted`, `confidence` and `margin` of each contradicted label, ranked."""


def audit_labels(model: SelectedModel) -> LabelAudit | None:
    """Audit the labels with every finished seed of the selected arm.

    None for a benchmark, whose seeds draw different labels, and for runs that stored no probabilities.
    """
    if not model.cell.has_fixed_labels:
        return None
    directories = [model.cell.study.directory / run for run in model.cell.finished[model.arm]["run"].dropna()]
    tables = [rows for directory in directories for rows in _read_held_out_predictions(directory)]
    return rank_labels(pd.concat(tables)) if tables else None


def rank_labels(predictions: pd.DataFrame) -> LabelAudit:
    """Rank labels by how far the mean probability of the likeliest class exceeds that of the given one."""
    indices, paths = pd.factorize(predictions["path"], sort=True)
    labels = predictions["label"].groupby(indices).first().to_numpy()
    means = pd.DataFrame(np.stack(predictions["probabilities"].tolist())).groupby(indices).mean().to_numpy()
    confidence = means.max(axis=1)
    rows = pd.DataFrame({"path": paths, "label": labels, "predicted": means.argmax(axis=1)})
    rows = rows.assign(confidence=confidence, margin=confidence - means[np.arange(len(labels)), labels])
    suspects = rows[rows["margin"] > 0].sort_values("margin", ascending=False, kind="stable")
    return LabelAudit(len(rows), suspects.reset_index(drop=True))


def _read_held_out_predictions(run_directory: Path) -> list[pd.DataFrame]:
    paths = [run_directory / name for name in ("validation.parquet", "predictions.parquet")]
    tables = [read_parquet(path, [], _COLUMNS).to_pandas() for path in paths if path.exists()]
    return [rows for rows in tables if list(rows) == _COLUMNS and rows["path"].ne("").all() and len(rows)]
