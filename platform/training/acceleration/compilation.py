"""Applies `torch.compile` to backbones only.

Backbones cause nearly all memory traffic of a step and depend on no tuned setting, so all trials and methods
reuse the same kernels: from memory within a worker, and from torch's cache between workers.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from methods.core.network import Backbone

MAX_VARIANTS = 64  # a backbone has one for each batch size, with and without gradient or running statistics


def _compute_feature_map(backbone: Backbone, inputs: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        raise RuntimeError("torch.compile is disabled")
    return type(backbone).feature_map(backbone, inputs)


@functools.cache
def get_compiled_feature_map() -> Callable[[Backbone, Tensor], Tensor]:
    # With fullgraph, torch raises where it would otherwise run a part eagerly without saying so.
    return torch.compile(_compute_feature_map, dynamic=False, fullgraph=True)


class CompiledStep:
    """Calls `step` with `backbones` compiled, and uncompiled once compilation has failed.

    Outside the step they stay uncompiled: evaluation has other shapes, and is too short to repay compiling.
    """

    def __init__(self, step: Callable[[], None], backbones: Sequence[Backbone]) -> None:
        self._step, self._backbones = step, backbones
        self.error: str | None = None

    def __call__(self) -> None:
        from torch._dynamo import config as dynamo_config
        from torch._functorch import config as autograd_config

        for backbone in self._backbones:
            vars(backbone)["feature_map"] = functools.partial(self._run_backbone, backbone)
        try:
            # The backward pass is compiled with the forward pass, so that an error precedes any side effect.
            with (
                dynamo_config.patch(recompile_limit=MAX_VARIANTS),
                autograd_config.patch(force_non_lazy_backward_lowering=True),
            ):
                self._step()
        finally:
            for backbone in self._backbones:
                del vars(backbone)["feature_map"]

    def _run_backbone(self, backbone: Backbone, inputs: Tensor) -> Tensor:
        if self.error is None:
            try:
                return get_compiled_feature_map()(backbone, inputs)
            except Exception as error:  # Dynamo, Inductor, Triton and the C++ compiler share no base class
                self.error = f"{type(error).__name__}: {error}"
        return type(backbone).feature_map(backbone, inputs)
