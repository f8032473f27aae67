"""Per-class accuracy: the Matthew effect."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from analysis.document.formatting import capitalize_first, format_count, truncate_text
from analysis.document.page import Figure, Panel
from analysis.plots import style
from analysis.results.runs import CellRuns
from analysis.results.study import ArmInfo
from analysis.statistics.matthew_effect import ClassGains

MAX_NAMED_CLASSES = 20
MAX_NAME_LENGTH = 16
MAX_STRENGTH_GROUPS = 10
_SORTED_TITLE = "Strong and weak classes (the Matthew effect)"
_SORTED_CAPTION = "Each run's classes are sorted by accuracy, then averaged over seeds."


def create_sorted_figure(records: CellRuns) -> Figure:
    """Return the Matthew-effect plot: accuracy by class rank, and its difference from the baseline's."""
    panels, caption = [create_sorted_panel(records, "Each run's classes, sorted")], _SORTED_CAPTION
    by_rank, baseline = _average_by_rank(records), records.cell.baseline
    if baseline and baseline in by_rank and len(by_rank) > 1:
        differences = {
            arm: values - by_rank[baseline] for arm, values in by_rank.items() if arm is not baseline
        }
        plot = _plot_by_rank(differences, "Δ accuracy (points)", shapes=[style.create_reference_line("y", 0)])
        panels.append(Panel(f"Δ accuracy vs. {baseline.label}, rank by rank", plot))
        caption += " Under the Matthew effect, the difference falls below zero at the weakest ranks."
    return Figure(_SORTED_TITLE, caption, panels if by_rank else [], list(by_rank))


def create_sorted_panel(records: CellRuns, title: str) -> Panel:
    return Panel(title, _plot_by_rank(_average_by_rank(records), _format_accuracy_label(records)))


def combine_sorted_panels(panels: list[Panel], arms: list[ArmInfo]) -> Figure:
    """Return the Matthew-effect plot of a study with axes, from one panel per cell."""
    drawn = {trace["meta"] for panel in panels for trace in panel.plot["data"]}
    legend = [arm for arm in arms if arm.name in drawn]
    panels = [panel for panel in panels if panel.plot["data"]]
    return Figure(_SORTED_TITLE, _SORTED_CAPTION, panels, legend, style.count_columns(len(panels)))


def _average_by_rank(records: CellRuns) -> dict[ArmInfo, pd.Series]:
    return {
        arm: pd.DataFrame(-np.sort(-recalls.to_numpy(), axis=0)).mean(axis="columns")
        for arm, recalls in records.recalls.items()
    }


def _plot_by_rank(values: dict[ArmInfo, pd.Series], y_title: str, **layout: Any) -> dict[str, Any]:
    lines = [style.create_line(arm, (by_rank.index + 1).tolist(), by_rank) for arm, by_rank in values.items()]
    x = style.create_integer_axis("Class rank, best first", max(map(len, values.values()), default=0))
    return style.create_plot(lines, x, style.create_axis(y_title), **layout)


def create_gain_figure(records: CellRuns, gains: ClassGains) -> Figure | None:
    if not (baseline := records.cell.baseline) or not gains:
        return None
    lines = []
    for arm, pairs in gains.items():
        group_count = min(MAX_STRENGTH_GROUPS, *(len(gain) for _, gain in pairs))
        strength, gain = np.mean(
            [_average_by_strength(strength, gain, group_count) for strength, gain in pairs], axis=0
        )
        lines.append(style.create_line(arm, style.round_values(strength), gain))
    x, y = style.create_axis("Baseline accuracy in other seeds (%)"), style.create_axis("Gain (points)")
    panel = Panel(
        f"Gain over {baseline.label}",
        style.create_plot(lines, x, y, shapes=[style.create_reference_line("y", 0)]),
    )
    caption = "Gains are for groups of classes, weak to strong: a rising line is the Matthew effect."
    return Figure("Gain by class strength", caption, [panel], list(gains))


def create_baseline_figure(records: CellRuns) -> Figure | None:
    baseline = records.cell.baseline
    if baseline not in records.recalls:
        return None
    baseline_recalls = records.recalls[baseline].mean(axis="columns").sort_values(ascending=False)
    names = [records.class_names[class_index] for class_index in baseline_recalls.index]
    has_few_classes = len(names) <= MAX_NAMED_CLASSES
    marker = {
        "symbol": "line-ew",
        "size": 14 if has_few_classes else 3,
        "line": {"width": 2, "color": style.TEXT_COLOR},
    }
    baseline_trace = {
        "type": "scatter",
        "name": style.escape_text(baseline.label),
        "y": style.round_values(baseline_recalls),
        "mode": "markers",
        "marker": marker,
        "hovertemplate": "%{y:.1f}",
    }
    panels = []
    for arm, recalls in records.recalls.items():
        if arm is not baseline:
            bars = style.create_trace(
                arm,
                type="bar",
                y=style.round_values(recalls.mean(axis="columns").reindex(baseline_recalls.index)),
                marker={
                    "color": style.get_color(arm),
                    "opacity": 0.65,
                },  # keeps the baseline's markers visible
                **create_class_hover(names),
            )
            x = create_class_axis(names)
            y = style.create_axis(_format_accuracy_label(records), range=[0, 102])
            plot = style.create_plot(
                [bars, baseline_trace], x, y, height=270, bargap=0.2 if has_few_classes else 0
            )
            panels.append(Panel(arm.label, plot))
    caption = f"Bars are the arm. Black marks are {baseline.label}, which sets the order. Means over seeds."
    return Figure(
        f"Each class against {baseline.label}", caption, panels, columns=style.count_columns(len(panels))
    )


def create_seed_figure(records: CellRuns) -> Figure:
    panels = []
    for arm, recalls in records.recalls.items():
        names = [records.class_names[class_index] for class_index in recalls.index]
        seeds = [
            style.create_trace(
                arm,
                type="scatter",
                mode="markers",
                y=style.round_values(recalls[seed]),
                marker=style.create_marker(arm, 7 if len(names) <= MAX_NAMED_CLASSES else 3)
                | {"opacity": 0.6},
                **create_class_hover(names),
            )
            for seed in recalls
        ]
        y = style.create_axis(_format_accuracy_label(records), range=[-4, 104])
        panels.append(Panel(arm.label, style.create_plot(seeds, create_class_axis(names), y, height=270)))
    labels = "" if records.cell.has_fixed_labels else "labels other images, and "
    caption = f"One point per seed. Each seed {labels}has its own random weights and batches."
    return Figure("Each class in each seed", caption, panels, columns=style.count_columns(len(panels)))


def create_class_axis(names: Sequence[str]) -> dict[str, Any]:
    """Return an axis with classes at 0, 1, ..., whose names are shown if they fit."""
    axis_range = [-0.6, len(names) - 0.4]
    if len(names) > MAX_NAMED_CLASSES:
        hidden = style.create_named_ticks(names) | {"showticklabels": False}
        return style.create_axis(format_count(len(names), "class"), range=axis_range, **hidden)
    ticks = style.create_named_ticks(truncate_text(name, MAX_NAME_LENGTH) for name in names)
    # With Plotly's automatic angle, the last name overflows the plot and is hidden.
    rotation = {"tickangle": -60, "ticklabeloverflow": "allow"} if max(map(len, names), default=0) > 3 else {}
    return style.create_axis("Class", range=axis_range, **ticks, **rotation)


def create_class_hover(names: Sequence[str]) -> dict[str, Any]:
    if len(names) > MAX_NAMED_CLASSES:  # read from the ticks, to keep the page small
        return {"hovertemplate": "%{x}: %{y}"}
    return {"hovertext": [style.escape_text(name) for name in names], "hovertemplate": "%{hovertext}: %{y}"}


def _format_accuracy_label(records: CellRuns) -> str:
    return f"{capitalize_first(records.cell.study.score_source)} accuracy (%)"


def _average_by_strength(strength: np.ndarray, gain: np.ndarray, group_count: int) -> np.ndarray:
    """Return mean strength and gain, shape (2, group_count), of equal groups from weak to strong."""
    group = np.arange(len(gain)) * group_count // len(gain)
    order = strength.argsort()
    return np.array([np.bincount(group, values[order]) for values in (strength, gain)]) / np.bincount(group)
