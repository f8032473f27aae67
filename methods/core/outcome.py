"""The return types of a method's step."""

from dataclasses import dataclass, field

from torch import Tensor

from methods.core.distributions import one_hot


@dataclass(frozen=True)
class Targets:
    """The pseudo-labels of the unlabeled batch. No field requires gradient."""

    probabilities: Tensor
    """(B, C) the prediction that the targets were made from."""
    target: Tensor
    """(B,) classes, or (B, C) distributions."""
    weight: Tensor
    """(B,) a 0/1 mask, or a soft weight."""

    @property
    def classes(self) -> Tensor:
        return self.target if self.target.ndim == 1 else self.target.argmax(1)

    @property
    def distributions(self) -> Tensor:
        """(B, C) `target`, one-hot if it holds classes."""
        return one_hot(self.target, self.probabilities.shape[1]) if self.target.ndim == 1 else self.target


@dataclass(frozen=True)
class Guesses:
    """Labels for the unlabeled batch, which the training loop scores against the hidden labels."""

    classes: Tensor
    """(B,), or (B, K) for a guess that is correct when any of its K classes is."""
    weight: Tensor


@dataclass
class Outcome:
    losses: dict[str, Tensor]
    """Already weighted: their sum is minimized."""
    features: dict[str, Tensor] = field(default_factory=dict)
    """(B, d) by view, for add-ons."""
    targets: Targets | None = None
    """Scored as the curves `pseudo.quantity` and `pseudo.quality`."""
    guesses: dict[str, Guesses] = field(default_factory=dict)
    """Further labels to score, as `NAME.quantity` and `NAME.quality`."""
    logs: dict[str, Tensor] = field(default_factory=dict)
    """Scalars, or (C,) vectors, averaged between evaluations into curves."""
