"""The format-independent model of a table, and constructors of common columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from analysis.document import formatting
from analysis.markup.math_text import convert_to_plain
from analysis.results.metrics import MetricInfo
from analysis.results.study import ArmInfo
from analysis.statistics.intervals import MAX_SEEDS, MeanEstimate, estimate_mean

CHECK_MARK = "✓"
WORSE_MARK = "‡"
LOWER_IS_BETTER_MARK = "↓"


@dataclass(frozen=True)
class TableEntry:
    text: str = formatting.MISSING
    numbers: dict[str, float] = field(default_factory=dict)
    """The numbers behind the text, each of which has its own CSV column."""
    is_best: bool = False
    arm: ArmInfo | None = None
    """The arm that the text names, whose color the page shows."""


@dataclass(frozen=True)
class TableColumn:
    heading: str
    entries: list[TableEntry]
    align: str = "right"
    lower_is_better: bool = False
    is_in_latex: bool = True
    """False for a column that restates another, for which a paper has no width."""

    @property
    def marked_heading(self) -> str:
        return f"{self.heading} {LOWER_IS_BETTER_MARK}" if self.lower_is_better else self.heading

    @property
    def series(self) -> list[pd.Series]:
        """One series for each key of the entries' numbers, or else one of their text."""
        heading = convert_to_plain(self.heading)
        if keys := dict.fromkeys(key for entry in self.entries for key in entry.numbers):
            return [
                pd.Series(
                    [entry.numbers.get(key, math.nan) for entry in self.entries],
                    name=f"{heading}: {key}" if key else heading,
                )
                for key in keys
            ]
        texts = [None if entry == TableEntry() else convert_to_plain(entry.text) for entry in self.entries]
        return [pd.Series(texts, name=heading)]


@dataclass(frozen=True)
class ReportTable:
    name: str
    """The stem of its files."""
    title: str
    columns: list[TableColumn]
    note: str
    """How to read the table, in full."""
    legend: str = ""
    """The definitions without which the table would be misread, for a LaTeX caption."""
    protocol: str = ""
    """What was run. Every file has it, and the page and the terminal show it once."""
    brief_protocol: str = ""
    """The main facts of `protocol`, in two lines of a paper's column."""

    @property
    def full_note(self) -> str:
        return formatting.join_sentences(self.note, self.protocol)

    @property
    def rows(self) -> list[tuple[TableEntry, ...]]:
        return list(zip(*(column.entries for column in self.columns), strict=True))

    @property
    def text(self) -> pd.DataFrame:
        """Plain text, with a star in place of bold."""
        rows = [["*" * entry.is_best + convert_to_plain(entry.text) for entry in row] for row in self.rows]
        return pd.DataFrame(
            rows, columns=[convert_to_plain(column.marked_heading) for column in self.columns]
        )

    @property
    def frame(self) -> pd.DataFrame:
        """The numeric form, with the title and the note in its `attrs`."""
        frame = pd.concat([series for column in self.columns for series in column.series], axis="columns")
        frame.attrs = {"title": convert_to_plain(self.title), "note": convert_to_plain(self.full_note)}
        return frame


def create_text_column(heading: str, texts: list[str], align: str = "left") -> TableColumn:
    return TableColumn(heading, [TableEntry(text) for text in texts], align)


def create_verdict_column(verdicts: list[str]) -> TableColumn:
    return TableColumn("Verdict", [TableEntry(text) for text in verdicts], "left", is_in_latex=False)


def create_arm_column(arms: list[ArmInfo], heading: str = "Arm") -> TableColumn:
    return TableColumn(heading, [TableEntry(arm.label, arm=arm) for arm in arms], "left")


def create_number_entry(number: float | None, pattern: str = "{:.1f}") -> TableEntry:
    if number is None or pd.isna(number):
        return TableEntry()
    return TableEntry("∞" if number == math.inf else pattern.format(number), {"": number})


def create_mean_column(
    heading: str,
    arms: list[ArmInfo],
    values: dict[ArmInfo, pd.Series],
    metric: MetricInfo | None = None,
    baseline_differences: Mapping[ArmInfo, MeanEstimate] | None = None,
    *,
    digits: int = 1,
) -> TableColumn:
    """Return a column of mean ± standard deviation over seeds.

    With a `metric`, which overrides `digits`, the best mean after rounding is bold. An arm is marked where
    its item in `baseline_differences` is significantly worse.
    """
    digits = metric.digits if metric else digits
    worse_arms = {arm for arm, difference in (baseline_differences or {}).items() if difference.outcome < 0}
    estimates = {arm: estimate_mean(by_seed) for arm, by_seed in values.items()}
    merits = {arm: metric.direction * round(each.mean, digits) for arm, each in estimates.items() if metric}

    def create_entry(arm: ArmInfo) -> TableEntry:
        estimate = estimates[arm]
        text = f"{estimate.mean:.{digits}f}"
        text += f" ± {estimate.standard_deviation:.{digits}f}" if estimate.seed_count > 1 else ""
        text += f" {WORSE_MARK}" if arm in worse_arms else ""
        is_best = len(set(merits.values())) > 1 and merits[arm] == max(merits.values())
        return TableEntry(text, {"mean": estimate.mean, "deviation": estimate.standard_deviation}, is_best)

    entries = [create_entry(arm) if arm in estimates else TableEntry() for arm in arms]
    # Left-aligned, so that the means line up whatever marks follow them.
    return TableColumn(heading, entries, "left", lower_is_better=bool(metric and not metric.higher_is_better))


def has_mark(columns: list[TableColumn], mark: str) -> bool:
    """Whether any numeric entry of `columns` contains `mark`."""
    return any(mark in entry.text for column in columns for entry in column.entries if entry.numbers)


def create_interval_entry(difference: MeanEstimate | None) -> TableEntry:
    if difference is None:
        return TableEntry()
    numbers = {"mean": difference.mean, "low": difference.low, "high": difference.high}
    return TableEntry(formatting.format_interval(difference), numbers)


def create_difference_columns(differences: list[MeanEstimate]) -> list[TableColumn]:
    def create_seed_entry(difference: MeanEstimate) -> TableEntry:
        if not difference.is_inconclusive:
            return TableEntry()
        if difference.needs_images:
            return TableEntry("needs more images")
        if seed_count := difference.count_additional_seeds():
            return create_number_entry(seed_count, "about {}")
        return TableEntry(f"over {MAX_SEEDS - difference.seed_count}")

    return [
        TableColumn("Difference [95% interval]", list(map(create_interval_entry, differences))),
        create_verdict_column(list(map(formatting.format_verdict, differences))),
        TableColumn("Paired seeds", [create_number_entry(each.seed_count, "{}") for each in differences]),
        TableColumn(
            "More seeds for significance", list(map(create_seed_entry, differences)), is_in_latex=False
        ),
    ]
