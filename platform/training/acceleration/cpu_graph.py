"""Capture and replay of a step on the CPU, where a small step is mostly the overhead of calling torch.

As in a CUDA graph, every tensor keeps the memory that it had during the capture. A replay therefore needs no
views, allocations, modules or autograd: it is a flat list of kernel calls with bound arguments.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platform.training.acceleration.kernel_binding import Kernel, OperationCall, bind_kernels
from platform.training.acceleration.trace import EagerDispatchMode, flatten_arguments, get_storage_address

aten = torch.ops.aten
_ALLOCATION_OPS = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided)
_FILL_OPS = (aten.ones_like, aten.zeros_like, aten.full_like, aten.new_ones, aten.new_zeros, aten.new_full)


def _get_tensors(arguments: Any) -> list[Tensor]:
    return [leaf for leaf in flatten_arguments(arguments) if isinstance(leaf, Tensor)]


def _create_aliases(value: Any) -> Any:
    """Replace the tensors in `value` by aliases, which later in-place changes of shape do not affect."""
    if isinstance(value, list | tuple):
        return [_create_aliases(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


def _get_written_addresses(call: OperationCall) -> list[int]:
    """Return the storage addresses of the arguments that `call` modifies."""
    return [
        get_storage_address(tensor)
        for index, argument in enumerate(call.operation._schema.arguments)
        if argument.is_write
        for tensor in _get_tensors(
            [call.args[index] if index < len(call.args) else call.kwargs.get(argument.name)]
        )
    ]


class _Recorder(EagerDispatchMode):
    """Records the calls that write memory. It keeps their tensors alive, so no address is reused."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[OperationCall] = []
        self.initial_storages: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        """By address, each storage that existed before the step, and a copy of its content."""
        self._allocated_addresses: set[int] = set()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation is aten.lift_fresh.default:  # a literal, which the step may go on to modify
            operation = aten.clone.default
        kwargs = kwargs or {}
        if operation.is_view and operation.has_kernel_for_dispatch_key("CompositeExplicitAutograd"):
            return operation(*args, **kwargs)  # a composite view, such as `reshape`, may copy instead
        aliases = _create_aliases(args), {name: _create_aliases(value) for name, value in kwargs.items()}
        inputs = {get_storage_address(tensor): tensor for tensor in _get_tensors([args, *kwargs.values()])}
        for address in inputs.keys() - self._allocated_addresses - self.initial_storages.keys():
            storage = inputs[address].untyped_storage()
            self.initial_storages[address] = storage, storage.clone()
        result = operation(*args, **kwargs)
        outputs = [
            leaf.detach() if isinstance(leaf, Tensor) and get_storage_address(leaf) not in inputs else None
            for leaf in flatten_arguments([result])
        ]
        addresses = {get_storage_address(output) for output in outputs if output is not None}
        self._allocated_addresses |= addresses
        if addresses or (operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags):
            self.calls.append(OperationCall(operation, *aliases, outputs))
        return result


def _remove_constant_calls(calls: list[OperationCall]) -> list[OperationCall]:
    """Drop the calls whose outputs are the same at every step, and keep their values from the capture."""
    written_addresses = {address for call in calls for address in _get_written_addresses(call)}
    constant_addresses: set[int] = set()
    remaining_calls = []
    for call in calls:
        input_addresses = set(map(get_storage_address, _get_tensors([call.args, *call.kwargs.values()])))
        output_addresses = set(map(get_storage_address, _get_tensors(call.outputs)))
        if (
            (input_addresses <= constant_addresses or call.operation.overloadpacket in _FILL_OPS)
            and output_addresses.isdisjoint(written_addresses)
            and torch.Tag.nondeterministic_seeded not in call.operation.tags
        ):
            constant_addresses |= output_addresses
        elif call.operation.overloadpacket not in _ALLOCATION_OPS:
            remaining_calls.append(call)
    return remaining_calls


class CpuGraph:
    """Has the interface of `CudaGraph`. A replay computes the same bits as an eager step."""

    name = "CPU graph"
    use_capture_stream = nullcontext

    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        self.generators = [torch.default_generator, *generators]
        """The generators whose state a replay advances."""
        self._kernels: list[Kernel] = []

    def capture_step(self, function: Callable[[], object]) -> None:
        """Capture `function` by running it. Tensors and generators are restored, even if this raises."""
        states, recorder = [generator.get_state() for generator in self.generators], _Recorder()
        try:
            with recorder:
                function()
        finally:
            for storage, initial_storage in recorder.initial_storages.values():
                storage.copy_(initial_storage)
            for generator, state in zip(self.generators, states, strict=True):
                generator.set_state(state)
        self.bind_calls(_remove_constant_calls(recorder.calls))

    def bind_calls(self, calls: list[OperationCall]) -> None:
        self._kernels = [kernel for call in calls for kernel in bind_kernels(call)]

    def replay(self) -> None:
        with torch.inference_mode(), np.errstate(all="ignore"):  # torch does not warn of overflow either
            for kernel in self._kernels:
                kernel()
