import shutil

import numpy as np
import pytest

from analysis.results.loading import load_study, select_arms
from analysis.results.runs import CellRuns
from analysis.statistics import matthew_effect
from analysis.statistics.search_history import create_search_histories
from analysis.text.cautions import find_cell_cautions, find_study_cautions
from analysis.text.findings import create_score_findings
from analysis.text.protocol import describe_protocol
from tests.support.synthetic_studies import edit_rows, write_study

RUN = "runs/1-0-seed0"


def get_caution_text(study_directory, arms=None):
    study = load_study(study_directory)
    study = select_arms(study, arms or study.arms)
    cell = study.cells[0]
    return " ".join(
        f.text
        for f in find_study_cautions(study)
        + find_cell_cautions(CellRuns(cell), create_search_histories(cell))
    )


def create_curve_edit(name, values):
    def edit_function(rows):
        rows.loc[rows["curve"] == name, "value"] = values
        return rows

    return edit_function


def test_findings_state_simulated_effects(reported_study):
    cell = load_study(reported_study).cells[0]
    slopes = matthew_effect.estimate_slopes(matthew_effect.compute_class_gains(CellRuns(cell)))
    text = " ".join(finding.text for finding in create_score_findings(cell, slopes))
    for sentence in (
        "Everything has the highest mean test accuracy",
        "Significantly better than Self-training, in points: Everything",
        "No clear difference from Self-training: Two heads",
        "Significantly better than Labels only: 3 of 3",
        "significantly help: “Adversary”",
        "within noise: “Heads”",
        "Seed noise is as large as 1 of the 3 gaps",
        "Matthew effect shows in Self-training",
        "low baseline accuracy gain the most in Everything",
    ):
        assert sentence in text


def test_cautions_are_empty_for_complete_study(reported_study):
    assert get_caution_text(reported_study) == ""


@pytest.mark.parametrize(
    ("name", "edit_function", "expected"),
    [
        (
            f"{RUN}/curves.parquet",
            create_curve_edit("validation.accuracy", np.linspace(90, 50, 10)),
            "peaked and then fell in Self-training (1 of 4 seeds)",
        ),
        (f"{RUN}/curves.parquet", create_curve_edit("pseudo.quantity", 0.0), "went unused in Self-training"),
        (f"{RUN}/curves.parquet", lambda rows: rows[:0], "missing for Self-training"),
        (
            f"{RUN}/classes.parquet",
            lambda rows: rows.assign(predicted=[250, 250, *[0] * 8]),
            "onto a few classes",
        ),
        (f"{RUN}/classes.parquet", lambda rows: rows.assign(accuracy=range(10)), "ended under 5%"),
        (
            "trials.csv",
            lambda rows: rows.assign(status=np.where(rows["trial"], "pruned", "ok")),
            "one trial for any arm",
        ),
        ("trials.csv", lambda rows: rows[1:], "Tuning has not finished for Labels only,"),
        ("results.csv", lambda rows: rows.assign(unlabelled_images=30_000), "19,200 of the 30,000"),
        ("results.csv", lambda rows: rows.assign(split=rows["arm"] + rows["split"]), "other data or splits"),
        ("results.csv", lambda rows: rows.assign(split="same"), "All seeds share one split"),
        (
            "results.csv",
            lambda rows: rows[rows["arm"] != "self"],
            "reference, Self-training, has no finished",
        ),
        ("results.csv", lambda rows: rows[1:], "Not run: 1 of 16 planned runs, in Labels only (1)"),
        ("results.csv", lambda rows: rows.drop(columns="worst_class_accuracy"), "which no run recorded"),
    ],
)
def test_cautions_name_problem(study_directory, name, edit_function, expected):
    edit_rows(study_directory / name, edit_function)
    assert expected in get_caution_text(study_directory)


def test_cautions_count_provided_validation_set(study_directory):
    plan = study_directory / "study.yaml"
    plan.write_text(plan.read_text().replace("validation_per_class: 10", "validation_per_class: all"))
    edit_rows(
        study_directory / RUN / "curves.parquet",
        create_curve_edit("validation.accuracy", np.linspace(60, 50, 10)),
    )
    assert "peaked" not in get_caution_text(study_directory)
    for path in study_directory.glob("runs/*/classes.parquet"):
        edit_rows(path, lambda rows: rows.assign(validation=range(100, 110)))
    assert "peaked" in get_caution_text(study_directory)
    assert "Validation labels per class: 100 to 109." in describe_protocol(load_study(study_directory).cells)


def test_cautions_name_deleted_run_directory(study_directory):
    shutil.rmtree(study_directory / RUN)
    assert "missing for Self-training (1 of 4 seeds)" in get_caution_text(study_directory)


def test_cautions_name_curve_of_omitted_arm(study_directory):
    assert "own.error" not in get_caution_text(study_directory)
    assert "own.error, which no arm in this report logged" in get_caution_text(
        study_directory, ["plain", "self"]
    )


def test_cautions_name_single_seed(tmp_path):
    assert "single seed gives no standard deviation and no interval" in get_caution_text(
        write_study(tmp_path, seeds=1)
    )
