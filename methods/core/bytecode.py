"""Which names a class's functions use, from their bytecode: a plug-in's source file may be absent."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType

from torch import nn


def _iter_code_objects(value: object) -> Iterator[CodeType]:
    """The code of a function or property, and of the functions nested in it."""
    function = getattr(value, "fget", None) or getattr(value, "func", None) or value
    if inspect.isfunction(function):
        value = inspect.unwrap(function).__code__
    if isinstance(value, CodeType):
        yield value
        for constant in value.co_consts:
            yield from _iter_code_objects(constant)


@functools.cache
def _find_self_attributes(owner: type) -> frozenset[str]:
    """Every NAME that the functions in the body of the class `owner` read as `self.NAME`."""
    names = set()
    for code in itertools.chain.from_iterable(map(_iter_code_objects, vars(owner).values())):
        instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
        for previous, current in itertools.pairwise(instructions):
            # A fused instruction loads two variables; the last is on top of the stack.
            loaded = previous.argval[-1:] if isinstance(previous.argval, tuple) else (previous.argval,)
            if current.opname == "LOAD_ATTR" and loaded == ("self",):
                names.add(current.argval)
    return frozenset(names)


def list_classes(module_class: type[nn.Module]) -> list[type]:
    """`module_class` and its ancestors, without `nn.Module` and `object`."""
    return [owner for owner in module_class.__mro__ if owner not in nn.Module.__mro__]


def calls_on_self(module_class: type[nn.Module], name: str) -> bool:
    """Whether `module_class` or one of its ancestors reads `self.<name>`."""
    return any(name in _find_self_attributes(owner) for owner in list_classes(module_class))


def find_used_names(function: object) -> set[str]:
    """The attributes and globals that `function` uses."""
    return {name for code in _iter_code_objects(function) for name in code.co_names}


def find_reachable_functions(module_class: type[nn.Module], root: str) -> dict[str, set[str]]:
    """Map `root`, and each function of `module_class` that it may call, to the names that it uses.

    An overridden function counts only if its override names it, as in `super().step(batch)`.
    """
    reached: dict[str, set[str]] = {}
    pending = [root]
    while pending:
        if (name := pending.pop()) in reached:
            continue
        reached[name] = set()
        for owner in (owner for owner in list_classes(module_class) if name in vars(owner)):
            used_names = find_used_names(vars(owner)[name])
            reached[name] |= used_names
            if name not in used_names:
                break
        pending += reached[name]
    return reached
