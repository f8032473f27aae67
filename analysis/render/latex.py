"""Rendering of a table as booktabs LaTeX, with all text escaped except marked formulas."""

import re
import textwrap
import unicodedata

from analysis.document.formatting import join_sentences
from analysis.document.table import (
    CHECK_MARK,
    LOWER_IS_BETTER_MARK,
    WORSE_MARK,
    ReportTable,
    TableColumn,
    TableEntry,
)
from analysis.markup.math_text import GREEK_LETTERS, convert_to_plain, convert_to_tex

COLUMN_WIDTH_POINTS = 3.3 * 72.27
_CHARACTER_WIDTH_POINTS = 4.2  # the mean over digits, letters and spaces in \footnotesize
_COLUMN_PADDING_POINTS = 4
_MIN_HEADING_WIDTH = 10

_SYMBOLS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # Braced, so that the start of a row is not read as an option of the `\\` before it.
    **{character: "{" + character + "}" for character in "[]*"},
    **{character: f"${character}$" for character in "<>|"},
    **{letter: f"$\\{name}$" for name, letter in GREEK_LETTERS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\rightarrow$",
    "†": r"\dag{}",
    CHECK_MARK: r"\checkmark{}",
    WORSE_MARK: r"\ddag{}",
    LOWER_IS_BETTER_MARK: r"$\downarrow$",
}
# What pdfLaTeX sets without a font package: these letters, and ASCII letters under these accents.
_LETTERS = "ßæÆœŒøØłŁ–—‘’“”…°"
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def render_latex(table: ReportTable, label: str) -> str:
    """Return a float with a caption, `\\label{tab:LABEL}` and a brief note; `table*` if it is wide."""
    environment = "table*" if _estimate_width(table) > COLUMN_WIDTH_POINTS else "table"
    caption = join_sentences(f"{table.title.rstrip('.')}.", table.legend)
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx loaded too, a table wider than the page is scaled.",
        _format_comment(table),
        rf"\begin{{{environment}}}",
        r"\providecommand{\resizebox}[3]{#3}",
        rf"\caption[{{{_escape_text(table.title)}}}]{{{_escape_text(caption)}}}",
        rf"\label{{tab:{re.sub('[^a-zA-Z0-9_-]+', '-', label)}}}",
        rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{_COLUMN_PADDING_POINTS}pt}}\medskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        _format_tabular(table) + "}",
        *([rf"\par\smallskip {_escape_text(table.brief_protocol)}"] if table.brief_protocol else []),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def render_tabular(table: ReportTable) -> str:
    """Return only the `tabular`, for a float with the author's own caption."""
    return f"% Needs \\usepackage{{booktabs}}.\n{_format_comment(table)}\n{_format_tabular(table)}%\n"


def _format_comment(table: ReportTable) -> str:
    """Return the complete note as one comment line, from which the author can take details."""
    return "% " + _escape_text(join_sentences(f"{table.title}.", table.full_note))


def _format_tabular(table: ReportTable) -> str:
    columns = _select_columns(table)
    rows = zip(*(column.entries for column in columns), strict=True)
    lines = [
        r"\providecommand{\checkmark}{$\surd$}%",
        rf"\begin{{tabular}}{{{''.join(column.align[0] for column in columns)}}}",
        r"\toprule",
        " & ".join(map(_format_heading, columns)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_format_entry, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _select_columns(table: ReportTable) -> list[TableColumn]:
    return [column for column in table.columns if column.is_in_latex]


def _format_heading(column: TableColumn) -> str:
    lines = [r"\strut " + _escape_text(line) for line in _wrap_heading(column)]
    return rf"\shortstack[{column.align[0]}]{{" + r"\\".join(lines) + "}"


def _format_entry(entry: TableEntry) -> str:
    return rf"\textbf{{\boldmath {_escape_text(entry.text)}}}" if entry.is_best else _escape_text(entry.text)


def _wrap_heading(column: TableColumn) -> list[str]:
    """Wrap the heading to the width of the column's entries, to keep the table narrow."""
    width = max([_MIN_HEADING_WIDTH, *(len(convert_to_plain(entry.text)) for entry in column.entries)])
    heading = column.marked_heading.replace("[95% interval]", "[95%\N{NO-BREAK SPACE}interval]")
    return textwrap.wrap(heading, width, break_long_words=False, break_on_hyphens=False)


def _estimate_width(table: ReportTable) -> float:
    """Return the approximate width of the `tabular` in points."""
    lengths = [
        max(
            len(convert_to_plain(text))
            for text in ["", *_wrap_heading(column), *(e.text for e in column.entries)]
        )
        for column in _select_columns(table)
    ]
    return _CHARACTER_WIDTH_POINTS * sum(lengths) + 2 * _COLUMN_PADDING_POINTS * len(lengths)


def _escape_text(text: str) -> str:
    def escape_segment(segment: str) -> str:
        escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", segment)))
        return escaped.replace(" vs. ", r" vs.\ ")  # not the end of a sentence

    return convert_to_tex(" ".join(text.split()), escape_segment)


def _escape_character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if " " <= character <= "~" or character in _LETTERS:
        return character
    decomposed = unicodedata.normalize("NFD", character)
    letter, accent = decomposed[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(character):04X})"
