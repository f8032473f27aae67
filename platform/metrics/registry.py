"""The metrics of a run. Each is a column of results.csv, and can be a report metric or a tuning objective."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from platform.metrics import classification
from search_spaces.errors import UserError, create_unknown_name_error

MetricFunction = Callable[[np.ndarray, np.ndarray], float]
"""Takes class indices (n,) and probabilities (n, num_classes). Returns NaN if the metric is undefined."""

_OTHER_COLUMNS = {
    *("arm", "seed", "status", "validation_score", "seconds", "run", "split", "scored_on", "execution"),
    *("unlabelled_images", "majority_accuracy", "middle_accuracy", "minority_accuracy", "phase_two_step"),
    "false_alarm_rate",
}


class Metric:
    """A metric function with its direction. It keeps the function's name and module, as a wrapper does."""

    def __init__(
        self, function: MetricFunction, higher_is_better: bool, label: str | None, unit: str
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self.higher_is_better, self.label, self.unit = function, higher_is_better, label, unit

    def __call__(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        # Copies, so that a plug-in's function cannot change the stored predictions.
        return float(self._function(labels.copy(), probabilities.copy()))

    @property
    def direction(self) -> int:
        """The factor that turns a value into a score, for which higher is better."""
        return 1 if self.higher_is_better else -1

    def format_score(self, score: float) -> str:
        """Return the metric's value for `score`, with its unit."""
        value = self.direction * score
        return f"{value:.1f}%" if self.unit == "%" else f"{value:.4g} {self.unit}".rstrip()


METRIC_REGISTRY: dict[str, Metric] = {
    name: Metric(function, name != "calibration_error", None, "%")
    for name, function in {
        "accuracy": classification.compute_accuracy,
        "balanced_accuracy": classification.compute_balanced_accuracy,
        "geometric_mean": classification.compute_geometric_mean,
        "worst_class_accuracy": classification.compute_worst_class_accuracy,
        "macro_f1": classification.compute_macro_f1,
        "top5_accuracy": classification.compute_top5_accuracy,
        "auroc": classification.compute_auroc,
        "calibration_error": classification.compute_calibration_error,
    }.items()
}
BUILT_IN_METRICS = tuple(METRIC_REGISTRY)


def register_metric(
    function: MetricFunction | None = None,
    /,
    *,
    higher_is_better: bool | None = None,
    label: str | None = None,
    unit: str = "",
) -> Callable[[MetricFunction], MetricFunction]:
    """Return a decorator that registers a plug-in's metric under the name of the decorated function.

    `higher_is_better` is required. `label` and `unit` are shown in the report.
    """
    if function is not None or not isinstance(higher_is_better, bool):
        raise TypeError("Declare the metric's direction: @register_metric(higher_is_better=True) or False.")

    def add_metric(function: MetricFunction) -> MetricFunction:
        name = getattr(function, "__name__", "")
        if not re.fullmatch(r"[A-Za-z]\w*", name):
            raise ValueError(
                f"register_metric requires a function whose name starts with a letter; got {name!r}."
            )
        if name in _OTHER_COLUMNS or name in BUILT_IN_METRICS:
            raise ValueError(f"results.csv already has a column {name!r}. Rename the metric's function.")
        METRIC_REGISTRY[name] = Metric(function, higher_is_better, label, unit)
        return function

    return add_metric


def get_metric(name: str) -> Metric:
    if name not in METRIC_REGISTRY:
        raise create_unknown_name_error("metric", name, list(METRIC_REGISTRY))
    return METRIC_REGISTRY[name]


def compute_metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Return every registered metric that is defined on these predictions."""
    values = {name: metric(labels, probabilities) for name, metric in METRIC_REGISTRY.items()}
    return {name: value for name, value in values.items() if np.isfinite(value)}


def check_plugin_metrics(num_classes: int) -> None:
    """Call each plug-in metric on random predictions, so that an error in it appears before training."""
    labels = np.arange(2 * num_classes) % num_classes
    for name in describe_plugin_metrics():
        probabilities = np.random.default_rng(0).dirichlet(np.ones(num_classes), len(labels))
        try:
            METRIC_REGISTRY[name](labels, probabilities.astype(np.float32))
        except Exception as error:
            raise UserError(
                f"The metric {name} failed on labels {labels.shape} and probabilities {probabilities.shape}: "
                f"{type(error).__name__}: {error}"
            ) from None


def describe_plugin_metrics() -> dict[str, dict[str, Any]]:
    """Return what a report needs to know about each plug-in metric, because reports load no plug-in."""
    return {
        name: {"higher_is_better": metric.higher_is_better, "unit": metric.unit}
        | ({"label": metric.label} if metric.label else {})
        for name, metric in METRIC_REGISTRY.items()
        if name not in BUILT_IN_METRICS
    }
