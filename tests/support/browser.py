"""Rendering of a report in an offline Chromium."""

from contextlib import contextmanager
from pathlib import Path

from analysis.render.browser import open_offline_tab

# Scrolls to each plot as a reader would, and returns the titles of those that show no data.
FIND_BLANK_PLOTS = """async () => {
  document.querySelectorAll("details").forEach((details) => (details.open = true));
  const blank = [];
  for (const plot of document.querySelectorAll(".plot")) {
    const deadline = Date.now() + 30000;
    while (!plot.classList.contains("drawn") && Date.now() < deadline) {
      plot.scrollIntoView();
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
    if (!plot.querySelector(".trace .point, .trace .js-line, .heatmaplayer image")) {
      const figure = plot.closest("figure").querySelector("h3").textContent;
      blank.push(`${figure}: ${plot.previousElementSibling.textContent}`);
    }
    if (!plot.classList.contains("drawn")) break;
  }
  return blank;
}"""

FIND_CLIPPED_AXIS_TITLES = """() => [...document.querySelectorAll(".xtitle, .ytitle")].filter((title) => {
  const [text, svg] = [title, title.closest("svg")].map((element) => element.getBoundingClientRect());
  const excess = [svg.left - text.left, text.right - svg.right, svg.top - text.top, text.bottom - svg.bottom];
  return Math.max(...excess) > 1;
}).map((title) => title.textContent)"""


@contextmanager
def open_rendered_report(path, width=1300):
    """Yield the page with every plot rendered. Fail on a blank plot, clipped title, error or request."""
    with open_offline_tab(width) as page:
        errors, requests = [], []
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(path).resolve().as_uri())
        blank = page.evaluate(FIND_BLANK_PLOTS)
        assert not errors, f"console errors: {errors}"
        assert not blank, f"plots that show nothing: {blank}"
        assert not (clipped := page.evaluate(FIND_CLIPPED_AXIS_TITLES)), f"clipped axis titles: {clipped}"
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)"), (
            "broken picture"
        )
        yield page
        assert not errors, f"console errors: {errors}"
        remote = [url for url in requests if not url.startswith(("file:", "data:", "blob:"))]
        assert not remote, f"network requests: {remote}"


def assert_report_renders(path):
    """Assert that the report at `path`, which has a finished run, renders its plots."""
    with open_rendered_report(path) as page:
        assert page.locator(".plot.drawn").count() > 0, "the report has no plots"
