"""The confusion matrix."""

from typing import Any

import pandas as pd

from analysis.document.formatting import truncate_text
from analysis.document.page import Figure, Panel
from analysis.plots import style
from analysis.results.selected_model import SelectedModel

MAX_CLASSES = 100
MAX_CLASSES_WITH_COUNTS = 40
_CORRECT_COLORS = [[0, "#eef1f4"], [1, "#8fa3b5"]]
_ERROR_COLORS = [[0, "#fde3cf"], [1, "#b34700"]]


def create_confusion_figure(model: SelectedModel) -> Figure:
    counts, errors = model.confusions, model.errors
    all_classes = sorted({*counts["label"], *counts["predicted"]})
    counts = counts.assign(
        percent=100 * counts["images"] / counts["label"].map(model.class_outcomes["images"])
    )
    # Keep both classes of the most frequent confusions.
    by_frequency = dict.fromkeys([*errors[["label", "predicted"]].to_numpy().ravel(), *all_classes])
    shown = sorted(list(by_frequency)[:MAX_CLASSES])
    counts = counts[counts["label"].isin(shown) & counts["predicted"].isin(shown)]

    # Separate color scales, because the diagonal would dominate a shared one.
    is_correct = counts["label"] == counts["predicted"]
    layers = [
        _create_heatmap(model, rows, shown, colors)
        for rows, colors in ((counts[is_correct], _CORRECT_COLORS), (counts[~is_correct], _ERROR_COLORS))
        if len(rows)
    ]
    names = [truncate_text(model.get_class_name(class_index), 24) for class_index in shown]
    cell_size = min(44, 1000 // len(shown), max(20, 520 // len(shown)))  # in pixels
    font_size = min(12, cell_size - 1)
    margin = 44 + round(0.62 * font_size * max(map(len, names)))
    common = style.create_named_ticks(names) | {
        "tickfont": {"size": font_size},
        "showline": True,
        "mirror": True,
    }
    common |= {"linecolor": style.FRAME_COLOR, "showgrid": len(shown) > MAX_CLASSES_WITH_COUNTS}
    x = style.create_axis(
        "Predicted class",
        range=[-0.5, len(shown) - 0.5],
        tickangle=-90 if margin > 44 + cell_size else 0,
        **common,
    )
    y = style.create_axis("True class", range=[len(shown) - 0.5, -0.5], **common)
    size = cell_size * len(shown) + margin + 8
    plot = style.create_plot(
        layers, x, y, width=size, height=size, margin={"l": margin, "b": margin, "t": 8, "r": 8}
    )
    caption = (
        "The same predictions as in the table. Mistakes are orange, darker for a larger fraction of "
        "the true class. Hover over a cell for its count."
    )
    if len(shown) < len(all_classes):
        caption += f" Only the {len(shown)} of {len(all_classes):,} classes with most confusions are shown."
    return Figure("Confusion matrix", caption, [Panel("", plot)], columns=1)


def _create_heatmap(
    model: SelectedModel, rows: pd.DataFrame, shown: list[int], colors: list[Any]
) -> style.Trace:
    indices = {class_index: index for index, class_index in enumerate(shown)}
    percentages: list[list[float | None]] = [[None] * len(shown) for _ in shown]
    counts, hovers = ([[""] * len(shown) for _ in shown] for _ in range(2))
    for row in rows.itertuples():
        y, x = indices[row.label], indices[row.predicted]
        percentages[y][x], counts[y][x] = round(row.percent, 1), str(row.images)
        label, predicted = map(model.get_class_name, (row.label, row.predicted))
        hovers[y][x] = style.escape_text(
            f"{label} predicted as {predicted}: {row.images} ({row.percent:.0f}%)"
        )
    layer = {"type": "heatmap", "z": percentages, "zmin": 0, "colorscale": colors, "showscale": False}
    layer |= {"zmax": rows["percent"].max(), "hovertext": hovers, "hoverinfo": "text", "hoverongaps": False}
    if len(shown) <= MAX_CLASSES_WITH_COUNTS:
        layer |= {"text": counts, "texttemplate": "%{text}", "xgap": 1, "ygap": 1}
        layer["textfont"] = {"size": 12 if len(shown) <= 15 else 9}
    return layer
