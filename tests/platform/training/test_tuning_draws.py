"""Trials whose objective spans several draws of the labels."""

import copy
import statistics

import pytest

from platform.common.hardware import Hardware
from platform.data.dataset import load_dataset
from platform.training.label_draws import execute_draws
from platform.training.run_result import OK, PRUNED
from tests.support.runs import create_config, execute_config


class RecordingCallback:
    """Saves a checkpoint after every step, and raises KeyboardInterrupt after `max_steps` steps."""

    def __init__(self, checkpoints=None, prune_step=None, max_steps=None):
        self.checkpoints, self.prune_step, self.max_steps = checkpoints or {}, prune_step, max_steps
        self.labeled_indices, self.step_count = {}, 0

    def on_train_start(self, trainer, fit_index, fit_count):
        self.fit_index = fit_index
        self.labeled_indices[fit_index, fit_count] = tuple(trainer.split.labeled)
        if fit_index in self.checkpoints:
            trainer.load_state_dict(self.checkpoints[fit_index])

    def on_step_end(self, trainer, has_new_score):
        self.checkpoints[self.fit_index] = copy.deepcopy(trainer.state_dict())
        self.step_count += 1
        if self.step_count == self.max_steps:
            raise KeyboardInterrupt
        return not has_new_score

    def should_prune(self, step, score):
        return step == self.prune_step


def run_trial(callback, values=None):
    config = create_config("fixmatch", {"steps": 4} | (values or {}), seed=7)
    return execute_draws(config, load_dataset(config.settings), Hardware(1, 0), callback, draw_count=3)


@pytest.fixture(scope="module")
def single_scores():
    configs = [create_config("fixmatch", {"steps": 4}, seed) for seed in (7, 8, 9)]
    return [execute_config(config, is_final=False).validation_score for config in configs]


def test_execute_draws_averages_runs_with_distinct_labels(single_scores):
    result = run_trial(callback := RecordingCallback())
    assert (result.status, result.steps) == (OK, 12)
    assert len(set(single_scores)) > 1 and result.validation_score == statistics.fmean(single_scores)
    assert list(callback.labeled_indices) == [(0, 3), (1, 3), (2, 3)]
    assert len(set(callback.labeled_indices.values())) == 3


def test_execute_draws_prunes_on_the_mean_of_completed_draws(single_scores):
    result = run_trial(RecordingCallback(prune_step=8))
    assert (result.status, result.steps) == (PRUNED, 8)
    assert result.validation_score == statistics.fmean(single_scores[:2])


def test_execute_draws_resumes_within_a_draw(single_scores):
    with pytest.raises(KeyboardInterrupt):
        run_trial(interrupted := RecordingCallback(max_steps=6))
    result = run_trial(resumed := RecordingCallback(interrupted.checkpoints))
    assert (resumed.step_count, result.steps) == (6, 12)
    assert result.validation_score == statistics.fmean(single_scores)


def test_execute_draws_numbers_the_folds_of_all_draws():
    run_trial(callback := RecordingCallback(), {"folds": 2, "validation_per_class": 0})
    assert list(callback.labeled_indices) == [(fit_index, 6) for fit_index in range(6)]


def test_execute_draws_stops_without_a_score_after_divergence():
    result = run_trial(callback := RecordingCallback(), {"learning_rate": 1e30})
    assert result.status.startswith("diverged") and result.validation_score is None
    assert len(callback.labeled_indices) == 1
