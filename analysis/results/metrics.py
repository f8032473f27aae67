"""The display name, unit and direction of each column of results.csv."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

DEFAULT_OBJECTIVE = "balanced_accuracy"
_BUILT_IN_DEFINITIONS: dict[str, dict[str, Any]] = {
    "macro_f1": {"label": "macro-F1"},
    "top5_accuracy": {"label": "top-5 accuracy"},
    "auroc": {"label": "AUROC"},
    "calibration_error": {"higher_is_better": False},
}


@dataclass(frozen=True)
class MetricInfo:
    label: str = "score"
    higher_is_better: bool = True
    unit: str = "%"

    @property
    def direction(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def digits(self) -> int:
        return 1 if self.unit == "%" else 3

    @property
    def best_word(self) -> str:
        return "highest" if self.higher_is_better else "lowest"

    @property
    def difference_unit(self) -> str:
        return "points" if self.unit == "%" else self.unit

    def format_score(self, value: float) -> str:
        """Return a score for a sentence, such as "71.3%"."""
        separator = "" if self.unit == "%" else " "
        return f"{value:.{self.digits}f}{separator}{self.unit}".strip().replace("-", "−")

    def format_magnitude(self, difference: float) -> str:
        """Return the absolute value of a difference for a sentence, such as "2.4 points"."""
        return f"{abs(difference):.{self.digits}f} {self.difference_unit}".strip()


def describe_metric(column: str, definitions: Mapping[str, Mapping[str, Any]]) -> MetricInfo:
    """Return the metric of `column`, such as `reversed.accuracy`, given the plug-ins' `definitions`.

    A column without a definition is a percentage to maximize.
    """
    subset, _, name = column.rpartition(".")
    definition = definitions.get(name) or _BUILT_IN_DEFINITIONS.get(name, {})
    label = definition.get("label") or name.replace("_class_", "-class ").replace("_", " ")
    return MetricInfo(
        f"{subset.replace('_', '-')} {label}".lstrip(),
        definition.get("higher_is_better", True),
        definition.get("unit", "%"),
    )
