"""Lists methods and settings by parsing their source, since importing torch takes seconds."""

import ast
import functools
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import griffe

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
}


@dataclass(frozen=True)
class SettingSummary:
    name: str
    default: str
    description: str


@dataclass(frozen=True)
class ComponentSummary:
    name: str
    is_add_on: bool
    summary: str
    settings: list[SettingSummary]


@functools.cache
def _load_package(module: str) -> griffe.Object | griffe.Alias:
    return griffe.load(module, search_paths=[Path(__file__).parents[2]], allow_inspection=False)


def summarize_docstring(docstring: str | None) -> str:
    """Return the first paragraph of `docstring` on one line."""
    return " ".join((docstring or "").strip().split("\n\n")[0].split())


def _get_docstring_summary(item: griffe.Object | griffe.Alias) -> str:
    return summarize_docstring(item.docstring.value if item.docstring else None)


def _evaluate_default(expression: str | griffe.Expr | None) -> Any:
    """Return the value of a literal, of a constant from any module, or of arithmetic on those."""
    match expression:
        case griffe.ExprName() | griffe.ExprAttribute():
            package, _, path = expression.canonical_path.partition(".")
            return _evaluate_default(_load_package(package)[path].value)
        case griffe.ExprBinOp(left=left, operator=symbol, right=right):
            return _OPERATORS[symbol](_evaluate_default(left), _evaluate_default(right))
    return ast.literal_eval(str(expression))


def _list_settings(schema: griffe.Class) -> list[SettingSummary]:
    settings: dict[str, SettingSummary] = {}
    for owner in [*reversed(schema.mro()), schema]:
        for name, field in owner.attributes.items():
            is_setting = field.annotation is not None and "property" not in field.labels and name != "search"
            if is_setting and name in owner.members:
                description = (
                    _get_docstring_summary(field) or settings[name].description
                )  # a subclass may change only the default
                settings[name] = SettingSummary(name, str(_evaluate_default(field.value)), description)
    return list(settings.values())


def list_general_settings() -> list[SettingSummary]:
    package = _load_package("search_spaces")
    return _list_settings(package["settings.RunSettings"]) + _list_settings(package["resources.Resources"])


def list_components() -> list[ComponentSummary]:
    summaries = []
    for name, module in sorted(_load_package("methods").modules.items()):
        for component in (member for member in module.members.values() if isinstance(member, griffe.Class)):
            if "name" in component.keywords:
                mro = [component, *component.mro()]
                schema = next(owner["Settings"] for owner in mro if "Settings" in owner.members)
                is_add_on = any(owner.name == "AddOn" for owner in mro)
                summaries.append(
                    ComponentSummary(
                        name, is_add_on, _get_docstring_summary(component), _list_settings(schema)
                    )
                )
    return summaries
