"""The tables of scores: each cell's arms, and arms against cells."""

from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from analysis.document import formatting
from analysis.document.formatting import format_heading, format_list, join_sentences
from analysis.document.table import (
    CHECK_MARK,
    LOWER_IS_BETTER_MARK,
    WORSE_MARK,
    ReportTable,
    TableColumn,
    TableEntry,
    create_arm_column,
    create_interval_entry,
    create_mean_column,
    create_number_entry,
    create_text_column,
    create_verdict_column,
    has_mark,
)
from analysis.results.study import ArmInfo, Cell, StudyResults
from analysis.statistics.intervals import MeanEstimate
from analysis.statistics.paired_differences import compute_differences, compute_mean_ranks
from analysis.text.protocol import add_protocol

MAX_TERMINAL_METRICS = 2
MAX_TERMINAL_CELLS = 3
_OUTCOME_MARKS = {1: " (+)", 0: "", -1: " (−)"}


def create_terminal_tables(study: StudyResults) -> list[ReportTable]:
    """Return the main results as tables that fit a terminal. The last has the note for all of them."""
    if not study.axes:
        return [create_score_table(study.cells[0], narrow=True)]
    whole = create_summary_table(study.cells, study.metric, narrow=True)
    arm_columns, cell_columns = whole.columns[: -len(study.cells)], whole.columns[-len(study.cells) :]
    *tables, last = (
        replace(whole, columns=arm_columns + cell_columns[start : start + MAX_TERMINAL_CELLS])
        for start in range(0, len(cell_columns), MAX_TERMINAL_CELLS)
    )
    return [*(replace(table, note="", protocol="") for table in tables), last]


def create_score_table(cell: Cell, *, narrow: bool = False) -> ReportTable:
    study = cell.study
    arms = list(study.arms.values())
    metrics = {name: study.get_metric_info(name) for name in study.metrics}
    shown = list(metrics)[: MAX_TERMINAL_METRICS if narrow else None]
    shared_unit = "%" if all(metrics[name].unit == "%" for name in shown) else ""
    columns = [
        _create_score_column(
            cell, name, format_heading(metrics[name].label, "" if shared_unit else metrics[name].unit)
        )
        for name in shown
    ]
    legend, note = _describe_marks([cell], columns, narrow), _describe_failures([cell])

    if cell.reference and (differences := compute_differences(cell, cell.reference)):
        create_entry = _create_margin_entry if narrow else create_interval_entry
        verdicts = {arm: formatting.format_verdict(difference) for arm, difference in differences.items()}
        verdicts[cell.reference] = "reference"
        columns += [
            TableColumn(
                "Difference" if narrow else "Difference [95% interval]",
                [create_entry(differences.get(arm)) for arm in arms],
            ),
            create_verdict_column([verdicts.get(arm, formatting.MISSING) for arm in arms]),
        ]
        legend += f" Difference: Δ {study.get_metric_info().label} vs. {cell.reference.label}."
        note = join_sentences(formatting.describe_pairing(differences.values()), note)
    if omitted := [metric.label for name, metric in metrics.items() if name not in shown]:
        note = join_sentences(note, f"The report adds {format_list(omitted)}.")
    title = format_heading(f"{study.score_source} scores", shared_unit)
    return _complete_table(ReportTable("results", title, columns, note, legend), [cell], narrow)


def create_summary_table(cells: list[Cell], metric: str, *, narrow: bool = False) -> ReportTable:
    study = cells[0].study
    arms, columns, references = list(study.arms.values()), [], []
    for cell in cells:
        heading = cell.title if len(cell.values) == 1 and not narrow else " / ".join(cell.values.values())
        column = _create_score_column(cell, metric, heading)
        if metric == study.metric and cell.reference:
            differences = compute_differences(cell, cell.reference)
            marks = [_OUTCOME_MARKS[differences[arm].outcome] if arm in differences else "" for arm in arms]
            references += [cell.reference.label] if any(marks) else []
            entries = [replace(e, text=e.text + mark) for e, mark in zip(column.entries, marks, strict=True)]
            column = replace(column, entries=entries)
        columns.append(column)
    legend, notes = _describe_marks(cells, columns, narrow), []
    if references:
        names = format_list(dict.fromkeys(references), "or")
        legend += f" (+) and (−): significantly better or worse than {names}."
        notes.append("Significance is by a paired 95% interval, corrected for the arms in that column.")
    if not narrow and (ranks := compute_mean_ranks(cells, metric)):
        columns.append(TableColumn("Mean rank", [create_number_entry(ranks.get(arm)) for arm in arms]))
        notes.append("Mean rank: over the columns in which all ranked arms have a result.")
    info = study.get_metric_info(metric)
    title = f"{format_heading(f'{study.score_source} {info.label}', info.unit)} by {' / '.join(study.axes)}"
    note = join_sentences(*notes, _describe_failures(cells))
    return _complete_table(ReportTable(f"summary-{metric}", title, columns, note, legend), cells, narrow)


def create_requested_table(cell: Cell, number: int, request: dict[str, Any]) -> ReportTable:
    """Return a table from `report.tables`. No value is marked as best, since its direction is unknown."""
    arms, columns = list(cell.study.arms.values()), []
    for name, heading in request["columns"].items():
        digits = cell.study.get_metric_info(name).digits
        column = create_mean_column(heading, arms, cell.get_scores(name), digits=digits)
        columns.append(_add_seed_counts(cell, name, column))
    legend = join_sentences(
        request.get("note", ""),
        "Mean ± standard deviation over seeds.",
        "(k/n): over only k of n seeds." * has_mark(columns, "/"),
    )
    return ReportTable(
        f"table-{number}", request["title"], [create_arm_column(arms), *columns], legend, legend
    )


def _complete_table(table: ReportTable, cells: list[Cell], narrow: bool) -> ReportTable:
    """Add the arms, their components, the protocol and, unless `narrow`, the published columns.

    The note of `table` holds only what follows its legend.
    """
    study = cells[0].study
    arms = list(study.arms.values())
    columns = [create_arm_column(arms), *_create_tick_columns(study, narrow), *table.columns]
    headings = dict.fromkeys(heading for arm in arms for heading in arm.published)
    headings = {heading: None for heading in headings if all(cell.matches_heading(heading) for cell in cells)}
    addition = ""
    if narrow and (letters := _assign_tick_letters(study)):
        addition = f"Components: {'; '.join(f'{letter} = {tick}' for tick, letter in letters.items())}."
    if not narrow and headings:
        for heading in headings:
            entries = [create_number_entry(arm.published.get(heading), "{}") for arm in arms]
            columns.append(TableColumn(f"Published: {heading}", entries))
        setting = study.report.get("published_setting", "").strip().removesuffix(".") or "not given"
        addition = f"Published figures are quoted, not measured here. Their setting: {setting}."
    note, legend = join_sentences(table.legend, table.note, addition), join_sentences(table.legend, addition)
    [completed] = add_protocol(cells, replace(table, columns=columns, note=note, legend=legend))
    return completed


def _assign_tick_letters(study: StudyResults) -> dict[str, str]:
    return dict(zip(study.report.get("ticks", []), ascii_uppercase, strict=False))


def _create_tick_columns(study: StudyResults, narrow: bool) -> list[TableColumn]:
    arms = study.arms.values()
    if narrow and (letters := _assign_tick_letters(study)):
        codes = [
            "".join(letter if tick in arm.ticks else "·" for tick, letter in letters.items()) for arm in arms
        ]
        return [create_text_column("Components", codes)]
    return [
        create_text_column(tick, [CHECK_MARK if tick in arm.ticks else "" for arm in arms], "center")
        for tick in study.report.get("ticks", [])
    ]


def _create_score_column(cell: Cell, metric: str, heading: str) -> TableColumn:
    column = create_mean_column(
        heading,
        list(cell.study.arms.values()),
        cell.get_scores(metric),
        cell.study.get_metric_info(metric),
        compute_differences(cell, cell.baseline, metric),
    )
    return _add_seed_counts(cell, metric, column)


def _add_seed_counts(cell: Cell, metric: str, column: TableColumn) -> TableColumn:
    """Append (k/n) to the means that lack some of their seeds."""
    arms, scores = cell.study.arms.values(), cell.get_scores(metric)

    def annotate_entry(arm: ArmInfo, entry: TableEntry) -> TableEntry:
        if arm not in cell.finished:
            return TableEntry("failed" if arm in cell.failed else "not run", {"mean": float("nan")})
        if arm not in scores:
            return entry
        seed_count, planned_count = len(scores[arm]), max(cell.study.plan["seeds"], len(cell.results[arm]))
        text = entry.text + (f" ({seed_count}/{planned_count})" if seed_count < planned_count else "")
        return replace(entry, text=text, numbers=entry.numbers | {"seeds": seed_count})

    return replace(column, entries=list(map(annotate_entry, arms, column.entries)))


def _create_margin_entry(difference: MeanEstimate | None) -> TableEntry:
    if difference is None or not difference.has_interval:
        return create_interval_entry(difference)
    return TableEntry(
        f"{formatting.format_mean(difference)} ± {difference.margin:.{difference.metric.digits}f}"
    )


def _describe_marks(cells: list[Cell], columns: list[TableColumn], narrow: bool) -> str:
    """Define the format of the score `columns`, and each mark that occurs in them."""
    baseline = next((cell.baseline.label for cell in cells if cell.baseline), "")
    return join_sentences(
        f"Final model, mean ± standard deviation over seeds. {'*' if narrow else 'Bold'}: best mean.",
        f"{LOWER_IS_BETTER_MARK}: lower is better." * any(column.lower_is_better for column in columns),
        f"{WORSE_MARK}: significantly worse than {baseline}." * has_mark(columns, WORSE_MARK),
        "(k/n): the mean is over the k of n seeds that finished." * has_mark(columns, "/"),
    )


def _describe_failures(cells: list[Cell]) -> str:
    failures = [
        f"{arm.label} seed {seed}{f' at {cell.title}' if len(cells) > 1 else ''} ({status.partition(':')[0]})"
        for cell in cells
        for arm, runs in cell.failed.items()
        for seed, status in runs["status"].fillna("no status").items()
    ]
    return f"Did not finish: {format_list(failures)}." if failures else ""
