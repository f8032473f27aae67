"""Operations on class distributions, and running means of them."""

import torch
from torch import Tensor, nn


def normalize_distribution(weights: Tensor) -> Tensor:
    """v / Σv along the last axis."""
    return weights / weights.sum(-1, keepdim=True)


def sharpen(probabilities: Tensor, temperature: float) -> Tensor:
    """norm(p^(1/T)), in logarithms so that a low temperature cannot underflow."""
    return (probabilities.log() / temperature).softmax(-1)


def create_uniform_distribution(classes: int) -> Tensor:
    return torch.full((classes,), 1 / classes)


def compute_logit_offset(prior: Tensor, strength: float) -> Tensor:
    """τ · log prior, finite for a class of frequency 0."""
    return (prior**strength + 1e-12).log()


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """(B, C), with a row of zeros for a negative label. `F.one_hot` synchronizes with the host."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def count_by_class(labels: Tensor, classes: int, weight: Tensor | None = None) -> Tensor:
    """Return the (C,) weighted counts of `labels`. Unlike `bincount`, the output shape is static."""
    counts = torch.zeros(classes, device=labels.device)
    return counts.index_add_(0, labels, counts.new_ones(len(labels)) if weight is None else weight.float())


def align_distribution(
    probabilities: Tensor, prior: Tensor, mean_prediction: Tensor, shift: float = 1e-6
) -> Tensor:
    """Distribution alignment: norm(p · (π + ε) / (p̄ + ε))."""
    return normalize_distribution(probabilities * (prior + shift) / (mean_prediction + shift))


class MovingMean(nn.Module):
    """X ← m·X + (1 − m)·Y. With `adopt_first`, the first Y replaces the initial value."""

    value: Tensor
    decay: Tensor

    def __init__(self, initial: Tensor, decay: float, adopt_first: bool = False) -> None:
        super().__init__()
        self.register_buffer("value", initial.clone())
        self.register_buffer("decay", torch.tensor(0.0 if adopt_first else decay))
        self._later_decay = decay

    @torch.no_grad()
    def update(self, observed: Tensor) -> Tensor:
        self.value.lerp_(observed, 1 - self.decay)
        self.decay.fill_(self._later_decay)
        return self.value


class WindowMean(nn.Module):
    """The mean of the last `length` distributions: of fewer at first, unless the window starts uniform."""

    window: Tensor
    count: Tensor

    def __init__(self, classes: int, length: int, start_uniform: bool = False) -> None:
        super().__init__()
        self.register_buffer("window", torch.full((length, classes), start_uniform / classes))
        self.register_buffer("count", torch.tensor([length if start_uniform else 0]))

    @property
    def value(self) -> Tensor:
        return self.window.sum(0) / self.count.clamp(1, len(self.window))

    @torch.no_grad()
    def update(self, observed: Tensor) -> Tensor:
        self.window.index_copy_(0, self.count % len(self.window), observed[None])
        self.count += 1
        return self.value
