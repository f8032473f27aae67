"""When a trial can be pruned. The search and the dry run's estimate share this schedule."""

from fractions import Fraction

from platform.planning.plan import Experiment
from platform.training.trainer import get_evaluation_steps

REDUCTION_FACTOR = 2
MAX_RUNG_FRACTION = Fraction(2, 3)
"""Pruning after this fraction of a trial's steps saves too little to risk discarding the best trial."""
MIN_DRAWS_AT_RUNG = 2
MAX_STARTUP_TRIALS = 10


def count_startup_trials(trial_count: int) -> int:
    """Return how many initial trials are never pruned and precede the TPE model."""
    return min(MAX_STARTUP_TRIALS, max(2, trial_count // 2))


def compute_rungs(entry: Experiment, prune_after: float) -> tuple[int, ...]:
    """Return the steps, summed over `tuning_draws`, at which a trial is compared with the other trials.

    A trial with one draw is compared at evaluation steps after its method's grace period. A trial with
    several draws is compared between draws, on the mean final score of the completed ones.
    """
    settings = entry.default.settings
    if "steps" in entry.space or settings.validation_per_class == 0:
        return ()
    if entry.tuning_draws > 1:
        candidates = [
            draw_count * settings.steps for draw_count in range(MIN_DRAWS_AT_RUNG, entry.tuning_draws)
        ]
        min_fraction = prune_after
    else:
        candidates = get_evaluation_steps(settings.steps, settings.evaluations)
        configs = [entry.default, *entry.iter_boundary_configs()]
        min_fraction = max(
            prune_after, *(part.grace for config in configs for part in config.component_settings.values())
        )
    rungs: list[int] = []
    for step in candidates:
        min_step = REDUCTION_FACTOR * rungs[-1] if rungs else round(min_fraction * entry.trial_steps)
        if min_step <= step <= MAX_RUNG_FRACTION * entry.trial_steps:
            rungs.append(step)
    return tuple(rungs)
