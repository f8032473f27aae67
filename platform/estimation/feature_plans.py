"""Selects the image size, views and number of unlabeled images that are most accurate for their time."""

import bisect
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from platform.common.hardware import Hardware
from platform.data.dataset import list_optional_rows
from platform.data.unlabeled_limit import count_required_labels
from platform.estimation.cost import CostProfiler, estimate_embedding_cost
from platform.estimation.dataset_probe import DatasetSample, probe_dataset
from platform.estimation.step_timing import BackboneCost
from platform.planning.recipe_selection import has_default_frozen_backbone
from platform.planning.run_config import RunConfig
from platform.training.feature_cache import find_missing_features

FEATURE_PLAN_KEYS = ("image_size", "frozen_views", "unlabelled_limit")

# In points of accuracy. The gain from 112 to 168 px, and that 224 px adds little, were measured by nearest
# class mean on CIFAR-100. The other values are assumptions.
_GAIN_BY_IMAGE_SIZE = {84: -10.0, 112: 0.0, 140: 5.0, 168: 8.0, 224: 9.0}
_GAIN_PER_DOUBLED_IMAGES = 2.0
_GAIN_PER_DOUBLED_VIEWS = 0.5
_GAIN_FOR_CACHED_VIEWS = 1.5
"""Hysteresis: neither timing noise nor a small gain replaces the features of an earlier study."""

_SIZES_FOR_ANY_BACKBONE = (112, 224)  # multiples of the patch sizes 14 and 16
_VIEW_COUNTS = (1, 2, 4)
_MIN_UNLABELED_PER_CLASS = 10


class FeaturePlan(NamedTuple):
    settings: dict[str, Any]
    seconds: float
    """For decoding and embedding what the cache lacks."""
    gain: float = 0.0


@dataclass(frozen=True)
class _Candidate:
    """One image size and view count. Arrays are indexed by the number of optional images that are kept."""

    config: RunConfig
    sample: DatasetSample
    missing_plain_counts: np.ndarray
    missing_view_counts: np.ndarray
    required_count: int
    """The number of training images under any limit."""
    limits: range

    def estimate_gain(self, limit: int) -> float:
        settings = self.config.settings
        sampled_count = min(self.required_count + limit, settings.steps * settings.unlabelled_batch)
        augmented_count = settings.augmented_fraction * (self.required_count + self.limits[0])
        has_cached_views = 2 * self.missing_view_counts[self.limits[0]] < augmented_count
        return (
            _GAIN_BY_IMAGE_SIZE.get(settings.image_size, 0)
            + _GAIN_PER_DOUBLED_IMAGES * math.log2(sampled_count)
            + _GAIN_PER_DOUBLED_VIEWS * math.log2(settings.frozen_views)
            + _GAIN_FOR_CACHED_VIEWS * has_cached_views
        )


def _create_candidate(config: RunConfig, hardware: Hardware, may_limit: bool) -> _Candidate:
    settings, probe_result = config.settings, probe_dataset(config.settings)
    assert probe_result and probe_result[1].cached
    (dataset, sample), cached = probe_result, probe_result[1].cached
    optional_rows = list_optional_rows(dataset, cached, count_required_labels(settings))
    optional_rows = optional_rows if may_limit else optional_rows[:0]

    def count_by_limit(missing_rows: np.ndarray) -> np.ndarray:
        is_missing = np.isin(optional_rows, missing_rows)
        return np.cumsum([len(missing_rows) - is_missing.sum(), *is_missing])

    plain_rows, view_rows = find_missing_features(cached, settings, hardware, dataset.omitted)
    min_limit = min(len(optional_rows), _MIN_UNLABELED_PER_CLASS * len(dataset.class_names))
    return _Candidate(
        config,
        sample,
        count_by_limit(plain_rows),
        count_by_limit(view_rows),
        required_count=len(np.setdiff1d(dataset.train, optional_rows)),
        limits=range(min_limit, len(optional_rows) + 1),
    )


class FeaturePlanner:
    """Varies those of FEATURE_PLAN_KEYS that are in `free_keys`. The data of `config` must be present."""

    def __init__(
        self, config: RunConfig, free_keys: Collection[str], profiler: CostProfiler, cpu_count: int
    ) -> None:
        self._free_keys, self._profiler, self._cpu_count = free_keys, profiler, cpu_count
        sizes = _GAIN_BY_IMAGE_SIZE if has_default_frozen_backbone(config.values) else _SIZES_FOR_ANY_BACKBONE
        choices = {
            key: values if key in free_keys else [config.values[key]]
            for key, values in {"image_size": sizes, "frozen_views": _VIEW_COUNTS}.items()
        }
        self._candidates = [
            _create_candidate(
                config.replace_settings(dict(zip(choices, values, strict=True)), config.seed),
                profiler.hardware,
                may_limit="unlabelled_limit" in free_keys,
            )
            for values in itertools.product(*choices.values())
        ]
        self._timed_costs: dict[int, BackboneCost] = {}
        self.time_image_size(config.settings.image_size)

    def time_image_size(self, image_size: int) -> None:
        """Measure the backbone at `image_size`, which is otherwise extrapolated by the number of pixels."""
        candidate = next(each for each in self._candidates if each.config.settings.image_size == image_size)
        self._timed_costs[image_size] = self._profiler.measure_backbone(candidate.config, candidate.sample)

    def _estimate_seconds(self, candidate: _Candidate, limit: int) -> float:
        settings = candidate.config.settings
        timed_size = min(self._timed_costs, key=lambda size: abs(size - settings.image_size))
        seconds, _ = estimate_embedding_cost(
            settings,
            int(candidate.missing_plain_counts[limit]),
            int(candidate.missing_view_counts[limit]),
            self._timed_costs[timed_size],
        )
        scale = (settings.image_size / timed_size) ** 2
        return scale * seconds + candidate.sample.seconds_to_cache / self._cpu_count

    def _create_plan(self, candidate: _Candidate, max_seconds: float) -> FeaturePlan:
        """Return the plan with the most images within `max_seconds`, or else with the fewest."""
        limits = candidate.limits
        count = bisect.bisect(limits, max_seconds, key=lambda limit: self._estimate_seconds(candidate, limit))
        limit = limits[max(0, count - 1)]
        values = candidate.config.values | {"unlabelled_limit": None if limit == limits[-1] else limit}
        settings = {key: values[key] for key in FEATURE_PLAN_KEYS if key in self._free_keys and values[key]}
        return FeaturePlan(settings, self._estimate_seconds(candidate, limit), candidate.estimate_gain(limit))

    def select_plan(self, max_seconds: float) -> FeaturePlan:
        """Return the best plan within `max_seconds`, or the fastest if there is none."""
        plans = [self._create_plan(candidate, max_seconds) for candidate in self._candidates]
        if affordable_plans := [plan for plan in plans if plan.seconds <= max_seconds]:
            return max(affordable_plans, key=lambda plan: plan.gain)
        return min(plans, key=lambda plan: plan.seconds)
