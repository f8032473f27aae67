"""The learning rate and weight decay that replace a recipe's when a study chooses another optimizer."""

from collections.abc import Mapping
from typing import Any

from search_spaces.settings import TrainingSettings

_SGD_DEFAULTS = TrainingSettings().model_dump(include={"learning_rate", "weight_decay"})
_ADAM_DEFAULTS = {"learning_rate": 0.002, "weight_decay": 0.02}  # those of SAW and MixMatch


def is_adam(optimizer: object) -> bool:
    return optimizer in ("adam", "adamw")


def get_optimizer_defaults(optimizer: object, tuned_for: object) -> dict[str, float]:
    """Return the defaults of `optimizer`, or nothing if it is of the same family as `tuned_for`."""
    if is_adam(optimizer) == is_adam(tuned_for):
        return {}
    return dict(_ADAM_DEFAULTS if is_adam(optimizer) else _SGD_DEFAULTS)


def select_optimizer_defaults(
    layer: Mapping[str, Any], base: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, float]:
    """Return the values to add to `layer` if it switches `base` between SGD and Adam.

    `given` holds what the user wrote in other layers. A learning rate in it or in `layer` is never replaced.
    """
    written = {**given, **layer}
    if "optimiser" not in layer or "learning_rate" in written:
        return {}
    defaults = get_optimizer_defaults(layer["optimiser"], base.get("optimiser"))
    return {key: value for key, value in defaults.items() if key not in written}
