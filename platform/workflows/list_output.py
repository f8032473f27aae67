"""Collects, filters and prints the sections of `list`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from platform.common.console import console
from platform.data.sources.registry import DATA_SOURCE_REGISTRY, DATASET_NAMES
from platform.metrics.registry import BUILT_IN_METRICS, METRIC_REGISTRY
from platform.workflows import catalog
from search_spaces.errors import UserError
from search_spaces.library import load_study_titles


class _Item(NamedTuple):
    name: str
    summary: str = ""
    settings: Sequence[str] = ()
    """One formatted line for each setting."""


def _format_settings(settings: list[catalog.SettingSummary], prefix: str = "") -> list[str]:
    return [f"{f'{prefix}{item.name}={item.default}':<38} {item.description}".rstrip() for item in settings]


def _create_items(summaries: Mapping[str, str]) -> list[_Item]:
    return [_Item(*item) for item in summaries.items()]


def _collect_sections(plugins: Sequence[Path]) -> dict[str, list[_Item]]:
    components = catalog.list_components()
    data_sets, metrics = dict.fromkeys(DATASET_NAMES, ""), dict.fromkeys(BUILT_IN_METRICS, "")
    backbones: dict[str, str] = {}
    if plugins:  # these modules import torch
        from platform.models.backbones import BACKBONE_REGISTRY
        from platform.planning.plugins import load_plugins
        from platform.workflows.plugin_catalog import describe_plugin_functions, list_plugin_components

        load_plugins(plugins)
        components += list_plugin_components()
        data_sets |= describe_plugin_functions(DATA_SOURCE_REGISTRY)
        metrics |= describe_plugin_functions(METRIC_REGISTRY)
        backbones = describe_plugin_functions(BACKBONE_REGISTRY)
    return {
        "Studies": _create_items(load_study_titles()),
        "Data sets": _create_items(data_sets),
        "Methods": [
            _Item(item.name, item.summary, _format_settings(item.settings))
            for item in components
            if not item.is_add_on
        ],
        "Add-ons": [
            _Item(item.name, item.summary, _format_settings(item.settings, f"{item.name}."))
            for item in components
            if item.is_add_on
        ],
        "Backbones of plug-ins": _create_items(backbones),
        "Metrics": _create_items(metrics),
        "General settings": [
            _Item("", settings=_format_settings(catalog.list_general_settings())),
        ],
    }


def _filter_items(items: list[_Item], text: str) -> list[_Item]:
    """Keep an item whole if its name contains `text`, and otherwise only its matching settings."""
    matches = []
    for item in items:
        settings = [line for line in item.settings if text in line.lower()]
        if text in item.name.lower():
            matches.append(item)
        elif settings or text in item.summary.lower():
            matches.append(item._replace(settings=settings))
    return matches


def _format_items(items: list[_Item]) -> str:
    bare_names = [item.name for item in items if not (item.summary or item.settings)]
    lines = [f"  {', '.join(bare_names)}"] if bare_names else []
    for item in items:
        if item.name and item.name not in bare_names:
            lines.append(f"  {item.name}: {item.summary}".rstrip(": "))
        lines += [f"    {line}" for line in item.settings]
    return "\n".join(lines)


def print_catalog(text: str = "", plugins: Sequence[Path] = ()) -> None:
    """Print the sections whose heading starts with `text`, and the items that contain it, ignoring case."""
    text = text.strip().lower()
    sections = {
        heading: items if heading.lower().startswith(text) else _filter_items(items, text)
        for heading, items in _collect_sections(plugins).items()
    }
    if not any(sections.values()):
        raise UserError(f"No name or description contains {text!r}. To list a plug-in's, add --plugin FILE.")
    for index, heading in enumerate(filter(sections.get, sections)):
        console.print("\n" * bool(index) + heading, style="bold")
        console.out(_format_items(sections[heading]), highlight=False)
