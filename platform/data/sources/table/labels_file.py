"""A CSV file of images: `path` and `label`, and optionally `split`, `domain` and `group`."""

import os
import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.markup.spreadsheets import FORMULA_PREFIXES
from platform.data.listing import NO_LABEL, TEST, TRAIN, UNLABELED, VALIDATION, Listing, add_test_set
from platform.data.sources.split_names import SPLIT_WORDS, may_mean_unlabeled, parse_split_name
from platform.data.sources.table.image_locator import ImageLocator
from platform.data.sources.table.labels_csv import COLUMNS, CsvRecord, LabelsCsv, read_labels_csv
from platform.data.sources.traversal import normalize_name
from search_spaces.errors import UserError, create_unknown_name_error

_MINUS_ONE = ("-1", "-1.0", "−1")
_NEGATIVE_CLASS_NAMES = (*_MINUS_ONE, "-", "unknown")
NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_JSON_LIST = re.compile(r"""\{\s*["']|\[\s*["']""")


@dataclass(frozen=True)
class _Row:
    line: int
    path: Path
    label: str
    split: str
    domain: str
    group: str
    is_label_escaped: bool
    """Whether an apostrophe marks the label as a class's name."""


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that marks a cell as text, as in `'=1+1` and `'unknown`."""
    text = cell.removeprefix("'")
    is_escaped = text.lstrip(" ").startswith(FORMULA_PREFIXES) or may_mean_unlabeled(text) or text == "NA"
    return text if is_escaped else cell


def _locate_images(file: Path, table: LabelsCsv) -> list[Path]:
    """Return each record's file. If any reference is an exact path, other directories are not searched."""
    locator = ImageLocator(file.parent)
    references = [
        unescape_cell(table.get_cell(record, "path")).replace("\\", "/") for record in table.records
    ]
    exact_paths = list(map(locator.find_exact, references))
    allow_other_directories, paths = not any(exact_paths), []
    for record, reference, exact_path in zip(table.records, references, exact_paths, strict=True):
        matches = [exact_path] if exact_path else locator.find_matches(reference, allow_other_directories)
        location = f"{file}, line {record.line}"
        if not matches and "\n" in reference:
            raise UserError(f"{location}: a quote is left open in the path. Close the quote, or remove it.")
        if not matches:
            raise UserError(f"{location}: there is no file {reference!r}. Paths start from {file.parent}.")
        if len(matches) > 1:
            first, second = (os.path.relpath(path, file.parent) for path in matches[:2])
            raise UserError(
                f"{location}: {reference!r} can be {first} or {second}. Give full paths, or move the file "
                "into the directory of its images."
            )
        paths.append(matches[0])
    return paths


def _parse_row(file: Path, table: LabelsCsv, record: CsvRecord, path: Path) -> _Row:
    location, written_label = f"{file}, line {record.line}", table.get_cell(record, "label")
    label, split_name, domain, group = (
        normalize_name(unescape_cell(table.get_cell(record, name))) for name in COLUMNS[1:]
    )
    is_label_escaped = unescape_cell(written_label) != written_label
    if _JSON_LIST.match(label):
        raise UserError(f"{location}: the label {label[:60]!r} is a list. Give each image one class.")
    if not is_label_escaped and label and parse_split_name(label) == UNLABELED:
        label = ""
    split = parse_split_name(split_name) if split_name else ""
    if split is None:
        raise UserError(f"{location}: {create_unknown_name_error('split', split_name, SPLIT_WORDS)}")
    if split == UNLABELED and may_mean_unlabeled(label) and not is_label_escaped:
        label = ""
    if split == UNLABELED and label:
        raise UserError(f"{location}: an image in the split {UNLABELED} has a label. Empty one of the two.")
    return _Row(record.line, path, label, split, domain, group, is_label_escaped)


def _create_conflict_error(file: Path, first: _Row, second: _Row, problem: str) -> UserError:
    return UserError(f"{file}, lines {first.line} and {second.line}: {problem}")


def normalize_spelling(name: str) -> str:
    """Return one key for spellings such as `Cat` and `cat`, `1` and `1.0`, or `-2.5` and `−2,5`."""
    characters = unicodedata.normalize("NFKC", name).casefold().replace("−", "-")
    visible = "".join(character for character in characters if character.isprintable() or character.isspace())
    key = " ".join(visible.split()).strip("\"'“”‘’")
    return re.sub(r"\.0+$", "", key.replace(",", ".")) if NUMBER.fullmatch(key) else key


def _merge_repeated_rows(file: Path, rows: list[_Row]) -> list[_Row]:
    """Return one row an image, in order of path, so that sorting the sheet changes nothing."""
    by_path: dict[str, _Row] = {}
    for row in rows:
        first = by_path.setdefault(os.path.normpath(row.path), row)
        if any(getattr(first, name) != getattr(row, name) for name in COLUMNS[1:]):
            raise _create_conflict_error(file, first, row, f"{row.path.name} is listed twice, differently.")
    return sorted(by_path.values(), key=lambda row: str(row.path))


def _check_spellings(file: Path, rows: list[_Row]) -> None:
    for column in ("label", "domain", "group"):
        first_rows: dict[str, _Row] = {}
        for row in rows:
            first_rows.setdefault(getattr(row, column), row)
        by_spelling: dict[str, str] = {}
        for name, row in first_rows.items():
            if (other := by_spelling.setdefault(normalize_spelling(name), name)) != name:
                problem = f"are {other!r} and {name!r} one {column}? Use one spelling, or distinct names."
                raise _create_conflict_error(file, first_rows[other], row, problem)


def _resolve_missing_label_markers(file: Path, rows: list[_Row], has_unquoted_na: bool) -> list[_Row]:
    """Decide whether a label such as -1 or `?` is a class, and refuse it if it can be either."""
    labels = {row.label for row in rows} - {""}
    numbers = {label for label in labels if NUMBER.fullmatch(label)} - {*_MINUS_ONE}
    markers = set(filter(may_mean_unlabeled, labels))
    is_na_among_numbers = numbers and labels - markers - numbers == {"NA"}
    if "NA" in labels and (has_unquoted_na or is_na_among_numbers):
        markers.add("NA")
    if len(labels) == 2:  # without it there would be one class
        markers = {marker for marker in markers if marker.casefold() not in _NEGATIVE_CLASS_NAMES}
    markers -= {row.label for row in rows if row.is_label_escaped}
    if not numbers:
        rows = [replace(row, label="") if row.label in markers & {*_MINUS_ONE} else row for row in rows]
    if not numbers or any(number.startswith("-") for number in numbers):  # as in the scale -2, -1, 0
        markers -= {*_MINUS_ONE}
    if markers:
        marker = min(markers)
        line = next(row.line for row in rows if row.label == marker)
        raise UserError(
            f"{file}, line {line}: the label {marker!r} can be a class, or mark an image without a label. "
            f"For the first, rename it or put an apostrophe before it: '{marker}. For the second, empty "
            "those cells."
        )
    return rows


def _resolve_splits(file: Path, rows: list[_Row]) -> list[str]:
    """Return each row's split, which defaults to its group's and then to TRAIN."""
    by_group: dict[str, _Row] = {}
    for row in (row for row in rows if row.group and row.split and row.label):
        if (first := by_group.setdefault(row.group, row)).split != row.split:
            problem = f"the group {row.group!r} is in both {first.split} and {row.split}. Keep it in one."
            raise _create_conflict_error(file, first, row, problem)
    return [row.split or (by_group[row.group].split if row.group in by_group else TRAIN) for row in rows]


def list_labels_file(file: Path) -> tuple[Listing, list[str]]:
    """Return the listing, and sentences that say how the columns were read."""
    table = read_labels_csv(file)
    paths = _locate_images(file, table)
    rows = [_parse_row(file, table, record, path) for record, path in zip(table.records, paths, strict=True)]
    _check_spellings(file, rows)
    rows = _merge_repeated_rows(file, _resolve_missing_label_markers(file, rows, table.has_unquoted_na))
    splits = _resolve_splits(file, rows)
    classes = sorted({row.label for row, split in zip(rows, splits, strict=True) if split == TRAIN} - {""})
    if len(classes) < 2:
        raise UserError(f"{file} needs training labels of at least two classes.")
    label_indices = {name: index for index, name in enumerate(classes)} | {"": NO_LABEL}
    if row := next((row for row in rows if row.label not in label_indices), None):
        raise UserError(f"{file}, line {row.line}: no training image has the label {row.label!r}.")
    listing = Listing(
        classes,
        [row.path for row in rows],
        [label_indices[row.label] for row in rows],
        is_test=[split == TEST for split in splits],
        is_validation=[split == VALIDATION for split in splits],
        domains=[row.domain for row in rows],
        groups=[row.group for row in rows],
    )
    is_split = any(row.split and row.label for row in rows)
    return listing if is_split else add_test_set(listing), table.describe_columns()
