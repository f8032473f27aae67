from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from analysis.resampling import jackknife
from analysis.results.loading import load_study
from analysis.statistics.intervals import MeanEstimate, estimate_mean
from analysis.statistics.paired_differences import compute_differences
from tests.support.reports import write_report
from tests.support.synthetic_studies import edit_rows, write_own_data_study


def create_predictions(label, is_correct, group):
    predicted = np.where(is_correct, label, label + 1)
    columns = {"group": group, "label": label, "predicted": predicted, "correct": is_correct}
    return pd.DataFrame(columns).reset_index(names="image")


def test_replicates_equal_scores_without_each_group():
    rng = np.random.default_rng(0)
    rows = create_predictions(rng.integers(0, 4, 40), rng.random(40) < 0.7, rng.integers(0, 9, 40))
    expected = [100 * rows.loc[rows["group"] != group, "correct"].mean() for group in set(rows["group"])]
    assert sorted(jackknife.compute_replicates(rows, "accuracy")) == pytest.approx(sorted(expected))


def test_standard_error_is_binomial_for_images_in_class_order():
    label = np.arange(20).repeat(400)
    rows = create_predictions(label, label < 12, np.arange(len(label)))
    error = jackknife.compute_standard_error(jackknife.compute_replicates(rows, "accuracy"))
    assert error == pytest.approx(100 * np.sqrt(0.6 * 0.4 / len(label)), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "groups", "group_size", "seed_effect"),
    [(3, 120, 1, 0.0), (5, 120, 1, 0.05), (3, 20, 10, 0.01)],
    ids=["images", "seeds and images", "groups"],
)
def test_interval_coverage_with_image_error(seeds, groups, group_size, seed_effect):
    """A prediction is correct where a uniform difficulty is below the arm's skill: 0.6 vs. 0.5."""
    rng = np.random.default_rng(0)
    group = np.arange(groups).repeat(group_size)
    label = np.arange(len(group)) % 4
    covered = []
    for _ in range(400):
        scores, mean_replicates = np.zeros(seeds), np.zeros(groups)
        for sign, skill in ((1, 0.6), (-1, 0.5)):
            difficulty = rng.random(groups)[group]
            is_correct = np.array(
                [
                    difficulty + rng.normal(0, 0.02, len(group)) < rng.normal(skill, seed_effect)
                    for _ in range(seeds)
                ]
            )
            scores += sign * 100 * is_correct.mean(1)
            # The score is linear in `correct`, so one call gives the mean over seeds.
            rows = create_predictions(label, is_correct.mean(0), group)
            mean_replicates += sign * jackknife.compute_replicates(rows, "balanced_accuracy")
        seeds_only = estimate_mean(scores)
        combined = replace(
            seeds_only, image_error=jackknife.compute_standard_error(mean_replicates), block_count=groups
        )
        covered.append([actual.low <= 10 <= actual.high for actual in (seeds_only, combined)])
    seeds_only, combined = np.mean(covered, axis=0)
    # Three standard errors below 95%. Noise that both sources share counts twice, which errs above.
    assert 0.917 <= combined <= 0.99
    assert seeds_only < 0.9


def compute_gain(study_directory):
    cell = load_study(study_directory).cells[0]
    return compute_differences(cell, cell.baseline)[cell.find_finished_arm("self")]


def test_difference_includes_image_error_with_fixed_labels(tmp_path):
    actual = compute_gain(write_own_data_study(tmp_path, images=20))
    plain, self_training = (
        [pd.read_parquet(path) for path in tmp_path.glob(f"runs/{arm}-*/predictions.parquet")] for arm in "01"
    )

    def average_correct(runs):
        return np.mean([100.0 * (run["label"] == run["predicted"]) for run in runs], axis=0)

    def average_score(runs):
        return np.mean([100 * balanced_accuracy_score(run["label"], run["predicted"]) for run in runs])

    assert actual.mean == pytest.approx(average_score(self_training) - average_score(plain))
    assert actual.image_error == pytest.approx(
        (average_correct(self_training) - average_correct(plain)).std() / np.sqrt(200), rel=0.06
    )
    assert "over seeds and scored images" in render_results_markdown(tmp_path)

    for path in tmp_path.glob("runs/*/predictions.parquet"):
        edit_rows(path, lambda rows: rows.assign(group=rows["image"] % 5))
    assert compute_gain(tmp_path).block_count == 5


def test_image_error_is_paired_when_arms_number_their_groups_differently(tmp_path):
    expected = compute_gain(write_own_data_study(tmp_path, images=20, seeds=2, points=1)).image_error
    for path in tmp_path.glob("runs/1-*/predictions.parquet"):
        edit_rows(path, lambda rows: rows.assign(group=-rows["group"]))
    assert compute_gain(tmp_path).image_error == pytest.approx(expected)


def render_results_markdown(study_directory):
    return write_report(study_directory).with_name("results.md").read_text(encoding="utf-8")


def test_report_warns_of_seed_only_intervals_without_predictions(tmp_path):
    for path in write_own_data_study(tmp_path).glob("runs/*/predictions.parquet"):
        path.unlink()
    assert "scored images" not in render_results_markdown(tmp_path)
    assert "cover training noise, not sampling of the images" in (tmp_path / "report/index.html").read_text(
        "utf-8"
    )


def test_benchmark_report_reads_no_predictions(study_directory):
    for run in study_directory.glob("runs/*"):
        (run / "predictions.parquet").write_text("damaged")
    assert "scored images" not in render_results_markdown(study_directory)


def test_additional_seeds_cannot_overcome_image_error():
    actual = MeanEstimate(
        mean=2, standard_deviation=0, seed_count=3, comparison_count=1, image_error=2, block_count=100
    )
    assert actual.is_inconclusive
    assert actual.needs_images
    assert actual.count_additional_seeds() is None
