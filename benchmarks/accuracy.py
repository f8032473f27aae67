"""Compare default and reference settings by accuracy on the digits: `python benchmarks/accuracy.py`."""

from typing import Any

import numpy as np
from markdown_table import print_header, print_row
from scipy import stats
from timing import create_trainer

from search_spaces.library import load_recipe

REFERENCE_SETTINGS = {"passes": "joint", "precision": "float32", "execution": "eager"}
SEEDS = range(5)


def measure_accuracies(method: str, overrides: dict[str, Any]) -> np.ndarray:
    accuracies = []
    for seed in SEEDS:
        trainer = create_trainer(method, load_recipe("digits") | overrides, seed=seed)
        for _ in trainer.train():
            pass
        accuracies.append(trainer.predict_images(trainer.split.test).compute_metric("accuracy"))
    return np.array(accuracies)


if __name__ == "__main__":
    columns = ["Method", "Reference", "Default", "Paired difference, 95% interval"]
    print_header(f"Test accuracy over {len(SEEDS)} seeds", columns)
    for method in ("fixmatch", "fixmatch+dst"):
        reference, default = measure_accuracies(method, REFERENCE_SETTINGS), measure_accuracies(method, {})
        low, high = stats.ttest_rel(default, reference).confidence_interval()
        means = (f"{scores.mean():.1f} ± {scores.std(ddof=1):.1f}" for scores in (reference, default))
        print_row(f"`{method}`", *means, f"{(default - reference).mean():+.1f} ({low:+.1f} to {high:+.1f})")
