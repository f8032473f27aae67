"""Modules imported from source that was read once, so that the code that runs is the code that is recorded.

The snapshot holds `methods` and the plug-ins' local modules. Ray's workers are sent the driver's, so neither
an edit during a sweep nor a node's own copy of a file changes a run.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

CODE_ROOT = Path(__file__).parents[2]
LIBRARIES = ("torch", "torchvision", "timm", "numpy", "ray", "optuna")
"""Recorded by version, even if installed from a checkout."""
_NON_LOCAL_MODULES = {
    "__main__",
    "methods",
    "search_spaces",
    "analysis",
    *LIBRARIES,
    *sys.stdlib_module_names,
}


class ModuleSource(NamedTuple):
    path: str
    content: bytes
    search_paths: tuple[str, ...] | None = None
    """A package's `__path__`."""


SNAPSHOT: dict[str, ModuleSource] = {}
"""By module name."""
_IMPORTED: dict[str, ModuleSource] = {}
"""The source that each module had when this process imported it."""


class _SnapshotLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        _IMPORTED[fullname] = SNAPSHOT[fullname]
        return compile(SNAPSHOT[fullname].content, self.path, "exec", dont_inherit=True)


def _create_spec(name: str) -> ModuleSpec | None:
    if not (source := SNAPSHOT.get(name)):
        return None
    locations = None if source.search_paths is None else list(source.search_paths)
    loader = _SnapshotLoader(name, source.path)
    return spec_from_file_location(name, source.path, loader=loader, submodule_search_locations=locations)


class _SnapshotFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return _create_spec(name)


def install_sources(sources: Mapping[str, ModuleSource]) -> None:
    """Make later imports of these modules execute `sources` instead of the files on disk."""
    SNAPSHOT.update(sources)
    if _SnapshotFinder not in sys.meta_path:
        sys.meta_path.insert(0, _SnapshotFinder)


def _is_method_module(name: str) -> bool:
    return name.partition(".")[0] == "methods"


def snapshot_methods(keep_imported: bool = False) -> None:
    """Read `methods/` from disk. Call this before that package is imported.

    With `keep_imported`, modules that are already imported keep their source, since this process runs that.
    """
    sources = {}
    for path in (CODE_ROOT / "methods").rglob("*.py"):
        if all(map(str.isidentifier, parts := path.relative_to(CODE_ROOT).with_suffix("").parts)):
            search_paths = (str(path.parent),) if path.stem == "__init__" else None
            name = ".".join(parts).removesuffix(".__init__")
            sources[name] = ModuleSource(str(path), path.read_bytes(), search_paths)
    if keep_imported:
        sources |= {name: source for name, source in _IMPORTED.items() if _is_method_module(name)}
    install_sources(sources)


def get_method_sources() -> dict[str, ModuleSource]:
    if "methods" not in SNAPSHOT:
        snapshot_methods()
    return {name: source for name, source in SNAPSHOT.items() if _is_method_module(name)}


def unload_local_modules() -> None:
    """Make the next import of a plug-in's local module run its source again."""
    for name in SNAPSHOT:
        loader = getattr(getattr(sys.modules.get(name), "__spec__", None), "loader", None)
        if isinstance(loader, _SnapshotLoader) and not _is_method_module(name):
            del sys.modules[name]


class LocalModuleRecorder:
    """A meta path finder that snapshots modules outside the standard library and installed packages."""

    def __init__(self) -> None:
        self.sources: dict[str, ModuleSource] = {}

    def _find_module_spec(self, name: str) -> ModuleSpec | None:
        parent_name, _, child_name = name.rpartition(".")
        if parent_name:
            parent = self.record_module(parent_name)
            return (
                PathFinder.find_spec(child_name, parent.search_paths)
                if parent and parent.search_paths
                else None
            )
        if name in _NON_LOCAL_MODULES or not name.isidentifier():
            return None
        finders = [finder for finder in sys.meta_path if finder not in (self, _SnapshotFinder)]
        return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)

    def record_module(self, name: str) -> ModuleSource | None:
        """Snapshot the module without running it. Returns None unless it is local Python source."""
        if name not in self.sources and (spec := self._find_module_spec(name)):
            locations = spec.submodule_search_locations
            search_paths = None if locations is None else tuple(locations)
            path = Path(spec.origin or f"{next(iter(search_paths or ()), '')}/__init__.py")
            if path.suffix == ".py" and not {"site-packages", "dist-packages"} & set(path.parts):
                content = path.read_bytes() if spec.origin else b""  # a namespace package has no file
                self.sources[name] = ModuleSource(str(path), content, search_paths)
                install_sources({name: self.sources[name]})
        return self.sources.get(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return _create_spec(name) if self.record_module(name) else None


@contextmanager
def record_local_modules(directory: Path) -> Iterator[LocalModuleRecorder]:
    """Snapshot local imports. `directory` is searched last, so that it shadows no installed module."""
    unload_local_modules()
    for name in [name for name in SNAPSHOT if not _is_method_module(name)]:
        del SNAPSHOT[name]
    PathFinder.invalidate_caches()
    sys.meta_path.insert(0, recorder := LocalModuleRecorder())
    sys.path.append(str(directory))
    try:
        yield recorder
    finally:
        sys.meta_path.remove(recorder)
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(str(directory))]
