"""Selects the numbers of trials and seeds for a time."""

import bisect
import statistics
from collections.abc import Collection

from platform.estimation.cost import StudyEstimator
from search_spaces.study import Study

RUN_COUNT_KEYS = ("trials", "seeds")
_MAX_TRIALS, _MAX_SEEDS = 24, 10


class RunCountPlanner:
    """Varies those of RUN_COUNT_KEYS that are in `free_keys`: seeds up to the study's, trials, more seeds."""

    def __init__(self, study: Study, free_keys: Collection[str], estimator: StudyEstimator) -> None:
        self._study, self._estimator = study, estimator
        pairs = [
            *((0, seeds) for seeds in range(1, study.seeds + 1)),
            *((trials, study.seeds) for trials in range(2, _MAX_TRIALS + 1)),  # one trial is the default
            *((_MAX_TRIALS, seeds) for seeds in range(study.seeds + 1, _MAX_SEEDS + 1)),
        ]
        self._plans = [
            {key: count for key, count in zip(RUN_COUNT_KEYS, pair, strict=True) if key in free_keys}
            for pair in pairs
        ]

    def estimate_seconds(self, counts: dict[str, int]) -> float:
        """Return the mean of the times with no pruning and with the most."""
        study = self._study.model_copy(update=counts)
        return statistics.mean(
            self._estimator.estimate_run_seconds(study, prune_after) for prune_after in (1, study.prune_after)
        )

    def select_interval_counts(self) -> dict[str, int]:
        """Return the smallest counts with two seeds, which an interval needs, if the seeds are free."""
        return next(counts for counts in self._plans if counts.get("seeds", 2) >= 2)

    def select_counts(self, max_seconds: float) -> dict[str, int]:
        """Return the largest counts within `max_seconds`, or the smallest if there are none."""
        return self._plans[max(0, bisect.bisect(self._plans, max_seconds, key=self.estimate_seconds) - 1)]
