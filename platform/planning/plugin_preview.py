"""Reduces a study to what can be validated without running its plug-ins."""

import ast
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from methods.core import registry
from platform.data.sources.registry import PLUGIN_PREFIX
from platform.metrics.registry import BUILT_IN_METRICS
from platform.models.backbones import check_backbone_name
from platform.planning.overrides import Overrides
from platform.planning.plugins import PLUGIN_PATH_BY_NAME
from platform.planning.run_config import get_setting_names, parse_method
from search_spaces.errors import UserError
from search_spaces.library import StudyFile
from search_spaces.study import ReportSpec

_PACKAGES_WITHOUT_PLUGINS = {"methods", "search_spaces", "numpy", "pydantic", "timm", "torch", "torchvision"}
_PLACEHOLDER_METHOD, _PLACEHOLDER_BACKBONE = "labels_only", "small_cnn"


def _can_compute_names(node: ast.AST) -> bool:
    """Whether `node` may define a name that is not a literal in its file."""
    match node:
        case ast.Import(names=aliases):
            modules = [alias.name for alias in aliases]
        case ast.ImportFrom(module=module):
            modules = [module or ""]
        case ast.keyword(arg="name", value=value):
            return not isinstance(value, ast.Constant)
        case ast.Attribute(attr="__name__", ctx=ast.Store()) | ast.Name(id="exec" | "__import__"):
            return True
        case _:
            return False
    known = (_PACKAGES_WITHOUT_PLUGINS | sys.stdlib_module_names) - {"importlib", "runpy"}
    return any(module.partition(".")[0] not in known for module in modules)


@dataclass(frozen=True)
class PluginText:
    """The plug-ins' source, parsed but not run."""

    content: bytes
    has_computed_names: bool

    @classmethod
    def read(cls, paths: Sequence[str]) -> "PluginText":
        contents: list[bytes] = []
        nodes: list[ast.AST] = []
        for path in paths:
            try:
                contents.append(Path(path).read_bytes())
                nodes += ast.walk(ast.parse(contents[-1], path))
            except OSError as error:
                raise UserError(f"The plug-in {path} cannot be read: {error.strerror}.") from None
            except SyntaxError as error:
                raise UserError(f"The plug-in {path} failed: SyntaxError: {error}") from None
        return cls(b"\n".join(contents), any(map(_can_compute_names, nodes)))

    def may_define(self, name: str) -> bool:
        return self.has_computed_names or name.encode() in self.content or name in PLUGIN_PATH_BY_NAME


def _remove_plugin_components(method: str, plugins: PluginText) -> str:
    """Return `method` without the plug-ins' add-ons, or a placeholder if they define its base.

    A name that is neither shipped nor in the plug-ins is kept, so that resolving the study rejects it.
    """
    shipped = set(registry.list_component_names()) - PLUGIN_PATH_BY_NAME.keys()
    components = [name.strip() for name in method.split("+")]
    kept = [name for name in components if name in shipped or not plugins.may_define(name)]
    if components[0] in kept:
        return "+".join(kept)
    return "+".join([_PLACEHOLDER_METHOD, *(name for name in kept if name not in shipped)])


def _is_plugin_backbone(name: Any, plugins: PluginText) -> bool:
    try:
        check_backbone_name(str(name))
    except UserError:
        return plugins.may_define(str(name))
    return name in PLUGIN_PATH_BY_NAME


def _is_plugin_metric(column: str, plugins: PluginText) -> bool:
    name = column.rpartition(".")[2]  # without the prefix of a test subset
    return name not in BUILT_IN_METRICS and plugins.may_define(name)


def _remove_plugin_metrics(report: ReportSpec, plugins: PluginText) -> ReportSpec:
    def is_shipped(*columns: str) -> bool:
        return not any(_is_plugin_metric(column, plugins) for column in columns)

    changes = {
        "metrics": [name if is_shipped(name) else BUILT_IN_METRICS[0] for name in report.metrics],
        "tables": [table for table in report.tables if is_shipped(*table.columns)],
        "plots": [plot for plot in report.plots if is_shipped(*plot.marks)],
    }
    return report.model_copy(update=changes)


def _list_setting_names(methods: Sequence[str]) -> set[str]:
    return {name for method in methods for name in get_setting_names(parse_method(method))}


def remove_plugin_dependencies(
    study_file: StudyFile, overrides: Overrides, plugins: PluginText
) -> tuple[StudyFile, Overrides]:
    """Return copies without the components, backbones, metrics and settings that `plugins` define."""
    methods = {name: _remove_plugin_components(arm.method, plugins) for name, arm in study_file.arms.items()}
    replaced = {name for name, arm in study_file.arms.items() if methods[name] != arm.method.replace(" ", "")}
    shipped = [
        name for name in registry.list_minimal_specs() if name.rpartition("+")[2] not in PLUGIN_PATH_BY_NAME
    ]
    inheritable = _list_setting_names(shipped)

    def create_filter(*arm_names: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
        valid = _list_setting_names([methods[name] for name in arm_names])
        # A plug-in's method may inherit any shipped method's settings.
        inherited = inheritable if replaced.intersection(arm_names) else set()

        def filter_layer(layer: dict[str, Any]) -> dict[str, Any]:
            kept = {
                key: value
                for key, value in layer.items()
                if key in valid or not (key in inherited or plugins.may_define(key.partition(".")[0]))
            }
            if str(kept.get("data")).startswith(PLUGIN_PREFIX):
                del kept["data"]
            if _is_plugin_metric(str(kept.get("objective", BUILT_IN_METRICS[0])), plugins):
                del kept["objective"]
            if choices := getattr(kept.get("backbone"), "choices", None):
                if any(_is_plugin_backbone(choice, plugins) for choice in choices):
                    del kept["backbone"]
            elif isinstance(kept.get("backbone"), str) and _is_plugin_backbone(kept["backbone"], plugins):
                kept["backbone"] = _PLACEHOLDER_BACKBONE
            return kept

        return filter_layer

    arms = {}
    for name, arm in study_file.arms.items():
        filter_arm_layer = create_filter(name)
        changes: dict[str, Any] = {
            "method": methods[name],
            "settings": filter_arm_layer(arm.settings),
            "search": filter_arm_layer(arm.search),
        }
        arms[name] = arm.model_copy(update=changes)
    filter_shared_layer = create_filter(*study_file.arms)
    study_changes: dict[str, Any] = {
        "arms": arms,
        "report": _remove_plugin_metrics(study_file.report, plugins),
        "settings": filter_shared_layer(study_file.settings),
        "search": filter_shared_layer(study_file.search),
        "pinned": list(filter_shared_layer(dict.fromkeys(study_file.pinned))),
        "axes": {
            axis: {value: filter_shared_layer(layer) for value, layer in values.items()}
            for axis, values in study_file.axes.items()
        },
    }
    return study_file.model_copy(update=study_changes), replace(
        overrides, settings=filter_shared_layer(overrides.settings)
    )
