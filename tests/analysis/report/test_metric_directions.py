"""Reports that compare or tune on a metric other than accuracy."""

import pandas as pd
import pytest

from analysis.document.page import Figure
from analysis.document.table import ReportTable
from analysis.report.study_report import create_study_page
from analysis.results.loading import load_study
from analysis.statistics.paired_differences import compute_differences
from tests.support.synthetic_studies import edit_manifest, edit_plan, edit_rows, write_own_data_study

BRIER = {"brier": {"label": "Brier score", "higher_is_better": False, "unit": ""}}


def compare_on_brier_score(directory):
    """Add a plug-in metric that falls as accuracy rises, and return the report."""
    edit_rows(directory / "results.csv", lambda rows: rows.assign(brier=1 - rows["accuracy"] / 100))
    edit_manifest(directory, metrics=BRIER)
    edit_plan(directory, report={"metrics": ["brier", "accuracy"]})
    return create_study_page(load_study(directory))


def test_lower_is_better_metric_gives_the_verdicts_of_accuracy(study_directory):
    page = compare_on_brier_score(study_directory)
    tables = page.index_blocks(ReportTable)
    means = pd.read_csv(study_directory / "results.csv").groupby("arm")["brier"].mean()
    text = tables["results"].text
    assert list(text["Verdict"]) == ["worse", "reference", "no clear difference", "better"]
    assert text["Brier score ↓"][3].startswith(f"*{means['full']:.3f} ± ")
    assert (tables["results"].title, list(text)[4]) == ("Test scores", "Accuracy (%)")
    assert "↓: lower is better." in tables["results"].legend and "‡" not in text.to_string()
    assert list(tables["ranks"].text.iloc[0][:2]) == ["Everything", "1"]
    assert page.summary[0].startswith(f"Everything scores {means['full']:.3f} test Brier score against")
    findings = " ".join(finding.text for chapter in page.chapters for finding in chapter.findings)
    assert "Everything has the lowest mean test Brier score" in findings
    assert "Significantly better than Self-training: Everything (−0." in findings
    assert "significantly help: “Adversary”" in findings


def test_answer_counts_a_lower_score_as_a_gain_and_warns_of_seed_only_intervals(tmp_path):
    page = compare_on_brier_score(write_own_data_study(tmp_path, points=1))
    assert page.summary[0].startswith("Yes: the unlabeled images helped, by 0.1")
    assert any("not sampling of the images" in warning for warning in page.warnings)


def test_macro_f1_interval_includes_image_error_with_fixed_labels(tmp_path):
    write_own_data_study(tmp_path, points=1, seeds=2, images=10)
    edit_rows(tmp_path / "results.csv", lambda rows: rows.assign(macro_f1=rows["accuracy"]))
    cell = load_study(tmp_path).cells[0]
    f1, accuracy = (compute_differences(cell, cell.baseline, name) for name in ("macro_f1", "accuracy"))
    assert [each.image_error for each in f1.values()] == pytest.approx(
        [each.image_error for each in accuracy.values()], rel=0.2
    )


def test_minimized_objective_is_shown_with_its_own_name_and_sign(study_directory):
    edit_rows(
        study_directory / "trials.csv",
        lambda rows: rows.assign(validation_score=rows.validation_score / 100 - 1),
    )
    edit_manifest(study_directory, metrics=BRIER)
    edit_plan(study_directory, settings={"objective": "brier"})
    page = create_study_page(load_study(study_directory))
    expected = -pd.read_csv(study_directory / "trials.csv").query("arm == 'plain'")["validation_score"].max()
    choices = page.index_blocks(ReportTable)["choices"]
    assert choices.text["Its validation score"][0] == f"{expected:.3f}"
    assert "6 tuning trials per arm on validation Brier score." in choices.protocol
    plot = page.index_blocks(Figure)["best-score-against-budget"].panels[0].plot
    assert plot["layout"]["yaxis"]["title"]["text"] == "Validation Brier score"
    assert plot["data"][0]["y"][-1] == pytest.approx(expected, abs=1e-3) == min(plot["data"][0]["y"])
