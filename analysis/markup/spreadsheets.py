"""Escaping of spreadsheet formulas. It imports no library, since `predict` and the workers load it."""

import re

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def escape_csv_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate: `=1+1`, but not the number `-1`."""
    is_formula = text.lstrip(" ").startswith(FORMULA_PREFIXES) and not _PLAIN_NUMBER.fullmatch(text)
    return "'" + text if is_formula else text
