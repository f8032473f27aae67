"""Bootstrap correction of cross-validated scores for selections that were made on the same labels.

Each bootstrap sample repeats the selection on the groups that it drew, and scores the selected candidate
on the groups that it left out (the BBC-CV of Tsamardinos et al., 2018). Nothing is retrained.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.resampling.weighted_metrics import assign_blocks, compute_weighted_scores

BOOTSTRAP_SAMPLE_COUNT = 2000


class SelectionBootstrap:
    """A selection from `candidates`, repeated on bootstrap samples of the groups of images.

    A candidate is a table of out-of-fold predictions, in which an image may repeat or be absent. `select`
    maps scores on `objective`, of shape (samples, candidates), to the selected candidate of each sample.
    """

    def __init__(
        self, candidates: Sequence[pd.DataFrame], objective: str, select: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._candidates = candidates
        self._images = pd.concat(candidates).groupby("image")[["group", "label"]].first()
        blocks, block_count = assign_blocks(self._images["group"].to_numpy())
        self._blocks = pd.Series(blocks, self._images.index)
        draw_counts = np.random.default_rng(0).multinomial(
            block_count, np.full(block_count, 1 / block_count), BOOTSTRAP_SAMPLE_COUNT
        )
        self._is_out_of_bag = draw_counts == 0
        # The selection saw the predictions themselves, without any correction of `correct`.
        uncorrected = [rows.assign(correct=rows["label"] == rows["predicted"]) for rows in candidates]
        self._selected = select(self._score_candidates(uncorrected, objective, draw_counts))

    def score_images(self) -> pd.DataFrame:
        """Return `group`, `label` and mean `correct` by image, for the selections made without its group."""
        # (images, candidates): how many of the samples without the image's block selected the candidate.
        counts = (self._is_out_of_bag.T @ np.eye(len(self._candidates))[self._selected])[self._blocks]
        correct = _average_by_image(self._candidates).reindex(self._images.index).to_numpy()
        weights = np.where(np.isnan(correct), 0, counts)
        with np.errstate(invalid="ignore"):
            means = np.nansum(weights * correct, axis=1) / weights.sum(axis=1)
        return self._images.assign(correct=means).dropna()

    def estimate_bias(self, metric: str, chosen_index: int, offsets: Sequence[float] | float = 0) -> float:
        """Return the chosen candidate's out-of-bag `metric` minus that of each sample's own selection.

        Both are scored on the same images, which cancels the small-sample bias of metrics such as macro-F1.
        `offsets` are first subtracted from the candidates' scores.
        """
        scores = self._score_candidates(self._candidates, metric, self._is_out_of_bag) - np.asarray(offsets)
        differences = scores[:, chosen_index] - scores[np.arange(len(scores)), self._selected]
        return float(np.nanmean(differences)) if np.isfinite(differences).any() else 0.0

    def _score_candidates(
        self, tables: Sequence[pd.DataFrame], metric: str, weights: np.ndarray
    ) -> np.ndarray:
        return np.column_stack(
            [
                compute_weighted_scores(rows, metric, self._blocks[rows["image"]].to_numpy(), weights)
                for rows in tables
            ]
        )


@dataclass(frozen=True, eq=False)
class TuningBias:
    """How much tuning inflates the scores of `finals`, the chosen trial's runs on new seeds.

    The bootstrap gives the chosen trial's own bias. New seeds redraw the folds and the weights, so only the
    part of it that persists across seeds reaches `finals`.
    """

    trials: Sequence[pd.DataFrame]
    chosen_index: int
    finals: pd.DataFrame
    objective: str = "balanced_accuracy"
    direction: int = 1
    """1 if a higher `objective` is better, else -1."""

    @cached_property
    def by_image(self) -> pd.Series:
        """The bias of the column `correct`."""
        chosen = self._correct_by_trial[self.chosen_index]
        return self._persistence * (chosen - self._bootstrap.score_images()["correct"]).dropna()

    def estimate_for_metric(self, metric: str) -> float:
        """Return the bias of a `metric` that does not follow from `by_image`."""
        return self._persistence * self._bootstrap.estimate_bias(metric, self.chosen_index)

    @cached_property
    def _bootstrap(self) -> SelectionBootstrap:
        def select_trials(scores: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self.direction * scores.round(6), nan=-np.inf).argmax(axis=1)

        return SelectionBootstrap(self.trials, self.objective, select_trials)

    @cached_property
    def _correct_by_trial(self) -> pd.DataFrame:
        return _average_by_image(self.trials)

    @cached_property
    def _persistence(self) -> float:
        """The fraction of the chosen trial's wins and losses against other trials that `finals` repeat.

        It is 1 if `finals` equal that trial, 0 if trials differ by seed noise alone, and 1 if undefined.
        """
        chosen, finals = self._correct_by_trial[self.chosen_index], _average_by_image([self.finals])[0]
        advantages = self._correct_by_trial.rsub(chosen, axis="index").reindex(finals.index)
        wins, losses = ((sign * advantages).clip(lower=0).sum(axis="columns") for sign in (1, -1))
        if not wins.any() or not losses.any():
            return 1.0
        contrast = wins / wins.sum() - losses / losses.sum()
        if (chosen_contrast := (contrast * chosen).sum()) <= 0:
            return 1.0
        return float(np.clip((contrast * finals).sum() / chosen_contrast, 0, 1))


def _average_by_image(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the mean of `correct`, with one row per image and one column per table."""
    means = [rows.groupby("image")["correct"].mean() for rows in tables]
    return pd.concat(means, axis="columns", ignore_index=True)
