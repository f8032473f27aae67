"""Loads and hashes plug-ins. A plug-in's source is pickled with each run configuration for Ray's workers."""

import sys
import traceback
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from methods.core import registry
from methods.core.method import COMPONENT_REGISTRY
from platform.common.cache import compute_digest
from platform.data.sources.registry import DATA_SOURCE_REGISTRY
from platform.metrics.registry import METRIC_REGISTRY
from platform.models.backbones import BACKBONE_REGISTRY
from platform.provenance.dependencies import CodeFile, find_dependencies, hash_modules
from platform.provenance.snapshot import (
    ModuleSource,
    get_method_sources,
    install_sources,
    record_local_modules,
    unload_local_modules,
)
from platform.provenance.syntax import (
    find_imports,
    has_import_patches,
    hash_statements,
    parse_statements,
    select_statements,
)
from search_spaces.errors import UserError


class Plugin(NamedTuple):
    content: bytes
    modules: dict[str, ModuleSource]
    """The local modules that it imports, directly or not."""
    computed_imports: frozenset[str]
    """Those of `modules` that were imported by a computed name while it loaded."""


LOADED_PLUGINS: dict[str, Plugin] = {}
"""The plug-ins that this process has run, by path, in that order."""
PLUGIN_PATH_BY_NAME: dict[str, str] = {}
"""The path of the plug-in behind a method, add-on or backbone."""
_REGISTRIES: list[dict[str, Any]] = [
    COMPONENT_REGISTRY,
    BACKBONE_REGISTRY,
    DATA_SOURCE_REGISTRY,
    METRIC_REGISTRY,
]


def _execute_plugin(path: str, content: bytes) -> None:
    module_name = f"plugin_{compute_digest(path)}"
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = path
    for table in _REGISTRIES:  # an earlier version of the file may have defined other names
        for name in [name for name, item in table.items() if item.__module__ == module_name]:
            del table[name]
            PLUGIN_PATH_BY_NAME.pop(name, None)  # an add-on and a metric may have the same name
    shipped = {*registry.list_component_names(), *BACKBONE_REGISTRY} - PLUGIN_PATH_BY_NAME.keys()
    before = [dict(table) for table in _REGISTRIES]
    try:
        exec(compile(content, path, "exec"), vars(module))
    except Exception as error:
        for table, previous in zip(_REGISTRIES, before, strict=True):
            for name in _find_new_names(table, previous):
                del table[name]
            table.update(previous)
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        location = "".join(f", line {line}" for line in lines[-1:])
        raise UserError(f"The plug-in {path}{location} failed: {type(error).__name__}: {error}") from None
    conflicting_names = []
    for table, previous in zip(_REGISTRIES, before, strict=True):
        for name in _find_new_names(table, previous):
            if name in shipped:
                conflicting_names.append(name)
                del table[name]
                table.update({name: previous[name]} if name in previous else {})
            else:
                PLUGIN_PATH_BY_NAME[name] = path
    if conflicting_names:
        raise UserError(
            f"The plug-in {path} defines {conflicting_names[0]!r}, which is taken. Choose another name."
        )


def _find_new_names(table: dict[str, Any], previous: dict[str, Any]) -> list[str]:
    """Return the names that a plug-in registered, without those of the shipped methods that it imported."""
    return [
        name
        for name, item in table.items()
        if item is not previous.get(name) and not item.__module__.startswith("methods.")
    ]


def run_plugins(sources: Mapping[str, Plugin]) -> None:
    """Run the driver's plug-ins in a worker, which need not have their files."""
    for path, plugin in sources.items():
        if LOADED_PLUGINS.get(path) != plugin:
            unload_local_modules()
            install_sources(plugin.modules)
            _execute_plugin(path, plugin.content)
            LOADED_PLUGINS[path] = plugin


def _load_plugin(path: Path) -> Plugin:
    LOADED_PLUGINS.pop(str(path), None)
    content = path.read_bytes()
    with record_local_modules(path.parent) as recorder:
        _execute_plugin(str(path), content)
        # Imports inside functions have not run yet.
        named = find_dependencies(find_imports(parse_statements(content), ""), recorder.record_module)
        computed = frozenset(recorder.sources.keys() - named.keys())
        find_dependencies(computed, recorder.record_module)
    for table in _REGISTRIES:  # a local module that the caller had imported registered its names then
        PLUGIN_PATH_BY_NAME.update(
            {name: str(path) for name in table if table[name].__module__ in recorder.sources}
        )
    LOADED_PLUGINS[str(path)] = Plugin(content, recorder.sources, computed)
    return LOADED_PLUGINS[str(path)]


def load_plugins(paths: Iterable[Path | str]) -> None:
    """Run these files, and snapshot them with the local modules that they import."""
    modules: dict[str, ModuleSource] = {}
    try:
        for path in paths:
            for name, source in _load_plugin(Path(path).resolve()).modules.items():
                if modules.setdefault(name, source).path != source.path:
                    raise UserError(
                        f"The plug-ins import both {modules[name].path} and {source.path} as {name!r}. "
                        "Rename one of them."
                    )
    except OSError as error:
        raise UserError(f"The plug-in {error.filename} cannot be read: {error.strerror}.") from None
    install_sources(modules)


def hash_plugins(names: Collection[str]) -> list[tuple[str, CodeFile]]:
    """Return the plug-in code that defines `names`, as (relative path, file) pairs.

    A plug-in that registers nothing, or that patches another module, counts for any names.
    """
    files: list[tuple[str, CodeFile]] = []
    for path, plugin in LOADED_PLUGINS.items():
        items = {name: t[name] for t in _REGISTRIES for name in t if PLUGIN_PATH_BY_NAME.get(name) == path}
        patching_modules = [
            name for name, module in plugin.modules.items() if has_import_patches(module.content)
        ]
        if items and not (items.keys() & names or patching_modules or has_import_patches(plugin.content)):
            continue
        definitions = {name: getattr(item, "__name__", "") for name, item in items.items()}
        statements = select_statements(parse_statements(plugin.content), definitions, names)
        roots = [*find_imports(statements, ""), *plugin.computed_imports, *patching_modules]
        roots += [items[name].__module__ for name in items.keys() & names]
        files.append((Path(path).name, CodeFile(hash_statements(statements), plugin.content)))
        files += hash_modules(roots, get_method_sources() | plugin.modules).items()
    return files


def hash_plugin_text(names: Iterable[str]) -> str | None:
    """Return the digest that release 0.1.0 used in run names: of the files that define `names`."""
    texts = sorted(
        {
            LOADED_PLUGINS[PLUGIN_PATH_BY_NAME[name]].content.hex()
            for name in names
            if name in PLUGIN_PATH_BY_NAME
        }
    )
    return compute_digest(texts) if texts else None
