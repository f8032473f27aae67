"""The numeric columns of results.csv, which a study's `report` section may name."""

from collections.abc import Sequence

from platform.data.sources.registry import SYNTHETIC_DATASET
from platform.metrics.registry import METRIC_REGISTRY
from search_spaces.errors import UserError, create_unknown_name_error
from search_spaces.settings import RunSettings
from search_spaces.study import ReportSpec

_BOUND_TERMS = [
    *("labelled_share", "labelled_error", "held_out_error", "target_discrepancy", "pool_weight"),
    *("pool_disagreement", "labeller_error", "labeller_discrepancy", "pseudo_label_error"),
    *("weighted_pseudo_label_error", "feature_distance", "class_distance"),
]


def _list_subset_columns(*subsets: str) -> list[str]:
    return [f"{subset}.{metric}" for subset in subsets for metric in METRIC_REGISTRY]


def _list_general_columns() -> list[str]:
    return [*METRIC_REGISTRY, "validation_score", "seconds", "unlabelled_images", "false_alarm_rate"]


def _list_conditional_columns() -> dict[str, list[str]]:
    """Return the columns that only some runs have, by the condition for them."""
    return {
        "imbalance other than 1": _list_subset_columns("matching", "reversed"),
        "classes with different numbers of labels": [
            "majority_accuracy",
            "middle_accuracy",
            "minority_accuracy",
        ],
        f"data={SYNTHETIC_DATASET}": _list_subset_columns("single_view", "multi_view"),
        "diagnostics=bound": [f"bound.{term}" for term in _BOUND_TERMS],
        "diagnostics=phases": ["phase_two_step"],
    }


def list_result_columns(settings: RunSettings) -> list[str]:
    """Return the numeric columns that a final run with `settings` can have."""
    has_equal_labels = settings.imbalance == 1 and not settings.labels and settings.labels_per_class != "all"
    is_satisfied = {
        "imbalance other than 1": settings.imbalance != 1,
        "classes with different numbers of labels": not has_equal_labels,
        f"data={settings.data}": True,
        f"diagnostics={settings.diagnostics}": True,
    }
    groups = [
        columns for condition, columns in _list_conditional_columns().items() if is_satisfied.get(condition)
    ]
    return [column for columns in (_list_general_columns(), *groups) for column in columns]


def check_report_columns(report: ReportSpec, runs: Sequence[RunSettings]) -> None:
    """Raise `UserError` for an unknown column, or a first metric that none of `runs` has."""
    conditions = {
        column: condition for condition, group in _list_conditional_columns().items() for column in group
    }
    sections = {
        "metrics": report.metrics,
        "tables": [column for table in report.tables for column in table.columns],
        "plots": [column for plot in report.plots for column in plot.marks],
    }
    for section, columns in sections.items():
        for column in columns:
            if column not in _list_general_columns() and column not in conditions:
                raise create_unknown_name_error(
                    f"result column for report.{section} called",
                    column,
                    [*_list_general_columns(), *conditions],
                )
    metric = report.metrics[0]
    if not any(metric in list_result_columns(settings) for settings in runs):
        raise UserError(
            f"Arms are compared on {metric}, the first of report.metrics, but only runs with "
            f"{conditions[metric]} have it."
        )
