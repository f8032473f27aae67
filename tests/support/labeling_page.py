"""Operate the labeling page in a real browser, offline."""

from contextlib import contextmanager

from analysis.render.browser import open_offline_tab


@contextmanager
def open_checked_tab():
    """Yield a tab. Fails afterwards on a script error, a dialog or a network request."""
    with open_offline_tab(1100) as tab:
        errors, urls = [], []
        tab.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        tab.on("pageerror", lambda error: errors.append(str(error)))
        tab.on("dialog", lambda dialog: errors.append(dialog.message) or dialog.dismiss())
        tab.on("request", lambda request: urls.append(request.url))
        yield tab
        assert not errors
        assert not [url for url in urls if not url.startswith(("file:", "data:", "blob:"))]


def enter_labels(tab, *labels):
    """Type each label and press Enter, which for an empty one confirms the guess."""
    for label in labels:
        tab.keyboard.type(label)
        tab.keyboard.press("Enter")


def save_csv(tab, directory):
    """Press Ctrl+S, and return the path of the downloaded file in `directory`."""
    with tab.expect_download() as download:
        tab.keyboard.press("Control+s")
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path
