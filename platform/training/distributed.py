"""Data-parallel training that needs no change to any method.

Every rank builds the same batch from the same seeds. Only the backbone's body runs on a shard; heads, losses
and method state see the full batch, as in one process. Every backbone pass is therefore a collective.

Invariant: the mean of a gradient over the ranks is the true gradient. This holds directly for replicated
computation, and inside the body once a shard's gradient is multiplied by the world size.
"""

import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed
from torch.autograd import Function, Variable
from torch.autograd.graph import register_multi_grad_hook

from methods.core.method import Method
from methods.core.network import Backbone
from methods.core.outcome import Outcome
from platform.models.backbones import ImageBackbone
from platform.training.sync_batch_norm import SyncBatchNormMode


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def _get_local_shard(full_batch: Tensor) -> Tensor:
    return full_batch.tensor_split(get_world_size())[distributed.get_rank()]


def _gather_shards(shard: Tensor, batch_size: int) -> Tensor:
    """Concatenate all ranks' shards by an all-reduce, because all-gather requires equal sizes."""
    full_batch = shard.new_zeros(batch_size, *shard.shape[1:])
    _get_local_shard(full_batch).copy_(shard)
    distributed.all_reduce(full_batch)
    return full_batch


class _Scatter(Function):
    @staticmethod
    def forward(context: Any, full_batch: Tensor) -> Tensor:
        context.length = len(full_batch)
        return _get_local_shard(full_batch)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _gather_shards(gradient / get_world_size(), context.length)


class _Gather(Function):
    @staticmethod
    def forward(context: Any, shard: Tensor, batch_size: int) -> Tensor:
        return _gather_shards(shard, batch_size)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _get_local_shard(gradient) * get_world_size(), None


@contextmanager
def _fork_rank_rng(device: torch.device) -> Iterator[None]:
    """Seed the default generator per rank, for dropout, and restore the shared state afterwards."""
    generator = (
        torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    )
    shared_state = generator.get_state()
    rank_state = generator.manual_seed(
        zlib.crc32(shared_state.numpy().tobytes(), distributed.get_rank())
    ).get_state()
    yield
    has_sampled = not torch.equal(rank_state, generator.get_state())
    generator.set_state(shared_state)
    if has_sampled:  # a body without dropout must leave the generator as in one process
        torch.rand((), device=device)


def _run_sharded(body: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    if len(inputs) < get_world_size():
        return body(inputs)
    shard = _Scatter.apply(inputs)
    with _fork_rank_rng(inputs.device), SyncBatchNormMode():
        outputs = body(shard)
    return _Gather.apply(outputs, len(inputs))


class _ShardedBackbone(ImageBackbone):
    def feature_map(self, inputs: Tensor) -> Tensor:
        return _run_sharded(super().feature_map, inputs)

    def compute_raw_features(self, inputs: Tensor) -> Tensor:
        """Pool before gathering, which reduces communication."""
        feature_map = super().feature_map
        return _run_sharded(lambda shard: self._pool_features(feature_map(shard).to(self.std.dtype)), inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.neck(self.compute_raw_features(inputs))


@functools.cache
def _create_sharded_class(backbone_class: type) -> type:
    return type(f"Sharded{backbone_class.__name__}", (_ShardedBackbone, backbone_class), {})


def enable_batch_sharding(backbone: Backbone) -> None:
    """Replace the class of `backbone`. Unlike a wrapper, this keeps `state_dict` keys and survives copies."""
    if isinstance(backbone, ImageBackbone):
        backbone.__class__ = _create_sharded_class(type(backbone))  # type: ignore[arg-type]


def _run_coalesced(collective: Callable[[Tensor], object], tensors: Iterable[Tensor]) -> None:
    """Apply `collective` to `tensors` in place, with one call for each dtype."""
    by_dtype: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors:
        by_dtype.setdefault(tensor.dtype, []).append(tensor)
    for group in by_dtype.values():
        flat = torch.cat([tensor.flatten() for tensor in group])
        collective(flat)
        chunks = flat.split([tensor.numel() for tensor in group])
        torch._foreach_copy_(group, [chunk.view_as(t) for chunk, t in zip(chunks, group, strict=True)])


@torch.no_grad()
def _sync_gradients_and_buffers(method: Method) -> None:
    """Average all gradients and broadcast all buffers, since atomic sums round differently on each GPU."""
    gradients = (weight.grad for weight in method.parameters() if weight.grad is not None)
    _run_coalesced(lambda flat: distributed.all_reduce(flat.div_(get_world_size())), gradients)
    _run_coalesced(lambda flat: distributed.broadcast(flat.view(torch.uint8), 0), method.buffers())


def register_gradient_sync(method: Method, inputs: object, outcome: Outcome) -> None:
    """Queue the synchronization for the end of the backward pass. Use it as a forward hook.

    DistributedDataParallel does not support a method whose networks change between stages.
    """
    register_multi_grad_hook(
        list(outcome.losses.values()),
        lambda _: Variable._execution_engine.queue_callback(lambda: _sync_gradients_and_buffers(method)),
        mode="any",
    )
