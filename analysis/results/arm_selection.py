"""The rule that selects the best arm. The sweep saves that arm's model, and the report describes it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

TIE_DECIMALS = 3


def select_best_index(validation_scores: Sequence[ArrayLike]) -> np.ndarray:
    """Return the index of the arm with the highest mean validation score.

    Each item holds one arm's scores, with seeds on the last axis; leading axes are independent selections.
    A failed seed is NaN. It counts as 0, or as twice the lowest score if that is negative, as the scores of
    a minimized objective are. Ties go to the earliest arm, which is the simplest.
    """
    arrays = [np.asarray(scores, dtype=float) for scores in validation_scores]
    failure_score = 2 * np.fmin.reduce(np.concatenate(arrays, axis=-1), axis=-1, keepdims=True, initial=0)
    means = [np.where(np.isnan(scores), failure_score, scores).mean(axis=-1) for scores in arrays]
    return np.stack(means, axis=-1).round(TIE_DECIMALS).argmax(axis=-1)
