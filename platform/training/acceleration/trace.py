"""Traces the ATen operations of a step. A graph is valid only if they are the same at every step."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_INDEXING_OPS = (aten.index, aten.index_put, aten.index_put_)
_SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def get_storage_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def flatten_arguments(values: Iterable[Any]) -> list[Any]:
    """Return the leaves of nested lists and tuples, several times faster than `tree_leaves`."""
    leaves: list[Any] = []
    for value in values:
        if isinstance(value, list | tuple):
            leaves += flatten_arguments(value)
        else:
            leaves.append(value)
    return leaves


class EagerDispatchMode(TorchDispatchMode):
    """A dispatch mode for uncompiled code. Unlike its base, it does not spend a second importing Dynamo."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def _needs_host(operation: Any, inputs: list[Any], outputs: list[Tensor]) -> bool:
    tensors = [leaf for leaf in inputs if isinstance(leaf, Tensor)]
    if operation.overloadpacket is aten.lift_fresh:  # a tensor created from Python or NumPy data
        return tensors[0].ndim > 0 or not tensors[0].is_cpu
    if any(not tensor.is_cpu for tensor in tensors) and any(tensor.is_cpu for tensor in outputs):
        return operation.overloadpacket in (aten._to_copy, aten.to, aten.copy_)
    if operation.overloadpacket in _INDEXING_OPS:
        return any(index.dtype == torch.bool for index in tensors[1:])
    return not _SYNCHRONIZING_TAGS.isdisjoint(operation.tags)


class Trace(EagerDispatchMode):
    """Runs operations normally, and records what a graph would fix: constants, shapes and addresses."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, ...]] = []
        self.host_calls: list[str] = []
        self._allocated_addresses: set[int] = set()
        self._state: list[Tensor] = []  # referenced, so that their addresses are not reused

    @classmethod
    def record_step(cls, step: Callable[[], None]) -> "Trace":
        with (trace := cls()):
            step()
        return trace

    def get_state_tensors(self) -> list[Tensor]:
        """Return a flat view of each storage that the step used but did not allocate."""
        by_address = {get_storage_address(tensor): tensor for tensor in self._state}
        return [
            torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())
            for tensor in by_address.values()
        ]

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = flatten_arguments([args, *(kwargs or {}).values()])
        is_literal = operation.overloadpacket is aten.lift_fresh
        self.calls.append(
            (
                operation,
                *(x.tolist() if is_literal else self._get_captured_value(x) for x in inputs if x is not None),
            )
        )
        result = operation(*args, **(kwargs or {}))
        outputs = [leaf for leaf in flatten_arguments([result]) if isinstance(leaf, Tensor)]
        input_addresses = {
            get_storage_address(leaf) for leaf in inputs if isinstance(leaf, Tensor) and not is_literal
        }
        self._allocated_addresses |= set(map(get_storage_address, outputs)) - input_addresses
        if _needs_host(operation, inputs, outputs):
            self.host_calls.append(str(operation))
        return result

    def _get_captured_value(self, value: Any) -> Any:
        if isinstance(value, torch.Generator):  # each call creates a new Python wrapper
            return value.initial_seed()
        if not isinstance(value, Tensor):
            return repr(value)  # so that NaN equals itself
        is_state = value.numel() > 0 and get_storage_address(value) not in self._allocated_addresses
        if is_state:
            self._state.append(value.detach())
        return value.shape, value.storage_offset(), get_storage_address(value) if is_state else None


def find_capture_blocker(first: Trace, second: Trace) -> str | None:
    """Return why a step with these two traces cannot be replayed, or None if it can."""
    if host_calls := first.host_calls + second.host_calls:
        return f"{host_calls[0]} needs the host"
    for first_call, second_call in itertools.zip_longest(first.calls, second.calls):
        if first_call != second_call:
            return f"{(first_call or second_call)[0]} changes from step to step"
    return None
