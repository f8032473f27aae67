"""The jackknife over groups of scored images, which estimates a score's sampling error."""

import numpy as np
import pandas as pd

from analysis.resampling.weighted_metrics import assign_blocks, compute_weighted_scores


def compute_replicates(predictions: pd.DataFrame, metric: str) -> np.ndarray:
    """Return the score without each block in turn. Runs scored on the same images have the same blocks."""
    # A group is identified by its first image, since `group` values depend on an arm's image_size.
    blocks, block_count = assign_blocks(predictions.groupby("group")["image"].transform("min").to_numpy())
    if block_count < 2:
        return np.empty(0)
    return compute_weighted_scores(predictions, metric, blocks, 1 - np.eye(block_count))


def compute_standard_error(replicates: np.ndarray) -> float:
    """Return the jackknife standard error of a statistic."""
    return float(np.sqrt((len(replicates) - 1) * replicates.var()))
