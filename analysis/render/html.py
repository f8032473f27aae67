"""Rendering of a page as one self-contained HTML file, and of its tables as separate files."""

from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from analysis.document.page import Block, Figure, ImageExamples, PictureGrid, ReportPage
from analysis.document.table import ReportTable
from analysis.markup.math_text import convert_to_html, convert_to_plain
from analysis.plots import style
from analysis.render.table_formats import TABLE_SUFFIXES, render_table_files

PAGE_FILE_NAME = "index.html"


def render_files(page: ReportPage) -> dict[str, str]:
    """Return the content of the page, its tables and its attachments, by file name."""
    files = dict(page.attachments)
    for stem, table in page.index_blocks(ReportTable).items():
        files |= render_table_files(table, stem, f"{page.name}-{stem}")
    return files | {PAGE_FILE_NAME: _render_html(page)}


def _render_html(page: ReportPage) -> str:
    tables = page.index_blocks(ReportTable)
    figures: dict[str, Block] = page.index_blocks(Figure, PictureGrid, ImageExamples)
    stems = {id(block): stem for blocks in (tables, figures) for stem, block in blocks.items()}
    first_tables = {table.protocol: table for table in reversed(tables.values())}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.render"),
        autoescape=True,
        finalize=_render_math,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "type_name": lambda block: type(block).__name__,
        "stem": lambda block: stems[id(block)],
        "note": lambda table: table.full_note if first_tables[table.protocol] is table else table.note,
        "math": _render_math,
        "plain": convert_to_plain,
        "path": Path,
    }
    template = environment.get_template("page.html")
    return template.render(page=page, suffixes=TABLE_SUFFIXES, style=style, plotly=get_plotlyjs())


def _render_math(value: Any) -> Any:
    """Return a plain string as escaped markup with its formulas typeset, and any other value unchanged."""
    return Markup(convert_to_html(value, escape)) if type(value) is str else value
