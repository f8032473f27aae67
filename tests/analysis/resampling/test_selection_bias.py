"""The best-arm rule, and the correction of scores for selections made on the scored labels."""

import shutil

import numpy as np
import pandas as pd
import pytest

from analysis.report.study_report import create_study_page
from analysis.resampling.selection_bias import SelectionBootstrap, TuningBias
from analysis.resampling.weighted_metrics import compute_score
from analysis.results.arm_selection import select_best_index
from analysis.results.loading import load_study
from analysis.results.selected_model import find_selected_model, select_best_arm
from benchmarks.selection_bias import run_draw
from platform import api
from tests.support.synthetic_studies import OWN_DATA_ARMS, write_own_data_study

CLASS_COUNT = 4


def create_predictions(labels, predicted, group_size=1):
    """Return a table in which each prediction is repeated for all the images of its group."""
    rows = pd.DataFrame({"group": range(len(labels)), "label": labels, "predicted": predicted})
    rows = rows.loc[rows.index.repeat(group_size)].reset_index(drop=True).reset_index(names="image")
    return rows.assign(correct=(rows["label"] == rows["predicted"]).astype(float))


def select_highest(scores):
    return scores.argmax(axis=1)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([[70, 70], [90, np.nan]], 0),
        ([[40, 40], [90, np.nan]], 1),
        ([[60, 80], [70, 70.0001]], 0),
        ([[-4, np.nan], [-5, -5]], 1),
    ],
    ids=["failed seed counts as 0", "failed seed is outweighed", "tie", "minimized objective"],
)
def test_select_best_index(scores, expected):
    assert select_best_index(scores) == expected


def test_select_best_arm_counts_a_failed_seed_as_the_sweep_does(tmp_path):
    write_own_data_study(tmp_path, seeds=2, points=1, statuses={("full", 1): "diverged"})
    cell = load_study(tmp_path).cells[0]
    means = cell.compute_means("validation_score")
    assert max(means, key=means.get).name == "full"
    assert select_best_arm(cell, list(cell.finished)).name == "self"


@pytest.mark.parametrize(
    ("persistence", "group_size", "min_uncorrected"),
    [(1, 1, 33), (1, 5, 33), (0.5, 1, 27), (0, 1, 0)],
    ids=["deterministic", "groups", "half seed noise", "all seed noise"],
)
def test_tuned_score_averages_chance_for_random_labels(persistence, group_size, min_uncorrected):
    """Final runs repeat a fraction `persistence` of the predictions of the best of 8 random trials."""
    rng, labels = np.random.default_rng(0), np.arange(40) % CLASS_COUNT
    uncorrected, corrected = [], []
    for _ in range(30):
        predicted = rng.integers(0, CLASS_COUNT, (8, 40))
        chosen = (predicted == labels).sum(axis=1).argmax()
        is_repeated = rng.random((3, 40)) < persistence
        by_seed = np.where(is_repeated, predicted[chosen], rng.integers(0, CLASS_COUNT, (3, 40)))
        finals = pd.concat([create_predictions(labels, values, group_size) for values in by_seed])
        trials = [create_predictions(labels, values, group_size) for values in predicted]
        uncorrected.append(100 * finals["correct"].mean())
        corrected.append(uncorrected[-1] - 100 * TuningBias(trials, chosen, finals).by_image.mean())
    assert np.mean(uncorrected) > min_uncorrected
    assert np.mean(corrected) == pytest.approx(25, abs=2.5)  # about three standard errors


@pytest.mark.parametrize(("objective", "direction"), [("auroc", 1), ("calibration_error", -1)])
def test_tuning_bias_of_other_objectives_matches_the_excess_over_random_trials(objective, direction):
    rng, labels = np.random.default_rng(0), np.arange(40) % CLASS_COUNT
    excesses, biases = [], []
    for _ in range(12):
        probabilities = rng.dirichlet(np.full(CLASS_COUNT, 0.3), (8, 40))
        trials = [
            create_predictions(labels, p.argmax(1)).assign(probabilities=list(p)) for p in probabilities
        ]
        scores = np.array([compute_score(rows, objective) for rows in trials])
        chosen = (direction * scores).argmax()
        excesses.append(scores[chosen] - scores.mean())
        biases.append(
            TuningBias(trials, chosen, trials[chosen], objective, direction).estimate_for_metric(objective)
        )
    assert direction * np.mean(excesses) > 5
    assert np.mean(biases) == pytest.approx(np.mean(excesses), rel=0.3)


def test_tuning_bias_is_zero_for_a_trial_that_is_really_better():
    rng, labels = np.random.default_rng(0), np.arange(200) % CLASS_COUNT
    trials = [create_predictions(labels, np.where(rng.random(200) < p, labels, -1)) for p in (0.5, 0.9, 0.5)]
    assert TuningBias(trials, 1, trials[1]).by_image.abs().max() == pytest.approx(0)


def test_bootstrap_skips_candidates_that_did_not_score_an_image():
    labels = np.arange(40) % CLASS_COUNT
    partial, complete = create_predictions(labels, labels)[:20], create_predictions(labels, labels + 1)
    out_of_bag = SelectionBootstrap([partial, complete], "balanced_accuracy", select_highest).score_images()
    assert out_of_bag["correct"].to_dict() == dict.fromkeys(range(20), 1)


def test_expected_score_is_below_the_best_of_equal_arms_only_without_a_test_set(tmp_path):
    arms = {name: arm | {"gain": 0} for name, arm in OWN_DATA_ARMS.items()}
    for scored_on in ("test", "folds"):
        cell = load_study(
            write_own_data_study(tmp_path / scored_on, arms=arms, scored_on=scored_on, points=1)
        ).cells[0]
        best, means = select_best_arm(cell, list(cell.finished)), cell.compute_means("balanced_accuracy")
        cell.study.manifest["model"]["arm"] = best.name
        expected_score = find_selected_model(cell.study).expected_score
        assert expected_score == means[best] if scored_on == "test" else expected_score < means[best] - 0.01


@pytest.mark.slow
def test_compare_corrects_for_tuning_or_says_that_it_cannot(tmp_path):
    directory = run_draw(
        tmp_path, "copies_and_groups", seed=0, trials=4, seeds=1, arms="labels_only,fixmatch"
    )
    results = api.load(directory)
    for trial in results.trials.itertuples():
        rows = pd.read_parquet(directory / "trials" / trial.arm / f"{trial.trial}.parquet")
        recalls = (rows["label"] == rows["predicted"]).groupby(rows["label"]).mean()
        assert 100 * recalls.mean() == pytest.approx(trial.validation_score, abs=1e-3)
    uncorrected = results.runs["balanced_accuracy"].to_numpy()
    assert results.tables["results"]["Balanced accuracy: mean"].mean() < uncorrected.mean() - 0.1
    page = create_study_page(load_study(directory))
    assert page.summary[2].endswith("corrected for selection bias.")
    assert not [caution for caution in page.warnings if "inflates" in caution]

    shutil.rmtree(directory / "trials")  # as release 0.1.0 stored a study
    table = api.load(directory).tables["results"]
    assert table["Balanced accuracy: mean"].to_numpy() == pytest.approx(uncorrected)
    assert "inflates the scores" in table.attrs["note"]
    page = create_study_page(load_study(directory))
    assert page.summary[2].endswith("but inflated by tuning.")
    assert [caution for caution in page.warnings if caution.startswith("Tuning inflates")]
