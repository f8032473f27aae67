"""The shared plot style, with one color, dash pattern and marker per arm."""

import html
import math
from collections.abc import Iterable
from typing import Any

from analysis.markup.math_text import convert_to_html
from analysis.results.study import ArmInfo

Trace = dict[str, Any]

# Okabe and Ito's palette without its pale yellow, then two of Paul Tol's muted colors.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#332288", "#882255"]
BASELINE_COLOR = "#777777"
TEXT_COLOR = "#1f2933"
FRAME_COLOR = "#c5ccd3"
# Each cycle through the palette has its own dash pattern and marker.
DASHES = ["", "7,3", "2,2", "9,3,2,3"]
SYMBOLS = {"circle": "●", "diamond": "◆", "square": "■", "triangle-up": "▲"}
HEIGHT, CROWDED_HEIGHT = 300, 440

_AXIS = {
    "automargin": True,
    "gridcolor": "#eceff2",
    "zeroline": False,
    "ticks": "",
    "ticklabelstandoff": 3,
    "title": {"font": {"size": 12}, "standoff": 8},
}
TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": TEXT_COLOR},
        "margin": {"l": 52, "r": 16, "t": 12, "b": 44},
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS | {"showline": True, "linecolor": FRAME_COLOR},
        "yaxis": _AXIS,
    }
}


def get_color(arm: ArmInfo) -> str:
    return BASELINE_COLOR if arm.style_index is None else COLORS[arm.style_index % len(COLORS)]


def get_dash(arm: ArmInfo) -> str:
    """Return the arm's SVG dash pattern; empty for a solid line."""
    return DASHES[_get_palette_cycle(arm)]


def create_marker(arm: ArmInfo, size: int = 9) -> dict[str, Any]:
    return {"color": get_color(arm), "symbol": list(SYMBOLS)[_get_palette_cycle(arm)], "size": size}


def get_glyph(arm: ArmInfo) -> str:
    """Return the arm's marker as a character, for legends."""
    return SYMBOLS[create_marker(arm)["symbol"]]


def escape_text(label: str) -> str:
    """Escape `label`, which Plotly would parse as HTML or as a template with `%{...}` fields."""
    return convert_to_html(label, lambda text: html.escape(text, quote=False)).replace("%{", "&#37;{")


def round_values(values: Iterable[float]) -> list[float | None]:
    """Round to 4 digits to keep the page small. Non-finite values become None, which leaves a gap."""
    return [float(f"{value:.4g}") if math.isfinite(value) else None for value in values]


def create_trace(arm: ArmInfo, **properties: Any) -> Trace:
    """Return a trace of `arm`. The page's legend identifies the arm by `meta`."""
    return {"type": "scatter", "name": escape_text(arm.label), "meta": arm.name, **properties}


def create_line(
    arm: ArmInfo, x: list[Any], y: Iterable[float], shape: str = "linear", **properties: Any
) -> Trace:
    values = round_values(y)
    pattern = ",".join(f"{length}px" for length in get_dash(arm).split(",")) if get_dash(arm) else "solid"
    # A value between two gaps draws no line, so it needs its marker.
    is_isolated = [
        a is None and b is not None and c is None
        for a, b, c in zip([None, *values], values, [*values[1:], None], strict=False)
    ]
    return create_trace(
        arm,
        x=x,
        y=values,
        mode="lines+markers" if len(values) <= 12 or any(is_isolated) else "lines",
        # The baseline is wider, so that it stays visible under an arm with the same values.
        line={
            "color": get_color(arm),
            "width": 4 if arm.style_index is None else 2,
            "dash": pattern,
            "shape": shape,
        },
        marker=create_marker(arm, 5),
        **properties,
    )


def create_axis(title: str, **properties: Any) -> dict[str, Any]:
    return {"title": {"text": escape_text(title)}, **properties}


def create_integer_axis(title: str, last: int) -> dict[str, Any]:
    """Return an axis for the integers 1 to `last`, without fractional ticks."""
    return create_axis(title, dtick=1) if last <= 10 else create_axis(title)


def create_named_ticks(names: Iterable[str]) -> dict[str, Any]:
    """Return ticks at 0, 1, ... A category axis would merge equal names and parse `007` as a number."""
    labels = [escape_text(name) for name in names]
    return {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False}


def create_reference_line(coordinate: str, value: float, **properties: Any) -> dict[str, Any]:
    """Return a line across the plot at `value` of `coordinate`, which is "x" or "y"."""
    other = "y" if coordinate == "x" else "x"
    ends = {f"{coordinate}0": value, f"{coordinate}1": value, f"{other}0": 0, f"{other}1": 1}
    return {
        "type": "line",
        f"{other}ref": "paper",
        "line": {"color": TEXT_COLOR, "width": 1},
        **ends,
        **properties,
    }


def create_plot(traces: list[Trace], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> dict[str, Any]:
    is_crowded = len({trace.get("meta") for trace in traces}) > 12
    height = CROWDED_HEIGHT if is_crowded else HEIGHT
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, "height": height, **layout}}


def create_row_plot(traces: list[Trace], x: dict[str, Any], rows: list[str], **layout: Any) -> dict[str, Any]:
    """Return a plot whose named `rows` are at y = 0, 1, ... from the top."""
    y = create_named_ticks(rows) | {
        "range": [len(rows) - 0.5, -0.5],
        "fixedrange": True,
        "ticklabelstandoff": 8,
    }
    return create_plot(traces, x, y, height=70 + len(rows) * (32 if len(rows) <= 12 else 22), **layout)


def count_columns(panel_count: int) -> int:
    return 2 if panel_count in (1, 2, 4) else 3


def _get_palette_cycle(arm: ArmInfo) -> int:
    return (arm.style_index or 0) // len(COLORS) % len(DASHES)
