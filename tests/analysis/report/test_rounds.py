"""The comparison of rounds of labeling, on synthetic studies whose true difference is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis.report.comparison import load_studies
from analysis.report.rounds import create_rounds_page
from analysis.results.files import StudyError
from analysis.results.loading import load_study
from analysis.results.selected_model import find_selected_model
from platform.workflows.report import show_comparison
from search_spaces.errors import UserError
from tests.support.synthetic_studies import edit_manifest, edit_plan, edit_rows, write_own_data_study

CLASS_NAMES = ["<b>", "=1+1"]
SHARED_IDS = [f"shared{index}" for index in range(40)]


def write_round(directory, correct_by_id, scored_on="folds", class_names=CLASS_NAMES, **image_columns):
    """Write a study whose runs score the images of `correct_by_id`, in that order of rows.

    An image's class is `CLASS_NAMES[last digit of its id % 2]`, and its path is its id.
    """
    arms = {"self": {"gain": 0}}
    write_own_data_study(
        directory, arms=arms, scored_on=scored_on, class_names=class_names, seeds=1, points=1
    )
    ids, rows = list(correct_by_id), np.arange(len(correct_by_id))
    labels = np.array([class_names.index(CLASS_NAMES[int(image_id[-1]) % 2]) for image_id in ids])
    images = pd.DataFrame({"image_id": ids, "cluster": rows, "group": rows} | image_columns)
    predictions = pd.DataFrame({"image": rows, "group": images["group"], "label": labels, "path": ids})
    predictions["predicted"] = np.where(list(correct_by_id.values()), labels, 1 - labels)
    for path in directory.glob("runs/*/predictions.parquet"):
        predictions.to_parquet(path)
        edit_rows(path.with_name("classes.parquet"), lambda classes: classes.assign(labelled=len(ids) // 2))
    (directory / "images").mkdir()
    images.to_parquet(directory / f"images/{directory.name}.parquet")
    edit_manifest(directory, data={"": directory.name})
    return directory


def mark_correct(correct_count, ids=SHARED_IDS):
    return {image_id: index < correct_count for index, image_id in enumerate(ids)}


def read_comparison(*directories, classify_images=None):
    page = create_rounds_page(load_studies(list(directories)), classify_images)
    return page, page.opening[0].frame.iloc[-1]


@pytest.mark.parametrize("scored_on", ["folds", "test"])
def test_rounds_comparison_ignores_hard_images_and_row_order(tmp_path, capsys, scored_on):
    """The later round gains 8 of 40 shared images, and errs on all 20 new ones, so its own score is lower."""
    first = write_round(tmp_path / "first", mark_correct(28), scored_on)
    later_images = mark_correct(0, [f"hard{index}" for index in range(20)]) | dict(
        reversed(mark_correct(36).items())
    )
    second = write_round(tmp_path / "second", later_images, scored_on, CLASS_NAMES[::-1])
    page_path = show_comparison([first, second], tmp_path / "out")
    output = capsys.readouterr().out
    assert "Yes: the 20 new labels helped, by 20.0 points." in output
    assert ("understates the gain" in output) == (scored_on == "folds")
    (row,) = pd.read_csv(tmp_path / "out/rounds.csv").to_dict("records")
    assert (row["Scored images"], row["Before"], row["After"]) == (40, pytest.approx(70), pytest.approx(90))
    # Both classes gain 4 of 20 images. This is the jackknife of a stratified mean.
    standard_error = np.sqrt(39 / 40 * 2 * 20 * np.var([100] * 4 + [0] * 16)) / (2 * 19)
    assert row["Difference [95% interval]: high"] == pytest.approx(
        20 + stats.t.ppf(0.975, 39) * standard_error
    )
    assert "<b><" not in page_path.read_text(encoding="utf-8").partition("<script")[0]
    assert "'=1+1" in (tmp_path / "out/rounds-classes.csv").read_text(encoding="utf-8")


def test_rounds_interval_counts_a_group_once(tmp_path):
    first = write_round(tmp_path / "first", mark_correct(28), group=np.minimum(np.arange(40), 28))
    page, row = read_comparison(
        first, write_round(tmp_path / "second", mark_correct(36, [*SHARED_IDS, "a0", "a1"]))
    )
    assert row["Difference [95% interval]: low"] < 0 and page.summary[0].startswith("Not clearly")


def test_rounds_comparison_excludes_relabeled_images_and_names_other_changes(tmp_path):
    first, second = (write_round(tmp_path / name, mark_correct(40)) for name in ("first", "second"))
    for path in second.glob("runs/*/predictions.parquet"):
        edit_rows(path, lambda rows: rows.assign(label=rows["label"].mask(rows["image"] == 0, 1)))
    edit_plan(second, settings={"steps": 7})
    (first / "images/first.parquet").unlink()
    page, row = read_comparison(first, second)
    assert row["Scored images"] == 39 and "no interval" in page.summary[1]
    expected = ["also differ in steps", "matched by path, since first", "label them differently: 1 image"]
    assert all(text in warning for text, warning in zip(expected, page.warnings, strict=True))


def test_rounds_comparison_scores_only_unseen_test_images_with_the_earlier_model(tmp_path):
    first = write_round(tmp_path / "first", mark_correct(2, SHARED_IDS[:2]))
    ids = [*SHARED_IDS[:2], "copy0", "grouped1", "new0", "new1"]
    second = write_round(
        tmp_path / "second",
        mark_correct(6, ids),
        "test",
        cluster=[0, 1, 0, 3, 4, 5],
        group=[0, 1, 2, 1, 4, 5],
    )
    edit_rows(second / "runs/refit/predictions.parquet", lambda rows: rows[2:])

    def classify_images(trained, scored, rows):
        assert (trained.name, scored.name, list(rows)) == ("first", "second", [4, 5])
        return pd.Series(CLASS_NAMES[0], rows)

    page, row = read_comparison(first, second, classify_images=classify_images)
    assert (row["Scored images"], row["Before"], row["After"]) == (
        2,
        50,
        100,
    ) and "two saved" in page.description
    edit_rows(first / "images/first.parquet", lambda rows: rows.assign(image_id=["shared0", "removed"]))
    with pytest.raises(StudyError, match="no labeled image is held out in both"):
        read_comparison(first, second, classify_images=classify_images)


def test_rounds_comparison_refuses_arms_and_an_unfinished_round(tmp_path):
    directories = [write_round(tmp_path / name, mark_correct(40)) for name in ("first", "second")]
    with pytest.raises(UserError, match="--arms does not apply"):
        show_comparison(directories, tmp_path / "out", ["self"])
    edit_manifest(directories[1], model=None)
    with pytest.raises(StudyError, match="second has none"):
        show_comparison(directories, tmp_path / "out")


def test_rounds_scores_are_corrected_for_the_selection_of_the_arm(tmp_path):
    arms = {name: {"gain": 0} for name in ("plain", "self", "full")}
    options = {"arms": arms, "scored_on": "folds", "classes": 3, "images": 30, "points": 1}
    directories = [write_own_data_study(tmp_path / name, **options) for name in ("first", "second")]
    edit_manifest(directories[1], data={"": "other"})
    model = find_selected_model(load_study(directories[0]))
    _, row = read_comparison(*directories)
    assert row["Before"] == pytest.approx(model.expected_score)
    assert row["Before"] != pytest.approx(model.cell.compute_means("balanced_accuracy")[model.arm])
