"""The optimizer, learning-rate schedule and EMA of one training stage."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from methods.core.average import WeightAverage
from methods.core.clock import Clock
from methods.core.method import Method
from methods.core.network import Backbone, Classifier
from methods.core.outcome import Outcome
from methods.core.task import Batch
from platform.training.parameter_group import ParameterGroup
from search_spaces.settings import TrainingSettings

SCHEDULES: dict[str, Callable[[Tensor], Tensor]] = {
    "cosine": lambda progress: torch.cos(7 * math.pi / 16 * progress),
    # DST's (1 + 0.0002 t)^-0.75 over its 45,000 steps, stretched to any length.
    "inverse_power": lambda progress: (1 + 9 * progress) ** -0.75,
    "constant": torch.ones_like,
}


def compute_lr_factor(clock: Clock, settings: TrainingSettings) -> Tensor:
    """Return the learning rate at the clock's step, as a fraction of its peak."""
    schedule = SCHEDULES[settings.schedule]
    if not settings.warmup_fraction:
        return schedule(clock.progress)
    warmup_steps = settings.warmup_fraction * clock.steps
    progress = ((clock.step - warmup_steps) / (clock.steps - warmup_steps)).clamp(min=0)
    return ((clock.step + 1) / warmup_steps).clamp(max=1) * schedule(progress)


def _compute_layer_scales(body: Any, layer_decay: float) -> dict[nn.Parameter, float]:
    """Return `layer_decay` to the power of the number of layers above, for each parameter of `body`."""
    if layer_decay == 1:
        return {}
    if hasattr(body, "pretrained_cfg"):
        from timm.models import group_parameters

        layers = group_parameters(body, body.group_matcher(coarse=False), return_values=True)
        return {weight: layer_decay ** (len(layers) - index) for index in layers for weight in layers[index]}
    # Otherwise a layer is a child module with a weight matrix, and the normalization that follows it.
    scales: dict[nn.Parameter, float] = {}
    scale = layer_decay
    for child in reversed(list(body.children())):
        scales |= dict.fromkeys(child.parameters(), scale)
        if any(parameter.ndim > 1 for parameter in child.parameters()):
            scale *= layer_decay
    return scales


def _create_parameter_groups(method: Method, settings: TrainingSettings) -> list[ParameterGroup]:
    backbones = [module for module in method.modules() if isinstance(module, Backbone)]
    in_backbone = {parameter for backbone in backbones for parameter in backbone.parameters()}
    pretrained = {
        parameter for backbone in backbones if backbone.pretrained for parameter in backbone.body.parameters()
    }
    layer_scales: dict[nn.Parameter, float] = {}
    for backbone in backbones:
        layer_scales |= _compute_layer_scales(backbone.body, settings.layer_decay)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in method.named_parameters():
        if parameter.requires_grad:
            is_exempt = name.endswith("bias") or (parameter.ndim == 1 and parameter in in_backbone)
            decay = settings.weight_decay if settings.decay_all or not is_exempt else 0.0
            lr_factor = settings.pretrained_rate_factor if parameter in pretrained else 1
            lr_factor *= layer_scales.get(parameter, 1)
            groups.setdefault((settings.learning_rate * lr_factor, decay), []).append(parameter)
    return [ParameterGroup(weights, lr, decay, settings) for (lr, decay), weights in groups.items()]


class OptimizerState:
    def __init__(self, method: Method, settings: TrainingSettings) -> None:
        self._method, self._settings = method, settings
        self.groups = _create_parameter_groups(method, settings)
        decay = method.task.decay(settings.ema)
        self.ema = WeightAverage(method.classifier, decay) if decay else None

    @property
    def model(self) -> Classifier:
        """The network to evaluate."""
        return self._method.classifier if self.ema is None else self.ema.model

    def train_step(self, batch: Batch) -> Outcome:
        """Run the forward pass, backward pass and update, without synchronizing with the device."""
        lr_factor = compute_lr_factor(self._method.clock, self._settings)
        for group in self.groups:
            group.zero_grad()
        outcome: Outcome = self._method(batch)
        torch.stack(list(outcome.losses.values())).sum().backward()
        for group in self.groups:
            group.step(lr_factor)
        self._method.clock.tick()
        self._method.after_step()
        if self.ema is not None:
            self.ema.update()
        return outcome

    def state_dict(self) -> dict[str, Any]:
        return {"optimiser": [group.state for group in self.groups], "model": self.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        tensors = tree_leaves([group.state for group in self.groups])
        for tensor, saved in zip(tensors, tree_leaves(state["optimiser"]), strict=True):
            tensor.copy_(saved)
        self.model.load_state_dict(state["model"])
