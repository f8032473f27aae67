"""The modules that a module depends on, and their digests."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from platform.common.cache import compute_digest
from platform.provenance.snapshot import ModuleSource
from platform.provenance.syntax import find_imports, hash_statements, parse_statements


class CodeFile(NamedTuple):
    digest: str
    content: bytes


@functools.cache
def _analyze_module(name: str, source: ModuleSource) -> tuple[str | None, set[str]]:
    """Return the module's digest, or None if it has no statement, and the names that it imports."""
    try:
        statements = parse_statements(source.content)
    except SyntaxError:  # an import that never runs may name such a file
        return compute_digest([name, source.content.hex()]), set()
    package = name.rpartition(".")[0] if source.search_paths is None else name
    imports = find_imports(statements, package) | {name.rpartition(".")[0]}
    return compute_digest([name, hash_statements(statements)]) if statements else None, imports


def find_dependencies(
    names: Iterable[str], find_source: Callable[[str], ModuleSource | None]
) -> dict[str, ModuleSource]:
    """Return the modules `names` and their transitive imports, as far as `find_source` finds them."""
    found: dict[str, ModuleSource] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found and (source := find_source(name)):
            found[name] = source
            pending += _analyze_module(name, source)[1]
    return found


def hash_modules(names: Iterable[str], sources: dict[str, ModuleSource]) -> dict[str, CodeFile]:
    """Hash the modules `names` and their dependencies within `sources`, by relative path."""
    return {
        name.replace(".", "/") + (".py" if source.search_paths is None else "/__init__.py"): CodeFile(
            module_digest, source.content
        )
        for name, source in find_dependencies(names, sources.get).items()
        if (module_digest := _analyze_module(name, source)[0])
    }
