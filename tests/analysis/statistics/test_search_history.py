import numpy as np
import pandas as pd
import pytest

from analysis.plots.tuning import create_budget_figure, create_importance_figure
from analysis.report.study_report import create_study_page
from analysis.results.loading import load_study
from analysis.statistics.search_history import SearchHistory, create_search_histories
from tests.support.synthetic_studies import edit_rows, write_study


def create_history(values, search_range):
    trials = pd.DataFrame({"setting": values, "chosen": [True] + [False] * (len(values) - 1)})
    return SearchHistory(trials, {"setting": search_range})


def test_importance_finds_influential_setting(tmp_path):
    actual = create_search_histories(load_study(write_study(tmp_path, seeds=1, trials=40)).cells[0])
    for search in list(actual.values())[1:]:
        importances = search.compute_importances()
        assert importances["learning_rate"] > 0.6
        assert sum(importances.values()) == pytest.approx(1)
    assert "unreliable" not in create_importance_figure(actual).title


def test_importance_from_few_trials_is_marked(reported_study):
    assert (
        "unreliable"
        in create_importance_figure(create_search_histories(load_study(reported_study).cells[0])).title
    )


def test_importance_accepts_failures_and_out_of_range_default():
    trials = pd.DataFrame({"rate": [5, 0.1, 0.2, 0.9], "kind": ["old", "a", "b", "a"]})
    trials = trials.assign(
        status=["ok", "ok", "pruned", "failed"], validation_score=[50, 60, 99, None], steps=9
    )
    ranges = {"rate": {"low": 0.1, "high": 1, "log": True}, "kind": {"choices": ["a", "b"]}}
    assert SearchHistory(trials, ranges).compute_importances().keys() == ranges.keys()
    assert SearchHistory(trials.assign(status="failed"), ranges).compute_importances() == {}


def test_importance_ranks_pruned_trials_when_only_the_default_completed(reported_study):
    search = list(create_search_histories(load_study(reported_study).cells[0]).values())[-1]
    trials = search.trials.assign(status=["ok", *["pruned"] * 5], steps=[600, 360, 180, 180, 180, 180])
    assert SearchHistory(trials, search.ranges).compute_importances().keys() == search.ranges.keys()


def test_budget_figure_ignores_pruned_scores(reported_study):
    arm = load_study(reported_study).arms["self"]
    trials = pd.DataFrame({"status": ["ok", "pruned", "ok"], "validation_score": [50, 99, 60], "seconds": 2})
    lines = [panel.plot["data"][0] for panel in create_budget_figure({arm: SearchHistory(trials, {})}).panels]
    assert [(line["x"], line["y"]) for line in lines] == [
        ([1, 2, 3], [50, 50, 60]),
        ([2, 4, 6], [50, 50, 60]),
    ]


@pytest.mark.parametrize(
    ("value", "search_range", "end"),
    [
        (0.02, {"low": 0.01, "high": 1, "log": True}, None),
        (0.02, {"low": 0.01, "high": 1, "log": False}, "low"),
        (2, {"low": 0.01, "high": 1, "log": True}, "high"),
        (3.0, {"choices": [3, 1, 2]}, "high"),
        (3.0, {"choices": [2, 3]}, None),
        ("a", {"choices": ["a", "b", "c"]}, None),
    ],
)
def test_find_chosen_bounds(value, search_range, end):
    assert create_history([value], search_range).find_chosen_bounds().get("setting") == end


@pytest.mark.parametrize(
    ("values", "scores", "low", "expected"),
    [
        ([0.7, 0.51, 0.55, 0.6, 0.9], [70, 80, 78, 75, 60], 0.5, {"setting": ("low", 0.5)}),
        ([0.7, 0.94, 0.9, 0.85, 0.6], [70, 80, 78, 75, 60], 0.5, {"setting": ("high", 0.95)}),
        ([0.5, 0.7, 0.55, 0.6, 0.9], [80, 70, 78, 75, 60], 0.5, {}),
        ([0.7, 0.51, 0.55, 0.6, 0.9], [70, 80, 60, 75, 79], 0.5, {}),
        ([0.7, 0.01, 0.1, 0.2, 0.9], [70, 80, 78, 75, 60], 0, {}),
    ],
    ids=["low", "high", "default at the end", "one lucky trial", "range ends at 0"],
)
def test_find_binding_bounds(values, scores, low, expected):
    trials = pd.DataFrame({"setting": values, "validation_score": scores, "status": "ok"})
    search = SearchHistory(
        trials.assign(chosen=np.equal(scores, 80)), {"setting": {"low": low, "high": 0.95}}
    )
    assert search.find_chosen_bounds()
    assert search.find_binding_bounds() == expected


def test_range_caution_names_the_setting_the_bound_and_the_arm(study_directory):
    def move_best_trials_to_the_high_end(rows):
        is_moved = (rows["arm"] == "self") & (rows["trial"] > 2)
        rows.loc[is_moved, ["status", "learning_rate", "validation_score"]] = "ok", 0.099, 99
        return rows.assign(chosen=np.where(rows["arm"] == "self", rows["trial"] == 3, rows["chosen"]))

    edit_rows(study_directory / "trials.csv", move_best_trials_to_the_high_end)
    [caution] = create_study_page(load_study(study_directory)).warnings
    assert "To try learning_rate above 0.1 for Self-training, widen the range" in caution


def test_values_restore_choice_types():
    search = create_history(["2.0", "True", "auto", 7], {"choices": [2, True, "auto", "007"]})
    assert repr(search.values["setting"]) == "[2, True, 'auto', '007']"
