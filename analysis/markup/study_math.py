"""The texts of a study file in which `report.math` enables `$…$` formulas."""

from collections.abc import Mapping
from typing import Any

from analysis.markup.math_text import MathError, mark_math


def mark_study_math(plan: Mapping[str, Any]) -> dict[str, Any]:
    """Return the study `plan` with its formulas marked. Raise a MathError that names an invalid text."""
    report = plan.get("report", {})
    if not report.get("math"):
        return dict(plan)
    arms = {name: _mark_fields(arm, "label", "ticks") for name, arm in plan["arms"].items()}
    for arm in arms.values():
        arm["published"] = {
            _mark_texts(heading): value for heading, value in arm.get("published", {}).items()
        }
    report = _mark_fields(report, "ticks", "published_setting")
    report["tables"] = [_mark_fields(table, "title", "columns", "note") for table in report.get("tables", [])]
    report["plots"] = [
        _mark_fields(plot, "title", "curves", "caption", "marks") for plot in report.get("plots", [])
    ]
    return _mark_fields(plan, "title", "description") | {"arms": arms, "report": report}


def _mark_fields(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: _mark_texts(value) if key in keys else value for key, value in section.items()}


def _mark_texts(value: Any) -> Any:
    """Mark the formulas in a string, in the items of a list, or in the values of a mapping."""
    if isinstance(value, list):
        return list(map(_mark_texts, value))
    if isinstance(value, dict):
        return {key: _mark_texts(text) for key, text in value.items()}
    try:
        return mark_math(value) if isinstance(value, str) else value
    except MathError as error:
        raise MathError(f"report.math is true, and in “{value}” {error}.") from None
