"""Errors in the user's input."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from pydantic import BaseModel, ValidationError


class UserError(Exception):
    """An error in a command, a study file or the data. Commands print it and exit with 2."""


def create_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> UserError:
    nearest = difflib.get_close_matches(
        unicodedata.normalize("NFKC", name).lower(), list(valid_names), n=1, cutoff=0
    )
    return UserError(f"There is no {kind} {name!r}." + "".join(f" Did you mean {n!r}?" for n in nearest))


def convert_validation_error(error: ValidationError, schema: type[BaseModel], prefix: str = "") -> UserError:
    """Describe the first error by its dotted path. An unknown key takes priority: it often causes others."""
    detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    path = [str(key) for key in detail["loc"] if key != "[key]"]
    if detail["type"] == "extra_forbidden":
        json_schema = schema.model_json_schema()
        sections = json_schema["$defs"].values() if len(path) > 1 else [json_schema]
        keys = {key for section in sections for key in section.get("properties", ())}
        return create_unknown_name_error(
            f"key under {'.'.join(path[:-1])} called" if path[:-1] else "key", path[-1], keys
        )
    # Under a setting that has several types, the rest of the path names the type that was tried.
    location = prefix + ".".join(path if "arms" in schema.model_fields else path[:1])
    reason = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "string_pattern_mismatch":
        reason = "A name is made of letters, digits and _ . + -, without spaces"
    if isinstance(detail["input"], dict | list):
        return UserError(f"{location.rstrip('.') or 'Invalid settings'}: {reason}.")
    if re.fullmatch(r"[-+]?\d+,\d+", str(detail["input"])):
        reason = "Write a number with a decimal point and no thousands separator"
    return UserError(f"{location} cannot be {detail['input']!r:.80}: {reason[0].lower()}{reason[1:]}.")
