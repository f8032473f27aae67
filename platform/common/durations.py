"""Parses and formats durations."""

import re
from datetime import timedelta

from search_spaces.errors import UserError

_UNIT_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3_600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
}
_NUMBER = r"(?:\d{1,9}(?:\.\d*)?|\.\d+)"
_TERM = rf"({_NUMBER})\s*([a-z]+)\s*"


def _parse_text(text: str, option: str) -> float:
    normalized = text.strip().lower()
    if re.fullmatch(_NUMBER, normalized):
        raise UserError(f"{option} {normalized} needs a unit, as in {normalized}m or {normalized}s.")
    terms = re.findall(_TERM, normalized) if re.fullmatch(f"(?:{_TERM})+", normalized) else []
    units = [_UNIT_SECONDS.get(unit, 0) for _, unit in terms]
    if not terms or not all(units) or len(set(units)) < len(units):
        raise UserError(f"{option} takes a duration such as 90s, 10m, 1.5h or 1h30m; got {text!r}.")
    return sum(float(number) * unit for (number, _), unit in zip(terms, units, strict=True))


def parse_duration(value: str | timedelta, option: str) -> int:
    """Return the seconds in `value`, such as `1h30m`. Error messages name `option`."""
    seconds = round(
        value.total_seconds() if isinstance(value, timedelta) else _parse_text(str(value), option)
    )
    if seconds < 1:
        raise UserError(f"{option} must be at least 1s; got {value}.")
    return seconds


def format_exact_duration(seconds: int) -> str:
    """Return `seconds` as `parse_duration` reads it."""
    counts = {"h": seconds // 3_600, "m": seconds // 60 % 60, "s": seconds % 60}
    return "".join(f"{count}{unit}" for unit, count in counts.items() if count)


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded, in words."""
    for unit, unit_seconds in {"days": 86_400, "hours": 3_600, "minutes": 60}.items():
        if seconds >= 1.5 * unit_seconds:
            return f"{seconds / unit_seconds:,.{int(seconds < 10 * unit_seconds)}f} {unit}"
    return f"{seconds:.0f} seconds"
