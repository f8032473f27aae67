"""Estimates the remaining time of a running sweep."""

import statistics
import time
from collections import defaultdict


class EtaEstimator:
    """Extrapolates from each experiment's runs so far. A complete trial counts as `tuning_draws` runs."""

    def __init__(self, tuning_draws: int = 1) -> None:
        self._tuning_draws = tuning_draws
        self._run_seconds: dict[str, list[float]] = defaultdict(list)
        """By experiment, scaled to all of a run's steps."""
        self._runs_per_trial: list[float] = []
        self._first_observations: dict[str, tuple[float, float]] = {}
        self._projected_seconds: dict[str, float] = {}

    def add_finished_job(
        self, experiment_name: str, seconds: float, run_count: float, is_trial: bool
    ) -> None:
        if run_count:
            self._run_seconds[experiment_name].append(seconds / run_count)
        if is_trial:
            self._runs_per_trial.append(run_count)

    def estimate_remaining_seconds(
        self,
        trial_counts: dict[str, int],
        final_counts: dict[str, int],
        running: dict[str, tuple[str, float]],
    ) -> float | None:
        """Return the remaining time on one slot, or None before any progress.

        The counts are of unfinished jobs, by experiment. `running` maps a job's name to its experiment and
        the number of runs that it has done.
        """
        now = time.monotonic()
        for job_name, (name, run_count) in running.items():
            if run_count and name not in self._run_seconds:
                first_time, first_count = self._first_observations.setdefault(job_name, (now, run_count))
                if run_count > first_count:
                    self._projected_seconds[name] = (now - first_time) / (run_count - first_count)
        measured = {name: statistics.fmean(seconds) for name, seconds in self._run_seconds.items()}
        if not (known := self._projected_seconds | measured):
            return None
        default, runs_per_trial = (
            max(known.values()),
            statistics.fmean(self._runs_per_trial or [self._tuning_draws]),
        )
        total = sum(
            known.get(name, default) * (runs_per_trial * trial_counts[name] + final_counts[name])
            for name in final_counts
        )
        return max(0, total - sum(known.get(name, default) * count for name, count in running.values()))
