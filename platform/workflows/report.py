"""Writes a study's report or a comparison of studies, and prints its summary."""

import textwrap
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd
import rich.box
import rich.table

from analysis.document.formatting import format_count
from analysis.document.page import ReportPage, list_warnings
from analysis.document.table import ReportTable
from analysis.markup.math_text import convert_to_plain
from analysis.render.html import PAGE_FILE_NAME, render_files
from analysis.report.comparison import create_comparison_page, load_studies
from analysis.report.rounds import create_rounds_page, has_different_data
from analysis.report.study_report import create_study_page
from analysis.results.files import read_parquet
from analysis.results.loading import load_study, select_arms
from analysis.results.runs import read_run
from analysis.statistics.round_difference import Round
from analysis.tables.scores import create_terminal_tables
from analysis.text import anomalies
from platform.common.console import console
from platform.common.output_files import write_files
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings


def _print_table(table: ReportTable) -> None:
    headings = map(str, table.text.columns)
    rich_table = rich.table.Table(*headings, box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in table.text.itertuples(index=False):
        rich_table.add_row(*row)
    console.print(f"\n{convert_to_plain(table.title)}", style="bold")
    console.print(rich_table, soft_wrap=False)
    if table.full_note:
        console.print(convert_to_plain(table.full_note), style="dim", soft_wrap=False)


def _print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        console.print(f"Caution: {warning}", style="yellow", soft_wrap=not console.is_terminal)


def _print_summary(page: ReportPage, directory: Path) -> None:
    for index, sentence in enumerate(map(convert_to_plain, page.summary)):
        console.print(
            sentence if index else f"\n{sentence}", style=None if index else "bold", soft_wrap=False
        )
    if not page.answer:
        return
    for paragraph in page.answer.paragraphs:
        console.print(f"\n{convert_to_plain(paragraph)}", soft_wrap=False)
    if page.answer.next_steps:
        console.print("\nNext steps", style="bold")
    for number, step in enumerate(page.answer.next_steps, 1):
        console.print(f"{number}. {step.text}", soft_wrap=False)
        detail = str(directory / "report" / step.link) if step.link else step.format_command(directory)
        console.print(textwrap.indent(detail, "     "))


def print_run_warnings(directory: Path, settings: RunSettings, unlabeled_count: int) -> None:
    """Print the report's cautions for the finished run in `directory`.

    `unlabeled_count` is the number of unlabeled images, or 0 if the run's method reads none.
    """
    validation_counts = read_parquet(directory / "classes.parquet", ["validation"])["validation"].to_numpy()
    found = anomalies.detect_run_anomalies(
        read_run(directory), "validation.accuracy", validation_counts.sum()
    )
    _print_warnings(sentence.format("this run") for sentence in found)
    reachable_count = anomalies.count_reachable_images(settings.model_dump(), unlabeled_count)
    if reachable_count < unlabeled_count:
        _print_warnings([anomalies.describe_unreached_images(reachable_count, unlabeled_count, "this run")])


def write_study_report(page: ReportPage, directory: Path) -> Path:
    """Write `page` to the study's report/. Edited files are backed up, so that a sweep is never refused."""
    write_files(directory / "report", render_files(page), on_conflict="back_up", remove_stale=True)
    return directory / "report" / PAGE_FILE_NAME


def _write_separate_report(page: ReportPage, output_directory: Path) -> Path:
    """Write `page` to the directory that `--out` names, and return the path of its HTML file."""
    resolved = output_directory.resolve()
    if (resolved / "study.yaml").exists():
        raise UserError(f"{output_directory} is a study directory. Choose another --out.")
    if resolved.name == "report" and (resolved.parent / "study.yaml").exists():
        raise UserError(f"{output_directory} holds a study's own report. Choose another --out.")
    write_files(output_directory, render_files(page), remove_stale=True)
    return output_directory / PAGE_FILE_NAME


def _print_tables(tables: Iterable[ReportTable]) -> None:
    if not console.is_terminal:
        console.width = 200  # rich would wrap a log file at 80 columns
    for table in tables:
        _print_table(table)


def show_report(
    directory: Path,
    include_images: bool = True,
    arms: Collection[str] | None = None,
    output_directory: Path | None = None,
) -> Path:
    """Write the report of `arms`, by default all, and print its main tables, cautions, summary and path."""
    study = load_study(directory) if arms is None else select_arms(load_study(directory), arms)
    page = create_study_page(study, include_images)
    path = (
        _write_separate_report(page, output_directory)
        if output_directory
        else write_study_report(page, directory)
    )
    _print_tables(create_terminal_tables(study))
    warnings = list_warnings(page.chapters)
    _print_warnings(warnings)
    if diagnostic_count := len(page.warnings) - len(warnings):
        console.print(f"The report's research diagnostics have {format_count(diagnostic_count, 'caution')}.")
    _print_summary(page, directory)
    console.print(f"\nReport: {path.resolve()}")
    return path


def show_comparison(
    directories: list[Path],
    output_directory: Path,
    arms: Collection[str] | None = None,
    plugins: Sequence[Path] = (),
) -> Path:
    """Write and print the comparison of `directories`: by arm, or as rounds if their data differ."""

    def classify_images(trained: Round, scored: Round, rows: pd.Index) -> pd.Series:
        from platform.workflows.round_predictions import classify_round_images  # imports torch

        try:
            return classify_round_images(trained, scored, rows, plugins)
        except UserError as error:
            _print_warnings(
                [f"{trained.name} is not scored on the new test images of {scored.name}: {error}"]
            )
            return pd.Series()

    studies = load_studies(directories)
    if not has_different_data(studies):
        if arms is not None:
            studies = {name: select_arms(study, arms) for name, study in studies.items()}
        page = create_comparison_page(studies)
    elif arms is None:
        page = create_rounds_page(studies, classify_images)
    else:
        raise UserError(
            "--arms does not apply to studies of different data, whose saved models are compared."
        )
    path = _write_separate_report(page, output_directory)
    _print_tables(block for block in page.opening if isinstance(block, ReportTable))
    _print_warnings(page.warnings)
    if page.summary:
        _print_summary(page, output_directory)
        console.print(page.description, soft_wrap=False)
    console.print(f"Report: {path.resolve()}")
    return path


def write_figures(page_path: Path, output_directory: Path, width_inches: float | None = None) -> None:
    """Write every figure of the HTML page `page_path` as PDF and PNG, or each panel at `width_inches`."""
    from analysis.render.figure_export import render_figures  # needs the optional playwright

    write_files(output_directory, files := render_figures(page_path, width_inches), option="--figures")
    console.print(f"{format_count(len(files) // 2, 'figure')} as PDF and PNG: {output_directory.resolve()}")
