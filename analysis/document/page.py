"""The document model of a report: chapters, sections and blocks."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from analysis.document.table import ReportTable
from analysis.markup.math_text import convert_to_plain
from analysis.results.study import ArmInfo


@dataclass(frozen=True)
class Finding:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Panel:
    title: str
    plot: dict[str, Any]
    """A Plotly figure as plain data: building thousands of graph objects would take minutes."""


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    panels: list[Panel]
    legend: list[ArmInfo] = field(default_factory=list)
    columns: int = 2


@dataclass(frozen=True)
class PictureGrid:
    title: str
    caption: str
    sources: dict[ArmInfo, str]


@dataclass(frozen=True)
class ImageExample:
    source: str
    label: str
    """Empty for an unlabeled image."""
    predicted: str
    confidence: float
    path: str


@dataclass(frozen=True)
class ImageExamples:
    title: str
    caption: str
    examples: list[ImageExample]
    links: list[str] = field(default_factory=list)
    """The names of attachments with the complete list."""


Block = ReportTable | Figure | PictureGrid | ImageExamples
BlockType = TypeVar("BlockType", bound=Block)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Chapter:
    """A group of sections. One with a title is collapsible."""

    title: str
    findings: list[Finding]
    sections: list[Section]


@dataclass(frozen=True)
class NextStep:
    text: str
    command: str = ""
    """A shell command with the fields {study}, {study_file}, {next_study} and {name}, the directory's."""
    link: str = ""
    """The name of an attachment to open."""

    def format_command(self, directory: Path) -> str:
        """Return the command for the study in `directory`. The next round's name has the next number."""
        directory = directory if directory.name not in ("", "..") else directory.resolve()
        stem = directory.name.rstrip("0123456789")
        number = directory.name.removeprefix(stem)
        next_name = f"{stem}{int(number) + 1:0{len(number)}}" if number else f"{stem}-2"
        paths: dict[str, Path | str] = {
            "name": directory.name,
            "study": directory,
            "study_file": directory / "study.yaml",
            "next_study": directory.parent / next_name,
        }
        texts = {key: f"./{path}" if str(path).startswith("-") else str(path) for key, path in paths.items()}
        return self.command.format_map({key: shlex.quote(text) for key, text in texts.items()})


@dataclass(frozen=True)
class Answer:
    summary: list[str]
    """A headline and at most two more sentences."""
    paragraphs: list[str] = field(default_factory=list)
    next_steps: list[NextStep] = field(default_factory=list)
    directory_name: str = ""
    """The study directory in the page's commands, which hold no absolute path."""


@dataclass(frozen=True)
class ReportPage:
    title: str
    description: str
    chapters: list[Chapter]
    metadata: dict[str, str]
    answer: Answer | None = None
    notes: list[str] = field(default_factory=list)
    """The automatically chosen settings, and the findings of the data check."""
    summary: list[str] = field(default_factory=list)
    """At most three sentences, which the page opens with."""
    opening: list[Block] = field(default_factory=list)
    """The main table and plot, which follow `summary`."""
    diagnostics: list[Chapter] = field(default_factory=list)
    """Chapters for researchers, which a page with an answer collapses."""
    attachments: dict[str, str] = field(default_factory=dict)
    """The content of further files beside the page, by name."""
    name: str = "comparison"
    """The prefix of its tables' LaTeX labels."""

    @property
    def warnings(self) -> list[str]:
        return list_warnings([*self.chapters, *self.diagnostics])

    def index_blocks(self, *block_types: type[BlockType]) -> dict[str, BlockType]:
        """Return the blocks of `block_types` in page order, by file stems that are distinct in lower case."""
        blocks: dict[str, BlockType] = {}
        for chapter in [Chapter("", [], [Section("", self.opening)]), *self.chapters, *self.diagnostics]:
            for block in (block for section in chapter.sections for block in section.blocks):
                if isinstance(block, block_types):
                    name = block.name if isinstance(block, ReportTable) else block.title.partition(" (")[0]
                    stem = create_file_stem(f"{name} {chapter.title}")
                    blocks[f"{stem}-{len(blocks)}" if stem in blocks or not stem else stem] = block
        return blocks


def create_file_stem(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:150].strip("-")


def list_warnings(chapters: list[Chapter]) -> list[str]:
    """Return the plain text of every warning, after its chapter's title if that has one."""
    return [
        convert_to_plain(f"At {chapter.title}: {finding.text}" if chapter.title else finding.text)
        for chapter in chapters
        for finding in chapter.findings
        if finding.is_warning
    ]


def create_section(title: str, *blocks: Block | None) -> list[Section]:
    """Return a section of the non-empty blocks as a list, which is empty if there are none."""
    return [Section(title, kept)] if (kept := drop_empty_blocks(*blocks)) else []


def drop_empty_blocks(*blocks: Block | None) -> list[Block]:
    return [block for block in blocks if block is not None and not _is_empty(block)]


def _is_empty(block: Block) -> bool:
    if isinstance(block, ReportTable):
        return not block.rows
    if isinstance(block, ImageExamples):
        return not block.examples
    return not (block.panels if isinstance(block, Figure) else block.sources)
