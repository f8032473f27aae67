"""The paired difference between two rounds of labeling, on images that both rounds held out.

Each round's own score covers other images, and suggested labels are hard ones, so the two are not comparable.
Images are matched by content, since their rows and paths change between rounds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from analysis.resampling.jackknife import compute_replicates, compute_standard_error
from analysis.resampling.weighted_metrics import compute_score
from analysis.results.files import StudyError, read_file
from analysis.results.selected_model import SelectedModel
from analysis.statistics.intervals import ROUNDING_ERROR, compute_critical_value


@dataclass(frozen=True, eq=False)
class Round:
    """One study of a user's own data, with the model that it saved."""

    name: str
    model: SelectedModel

    @property
    def is_cross_validated(self) -> bool:
        return self.model.cell.is_cross_validated

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the study gave to all arms."""
        return self.model.cell.study.plan.get("settings", {})

    @property
    def fold_count(self) -> int:
        return self.model.cell.settings[self.model.arm]["folds"]

    @property
    def class_names(self) -> list[str]:
        return list(self.model.class_metrics["name"])

    @property
    def label_count(self) -> int:
        """The number of labels that the saved model trained on."""
        return int(self.model.class_metrics["labelled"].sum())

    @cached_property
    def images(self) -> pd.DataFrame | None:
        """`image_id`, `cluster` and `group` of every image, by row. None if the study predates them."""
        cell = self.model.cell
        path = cell.study.directory / "images" / f"{cell.study.manifest['data'].get(cell.name)}.parquet"
        return read_file(path, pd.read_parquet) if path.exists() else None

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """By row of a held-out image: `path`, `group`, the class name `label` and the mean `correct`."""
        model, rows = self.model, self.model.read_held_out_predictions()
        if rows is None or model.scored_run is None:
            raise StudyError(f"Cannot compare {self.name}: a run lacks its predictions.parquet.")
        rows = rows.groupby("image").agg({"group": "first", "label": "first", "correct": "mean"})
        paths = read_file(
            model.scored_run / "predictions.parquet",
            lambda path: pd.read_parquet(path, columns=["image", "path"]).groupby("image")["path"].first(),
        )
        return rows.assign(
            label=rows["label"].map(model.get_class_name), path=paths, is_out_of_fold=self.is_cross_validated
        )


ImageClassifier = Callable[[Round, Round, pd.Index], pd.Series]
"""Returns the class names that the first round's saved model predicts for rows of the second's data."""


@dataclass(frozen=True, eq=False)
class RoundDifference:
    earlier: Round
    later: Round
    metric: str
    pairs: pd.DataFrame
    """A row per shared image: `image`, `group`, `label`, and `earlier` and `later` correctness."""
    relabeled_count: int
    """Images that both rounds held out, and that are excluded because their labels differ."""
    has_out_of_fold_predictions: bool

    def _select_predictions(self, column: str) -> pd.DataFrame:
        return self.pairs.assign(label=self.pairs["label"].factorize()[0], correct=self.pairs[column])

    @cached_property
    def scores(self) -> tuple[float, float]:
        earlier, later = (
            float(np.clip(compute_score(self._select_predictions(column), self.metric), 0, 100))
            for column in ("earlier", "later")
        )
        return earlier, later

    @property
    def mean(self) -> float:
        return self.scores[1] - self.scores[0]

    @cached_property
    def margin(self) -> float:
        """The half-width of the 95% interval, from a jackknife over groups. NaN if there is no variation."""
        earlier, later = (
            compute_replicates(self._select_predictions(column), self.metric)
            for column in ("earlier", "later")
        )
        if not len(later) or (error := compute_standard_error(later - earlier)) < ROUNDING_ERROR:
            return np.nan
        return compute_critical_value(len(later), 1) * error

    @property
    def sign(self) -> int:
        """1 or -1 if the interval excludes zero, and otherwise 0."""
        return int(np.sign(self.mean)) if abs(self.mean) > self.margin else 0


def _find_unseen_test_rows(trained: Round, scored: Round) -> pd.Index:
    """Return the test rows of `scored` that share no duplicate cluster or group with `trained`'s data.

    Copies are known only among `scored`'s images, so there are none unless those include all of `trained`'s.
    """
    if scored.is_cross_validated or scored.images is None or trained.images is None:
        return pd.Index([])
    images = scored.images
    if not trained.images["image_id"].isin(images["image_id"]).all():
        return pd.Index([])
    seen = images[images["image_id"].isin(trained.images["image_id"])]
    is_unseen = ~images["cluster"].isin(seen["cluster"]) & ~images["group"].isin(seen["group"])
    return scored.held_out.index.intersection(images.index[is_unseen])


def _drop_repeated_keys(predictions: pd.DataFrame) -> pd.DataFrame:
    """Count identical files once."""
    return predictions[~predictions.index.duplicated()]


def _collect_predictions(own: Round, other: Round, classify_images: ImageClassifier | None) -> pd.DataFrame:
    """Return by image id `own`'s held-out predictions, and its model's on `other`'s unseen test images."""
    if own.images is None or other.images is None:
        return _drop_repeated_keys(own.held_out[own.held_out["path"] != ""].set_index("path"))
    predictions = own.held_out.set_index(own.images["image_id"][own.held_out.index])
    rows = _find_unseen_test_rows(own, other)
    if classify_images and len(rows) and len(class_names := classify_images(own, other, rows)):
        unseen = other.held_out.loc[class_names.index]
        unseen = unseen.assign(
            correct=(class_names == unseen["label"]).astype(float), group=-1 - unseen["group"]
        )
        predictions = pd.concat([predictions, unseen.set_index(other.images["image_id"][unseen.index])])
    return _drop_repeated_keys(predictions)


def _merge_groups(first: pd.Series, second: pd.Series) -> np.ndarray:
    """Return a group per image, which is shared by images that share a group in either series."""
    first_codes, second_codes = first.factorize()[0], second.factorize()[0] + len(first)
    edges = coo_array((np.ones(len(first)), (first_codes, second_codes)), (2 * len(first),) * 2)
    return connected_components(edges, directed=False)[1][first_codes]


def compare_rounds(
    earlier: Round, later: Round, classify_images: ImageClassifier | None = None
) -> RoundDifference:
    """Pair the rounds' predictions. `classify_images` adds test images that only one round's data has."""
    before = _collect_predictions(earlier, later, classify_images)
    after = _collect_predictions(later, earlier, classify_images)
    shared = before.merge(after, left_index=True, right_index=True, suffixes=("_earlier", "_later"))
    has_same_label = shared["label_earlier"] == shared["label_later"]
    if (shared := shared[has_same_label]).empty:
        raise StudyError(
            f"Cannot compare {later.name} with {earlier.name}: their data differ, and no labeled image is "
            "held out in both. Give both the same test images, or report on each directory separately."
        )
    pairs = pd.DataFrame(
        {
            "image": np.arange(len(shared)),
            "group": _merge_groups(shared["group_earlier"], shared["group_later"]),
            "label": shared["label_later"].to_numpy(),
            "earlier": shared["correct_earlier"].to_numpy(),
            "later": shared["correct_later"].to_numpy(),
        }
    )
    metric = "balanced_accuracy" if later.model.cell.study.metric == "balanced_accuracy" else "accuracy"
    is_out_of_fold = shared["is_out_of_fold_earlier"] | shared["is_out_of_fold_later"]
    return RoundDifference(earlier, later, metric, pairs, int((~has_same_label).sum()), is_out_of_fold.any())
