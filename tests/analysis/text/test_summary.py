import pandas as pd
import pytest
from scipy import stats

from analysis.document import formatting
from analysis.document.table import ReportTable
from analysis.report.study_report import create_study_page
from analysis.results.loading import load_study
from platform.workflows.report import show_report
from tests.support.synthetic_studies import ARMS, REPORT, edit_rows, write_own_data_study, write_study

SMALL = {"seeds": 2, "trials": 0, "points": 1}


def create_page(directory):
    return create_study_page(load_study(directory))


def test_summary_gives_the_last_arms_interval_and_the_worst_classes(reported_study):
    scores = pd.read_csv(reported_study / "results.csv").pivot(index="seed", columns="arm", values="accuracy")
    low, high = stats.ttest_rel(scores["full"], scores["self"]).confidence_interval(1 - 0.05 / 3)
    page, means = create_page(reported_study), scores.mean()
    comparison, worst_classes = page.summary
    assert comparison == (
        f"Everything scores {means['full']:.1f}% test accuracy against {means['self']:.1f}% for "
        f"Self-training: +{means['full'] - means['self']:.1f} points, "
        f"95% interval [+{low:.1f}, +{high:.1f}] over 4 paired seeds."
    )
    expected = page.index_blocks(ReportTable)["matthew"].frame["Worst 2 classes (%): mean"]
    assert worst_classes.startswith(
        f"On each run's worst 2 of 10 classes, Labels only scores {expected[0]:.1f}%, "
        f"Self-training {expected[1]:.1f}%"
    )
    assert worst_classes.endswith(f"Everything {expected[3]:.1f}% (significantly higher).")


@pytest.mark.parametrize(
    ("options", "first", "last"),
    [
        ({"seeds": 1}, "(1 seed: no interval)", "worst 2 of 10"),
        ({"report": REPORT | {"subject": "heads"}}, "Two heads scores", "Everything has the highest mean"),
        ({"report": REPORT | {"reference": "full"}}, "for Labels only:", "worst 2 of 10"),
        ({"statuses": {("full", 0): "diverged", ("full", 1): None}}, "Two heads scores", "Only 6 of 8"),
        ({"axes": {"size": {"a": {}, "b": {}}}}, "of Everything vs. Self-training", "Best mean rank"),
        ({"axes": {"size": {name: {} for name in "abcde"}}}, "Of 5 cells, Everything is", "Best mean rank"),
    ],
)
def test_summary_has_at_most_three_sentences(tmp_path, options, first, last):
    summary = create_page(write_study(tmp_path, **SMALL | options)).summary
    assert len(summary) <= 3
    assert first in summary[0]
    assert last in summary[-1]


def test_interval_of_arm_pair_is_equal_in_every_table(reported_study):
    tables = create_page(reported_study).index_blocks(ReportTable)
    component = tables["components"].text.set_index("With").loc[ARMS["heads"]["label"]]
    assert component["Without"] == "Self-training"
    for name in ("results", "against-reference"):
        row = tables[name].text.set_index("Arm").loc[ARMS["heads"]["label"]]
        assert row["Difference [95% interval]"] == component["Difference [95% interval]"]


@pytest.mark.parametrize("scored_on", ["test", "folds"])
def test_answer_gives_the_interval_of_the_table(tmp_path, scored_on):
    page = create_page(write_own_data_study(tmp_path, scored_on=scored_on, images=10, **SMALL))
    row = page.index_blocks(ReportTable)["results"].frame.set_index("Arm").loc["Self-training"]
    low, high = (
        formatting.format_signed(row[f"Difference [95% interval]: {end}"]) for end in ("low", "high")
    )
    assert len(page.summary) == 3
    assert f"95% interval [{low}, {high}]" in page.summary[1]


@pytest.mark.parametrize(("axes", "prefix"), [({}, ""), ({"size": {"a": {}}}, "At size = a: ")])
def test_show_report_prints_cautions_and_summary(tmp_path, capsys, axes, prefix):
    write_study(tmp_path, axes=axes, statuses={("heads", 0): "diverged"}, **SMALL)
    edit_rows(tmp_path / "results.csv", lambda rows: rows.assign(unlabelled_images=30_000))
    show_report(tmp_path)
    printed = capsys.readouterr().out
    assert "Caution: 1 run failed or diverged, in Two heads" in printed
    assert (
        f"Caution: {prefix}The batches of a run of Self-training, Two heads and Everything hold at most "
        "19,200 of the 30,000 unlabeled images."
    ) in printed
    assert "Only 7 of 8 planned runs finished" in printed
    [table] = tmp_path.glob("report/results*.md")
    assert "Unlabeled images: 30,000, of which a run's batches hold at most 19,200." in table.read_text(
        "utf-8"
    )
