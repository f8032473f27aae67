"""The step counter as a tensor, so that schedules run on the device and are checkpointed."""

import torch
from torch import Tensor, nn


class Clock(nn.Module):
    step: Tensor
    """t: optimizer steps already taken in this stage."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.register_buffer("step", torch.zeros((), dtype=torch.long))
        self.stage = 0
        self.steps = steps

    @property
    def progress(self) -> Tensor:
        """t / K, within the stage."""
        return self.step / self.steps

    def ramp(self, fraction: float) -> Tensor:
        """Rises linearly from 0 to 1 over `fraction` of the stage."""
        return (self.progress / fraction).clamp(max=1) if fraction else torch.ones_like(self.progress)

    def compute_gaussian_ramp(self, fraction: float) -> Tensor:
        """exp(−5(1 − ramp)²): slow at first, and 1 after `fraction` of the stage."""
        return torch.exp(-5 * (1 - self.ramp(fraction)) ** 2)

    def tick(self) -> None:
        self.step += 1

    def start_stage(self, stage: int, steps: int) -> None:
        self.stage, self.steps = stage, steps
        self.step.zero_()
