"""The layout of one panel at a paper's column width: legible type, and vector graphics only."""

import math
import re
from copy import deepcopy
from typing import Any

import numpy as np

from analysis.plots import style

FONT_SIZE = 11
"""In CSS pixels, which is 8.25 points."""
_LINE_HEIGHT = 1.3 * FONT_SIZE
_CHARACTER_WIDTH = 0.6 * FONT_SIZE
_ASPECT_RATIO = 0.62
_MAX_HEIGHT = 300
_AXIS_MARGIN = 44
"""The space for an axis's title and numeric tick labels."""
_MAX_LABEL_FRACTION = 0.4
"""Of the width, for the names of rows."""


def fit_plot(plot: dict[str, Any], width: int) -> dict[str, Any]:
    """Return a copy of the Plotly figure `plot` that is `width` CSS pixels wide."""
    plot = deepcopy(plot)
    layout = plot["layout"]
    x_axis, y_axis = layout["xaxis"], layout["yaxis"]
    plot_width: float = width - _AXIS_MARGIN
    height: float
    if "width" in layout:  # a square matrix
        plot_width -= _measure_labels(y_axis)
        _thin_ticks(y_axis, plot_width)
        height, layout["margin"] = width, {}
    elif "ticktext" in y_axis:
        line_count = _wrap_ticks(y_axis, _MAX_LABEL_FRACTION * width)
        plot_width = width - _measure_labels(y_axis)
        height = _AXIS_MARGIN + len(y_axis["ticktext"]) * (line_count * _LINE_HEIGHT + 8)
    else:
        height = min(_ASPECT_RATIO * width, _MAX_HEIGHT)
    if "ticktext" in x_axis and x_axis.get("showticklabels", True):
        is_horizontal = (_measure_labels(x_axis) + 4) * len(x_axis["ticktext"]) <= plot_width
        x_axis["tickangle"] = 0 if is_horizontal else -90
        _thin_ticks(x_axis, plot_width)
        height += 0 if is_horizontal or "width" in layout else _measure_labels(x_axis)
    elif "width" not in layout:
        x_axis["tickangle"] = 0

    font = {"size": FONT_SIZE}
    for axis in (x_axis, y_axis):
        axis |= {"tickfont": font, "title": axis.get("title", {}) | {"font": font, "standoff": 5}}
    margin = {"l": 4, "r": 12, "b": 4, "t": layout.get("margin", {}).get("t", 6)}
    layout |= {"width": width, "height": round(height), "font": font, "margin": margin}
    plot["data"] = [
        _convert_heatmap(trace, layout, plot_width) if trace["type"] == "heatmap" else trace
        for trace in plot["data"]
    ]
    return plot


def _measure_text(html: str) -> float:
    """Return the approximate width of one line of Plotly's HTML, in pixels."""
    return _CHARACTER_WIDTH * len(re.sub("&.*?;", "&", re.sub("<.*?>", "", html)))


def _measure_labels(axis: dict[str, Any]) -> float:
    return max((_measure_text(line) for text in axis["ticktext"] for line in text.split("<br>")), default=0)


def _wrap_ticks(axis: dict[str, Any], width: float) -> int:
    """Wrap the axis's tick labels to `width`, and return the largest number of lines."""
    labels = []
    for text in axis["ticktext"]:
        lines: list[str] = []
        for word in text.split():
            if lines and _measure_text(f"{lines[-1]} {word}") <= width:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
        labels.append(lines)
    axis["ticktext"] = list(map("<br>".join, labels))
    return max(map(len, labels), default=1)


def _thin_ticks(axis: dict[str, Any], length: float) -> None:
    """Keep every n-th tick label, so that they do not overlap along `length` pixels."""
    step = math.ceil(len(axis["ticktext"]) * FONT_SIZE / max(length, FONT_SIZE)) or 1
    axis |= {key: axis[key][::step] for key in ("tickvals", "ticktext")}


def _convert_heatmap(heatmap: style.Trace, layout: dict[str, Any], plot_width: float) -> style.Trace:
    """Add the cells to `layout` as rectangles, since Plotly draws a bitmap. Return a trace of their text."""
    values = np.array(heatmap["z"], dtype=float)
    low_color, high_color = (np.array([*bytes.fromhex(color[1:])]) for _, color in heatmap["colorscale"])
    layout["xaxis"]["range"] = [-0.5, values.shape[1] - 0.5]
    rows, columns = np.nonzero(~np.isnan(values))
    fractions = (values[rows, columns] - heatmap["zmin"]) / (heatmap["zmax"] - heatmap["zmin"])
    colors = (low_color + fractions[:, None] * (high_color - low_color)).round().astype(int)
    for y, x, color in zip(rows.tolist(), columns.tolist(), colors.tolist(), strict=True):
        corners = {"x0": x - 0.48, "x1": x + 0.48, "y0": y - 0.48, "y1": y + 0.48}
        fill = {"fillcolor": f"#{bytes(color).hex()}", "line": {"width": 0}, "layer": "below"}
        layout.setdefault("shapes", []).append({"type": "rect", **corners, **fill})
    texts = [heatmap["text"][y][x] for y, x in zip(rows, columns, strict=True)] if "text" in heatmap else []
    has_room = max([2, *map(len, texts)]) * _CHARACTER_WIDTH <= plot_width / values.shape[1]
    text_colors = ["white" if color.mean() < 128 else style.TEXT_COLOR for color in colors]
    return {
        "type": "scatter",
        "mode": "text",
        "x": columns.tolist(),
        "y": rows.tolist(),
        "text": texts if has_room else [],
        "textfont": {"size": FONT_SIZE, "color": text_colors},
    }
