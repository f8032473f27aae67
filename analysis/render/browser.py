"""An offline headless Chromium. Requires the `figures` extra."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

from analysis.results.files import StudyError

_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")
_TIMEOUT_MILLISECONDS = 120_000  # on a busy machine, loading Plotly can exceed the default of 30 s
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextmanager
def open_offline_tab(width: int, **options: Any) -> Iterator[Page]:
    with sync_playwright() as playwright:
        candidates = [*map(shutil.which, _EXECUTABLES), playwright.chromium.executable_path]
        if not (executable := next((path for path in candidates if path and Path(path).exists()), None)):
            raise StudyError("No Chromium was found. Install it, or run `playwright install chromium`.")
        with playwright.chromium.launch(executable_path=executable, args=_FLAGS) as browser:
            tab = browser.new_page(offline=True, viewport={"width": width, "height": 900}, **options)
            tab.set_default_timeout(_TIMEOUT_MILLISECONDS)
            yield tab
