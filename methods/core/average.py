"""An exponential moving average of a network's weights."""

import copy
from functools import cached_property

import torch
from torch import Tensor, nn

from methods.core.network import Classifier


class WeightAverage(nn.Module):
    """Starts as a copy, without bias correction. Running statistics are copied, not averaged."""

    def __init__(self, live: Classifier, decay: float) -> None:
        super().__init__()
        self.model = copy.deepcopy(live).requires_grad_(False)
        self.decay = decay
        self._networks = self.model, live  # in a tuple, so that `live` is not registered as a submodule

    # Cached, since traversing the modules of a small network takes longer than the update;
    # and lazily, since moving a module to a device replaces its buffers.
    @cached_property
    def _weights(self) -> list[list[Tensor]]:
        return [list(network.parameters()) for network in self._networks]

    @cached_property
    def _statistics(self) -> list[list[Tensor]]:
        return [list(network.buffers()) for network in self._networks]

    @torch.no_grad()
    def update(self) -> None:
        torch._foreach_lerp_(self._weights[0], self._weights[1], 1 - self.decay)
        if self._statistics[0]:
            torch._foreach_copy_(self._statistics[0], self._statistics[1])
