"""Describes what plug-ins register. Unlike the shipped catalog, this runs them, so it imports torch."""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from methods.core.method import COMPONENT_REGISTRY, AddOn, Part
from methods.core.settings import PartSettings
from platform.planning.plugins import PLUGIN_PATH_BY_NAME
from platform.workflows.catalog import ComponentSummary, SettingSummary, summarize_docstring


def _iter_field_docstrings(schema: type) -> Iterator[tuple[str, str]]:
    """Yield the name and docstring of each field in the body of `schema`, from its source."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(schema))).body[0]
    except (OSError, TypeError, SyntaxError):  # a built-in or generated class
        return
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                yield name, summarize_docstring(docstring)


def _summarize_component(component: type[Part]) -> ComponentSummary:
    schemas = [schema for schema in reversed(component.Settings.__mro__) if issubclass(schema, PartSettings)]
    docstrings = dict(itertools.chain.from_iterable(map(_iter_field_docstrings, schemas)))
    settings = [
        SettingSummary(
            name,
            "(required)" if field.is_required() else str(field.get_default(call_default_factory=True)),
            docstrings.get(name) or field.description or "",
        )
        for name, field in component.Settings.model_fields.items()
    ]
    summary = summarize_docstring(component.__doc__)
    return ComponentSummary(component.name, issubclass(component, AddOn), summary, settings)


def list_plugin_components() -> list[ComponentSummary]:
    """Return the methods and add-ons of the loaded plug-ins."""
    return [
        _summarize_component(item) for name, item in COMPONENT_REGISTRY.items() if name in PLUGIN_PATH_BY_NAME
    ]


def describe_plugin_functions(registry: Mapping[str, Any]) -> dict[str, str]:
    """Return the summary of each function that the loaded plug-ins added to `registry`, by name."""
    return {
        name: summarize_docstring(item.__doc__)
        for name, item in registry.items()
        if name in PLUGIN_PATH_BY_NAME
    }
