"""The progress display: a live bar in a terminal, and a periodic line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import TracebackType

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from platform.common.console import console

_UPDATE_INTERVAL_SECONDS = 0.25
_LOG_INTERVAL_SECONDS = 30


class ProgressDisplay:
    def __init__(self) -> None:
        self._last_line_time = time.monotonic()
        self._bar = Progress(
            BarColumn(20),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=console,
            transient=True,
            expand=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=1)

    def __enter__(self) -> "ProgressDisplay":
        self._bar.start()
        return self

    def __exit__(
        self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if console.is_terminal:
            self._bar.stop()

    def update_progress(self, fraction: float, remaining_seconds: float | None, activity: str) -> None:
        eta_text = (
            "" if remaining_seconds is None else f"{timedelta(seconds=round(remaining_seconds))} left · "
        )
        self._bar.update(self._task, completed=fraction, description=eta_text + activity)
        if not console.is_terminal and time.monotonic() - self._last_line_time > _LOG_INTERVAL_SECONDS:
            self._last_line_time = time.monotonic()
            console.print(f"{fraction:4.0%} {eta_text}{activity}")


@contextmanager
def track_progress(total: int, item_name: str) -> Iterator[Callable[[int], None]]:
    """Display progress over `total` items. Yields a callback that takes the number of items just finished."""
    completed_count, start_time, last_update_seconds = 0, time.monotonic(), 0.0

    def advance_progress(count: int) -> None:
        nonlocal completed_count, last_update_seconds
        completed_count += count
        if (seconds := time.monotonic() - start_time) > last_update_seconds + _UPDATE_INTERVAL_SECONDS:
            last_update_seconds, remaining_seconds = (
                seconds,
                seconds * max(0, total - completed_count) / completed_count,
            )
            display.update_progress(
                completed_count / total, remaining_seconds, f"{completed_count:,} of {total:,} {item_name}"
            )

    with ProgressDisplay() as display:
        yield advance_progress
