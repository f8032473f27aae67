import csv
import io
import os
import shutil
import subprocess

import pandas as pd
import pytest

from analysis.document.table import ReportTable, create_text_column
from analysis.render.latex import render_latex
from analysis.render.table_formats import render_csv, render_markdown
from analysis.results.loading import load_study
from analysis.tables.scores import create_score_table, create_terminal_tables
from platform.api import load
from tests.support.reports import write_report
from tests.support.synthetic_studies import (
    ARMS,
    edit_rows,
    write_own_data_study,
    write_special_text_study,
    write_study,
)


def create_table(text):
    return ReportTable("name", text, [create_text_column(text, [text])], text)


def test_score_table_matches_results_csv(reported_study):
    study = load_study(reported_study)
    table = create_score_table(study.cells[0])
    text = table.text.set_index("Arm")
    expected = pd.read_csv(reported_study / "results.csv").groupby("arm")["accuracy"].agg(["mean", "std"])
    for name, (mean, deviation) in expected.iterrows():
        star = "*" if name == "full" else ""
        assert text.loc[ARMS[name]["label"], "Accuracy"] == f"{star}{mean:.1f} ± {deviation:.1f}"
    assert list(text["Verdict"]) == ["worse", "reference", "no clear difference", "better"]
    assert list(text["Heads"]) == ["", "", "✓", "✓"]
    assert list(text["Published: Paper"]) == ["48.2", "53.1", "–", "–"]
    assert "Someone 2022" in table.note

    numbers = pd.read_csv(io.StringIO(render_csv(table)))
    assert list(numbers["Accuracy: mean"]) == pytest.approx(list(expected["mean"][list(ARMS)]))


def test_table_frames_match_csv_files(reported_study):
    frames = load(reported_study).tables
    assert frames.keys() == {path.stem for path in reported_study.glob("report/*.csv")}
    for stem, frame in frames.items():
        written = pd.read_csv(reported_study / "report" / f"{stem}.csv")
        assert [*frame, "Note"] == list(written)
        assert frame.attrs["note"] == written["Note"][0]
        numbers = frame.select_dtypes("number")
        assert numbers.to_numpy() == pytest.approx(written[numbers.columns].to_numpy(), nan_ok=True)
    assert frames["results"].set_index("Arm")["Accuracy: mean"].idxmax() == "Everything"


def test_score_table_marks_only_arms_significantly_below_the_baseline(study_directory):
    def lower_scores(rows):
        consistent_drop = 30 * (rows.arm == "heads")
        single_seed_drop = 50 * ((rows.arm == "self") & (rows.seed == 0))
        return rows.assign(accuracy=rows.accuracy - consistent_drop - single_seed_drop)

    edit_rows(study_directory / "results.csv", lower_scores)
    [table] = create_terminal_tables(load_study(study_directory))
    baseline_mean, noisy_mean, *_ = table.frame["Accuracy: mean"]
    assert noisy_mean < baseline_mean
    assert ["‡" in text for text in table.text["Accuracy"]] == [False, False, True, False]
    assert "‡: significantly worse than Labels only" in table.note


def test_score_table_shows_failed_and_missing_runs(tmp_path):
    statuses = {("heads", 1): "diverged at step 120", ("plain", 0): None, ("plain", 1): None}
    statuses |= {("full", seed): "failed: RuntimeError: no memory" for seed in (0, 1)}
    [table] = create_terminal_tables(load_study(write_study(tmp_path, seeds=2, statuses=statuses)))
    plain, _, heads, full = table.text["Accuracy"]
    assert (plain, full) == ("not run", "failed")
    assert heads.endswith("(1/2)")
    assert "±" not in heads
    assert table.text["Verdict"][2] == "1 seed: no interval"
    assert "Two heads seed 1 (diverged at step 120)" in table.note


def test_terminal_tables_hold_every_cell_and_stay_narrow(tmp_path):
    axes = {"data": {"a": {"data": "first"}, "b": {"data": "second"}}, "labels": {"4": {}, "25": {}}}
    write_study(tmp_path, axes=axes, seeds=1, trials=0)
    for run in pd.read_csv(tmp_path / "results.csv").itertuples():
        (tmp_path / run.run / "config.yaml").write_text(f"settings: {axes['data'][run.data]}")
    tables = create_terminal_tables(load_study(tmp_path))
    assert [name for table in tables for name in table.text.columns[2:]] == [
        "a / 4",
        "a / 25",
        "b / 4",
        "b / 25",
    ]
    assert all(len(line) <= 110 for table in tables for line in table.text.to_string().splitlines())
    assert ["Data: first or second." in table.full_note for table in tables] == [False, True]


def test_note_reports_actual_label_counts(study_directory):
    for path in study_directory.glob("runs/*/classes.parquet"):
        edit_rows(path, lambda rows: rows.assign(labelled=range(1, 11)))
    assert "Labels per class: 1 to 10." in create_terminal_tables(load_study(study_directory))[0].protocol


def test_rank_table_names_differing_execution_modes(reported_study, study_directory):
    edit_rows(
        study_directory / "results.csv",
        lambda rows: rows.assign(execution=rows["arm"].replace("plain", "graph")),
    )
    assert "graph" in set(load(study_directory).tables["ranks"]["Execution"])
    assert "Execution" not in pd.read_csv(reported_study / "report/ranks.csv")


def test_markdown_escapes_text():
    markdown = render_markdown(create_table("a|b <b>\n*x* [y](z) a_b&c"))
    assert r"| a\|b \<b\> \*x\* [y\](z) a\_b\&c |" in markdown


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@SUM(A1)", ' =1,"2"'])
def test_csv_escapes_formulas(text):
    assert list(csv.reader(io.StringIO(render_csv(create_table(text))))) == [
        [f"'{text}", "Note"],
        [f"'{text}"] * 2,
    ]


def test_latex_escapes_text():
    assert r"a\_b\&c 5\% $<$b$>$ \textbackslash{}x \'{e} $\lambda$ \\" in render_latex(
        create_table(r"a_b&c 5% <b> \x é λ"), "name"
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex") and "CI" not in os.environ, reason="pdflatex is not on PATH")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx,amssymb"])
def test_latex_tables_compile(reported_study, tmp_path, packages):
    text = '[1] *a_b&c #$%^~{ \\end{table} <b>|"` é ç ß ą λ 猫 🙂'
    special_text = write_report(
        write_special_text_study(tmp_path / "awkward", text, axes={"a_b": {"c_d": {}}})
    ).parent
    own_data = write_report(
        write_own_data_study(tmp_path / "own", class_names=[text, "=1+1", "[x]"], seeds=2)
    ).parent
    directories = (reported_study / "report", special_text, own_data)
    tables = [
        path.read_text(encoding="utf-8")
        for study_directory in directories
        for path in study_directory.glob("*.tex")
    ]
    body = "\\clearpage\n".join(tables)
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]


def test_published_columns_match_their_cell(tmp_path):
    arms = {"plain": {"gain": 0, "published": {"a": 1.5, "b": 2.5, "Paper": 3.5}}}
    study = load_study(write_study(tmp_path, arms=arms, report={}, axes={"x": {"a": {}, "b": {}}}, trials=0))
    row = create_score_table(study.cells[1]).text.iloc[0]
    assert row.filter(like="Published").to_dict() == {"Published: b": "2.5", "Published: Paper": "3.5"}


def test_requested_table_shows_result_columns(tmp_path):
    report = {"tables": [{"title": "Turns", "columns": {"turn": "Step"}}]}
    write_report(write_study(tmp_path, report=report, trials=0, seeds=2, statuses={("full", 1): "diverged"}))
    assert "| Everything | 300.0 (1/2) |" in (tmp_path / "report/table-1.md").read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "report/table-1.csv").iloc[:, 1].dropna().tolist() == [300]
