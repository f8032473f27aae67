"""The files of a table: Markdown, LaTeX and CSV. All escape user text."""

import csv
import io
import re

import pandas as pd

from analysis.document.table import ReportTable, TableEntry
from analysis.markup.math_text import convert_to_tex
from analysis.markup.spreadsheets import escape_csv_formula
from analysis.render.latex import render_latex, render_tabular

TABLE_SUFFIXES = ("md", "tex", "tabular.tex", "csv")
_MARKDOWN_ALIGNMENTS = {"left": ":--", "center": ":-:", "right": "--:"}


def render_table_files(table: ReportTable, stem: str, label: str) -> dict[str, str]:
    """Return the content of the table's files by name. `label` is for its LaTeX float."""
    contents = render_markdown(table), render_latex(table, label), render_tabular(table), render_csv(table)
    return {f"{stem}.{suffix}": content for suffix, content in zip(TABLE_SUFFIXES, contents, strict=True)}


def render_markdown(table: ReportTable) -> str:
    def format_entry(entry: TableEntry) -> str:
        return f"**{_escape_markdown(entry.text)}**" if entry.is_best else _escape_markdown(entry.text)

    rows = [
        [_escape_markdown(column.marked_heading) for column in table.columns],
        [_MARKDOWN_ALIGNMENTS[column.align] for column in table.columns],
        *(map(format_entry, row) for row in table.rows),
    ]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"**{_escape_markdown(table.title)}**\n\n{lines}\n\n{_escape_markdown(table.full_note)}\n"


def render_csv(table: ReportTable) -> str:
    """Return the numeric columns as CSV, with the note in the first row of a last column."""

    def format_field(value: str | float | None) -> str:
        if isinstance(value, str):
            return escape_csv_formula(value)
        return "" if pd.isna(value) else f"{value:.8g}"

    frame, file = table.frame, io.StringIO()
    columns = [[heading, *values] for heading, values in frame.items()]
    columns.append(["Note", frame.attrs["note"], *[""] * len(frame)])
    rows = (map(format_field, row) for row in zip(*columns, strict=False))
    csv.writer(file, lineterminator="\n").writerows(rows)
    return file.getvalue()


def _escape_markdown(text: str) -> str:
    def escape_segment(segment: str) -> str:
        return re.sub(r"[\\`*_|<>&~$]|\](?=[(:])", r"\\\g<0>", segment)

    return convert_to_tex(" ".join(text.split()), escape_segment)
