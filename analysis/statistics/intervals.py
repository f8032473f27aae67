"""Intervals over seeds and, where the labels are fixed, over the scored images too."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from analysis.results.metrics import MetricInfo

CONFIDENCE = 0.95
POWER = 0.8
MAX_SEEDS = 1000
ROUNDING_ERROR = 1e-9


@dataclass(frozen=True)
class MeanEstimate:
    """The mean of one value per seed, with a Student t interval."""

    mean: float
    standard_deviation: float
    seed_count: int
    comparison_count: int
    """The number of simultaneous intervals, for the Bonferroni correction."""
    image_error: float = 0.0
    """The standard error due to sampling of the scored images; 0 where it is not estimated."""
    block_count: int = 0
    """The number of independent blocks of images behind `image_error`."""
    metric: MetricInfo = MetricInfo()  # noqa: RUF009 (it is frozen)

    @property
    def has_interval(self) -> bool:
        # Scores on a small test set can tie by chance, and an interval of no width would claim certainty.
        return self.seed_count > 1 and max(self.standard_deviation, self.image_error) > ROUNDING_ERROR

    @property
    def margin(self) -> float:
        if not self.has_interval:
            return np.nan
        critical_value = compute_critical_value(self.seed_count, self.comparison_count)
        seed_margin = critical_value * self.standard_deviation / np.sqrt(self.seed_count)
        # Each source keeps its own t, because pooled degrees of freedom undercover with 2 or 3 seeds.
        return float(np.hypot(seed_margin, self._image_margin))

    @property
    def _image_margin(self) -> float:
        if not self.block_count:
            return 0.0
        return compute_critical_value(self.block_count, self.comparison_count) * self.image_error

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    @property
    def sign(self) -> int:
        """1 or -1 when the whole interval is on that side of zero, otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)

    @property
    def outcome(self) -> int:
        """1 for a significantly better difference, -1 for a significantly worse one, otherwise 0."""
        return self.sign * self.metric.direction

    @property
    def is_inconclusive(self) -> bool:
        return self.has_interval and self.sign == 0

    @property
    def needs_images(self) -> bool:
        """Whether the image sampling error alone prevents significance."""
        return self.block_count > 0 and self._image_margin >= abs(self.mean)

    def count_additional_seeds(self) -> int | None:
        """Return the additional seeds needed for a power of POWER; None if MAX_SEEDS are too few."""
        seed_counts, detectable = _compute_detectable_effects(self.comparison_count)
        smallest = np.hypot(detectable * self.standard_deviation, self._image_margin)
        sufficient = seed_counts[(seed_counts > self.seed_count) & (smallest <= abs(self.mean))]
        return int(sufficient[0]) - self.seed_count if len(sufficient) else None


def estimate_mean(values: ArrayLike, comparison_count: int = 1) -> MeanEstimate:
    sample = np.asarray(values, dtype=float)
    mean = sample.mean() if len(sample) else np.nan
    deviation = sample.std(ddof=1) if len(sample) > 1 else np.nan
    return MeanEstimate(float(mean), float(deviation), len(sample), comparison_count)


def _compute_quantile(comparison_count: int) -> float:
    return 1 - (1 - CONFIDENCE) / (2 * comparison_count)


@cache
def compute_critical_value(sample_count: int, comparison_count: int) -> float:
    return float(stats.t.ppf(_compute_quantile(comparison_count), sample_count - 1))


@cache
def _compute_detectable_effects(comparison_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return seed counts, and for each the smallest standardized effect detected with a power of POWER."""
    seeds = np.arange(2, MAX_SEEDS + 1)
    quantiles = stats.t.ppf(_compute_quantile(comparison_count), seeds - 1) + stats.t.ppf(POWER, seeds - 1)
    return seeds, quantiles / np.sqrt(seeds)
