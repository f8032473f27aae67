"""A search space as Optuna's distributions, and as a grid."""

import math
import random
from collections.abc import Collection
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from platform.planning.plan import Experiment
from search_spaces.study import SearchRange


def create_distribution(bounds: SearchRange) -> BaseDistribution:
    if bounds.choices:
        return CategoricalDistribution(bounds.choices)
    assert bounds.low is not None and bounds.high is not None
    if isinstance(bounds.low, int):
        return IntDistribution(bounds.low, int(bounds.high), log=bounds.log)
    return FloatDistribution(bounds.low, bounds.high, log=bounds.log)


def find_grid_point(experiment: Experiment, visited: Collection[dict[str, Any]]) -> dict[str, Any] | None:
    """Return a grid point that is not in `visited`, in a seeded random order, or None if none is left.

    A numeric range contributes its two bounds and the default. Optuna's `GridSampler` would repeat the
    default trial, start again after a range is widened, and raise at its last point outside `optimize`.
    """
    defaults = experiment.default.values
    axes = {
        key: list(dict.fromkeys(bounds.choices or (bounds.low, defaults[key], bounds.high)))
        for key, bounds in experiment.space.items()
    }
    size = math.prod(map(len, axes.values()))
    for index in random.Random(experiment.default.seed).sample(range(size), min(size, len(visited) + 1)):
        point = {}
        for key, values in axes.items():
            index, value_index = divmod(index, len(values))
            point[key] = values[value_index]
        if point not in visited:
            return point
    return None
