"""The result of a run. Workers return it, and only the driver writes it to disk."""

from dataclasses import dataclass, field
from typing import Any

OK, PRUNED = "ok", "pruned"


@dataclass
class RunResult:
    status: str
    """`ok`, `pruned`, or why the run failed."""
    steps: int = 0
    seconds: float = 0.0
    validation_score: float | None = None
    """The objective on the validation images, negated if lower values are better."""
    split_id: str = ""
    traceback: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    """Library versions in the training process."""
    predictions: dict[str, Any] = field(default_factory=dict)
    """Columns with a row for each scored image. For a trial without a test set, out-of-fold."""
    # Final runs only:
    validation_predictions: dict[str, Any] = field(default_factory=dict)
    """The same columns for the validation or out-of-fold images, unless those are in `predictions`."""
    unlabeled_predictions: dict[str, Any] = field(default_factory=dict)
    """Predictions and novelty scores of the unlabeled images, on a user's own data."""
    metrics: dict[str, float] = field(default_factory=dict)
    curves: list[tuple[int, str, int, float]] = field(default_factory=list)
    class_metrics: dict[str, Any] = field(default_factory=dict)
    """Columns with a row for each class."""
    metadata: dict[str, str | float] = field(default_factory=dict)
    """Further columns of results.csv."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The model and any figures, by path within the run directory."""

    @property
    def has_failed(self) -> bool:
        return self.status not in (OK, PRUNED)
