"""Batch normalization with statistics from the shards of all ranks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.nn.modules._functions import SyncBatchNorm
from torch.overrides import TorchFunctionMode


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _AllReduceSum.apply(gradient)


def _apply_sync_batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not training:
        return F.batch_norm(inputs, running_mean, running_var, weight, bias, training, momentum, eps)
    if inputs.is_cuda:  # torch implements this only for CUDA
        group_arguments = distributed.group.WORLD, distributed.get_world_size()
        return SyncBatchNorm.apply(
            inputs, weight, bias, running_mean, running_var, eps, momentum, *group_arguments
        )

    values = inputs.movedim(1, -1).float()
    rows = values.flatten(0, -2)
    local_mean = rows.mean(0)
    local_variance = (rows - local_mean).square().mean(0)
    # In float64, since E[x²] − E[x]² cancels.
    moments = torch.stack(
        [torch.ones_like(local_mean), local_mean, local_variance + local_mean.double().square()]
    )
    count, total, squares = _AllReduceSum.apply(len(rows) * moments)
    mean = total / count
    variance = squares / count - mean.square()
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean.float(), momentum)
            running_var.lerp_((variance * count / (count - 1)).float(), momentum)
    scale = (variance + eps).rsqrt().float() * (1 if weight is None else weight)
    outputs = (values - mean.float()) * scale + (0 if bias is None else bias)
    return outputs.to(inputs.dtype).movedim(-1, 1)


class SyncBatchNormMode(TorchFunctionMode):
    """Replaces `F.batch_norm` instead of the layers, which covers timm's layers and frozen statistics."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_apply_sync_batch_norm if function is F.batch_norm else function)(*args, **(kwargs or {}))
