"""SGD and AdamW through the functional API of `torch.optim`, fused and with a tensor learning rate.

The optimizer classes step equally fast, but import `torch._dynamo`, which takes each process longer than a
small run trains (benchmarks/libraries.py). All state is allocated before the first step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from platform.planning.optimizer_defaults import is_adam
from search_spaces.settings import TrainingSettings


class ParameterGroup:
    """Parameters that share a learning rate and a weight decay."""

    def __init__(
        self, weights: list[nn.Parameter], initial_lr: float, weight_decay: float, settings: TrainingSettings
    ) -> None:
        self.weights, self.initial_lr, self.weight_decay = weights, initial_lr, weight_decay
        self._settings = settings
        self.lr = torch.tensor(initial_lr, device=weights[0].device)
        self.state = [self._create_state(weight) for weight in weights]

    def _create_state(self, weight: Tensor) -> list[Tensor]:
        if is_adam(self._settings.optimiser):
            return [torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros_like(self.lr)]
        return [torch.zeros_like(weight)]

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self, lr_factor: Tensor) -> None:
        """Update the parameters that have a gradient, at `lr_factor` times the initial learning rate."""
        torch.mul(lr_factor, self.initial_lr, out=self.lr)
        rows = [(w, w.grad, *s) for w, s in zip(self.weights, self.state, strict=True) if w.grad is not None]
        if not rows:
            return
        weights, gradients, momentum_buffers, *adam_state = map(list, zip(*rows, strict=True))
        optimizer_name, momentum = self._settings.optimiser, self._settings.momentum
        options: dict[str, Any] = {
            "fused": True,
            "lr": self.lr,
            "weight_decay": self.weight_decay,
            "maximize": False,
        }
        if is_adam(optimizer_name):
            exp_avg_sqs, step_counts = adam_state
            constants: dict[str, Any] = {"beta1": momentum, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            adamw(weights, gradients, momentum_buffers, exp_avg_sqs, [], step_counts, **constants, **options)
        else:
            nesterov = optimizer_name == "nesterov" and momentum > 0
            sgd(
                weights,
                gradients,
                momentum_buffers,
                momentum=momentum,
                dampening=0,
                nesterov=nesterov,
                **options,
            )
