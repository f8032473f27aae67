"""Formatting of numbers, intervals and lists in report text."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from analysis.statistics.intervals import ROUNDING_ERROR, MeanEstimate

MISSING = "–"


def format_count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def format_list(items: Iterable[Any], conjunction: str = "and", max_items: int = 6) -> str:
    words = [str(item) for item in items]
    if len(words) > max_items:
        words = [*words[: max_items - 1], f"{len(words) - max_items + 1} others"]
    if len(words) > 1 and any(", " in re.sub("“.*?”", "", word) for word in words):
        return f"{'; '.join(words[:-1])}; {conjunction} {words[-1]}"
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def join_sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def format_heading(text: str, unit: str) -> str:
    """Return `text` capitalized, with any `unit` in parentheses."""
    return capitalize_first(text) + (f" ({unit})" if unit else "")


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def format_setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_signed(number: float, digits: int = 1) -> str:
    return f"{number:+.{digits}f}".replace("-", "−")


def format_mean(estimate: MeanEstimate, with_unit: bool = False) -> str:
    """Return the signed mean, such as "+2.4" or "+2.4 points"."""
    unit = estimate.metric.difference_unit if with_unit else ""
    return join_sentences(format_signed(estimate.mean, estimate.metric.digits), unit)


def format_bounds(estimate: MeanEstimate) -> str:
    low, high = (format_signed(bound, estimate.metric.digits) for bound in (estimate.low, estimate.high))
    return f"[{low}, {high}]"


def format_interval(estimate: MeanEstimate) -> str:
    if not estimate.seed_count:
        return MISSING
    return format_mean(estimate) + (f" {format_bounds(estimate)}" if estimate.has_interval else "")


def describe_pairing(differences: Collection[MeanEstimate]) -> str:
    sources = " over seeds and scored images," if any(each.block_count for each in differences) else ""
    comparisons = format_count(max((each.comparison_count for each in differences), default=1), "comparison")
    return f"Paired by seed, with a 95% interval{sources} corrected for {comparisons}."


def format_verdict(difference: MeanEstimate) -> str:
    if difference.has_interval:
        return {1: "better", 0: "no clear difference", -1: "worse"}[difference.outcome]
    if difference.seed_count < 2:
        return "1 seed: no interval" if difference.seed_count else "no paired seeds"
    return "identical" if abs(difference.mean) < ROUNDING_ERROR else "no variance: no interval"
