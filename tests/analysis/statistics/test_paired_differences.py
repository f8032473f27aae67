import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.document.formatting import format_verdict
from analysis.results.loading import load_study
from analysis.statistics.intervals import MeanEstimate, estimate_mean
from analysis.statistics.paired_differences import (
    compute_component_effects,
    compute_differences,
    compute_mean_ranks,
    compute_paired_difference,
)
from tests.support.synthetic_studies import write_study


@pytest.mark.parametrize(("seeds", "comparisons"), [(2, 1), (5, 1), (3, 5), (5, 10)])
def test_intervals_have_simultaneous_coverage(seeds, comparisons):
    rng = np.random.default_rng(0)
    studies = 1500
    truth = np.arange(comparisons + 1.0)
    seed_offsets = rng.normal(0, 10, (studies, 1, seeds))  # Shared by the arms; pairing removes it.
    scores = truth[:, None] + seed_offsets + rng.normal(0, 2, (studies, comparisons + 1, seeds))

    def covers_truth(arms):
        actual = [estimate_mean(arm - arms[0], comparisons) for arm in arms[1:]]
        return all(e.low <= gap <= e.high for e, gap in zip(actual, truth[1:], strict=True))

    # Three standard errors below 95%; Bonferroni's correction errs a little above.
    assert 0.933 <= np.mean([covers_truth(arms) for arms in scores]) <= 0.975


def test_corrected_interval_matches_scipy(reported_study):
    cell = load_study(reported_study).cells[0]
    scores = cell.get_scores("accuracy")
    differences = compute_differences(cell, cell.reference)
    assert len(differences) == 3
    for arm, actual in differences.items():
        expected = stats.ttest_rel(scores[arm], scores[cell.reference]).confidence_interval(1 - 0.05 / 3)
        assert (actual.low, actual.high) == pytest.approx(tuple(expected))


def test_paired_difference_requires_equal_seed_and_split():
    runs = pd.DataFrame({"score": [11, 22, 99, 99], "split": list("abcd")}, index=[0, 1, 2, 3])
    reference_runs = pd.DataFrame({"score": [0, 20, 10, 0], "split": list("xbae")}, index=[2, 1, 0, 4])
    difference = compute_paired_difference(runs, reference_runs, "score", 1)
    assert (difference.seed_count, difference.mean) == (2, 1.5)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], "no paired seeds"),
        ([3], "1 seed: no interval"),
        ([0, 0], "identical"),
        ([2, 2], "no variance: no interval"),
        ([1, -1, 2], "no clear difference"),
        ([5, 6, 5], "better"),
        ([-5, -6, -5], "worse"),
    ],
)
def test_format_verdict(values, expected):
    assert format_verdict(estimate_mean(values)) == expected


def test_additional_seeds_give_80_percent_power():
    seeds = (
        5
        + MeanEstimate(
            mean=1, standard_deviation=2, seed_count=5, comparison_count=3
        ).count_additional_seeds()
    )
    samples = np.random.default_rng(0).normal(1, 2, (1500, seeds))
    assert np.mean([estimate_mean(sample, 3).sign == 1 for sample in samples]) == pytest.approx(0.8, abs=0.04)
    assert (
        MeanEstimate(mean=0, standard_deviation=2, seed_count=5, comparison_count=3).count_additional_seeds()
        is None
    )


def test_component_effect_pairs_arms_differing_by_one_tick(reported_study):
    effects = compute_component_effects(load_study(reported_study).cells[0])
    assert [(e.component, e.arm_without.name, e.arm_with.name, e.difference.sign) for e in effects] == [
        ("Heads", "self", "heads", 0),
        ("Adversary", "heads", "full", 1),
    ]


def test_component_effect_never_substitutes_baseline(tmp_path):
    study = load_study(write_study(tmp_path, seeds=1, statuses={("self", 0): None}))
    assert [effect.component for effect in compute_component_effects(study.cells[0])] == ["Adversary"]


def test_component_effect_pairs_adjacent_arms_with_equal_ticks(tmp_path):
    ticks = {"first": [], "second": [], "third": ["Heads"], "fourth": ["Heads"]}
    arms = {name: {"gain": 0, "ticks": arm_ticks} for name, arm_ticks in ticks.items()}
    [effect] = compute_component_effects(load_study(write_study(tmp_path, arms=arms, seeds=1)).cells[0])
    assert (effect.arm_without.name, effect.arm_with.name) == ("second", "third")


def test_mean_ranks(tmp_path):
    arms = {"low": {"gain": 0}, "high": {"gain": 20}}
    study = load_study(write_study(tmp_path, arms=arms, seeds=1, axes={"size": {"1": {}, "2": {}}}))
    assert {arm.name: rank for arm, rank in compute_mean_ranks(study.cells, "accuracy").items()} == {
        "low": 2,
        "high": 1,
    }
