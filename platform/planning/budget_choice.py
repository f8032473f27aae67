"""What `--budget` chose. A study's manifest stores it, so that a resumed study is not timed again."""

from dataclasses import dataclass
from typing import Any

from platform.common.durations import format_exact_duration
from search_spaces.layers import Layer, Source, create_layer


@dataclass(frozen=True)
class BudgetChoice:
    seconds: int
    settings: dict[str, Any]
    counts: dict[str, int]
    """Of `trials` and `seeds`, those that were chosen."""

    def create_layer(self) -> Layer:
        return create_layer(Source.BUDGET, self.settings, format_exact_duration(self.seconds))

    def format_assignments(self) -> str:
        return ", ".join(f"{key}={value}".lower() for key, value in (self.settings | self.counts).items())

    def format_note(self) -> str:
        assignments = self.format_assignments() or "nothing, since the study and the options set everything"
        return f"--budget {format_exact_duration(self.seconds)} chose {assignments}."
