"""Parses YAML files strictly, rejecting ambiguous values."""

import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from search_spaces.errors import UserError

MAX_BYTES = 2**20
MAX_NODES = 50_000
MAX_DEPTH = 20
MAX_DIGITS = 18  # within a 64-bit integer
TEXT_KEYS = {
    *("name", "title", "label", "description", "notes", "caption", "note", "published_setting"),
    *("baseline", "reference", "ticks", "columns", "curves", "marks"),
    *("data", "weights", "backbone", "domain", "unlabelled_domain"),
}
"""Keys whose values are text even if they look like a float: `data: 2024.10` is not `2024.1`."""
_TAG_PREFIX = "tag:yaml.org,2002:"


def find_number_problem(text: str) -> str | None:
    """Return why the unquoted scalar `text` cannot be read as a number, if it looks like one."""
    if re.fullmatch(rf"[-+]?\d{{{MAX_DIGITS + 1},}}", text):
        return f"the number {text[:8]}... has more than {MAX_DIGITS} digits"
    if match := re.fullmatch(r"([-+]?[1-9]\d{0,2})\.000", text):
        return f"{text} could mean {match[1]} or {match[1]}000; write one of those"
    return None


def _create_error(problem: str, node: yaml.Node | yaml.Event) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)  # type: ignore[arg-type]


def _get_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return list(itertools.chain.from_iterable(node.value))
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_commas(node: yaml.CollectionNode) -> None:
    """Reject decimal commas and thousands separators, which `[...]` and `{...}` would split at.

    A list of ascending or descending integers without any spaces, such as `[2,3,4]`, is accepted.
    """
    children = _get_children(node)
    adjacent = [
        (left, right)
        for left, right in itertools.pairwise(children)
        if node.flow_style and right.start_mark.index == left.end_mark.index + 1
        if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", f"{left.value},{right.value}")
    ]
    if not adjacent:
        return
    is_compact_list = isinstance(node, yaml.SequenceNode) and all(
        right.start_mark.index == left.end_mark.index + 1 for left, right in itertools.pairwise(children)
    )
    if is_compact_list and all(child.tag.endswith((":int", ":float")) for child in children):
        values = [float(child.value) for child in children]
        if sorted(set(values)) in (values, values[::-1]):
            return
    left, right = adjacent[0]
    raise _create_error(
        f"{left.value},{right.value} could be one number or two. Write a decimal point and no thousands "
        "separator, and put a space after a comma between values",
        left,
    )


def _read_keys_as_text(mapping: yaml.MappingNode) -> None:
    """Keep keys, and the values of `TEXT_KEYS`, as they were written. Reject a key that occurs twice."""
    seen: set[str] = set()
    for key, value in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _create_error("a key must be a name, not a list or a mapping", key)
        inner_keys = [inner for inner, _ in value.value] if isinstance(value, yaml.MappingNode) else []
        names = {key.value, *(f"{key.value}.{inner.value}" for inner in inner_keys)}  # `dst: {a: 1}` is dst.a
        if repeated := seen & names:
            raise _create_error(f"{min(repeated)!r} is given twice", key)
        seen |= names
        if not key.tag.endswith(":merge"):
            key.tag = _TAG_PREFIX + "str"
        for node in [value, *_get_children(value)] if key.value in TEXT_KEYS else []:
            if node.tag.endswith((":float", ":bool")):
                node.tag = _TAG_PREFIX + "str"


class _StrictLoader(yaml.SafeLoader):
    """Loads plain data without YAML 1.1's implicit conversions, and rejects duplicate keys."""

    # 1.1 reads `off` and `no` as booleans, `010` as 8 and `1e-3` as text. Names must stay names;
    # where a setting is a boolean or a number, its schema reads those spellings.
    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "is_checked"):  # an anchored mapping is flattened once for each merge
            _check_commas(node)
            _read_keys_as_text(node)
        node.is_checked = True  # type: ignore[attr-defined]
        super().flatten_mapping(node)

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        _check_commas(node)
        return super().construct_sequence(node, deep)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        if node.tag.endswith((":int", ":float")) and (problem := find_number_problem(str(node.value))):
            raise _create_error(problem, node)
        return super().construct_scalar(node)


for _tag, _pattern in {
    "bool": r"true|false|True|False|TRUE|FALSE",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
}.items():
    _StrictLoader.add_implicit_resolver(
        _TAG_PREFIX + _tag, re.compile(f"({_pattern})$"), list("tfTF+-.0123456789")
    )


def _check_events(text: bytes) -> None:
    """Reject tags, and documents over `MAX_NODES` or `MAX_DEPTH` with aliases expanded, before loading."""
    node_count, sizes, open_sections = 0, {}, []
    for event in yaml.parse(text, _StrictLoader):
        if getattr(event, "tag", None) not in (None, _TAG_PREFIX + "str"):
            raise _create_error("tags are not supported; quote text that starts with !", event)
        if isinstance(event, yaml.CollectionStartEvent):
            open_sections.append((event.anchor, node_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_sections.pop()
            sizes[anchor] = node_count - start
        node_count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if node_count > MAX_NODES or len(open_sections) > MAX_DEPTH:
            raise yaml.YAMLError(f"it has more than {MAX_NODES:,} values or {MAX_DEPTH} levels")


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
        _check_events(text)
        document = yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        hint += " Remove the lines with ```." if text.lstrip().startswith(b"```") else ""
        hint += " Replace the file's non-breaking spaces with spaces." if "\xa0".encode() in text else ""
        raise UserError(f"{path}{line}: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{path} is not UTF-8 text (at position {error.position}). Save it as UTF-8."
        ) from None
    except (yaml.YAMLError, OSError) as error:
        raise UserError(f"{path} cannot be read: {error}.") from None
    if not isinstance(document, dict):
        raise UserError(f"{path} should hold `key: value` lines.")
    return document
