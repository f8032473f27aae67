"""The order in which `unlabelled_limit` keeps images."""

import numpy as np

from search_spaces.settings import DataSettings


def count_required_labels(settings: DataSettings) -> int | None:
    """Return how many labeled images of each class the limit never omits; None for all."""
    if settings.labels is not None or settings.labels_per_class == "all":
        return None
    validation_count = settings.validation_per_class
    return settings.labels_per_class + (0 if validation_count == "all" else validation_count)


def order_optional_rows(
    rows: np.ndarray, labels: np.ndarray, image_ids: np.ndarray, required_label_count: int | None
) -> np.ndarray:
    """Return those of `rows` that `unlabelled_limit` may omit, ordered so that a limit N keeps the first N.

    The order is that of the content digests `image_ids`, so it is independent of paths, labels and the other
    images, and cached features stay in use. A named data set, which has no digests, gets a fixed permutation.
    """
    permutation = np.random.RandomState(0).permutation(len(labels))
    rows = rows[np.lexsort((permutation[rows], image_ids[rows]))]
    is_optional, row_labels = np.ones(len(rows), dtype=bool), labels[rows]
    for label in np.unique(row_labels[row_labels >= 0]):
        is_optional[np.flatnonzero(row_labels == label)[:required_label_count]] = False
    return rows[is_optional]
