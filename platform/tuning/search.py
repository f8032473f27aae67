"""One experiment's Optuna study: a sampler proposes settings, and successive halving prunes poor trials."""

from dataclasses import dataclass
from typing import Any

from optuna.pruners import SuccessiveHalvingPruner
from optuna.samplers import RandomSampler, TPESampler
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from platform.planning.distributions import create_distribution, find_grid_point
from platform.planning.plan import Experiment
from platform.planning.run_config import RunConfig
from platform.store.optuna_storage import open_study
from platform.training.run_result import OK, PRUNED, RunResult
from platform.tuning.pruning import REDUCTION_FACTOR, compute_rungs, count_startup_trials


def _has_crashed(trial: FrozenTrial) -> bool:
    """Divergence is no crash: it is the result of the trial's settings."""
    return "traceback" in trial.user_attrs["outcome"]


@dataclass(frozen=True)
class SearchTrial:
    optuna_trial: Trial
    number: int
    """In trials.csv. Optuna never reopens a failed trial, so a retry has a new number there."""
    config: RunConfig


class Search:
    def __init__(
        self, experiment: Experiment, storage: RDBStorage, budget: int, prune_after: float, study_name: str
    ) -> None:
        self.experiment, self.budget, self._storage = experiment, budget, storage
        self.rungs = compute_rungs(experiment, prune_after)
        self._distributions = {key: create_distribution(bounds) for key, bounds in experiment.space.items()}
        self._study = open_study(storage, study_name, self._distributions)
        self._study.pruner = SuccessiveHalvingPruner(min(self.rungs, default=1), REDUCTION_FACTOR)
        self.running_count = 0
        self.requeue_running_trials()
        trials = self._study.get_trials(deepcopy=False)
        if not trials:
            self._study.enqueue_trial({key: experiment.default.values[key] for key in experiment.space})
        self._retry_numbers = [trial.number for trial in trials if "retry_of" in trial.user_attrs]
        latest_trials = {self._get_number(trial): trial for trial in trials}
        self._finished = {self._get_number(trial): trial for trial in trials if trial.state.is_finished()}
        self._to_retry = {number for number, trial in self._finished.items() if _has_crashed(trial)}
        for number in sorted(self._to_retry):
            if latest_trials[number].state.is_finished():
                self._study.enqueue_trial(latest_trials[number].params, {"retry_of": number})
                self._retry_numbers.append(len(self._study.get_trials(deepcopy=False)) - 1)
        self._chosen_number: int | None = self._study.user_attrs.get("chosen")
        self._update_choice()

    def _get_number(self, trial: Trial | FrozenTrial) -> int:
        if "retry_of" in trial.user_attrs:
            return trial.user_attrs["retry_of"]
        return trial.number - sum(number < trial.number for number in self._retry_numbers)

    @property
    def remaining_count(self) -> int:
        """Including the running trials."""
        return max(0, self.budget - len(self._finished)) + len(self._to_retry)

    @property
    def started_count(self) -> int:
        return self.budget - self.remaining_count + self.running_count

    @property
    def chosen_values(self) -> dict[str, Any]:
        """The best settings when the search last ended. They stay while it is being extended."""
        return {} if self._chosen_number is None else self._finished[self._chosen_number].params

    @property
    def has_crashes(self) -> bool:
        return any(map(_has_crashed, self._finished.values()))

    def requeue_running_trials(self) -> None:
        """Let interrupted trials run again, with the same numbers and settings."""
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            self._storage.set_trial_state_values(trial._trial_id, TrialState.WAITING)

    def start_trial(self) -> SearchTrial:
        default = self.experiment.default
        # Seeded by the trial's number, so that a resumed search proposes what an uninterrupted one would.
        seed = (default.seed * 10_007 + self.started_count) % 2**32
        if self.experiment.sampler == "tpe":
            self._study.sampler = TPESampler(n_startup_trials=count_startup_trials(self.budget), seed=seed)
        else:
            self._study.sampler = RandomSampler(seed)
        if self.experiment.sampler == "grid" and not self._study.get_trials(states=[TrialState.WAITING]):
            visited = [trial.params for trial in self._study.get_trials(deepcopy=False)]
            self._study.enqueue_trial(find_grid_point(self.experiment, visited) or {})
        trial = self._study.ask(self._distributions)
        self.running_count += 1
        return SearchTrial(
            trial, self._get_number(trial), default.replace_settings(trial.params, default.seed)
        )

    def should_prune(self, trial: SearchTrial, step: int, score: float) -> bool:
        """Report `score` to Optuna's pruner. Startup trials are ranked too, but never pruned."""
        optuna_trial = trial.optuna_trial
        if step not in self._storage.get_trial(optuna_trial._trial_id).intermediate_values:
            optuna_trial.report(score, step)
        # The pruner decides once per rung, so a trial that is resumed needs the stored decision.
        if optuna_trial.should_prune() and trial.number >= count_startup_trials(self.budget):
            optuna_trial.set_user_attr("pruned_at", step)
        return optuna_trial.user_attrs.get("pruned_at") == step

    def finish_trial(self, trial: SearchTrial, result: RunResult) -> None:
        outcome = {"status": result.status, "steps": result.steps, "seconds": round(result.seconds, 4)}
        outcome |= {"traceback": result.traceback} if result.traceback else {}
        trial.optuna_trial.set_user_attr("outcome", outcome)
        state = {OK: TrialState.COMPLETE, PRUNED: TrialState.PRUNED}.get(result.status, TrialState.FAIL)
        score = result.validation_score if result.status == OK else None
        self._finished[trial.number] = self._study.tell(trial.optuna_trial, score, state)
        self.running_count -= 1
        self._to_retry.discard(trial.number)
        self._update_choice()

    def _update_choice(self) -> None:
        """Choose the best complete trial once none remains. Ties go to the earliest: the shared default."""
        if self.remaining_count:
            return
        scores = {n: t.value or 0 for n, t in self._finished.items() if t.state == TrialState.COMPLETE}
        best_number = max(scores, key=lambda number: (round(scores[number], 6), -number), default=None)
        if best_number != self._chosen_number:
            self._chosen_number = best_number
            self._study.set_user_attr("chosen", best_number)

    def get_rows(self) -> list[dict[str, Any]]:
        """Return the rows of trials.csv."""
        return [
            {"arm": self.experiment.arm, **self.experiment.cell, "trial": number}
            | {"chosen": number == self._chosen_number}
            | {"validation_score": None if trial.value is None else round(trial.value, 4)}
            | {key: trial.user_attrs["outcome"][key] for key in ("status", "steps", "seconds")}
            | trial.params
            for number, trial in sorted(self._finished.items())
        ]
