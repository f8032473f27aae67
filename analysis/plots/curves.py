"""Plots of logged curves: one panel per curve and one line per arm, averaged over seeds."""

from typing import Any

import numpy as np
import pandas as pd

from analysis.document.formatting import format_heading
from analysis.document.page import Figure, Panel
from analysis.plots import style
from analysis.plots.classes import create_class_axis, create_class_hover
from analysis.results.runs import (
    WORST_QUALITY,
    WORST_QUANTITY,
    WORST_RECALL,
    CellRuns,
    count_worst_classes,
    select_validation_curve,
)

MAX_POINTS = 100


def create_learning_figure(records: CellRuns) -> Figure:
    curve = select_validation_curve(records)
    metric = records.cell.study.get_metric_info(curve)
    curves = {
        curve: format_heading(metric.label, metric.unit),
        WORST_RECALL: f"Validation accuracy, {_describe_worst_classes(records)} (%)",
        "loss.total": "Training loss",
    }
    caption = "Arms' losses differ in form, so their values cannot be compared."
    return create_curve_figure(
        records, {"title": "Learning curves", "curves": curves, "caption": caption}, columns=3
    )


def create_pseudo_label_figure(records: CellRuns) -> Figure:
    curves = {
        "pseudo.quantity": "Quantity: unlabeled images accepted (%)",
        "pseudo.quality": "Quality: accuracy of accepted labels (%)",
        WORST_QUANTITY: f"Quantity, {_describe_worst_classes(records)} (%)",
        WORST_QUALITY: f"Quality, {_describe_worst_classes(records)} (%)",
    }
    notes = {
        "pseudo.quantity": "Where a method weights images they count by weight, so quantity can pass 100%.",
        "pseudo.quality": "Quality has a gap where no label was accepted.",
        WORST_QUANTITY: "The worst classes are those with the lowest validation accuracy, ranked for "
        "each run and step; images count under their true class.",
    }
    caption = " ".join(note for curve, note in notes.items() if curve in records.curve_names)
    title = "Quantity and quality" if "pseudo.quality" in records.curve_names else "Quantity"
    return create_curve_figure(records, {"title": title, "curves": curves, "caption": caption})


def create_curve_figure(records: CellRuns, request: dict[str, Any], columns: int = 2) -> Figure:
    """Return the figure for `request`, which has the form of an entry in `report.plots`."""
    by_class = request.get("kind") == "by_class"
    create_lines = _create_class_lines if by_class else _create_step_lines
    lines = {curve: traces for curve in request["curves"] if (traces := create_lines(records, curve))}
    x = create_class_axis(list(records.class_names.values())) if by_class else style.create_axis("Step")
    marks = {} if by_class else _create_step_marks(records, request.get("marks", {}))
    panels = [
        Panel(label, style.create_plot(lines[curve], x, _create_value_axis(curve, label, lines), **marks))
        for curve, label in request["curves"].items()
        if curve in lines
    ]
    drawn = {line["meta"] for traces in lines.values() for line in traces}
    caption = f"{request.get('caption', '')} Means over the seeds that finished.".lstrip()
    return Figure(
        request["title"], caption, panels, [arm for arm in records.runs if arm.name in drawn], columns
    )


def _create_value_axis(curve: str, label: str, lines: dict[str, list[style.Trace]]) -> dict[str, Any]:
    """Return a y-axis range shared by curves of one quantity, such as `clean.quality` and `noisy.quality`."""
    same_quantity = [traces for name, traces in lines.items() if name.split(".")[-1] == curve.split(".")[-1]]
    values = [
        value for traces in same_quantity for line in traces for value in line["y"] if value is not None
    ]
    low, high = min(values, default=0), max(values, default=0)
    if low == high:  # Plotly would draw a flat 100% on an axis from 99 to 101.
        return {"range": [-4, 104]} if label.endswith("(%)") else {}
    return {"range": [low - 0.05 * (high - low), high + 0.05 * (high - low)]}


def _describe_worst_classes(records: CellRuns) -> str:
    class_count = count_worst_classes(len(records.class_names))
    return f"worst {class_count} classes" if class_count > 1 else "worst class"


def _create_step_lines(records: CellRuns, curve: str) -> list[style.Trace]:
    lines = []
    for arm, curves in records.mean_curves.items():
        if curve in curves and curves[curve].notna().any():
            indices = np.unique(np.linspace(0, len(curves) - 1, MAX_POINTS).round().astype(int))
            values = curves[curve].iloc[indices]
            lines.append(style.create_line(arm, values.index.tolist(), values))
    return lines


def _create_class_lines(records: CellRuns, curve: str) -> list[style.Trace]:
    lines = []
    for arm, runs in records.runs.items():
        if last := [run.last_by_class[curve] for run in runs.values() if curve in run.last_by_class]:
            means = pd.DataFrame(last).mean()
            names = [records.class_names.get(class_index, str(class_index)) for class_index in means.index]
            lines.append(style.create_line(arm, means.index.tolist(), means, **create_class_hover(names)))
    return lines


def _create_step_marks(records: CellRuns, marks: dict[str, str]) -> dict[str, Any]:
    """Return a vertical line at each arm's mean step, for each of `marks`. The earliest is labeled."""
    shapes, labels = [], []
    for row, (column, label) in enumerate(marks.items()):
        steps = records.cell.compute_means(column)
        for arm, step in steps.items():
            shapes.append(
                style.create_reference_line(
                    "x", step, line={"color": style.get_color(arm), "width": 1.5, "dash": "dot"}
                )
            )
        if steps:
            position = {"x": min(steps.values()), "y": 1, "yref": "paper", "yshift": 16 * row}
            labels.append(
                position | {"text": style.escape_text(label), "showarrow": False, "yanchor": "bottom"}
            )
    return {"shapes": shapes, "annotations": labels, "margin": {"t": 8 + 16 * len(marks)}} if shapes else {}
