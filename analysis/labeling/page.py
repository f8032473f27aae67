"""An offline page on which a user labels images by keyboard, and the CSV file that it saves."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from analysis.markup.spreadsheets import FORMULA_PREFIXES, escape_csv_formula

_BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class LabelingItem:
    path: str
    """Relative to the data directory, as `--labels` reads it."""
    thumbnail: str
    """An image URL, normally a data URI; empty if there is none."""
    guess: str = ""
    confidence: float | None = None
    given_label: str = ""
    """In a label audit, the label that `guess` contradicts."""


def _quote_cell(text: str) -> str:
    return '"' + escape_csv_formula(text).replace('"', '""') + '"'


def _format_header(items: Sequence[LabelingItem]) -> str:
    is_audit = any(item.given_label for item in items)
    return f"path,label,guess,confidence{',given_label' * is_audit}\n"


def _format_row_around_label(item: LabelingItem) -> tuple[str, str]:
    """Return the text of the item's CSV row before its `label` cell, and after it."""
    # `./` keeps a path from being read as a formula, and unlike an apostrophe leaves it valid.
    is_plain = escape_csv_formula(item.path) == item.path
    cells = [_quote_cell(item.guess), "" if item.confidence is None else f"{item.confidence:.4f}"]
    cells += [_quote_cell(item.given_label)] if item.given_label else []
    return f"{_quote_cell(item.path if is_plain else f'./{item.path}')},", f",{','.join(cells)}\n"


def format_labeling_csv(items: Sequence[LabelingItem]) -> str:
    """Return the CSV text with an empty `label` column. Excel needs a byte-order mark to read non-ASCII."""
    text = _format_header(items) + "".join("".join(_format_row_around_label(item)) for item in items)
    return text if text.isascii() else _BYTE_ORDER_MARK + text


def _compute_storage_key(item: LabelingItem) -> str:
    """Identify the image in the browser's storage, so that a regenerated page shows the labels typed."""
    return hashlib.sha256(json.dumps([item.path, item.thumbnail, item.given_label]).encode()).hexdigest()[:32]


def render_labeling_page(
    items: Sequence[LabelingItem], class_names: Sequence[str], *, title: str, description: str, csv_name: str
) -> str:
    """Return a self-contained HTML page. It saves the CSV of `format_labeling_csv` as `csv_name`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.labeling"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    data = {
        "classNames": list(class_names),
        "csvName": csv_name,
        "csvHeader": _format_header(items),
        "formulaPrefixes": FORMULA_PREFIXES,
        "items": [
            {
                "key": _compute_storage_key(item),
                "guess": item.guess,
                "givenLabel": item.given_label,
                "csvRow": _format_row_around_label(item),
            }
            for item in items
        ],
    }
    return environment.get_template("labeling.html").render(
        items=items, title=title, description=description, csv_name=csv_name, data=data
    )
