"""Converts a recorded ATen call to the cheapest calls that write the same bits to the same memory.

Calling NumPy costs a fraction of calling torch. It takes over copies and the elementwise operations whose
result IEEE 754 defines exactly. Reductions, matrix products and transcendental functions stay with torch.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platform.training.acceleration.trace import flatten_arguments

aten = torch.ops.aten
Kernel = Callable[[], object]

_NUMPY_DTYPES = (torch.float32, torch.int64, torch.uint8, torch.bool)
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
_COPY_OPS = (aten.clone, aten._to_copy, aten.to, aten.copy_)
# By the operation's name, which ends in an underscore if it is in place.
_COMPARISONS = {"eq": np.equal, "ge": np.greater_equal, "gt": np.greater, "le": np.less_equal, "lt": np.less}
_UFUNCS: dict[str, Any] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "clamp_min": np.maximum},
    **{"abs": np.absolute, "neg": np.negative},
    **_COMPARISONS,
}


@dataclass(frozen=True, eq=False)
class OperationCall:
    operation: Any
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: list[Tensor | None]
    """The flattened result, with None for each value that is not a newly allocated tensor."""


def _bind_ufunc(ufunc: np.ufunc, operands: list[Any], output: Tensor) -> Kernel | None:
    """Compute in the type that torch promotes `operands` to. Return None unless it is float32 or int64."""
    if len(operands) != ufunc.nin or not all(isinstance(x, Tensor | int | float) for x in operands):
        return None
    dtype = torch.result_type(*operands) if ufunc in _COMPARISONS.values() else output.dtype
    if dtype not in (torch.float32, torch.int64):
        return None
    arrays = [(x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype)).numpy() for x in operands]
    input_types = [np.float32 if dtype == torch.float32 else np.int64] * ufunc.nin
    return functools.partial(ufunc, *arrays, out=output.numpy(), signature=(*input_types, None))


def _bind_numpy_kernel(call: OperationCall) -> Kernel | None:
    """Return the equivalent of `call` in NumPy, or None if there is none."""
    packet, args, kwargs = call.operation.overloadpacket, call.args, call.kwargs
    leaves = flatten_arguments([args, *kwargs.values(), call.outputs])
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if len(call.outputs) != 1 or any(tensor.dtype not in _NUMPY_DTYPES for tensor in tensors):
        return None
    output = kwargs.get("out", args[0]) if call.outputs[0] is None else call.outputs[0]
    if (ufunc := _UFUNCS.get(packet.__name__.removesuffix("_"))) and kwargs.keys() <= {"out"}:
        return _bind_ufunc(ufunc, args, output)
    if packet in _COPY_OPS:
        source = args[1] if packet is aten.copy_ else args[0]
        if isinstance(source, Tensor) and np.can_cast(source.numpy().dtype, output.numpy().dtype):
            return functools.partial(np.copyto, output.numpy(), source.numpy())
    if packet in (aten.cat, aten.stack) and all(x.dtype == output.dtype and x.numel() for x in args[0]):
        axis = args[1] if len(args) > 1 else 0
        arrays = [(x.unsqueeze(axis) if packet is aten.stack else x).numpy() for x in args[0]]
        return functools.partial(np.concatenate, arrays, axis, output.numpy())
    return None


@functools.cache
def _find_out_overload(operation: Any) -> tuple[Any, list[str], list[str]] | None:
    """Return the overload that writes to given tensors, and the names of its inputs and of its outputs."""

    def get_signature(arguments: list[Any]) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in arguments if not x.is_out and x.name not in _TENSOR_OPTIONS]

    packet, schema = operation.overloadpacket, operation._schema
    for overload in (getattr(packet, name) for name in packet.overloads()):
        arguments = overload._schema.arguments
        output_names = [x.name for x in arguments if x.is_out and isinstance(x.type, torch.TensorType)]
        if (
            len(output_names) == len(schema.returns)
            and get_signature(arguments) == get_signature(schema.arguments)
            and torch.Tag.generated not in overload.tags  # such an overload allocates and copies
            and not overload.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
        ):
            return overload, [x.name for x in arguments if not x.is_out], output_names
    return None


def _call_and_copy(kernel: Kernel, outputs: list[Tensor | None]) -> None:
    for output, value in zip(outputs, flatten_arguments([kernel()]), strict=True):
        if output is not None:
            output.copy_(value)


def _bind_torch_kernel(call: OperationCall) -> Kernel:
    is_allocated = [output is not None for output in call.outputs]
    if all(is_allocated) and (out_overload := _find_out_overload(call.operation)):
        overload, input_names, output_names = out_overload
        kwargs = {name: value for name, value in call.kwargs.items() if name in input_names}
        outputs = dict(zip(output_names, call.outputs, strict=True))
        return functools.partial(overload.op, *call.args, **kwargs, **outputs)
    kernel = functools.partial(call.operation.op, *call.args, **call.kwargs)
    return functools.partial(_call_and_copy, kernel, call.outputs) if any(is_allocated) else kernel


def bind_kernels(call: OperationCall) -> list[Kernel]:
    """Return functions without arguments that together repeat `call`, writing to its recorded outputs."""
    if call.operation in (aten._foreach_add_.List, aten._foreach_add_.Scalar) and not call.kwargs:
        tensors, addends = call.args
        pairs = zip(tensors, addends if isinstance(addends, list) else [addends] * len(tensors), strict=True)
        return [
            kernel
            for pair in pairs
            for kernel in bind_kernels(OperationCall(aten.add_.Tensor, [*pair], {}, [None]))
        ]
    return [_bind_numpy_kernel(call) or _bind_torch_kernel(call)]
