"""Defers Ctrl-C and SIGTERM until running jobs have saved their checkpoints."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = signal.SIGINT, signal.SIGTERM
SIGTERM_TIMEOUT_SECONDS = 28.0
"""SIGTERM to the whole process group also ends Ray's servers, and Ray's client then waits for them."""


class ShutdownRequest:
    """Records the first signal. A second one raises at once."""

    def __init__(self) -> None:
        self._request_time: float | None = None
        self._signal_number: int = signal.SIGINT
        self.exit_timer = threading.Timer(SIGTERM_TIMEOUT_SECONDS, os._exit, [128 + signal.SIGTERM])

    @property
    def is_requested(self) -> bool:
        return self._request_time is not None

    @property
    def elapsed_seconds(self) -> float:
        """Since the first signal, or 0."""
        return 0.0 if self._request_time is None else time.monotonic() - self._request_time

    def install_signal_handlers(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _SIGNALS:
                signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if self.is_requested:
            raise self.create_exception()
        self._request_time, self._signal_number = time.monotonic(), signal_number
        if signal_number == signal.SIGTERM:
            self.exit_timer.start()

    def create_exception(self) -> BaseException:
        is_interrupt = self._signal_number == signal.SIGINT
        return KeyboardInterrupt() if is_interrupt else SystemExit(128 + self._signal_number)


@contextmanager
def defer_shutdown() -> Iterator[ShutdownRequest]:
    """Record a signal during the block, and raise its exception after it."""
    shutdown, original_handlers = ShutdownRequest(), {number: signal.getsignal(number) for number in _SIGNALS}
    shutdown.install_signal_handlers()
    try:
        yield shutdown
    finally:
        shutdown.exit_timer.cancel()
        for signal_number, handler in original_handlers.items():
            if signal.getsignal(signal_number) is not handler:
                signal.signal(signal_number, handler)
    if shutdown.is_requested:
        raise shutdown.create_exception()
