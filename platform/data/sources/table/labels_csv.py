"""The syntax of a labels file: its delimiter, its header, and which column holds what."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from platform.data.decoding.image_files import has_image_suffix
from platform.data.listing import TRAIN
from platform.data.sources.split_names import (
    HELD_OUT,
    find_mentioned_split,
    list_other_words,
    parse_split_name,
)
from search_spaces.errors import UserError

COLUMNS = ("path", "label", "split", "domain", "group")
_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 20
_PATH_HEADERS = (
    r"path",
    r"(image|img)?(file)?(path|url)|(image|img)?(file|filename)|fname|(image|img|photo|picture)(name)?",
    r"(image|img|file|photo)id",
    r"id|idcode|name",
)
"""In order of precedence, as patterns of headers without spaces and punctuation."""
LABEL_HEADERS = (
    r"label",
    r"labels|(label|class|category)name|class|category|choice|target",
    r"(label|class|category)(id|index|idx)",
)
GROUP_HEADERS = (
    r"group",
    r"(patient|participant)(id|no|number)?|(group|subject|person)(id|no|number)",
    r"case(id|no|number)",
    r"(slide|lesion|specimen|video)(id|no|number)?",
)
"""From the widest unit to the narrowest. Ignoring such a column would put one patient in two splits."""


@dataclass(frozen=True)
class CsvRecord:
    line: int
    """Where the record starts."""
    cells: list[str]


@dataclass(frozen=True)
class LabelsCsv:
    header: list[str]
    records: list[CsvRecord]
    column_indices: dict[str, int]
    """By entry of COLUMNS, for those that the file has."""
    has_unquoted_na: bool
    """Whether the header is quoted and a cell NA is not, as R's `write.csv` writes a missing value."""

    def get_cell(self, record: CsvRecord, column: str) -> str:
        index = self.column_indices.get(column, len(record.cells))
        return record.cells[index] if index < len(record.cells) else ""

    def describe_columns(self) -> list[str]:
        """Return a sentence on the columns read under another name, and one on those not read."""
        renamed = [
            f"{self.header[index]!r} as {column}"
            for column, index in self.column_indices.items()
            if self.header[index].lower() != column
        ]
        ignored = [
            repr(name) if name else f"number {index + 1}"
            for index, name in enumerate(self.header)
            if index not in self.column_indices.values() and (name or _list_values(self.records, index))
        ]
        return [
            *([f"Columns read: {', '.join(renamed)}."] if renamed else []),
            *(
                [f"Columns ignored: {', '.join(ignored)}. Only {', '.join(COLUMNS)} are read."]
                if ignored
                else []
            ),
        ]


def _iter_records(text: str, delimiter: str) -> Iterator[CsvRecord]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield CsvRecord(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}. Is a quote left open?") from None


def _list_values(records: Sequence[CsvRecord], index: int) -> set[str]:
    return {record.cells[index] for record in records if index < len(record.cells)} - {""}


def match_headers(header: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Return the indices of the columns that match the first of `patterns` that any column matches."""
    names = [re.sub(r"[\s_.-]", "", name.lower()) for name in header]
    matches = (
        [index for index, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns
    )
    return next(filter(None, matches), [])


def _match_label_headers(header: Sequence[str]) -> list[int]:
    """Return the label columns. Of two columns, such as `id,breed`, it is the one beside the path."""
    if indices := match_headers(header, LABEL_HEADERS):
        return indices
    named = [index for index, name in enumerate(header) if name]
    others = [index for index in named if index not in match_headers(header, _PATH_HEADERS)]
    return others if len(named) == 2 and len(others) == 1 and header[others[0]].lower() not in COLUMNS else []


def _find_header(file: Path, text: str) -> tuple[str, CsvRecord]:
    """Return the delimiter and the header. A title above the header may resemble one, so exact names win."""
    rules: list[Callable[[list[str]], object]] = [
        lambda cells: {"path", "label"} <= set(map(str.lower, cells)),
        lambda cells: match_headers(cells, _PATH_HEADERS) and match_headers(cells, LABEL_HEADERS),
        lambda cells: match_headers(cells, _PATH_HEADERS) and _match_label_headers(cells),
    ]
    first_lines = "\n".join(text.split("\n", _MAX_LINES_ABOVE_HEADER)[:_MAX_LINES_ABOVE_HEADER])
    for is_header, delimiter in itertools.product(rules, _DELIMITERS):
        for record in _iter_records(first_lines, delimiter):
            if is_header(record.cells):
                return delimiter, record
    raise UserError(f"{file} needs a header line with the columns path and label.")


def _select_column(file: Path, header: Sequence[str], column: str, indices: Sequence[int]) -> int:
    if len(indices) == 1:
        return indices[0]
    first, second = (header[index] for index in indices[:2])
    if first.lower() == second.lower():
        raise UserError(f"{file} has two columns called {first.lower()}.")
    raise UserError(
        f"In {file}, both {first!r} and {second!r} can be the {column} column. Rename one to {column}."
    )


def _find_split_columns(
    file: Path, header: Sequence[str], records: Sequence[CsvRecord], used: set[int]
) -> list[int]:
    """Find the split under another name, by its values. Ignoring it would train on the test images."""
    indices = []
    for index, name in ((index, name) for index, name in enumerate(header) if index not in used):
        values = _list_values(records, index)
        splits = set(map(parse_split_name, itertools.islice(values, 100)))
        if splits & {*HELD_OUT} and (None not in splits or TRAIN in splits):
            indices.append(index)
        elif (
            values
            and find_mentioned_split(name) in (TRAIN, *HELD_OUT)
            and list_other_words(name) in ([], ["is"])
        ):
            raise UserError(
                f"In {file}, the column {name!r} may mark a split. Replace it by a column split with train, "
                "val or test in each row or, if it means something else, rename it."
            )
    return indices


def _find_optional_columns(
    file: Path, header: Sequence[str], records: Sequence[CsvRecord], required: dict[str, list[int]]
) -> dict[str, list[int]]:
    candidates = {column: match_headers(header, [column]) for column in ("split", "domain")}
    group_indices = match_headers(header, GROUP_HEADERS)
    candidates["group"] = [index for index in group_indices if index not in required["label"]]
    if not candidates["split"]:
        used = {index for indices in (required | candidates).values() for index in indices}
        candidates["split"] = _find_split_columns(file, header, records, used)
    return candidates


def _map_columns(
    file: Path, header: Sequence[str], records: Sequence[CsvRecord], reads_optional_columns: bool
) -> dict[str, int]:
    candidates = {"path": match_headers(header, _PATH_HEADERS), "label": _match_label_headers(header)}
    if reads_optional_columns:
        candidates |= _find_optional_columns(file, header, records, candidates)
    return {
        column: _select_column(file, header, column, found) for column, found in candidates.items() if found
    }


def _check_record(file: Path, table: LabelsCsv, record: CsvRecord, delimiter: str) -> None:
    location = f"{file}, line {record.line}"
    for index, cell in ((index, cell) for index, cell in enumerate(record.cells) if "\n" in cell):
        # A note may span lines, but a line of it that has a record's shape is a record. A path is
        # checked by looking for its file.
        path_index = table.column_indices["path"]
        lines = [line.split(delimiter) for line in cell.split("\n")[1:]]
        holds_record = any(
            len(cells) >= len(table.header)
            or any(has_image_suffix(text.strip(' "')) for text in cells[path_index : path_index + 1])
            for cells in lines
        )
        if index != path_index and (holds_record or index in table.column_indices.values()):
            raise UserError(
                f"{location}: a quote is left open, so the next {len(lines)} lines are part of the cell "
                f"{cell.partition(chr(10))[0]!r}. Close the quote, or remove it."
            )
    if any(record.cells[len(table.header) :]):
        raise UserError(f"{location}: more cells than columns. Quote any with a {delimiter!r}.")
    label, is_short = table.get_cell(record, "label"), len(record.cells) < len(table.header)
    if (
        is_short
        and "split" in table.column_indices
        and not table.get_cell(record, "split")
        and parse_split_name(label)
    ):
        raise UserError(
            f"{location}: fewer cells than columns, so {label!r} is in the label column. Give the line "
            f"{len(table.header) - 1} of {delimiter!r}."
        )


def read_labels_csv(file: Path, *, reads_optional_columns: bool = True) -> LabelsCsv:
    """Return the records below the header, without blank lines and repeats of the header."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        delimiter, header = _find_header(file, text)
        # The added blank line is a record of its own, unless a quote is still open.
        *all_records, last_record = _iter_records(text + "\n\n", delimiter)
        if last_record.cells:
            raise csv.Error(f"line {last_record.line}: a quote is left open. Close the quote, or remove it.")
        records = [
            record
            for record in all_records
            if record.line > header.line and any(record.cells) and record.cells != header.cells
        ]
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise UserError(f"{file}, {error}") from None
    unquoted_na = re.compile(rf"{re.escape(delimiter)}NA({re.escape(delimiter)}|$)", re.MULTILINE)
    has_unquoted_na = text.startswith('"') and bool(unquoted_na.search(text))
    table = LabelsCsv(
        header.cells,
        records,
        _map_columns(file, header.cells, records, reads_optional_columns),
        has_unquoted_na,
    )
    for record in records:
        _check_record(file, table, record, delimiter)
    return table
