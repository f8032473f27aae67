"""The unlabeled images that the selected model assigns to no class."""

from dataclasses import dataclass

import pandas as pd

from analysis.results.files import read_parquet
from analysis.results.selected_model import SelectedModel


@dataclass(frozen=True, eq=False)
class UnknownImages:
    scored_count: int
    """The number of unlabeled images that have a novelty score."""
    flagged: pd.DataFrame
    """`path`, `predicted`, `confidence` and `novelty` of those above the threshold, most novel first."""
    false_alarm_rate: float | None
    """The percentage of images of known classes that the threshold is set to flag."""


def find_unknown_images(model: SelectedModel) -> UnknownImages | None:
    """Return the flagged images of the model's own run; None if it stored no novelty scores."""
    path = model.cell.study.directory / model.run / "unlabeled.parquet"
    if not path.exists():
        return None
    rows = read_parquet(path, ["path", "predicted", "confidence", "novelty", "unknown"]).to_pandas()
    flagged = rows[rows["unknown"].eq(True)].sort_values("novelty", ascending=False, kind="stable")
    return UnknownImages(len(rows), flagged, model.read_result("false_alarm_rate")) if len(rows) else None
