"""Searches on a real Optuna database, with synthetic scores and no Ray."""

import random
import sqlite3
from contextlib import closing
from itertools import product

import optuna
import pytest

from platform.common.atomic_io import convert_disk_full_error
from platform.common.hardware import Hardware
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from platform.store.optuna_storage import open_storage
from platform.training.run_result import OK, PRUNED, RunResult
from platform.tuning.search import Search
from search_spaces.errors import UserError

CRASH = RunResult("failed: MemoryError", traceback="Traceback")


@pytest.fixture
def open_search(tmp_path):
    def open_search(budget, method="fixmatch", steps=100, **fields):
        document = {"name": "mine", "settings": {"steps": steps}, "arms": {"arm": {"method": method}}}
        document |= fields
        (experiment,) = plan_experiments(
            resolve_study(document, "quick", Overrides({}, None, Hardware(1, 0)), {})
        )
        return Search(experiment, open_storage(tmp_path / f"{method}.db"), budget, 0.2, "arm")

    return open_search


def finish_trials(search, *outcomes):
    for outcome in outcomes:
        search.finish_trial(
            search.start_trial(),
            outcome if isinstance(outcome, RunResult) else RunResult(OK, 100, 1.0, outcome),
        )


def test_should_prune_matches_successive_halving_after_startup_trials(open_search):
    search, scores = open_search(12), random.Random(0)
    reference_study = optuna.create_study(
        direction="maximize", pruner=optuna.pruners.SuccessiveHalvingPruner(20, 2)
    )
    assert search.rungs == (20, 40)
    pruned = 0
    for number in range(12):
        search_trial, trial = search.start_trial(), reference_study.ask()
        for step in search.rungs:
            trial.report(score := scores.random(), step)
            is_continued = not search.should_prune(search_trial, step, score)
            assert is_continued == (not trial.should_prune() or number < 6)
            if not is_continued:
                break
        search.finish_trial(search_trial, RunResult(OK if is_continued else PRUNED, step, 1.0, score))
        pruned += not is_continued
    assert 0 < pruned < 6


def test_resumed_trial_keeps_its_settings_and_pruning_decision(open_search):
    search = open_search(3)
    for _ in range(2):
        search.should_prune(search_trial := search.start_trial(), 20, 90.0)
        search.finish_trial(search_trial, RunResult(OK, 100, 1.0, 90.0))
    third = search.start_trial()
    assert search.should_prune(third, 20, 10.0)
    resumed = (search := open_search(3)).start_trial()
    assert (resumed.number, resumed.config.values) == (2, third.config.values)
    assert search.should_prune(resumed, 20, 10.0)


@pytest.mark.parametrize(("trial_count", "expected_unpruned"), [(2, 2), (3, 2), (6, 3)])
def test_search_never_prunes_startup_trials(open_search, trial_count, expected_unpruned):
    search, continued = open_search(trial_count), []
    for trial_index in range(trial_count):
        score = 90.0 - trial_index
        continued.append(not search.should_prune(search_trial := search.start_trial(), 20, score))
        search.finish_trial(search_trial, RunResult(OK if continued[-1] else PRUNED, 100, 1.0, score))
    assert continued == [trial_index < expected_unpruned for trial_index in range(trial_count)]


@pytest.mark.parametrize(
    ("method", "tuning_draws", "expected_rungs"),
    [
        ("fixmatch", 1, (8, 16)),
        ("fixmatch+sa_cutout", 1, ()),
        ("bda", 1, ()),
        ("fixmatch", 2, ()),
        ("bda", 3, (80,)),
        ("fixmatch", 6, (80, 160)),
    ],
)
def test_rungs_save_a_third_of_the_trial_and_span_two_draws(
    open_search, method, tuning_draws, expected_rungs
):
    assert open_search(6, method, steps=40, tuning_draws=tuning_draws).rungs == expected_rungs


@pytest.mark.parametrize("method", ["fixmatch+dst", "noisy_student"])
def test_rungs_follow_the_grace_period_of_the_method(open_search, method):
    assert min(open_search(2, method).rungs, default=100) > open_search(2).rungs[0]


def test_crashed_trial_is_retried_once_per_command_with_its_number(open_search):
    finish_trials(search := open_search(3), 50.0, CRASH, RunResult("diverged by step 10"))
    assert not search.remaining_count and search.has_crashes
    settings = search.get_rows()[1]["learning_rate"]
    assert open_search(3).remaining_count == open_search(3).remaining_count == 1
    finish_trials(open_search(3), CRASH)
    finish_trials(search := open_search(4), 70.0, 60.0)
    for rows in (search.get_rows(), open_search(4).get_rows()):
        assert [(row["trial"], row["validation_score"]) for row in rows] == list(
            enumerate([50, 70, None, 60])
        )
        assert rows[1]["learning_rate"] == settings and rows[1]["chosen"]
    assert not open_search(4).remaining_count


def test_chosen_values_change_only_when_an_extended_search_ends(open_search):
    finish_trials(open_search(2), 50.0, 60.0)
    finish_trials(search := open_search(4), 70.0)
    assert search.chosen_values == open_search(4).chosen_values
    assert search.chosen_values["learning_rate"] == search.get_rows()[1]["learning_rate"]
    finish_trials(search := open_search(4), 40.0)
    assert search.chosen_values["learning_rate"] == search.get_rows()[2]["learning_rate"]


def test_full_database_raises_the_full_disk_error(tmp_path):
    storage = open_storage(tmp_path / "optuna.db")
    study = optuna.create_study(storage=storage)
    with closing(storage.engine.raw_connection()) as connection:
        connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(UserError, match="is full"), convert_disk_full_error(tmp_path):
        study.set_user_attr("large", "x" * 100_000)
    with pytest.raises(sqlite3.OperationalError), convert_disk_full_error(tmp_path):
        sqlite3.connect(tmp_path)


def run_trials(search, score_trial=lambda values: values["learning_rate"]):
    """Run the remaining trials, and return their (learning_rate, threshold) pairs."""
    points = []
    while search.remaining_count:
        values = (trial := search.start_trial()).config.values
        search.finish_trial(trial, RunResult(OK, 100, 1.0, score_trial(values)))
        points.append((values["learning_rate"], values["threshold"]))
    return points


@pytest.mark.parametrize(("sampler", "is_adaptive"), [("tpe", True), ("random", False)])
def test_only_the_tpe_sampler_depends_on_scores(open_search, tmp_path, sampler, is_adaptive):
    ascending = run_trials(open_search(6, sampler=sampler))
    (tmp_path / "fixmatch.db").unlink()
    descending = run_trials(open_search(6, sampler=sampler), lambda values: -values["learning_rate"])
    assert len(set(ascending)) == 6 and (ascending != descending) == is_adaptive


def test_grid_sampler_visits_each_point_once_across_resumes_and_widening(open_search):
    def open_grid(budget, thresholds):
        ranges = {"learning_rate": {"low": 0.01, "high": 0.1}, "threshold": thresholds}
        return open_search(budget, sampler="grid", search=ranges, pinned=["unlabelled_weight"])

    points = run_trials(open_grid(2, [0.7, 0.9]))
    open_grid(6, [0.7, 0.9]).start_trial()  # interrupted
    points += run_trials(open_grid(6, [0.7, 0.9]))
    assert points[0] == (0.03, 0.7) and sorted(points) == list(product([0.01, 0.03, 0.1], [0.7, 0.9]))
    *added, surplus = run_trials(open_grid(10, [0.5, 0.7, 0.9]))
    assert sorted(added) == list(product([0.01, 0.03, 0.1], [0.5])) and surplus not in points + added


def test_widened_search_keeps_its_trials_and_samples_the_new_range(open_search):
    def open_ranges(budget, high, thresholds):
        return open_search(
            budget, search={"learning_rate": {"low": 0.01, "high": high}, "threshold": thresholds}
        )

    run_trials(narrow := open_ranges(4, 0.04, [0.7, 0.9]))
    for thresholds in ([0.5, 0.7, 0.9], [0.5, 0.6, 0.7, 0.9]):
        widened = open_ranges(4, 1.0, thresholds)
        assert not widened.remaining_count and widened.get_rows() == narrow.get_rows()
    points = run_trials(widened := open_ranges(10, 1.0, thresholds))
    assert len(points) == 6 and {0.5, 0.6} & {threshold for _, threshold in points}
    assert widened.chosen_values["learning_rate"] == max(points)[0] > 0.04
    assert open_ranges(10, 1.0, thresholds).get_rows() == widened.get_rows()
