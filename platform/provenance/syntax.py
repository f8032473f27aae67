"""Digests of source that ignore comments, docstrings, formatting and the version of Python."""

import ast
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from platform.common.cache import compute_digest

_IGNORED_FIELDS = {"kind", "type_comment", "type_ignores"}
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec"}


def _is_ignored(node: Any) -> bool:
    """Return whether `node` is a docstring, `pass` or `...`."""
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _is_set(field: str, value: Any) -> bool:
    """Return whether a field is hashed. A literal's value is, even if it is falsy."""
    return value is not None if field == "value" else bool(value)


def _get_fields(node: ast.AST) -> dict[str, Any]:
    """Return the fields of `node` except empty and zero ones, since Python releases add such fields."""
    fields = {name: value for name, value in sorted(ast.iter_fields(node)) if name not in _IGNORED_FIELDS}
    if isinstance(node, ast.JoinedStr):  # some releases of 3.12 add empty strings to a format specification
        fields["values"] = [part for part in node.values if not isinstance(part, ast.Constant) or part.value]
    for name, value in fields.items():
        if isinstance(value, list):
            fields[name] = [item for item in value if not _is_ignored(item)]
    return {name: value for name, value in fields.items() if _is_set(name, value)}


def hash_statements(statements: list[ast.stmt]) -> str:
    """Hash the syntax tree, without recursion, since a long `elif` chain or sum is deeply nested."""
    tokens: list[Any] = []
    pending: list[Any] = [statements]
    while pending:
        if isinstance(item := pending.pop(), list):
            tokens.append(len(item))
            pending += item
        elif isinstance(item, ast.AST):
            fields = _get_fields(item)
            tokens.append([type(item).__name__, *fields])
            pending += fields.values()
        else:
            tokens.append(ascii(item))  # `repr` depends on the Unicode database
    return compute_digest(tokens)


def _get_imported_name(statement: ast.stmt) -> str | None:
    """Return the name that an import of one alias binds; None for star imports and other statements."""
    if not isinstance(statement, ast.Import | ast.ImportFrom) or statement.names[0].name == "*":
        return None
    return statement.names[0].asname or statement.names[0].name.partition(".")[0]


def _split_imports(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (
                ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names
            )
        elif not _is_ignored(statement):
            yield statement


@functools.cache
def parse_statements(source: bytes) -> list[ast.stmt]:
    """Return the top-level statements, with one name per import and consecutive imports sorted."""
    statements = _split_imports(ast.parse(source).body)
    return [
        statement
        for _, group in itertools.groupby(statements, key=lambda item: _get_imported_name(item) is None)
        for statement in sorted(group, key=lambda item: _get_imported_name(item) or "")
    ]


def find_imports(statements: list[ast.stmt], package: str) -> set[str]:
    """Return every module name that `statements` may import, at any depth, with its parent packages."""
    names: list[str] = []
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                base = package.rsplit(".", node.level - 1)[0] if node.level else ""
                names += [".".join(filter(None, [base, node.module, alias.name])) for alias in node.names]
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                names.append(name)
    return {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}


@functools.cache
def has_import_patches(source: bytes) -> bool:
    """Return whether importing `source` assigns to an attribute or item of something that it imports."""
    try:
        statements = parse_statements(source)
    except SyntaxError:  # then it has never been imported
        return False
    imported = {_get_imported_name(statement) for statement in statements}
    executed = (
        statement_node
        for statement_node in statements
        if not isinstance(statement_node, ast.ClassDef | ast.FunctionDef)
    )
    for node in (node for statement in executed for node in ast.walk(statement)):
        match node:
            case (
                ast.Attribute(value=target, ctx=ast.Store())
                | ast.Subscript(value=target, ctx=ast.Store())
                | ast.Call(func=ast.Name(id="setattr"), args=[target, *_])
            ) if any(isinstance(part, ast.Name) and part.id in imported for part in ast.walk(target)):
                return True
    return False


def _get_removable_name(statement: ast.stmt, registered: Collection[str]) -> str | None:
    """Return the name that `statement` binds, if binding it is the statement's only effect."""
    match statement:
        case ast.ClassDef() | ast.FunctionDef() if (
            statement.name in registered or not statement.decorator_list
        ):
            return statement.name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return None if any(isinstance(node, ast.Call) for node in ast.walk(statement)) else name
    return _get_imported_name(statement)


def _find_references(statement: ast.stmt, definitions: Mapping[str, str]) -> set[str]:
    """Return the identifiers in `statement`, and strings that may be forward references or names."""
    nodes = list(ast.walk(statement))
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    registered = {definitions[name] for name in strings & definitions.keys()}
    return {node.id for node in nodes if isinstance(node, ast.Name)} | strings | registered


def select_statements(
    statements: list[ast.stmt], definitions: Mapping[str, str], used_names: Collection[str]
) -> list[ast.stmt]:
    """Drop the registered definitions outside `used_names`, and the statements that only those refer to.

    `definitions` maps each name that the module registers to the identifier of its class or function.
    A statement that nothing refers to is kept, since it may have side effects or be looked up dynamically.
    """
    if any(isinstance(n, ast.Name) and n.id in _DYNAMIC_LOOKUPS for s in statements for n in ast.walk(s)):
        return statements
    bound = {statement: _get_removable_name(statement, definitions.values()) for statement in statements}
    references = {statement: _find_references(statement, definitions) for statement in statements}

    def find_reachable(names: set[str]) -> set[ast.stmt]:
        reached: set[ast.stmt] = set()
        while found := {statement for statement in statements if bound[statement] in names} - reached:
            reached |= found
            names = {name for statement in found for name in references[statement]}
        return reached

    removable = find_reachable(set(definitions.values()))
    required = {name for statement in set(statements) - removable for name in references[statement]}
    required |= {definitions[name] for name in used_names if name in definitions}
    removed = removable - find_reachable(required)
    return [statement for statement in statements if statement not in removed]
