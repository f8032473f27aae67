"""A report's figures as PDF and PNG files, printed from the page itself so that they match it."""

import math
from pathlib import Path

from playwright.sync_api import Page

from analysis.document.page import create_file_stem
from analysis.render.browser import open_offline_tab
from analysis.render.paper_layout import fit_plot

VIEWPORT_WIDTH = 860
"""In CSS pixels, for whole figures. Scaled to a page's 17 cm, their labels are about 7 points."""
SCALE_FACTOR = 2.5
PIXELS_PER_INCH = 96
PANEL_DPI = 300


def render_figures(page: Path, width_inches: float | None = None) -> dict[str, bytes]:
    """Return the content of STEM.pdf and STEM.png for each figure of a report's index.html.

    With `width_inches`, each panel of each plot is a file of that width, with type of at least 8 points.
    """
    width = math.floor(width_inches * PIXELS_PER_INCH) if width_inches else VIEWPORT_WIDTH
    scale_factor = PANEL_DPI / PIXELS_PER_INCH if width_inches else SCALE_FACTOR
    files: dict[str, bytes] = {}
    with open_offline_tab(width, device_scale_factor=scale_factor) as tab:
        tab.emulate_media(media="screen")
        tab.goto(f"{page.resolve().as_uri()}?figures")
        for stem in tab.evaluate("[...figures.keys()]"):
            if not width_inches:
                files |= _print_figure(tab, stem, tab.evaluate("showFigure", stem))
                continue
            panels = tab.evaluate("listPanels", stem)
            for index, panel in enumerate(panels):
                name = f"{stem}-{index + 1}-{create_file_stem(panel['title'])[:40]}" if panels[1:] else stem
                size = tab.evaluate("showPanel", [stem, index, fit_plot(panel["plot"], width)])
                files |= _print_figure(tab, name.rstrip("-"), size)
    return files


def _print_figure(tab: Page, name: str, size: list[int]) -> dict[str, bytes]:
    """Return the files of the figure that `tab` shows, whose `size` is in CSS pixels."""
    return {
        f"{name}.png": tab.locator("figure").screenshot(),
        f"{name}.pdf": tab.pdf(width=f"{size[0]}px", height=f"{size[1]}px"),
    }
