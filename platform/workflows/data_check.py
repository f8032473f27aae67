"""The table of image counts by class and split that is printed before training."""

import numpy as np
from rich import box
from rich.table import Table

from platform.data.dataset import Dataset
from platform.data.splits import Split, count_per_class

_MAX_ROWS = 30


def build_count_table(dataset: Dataset, split: Split) -> Table:
    """Return the counts of `split`. Of many classes, those with the fewest labels are listed."""
    unlabeled_rows = np.setdiff1d(split.unlabeled, split.labeled)
    rows_by_split = {
        "Labeled": split.labeled,
        "Unlabeled": unlabeled_rows,
        "Validation": split.validation,
        "Test": split.test,
    }
    sizes = np.stack([count_per_class(dataset, rows) for rows in rows_by_split.values()], axis=1)
    totals = np.array([len(rows) for rows in rows_by_split.values()])
    shown_labels = np.sort(np.argsort(sizes[:, 0], kind="stable")[:_MAX_ROWS])
    rows = [(dataset.class_names[label], sizes[label]) for label in shown_labels]
    rows += [
        (name, counts)
        for name, counts in (
            (f"{len(sizes) - len(shown_labels)} more classes", sizes.sum(0) - sizes[shown_labels].sum(0)),
            ("Class unknown", totals - sizes.sum(0)),
            ("All", totals),
        )
        if counts.any()
    ]
    table = Table("Class", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in rows_by_split:
        table.add_column(heading, justify="right")
    for name, counts in rows:
        table.add_row(name, *(f"{count:,}" if count else "" for count in counts))
    return table
