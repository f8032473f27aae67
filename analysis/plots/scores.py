"""Plots of scores, paired differences and training time."""

from dataclasses import replace

import numpy as np

from analysis.document import formatting
from analysis.document.page import Figure, Panel
from analysis.plots import style
from analysis.results.study import ArmInfo, Cell, StudyResults
from analysis.statistics.intervals import MeanEstimate, estimate_mean
from analysis.statistics.paired_differences import compute_differences


def create_score_figure(cell: Cell) -> Figure:
    scores, ranked = cell.get_scores(cell.study.metric), cell.rank_arms()
    metric = cell.study.get_metric_info()
    traces = []
    for row, arm in enumerate(ranked):
        seeds = scores[arm]
        traces += [
            style.create_trace(
                arm,
                x=style.round_values(seeds),
                y=[row] * len(seeds),
                customdata=seeds.index.tolist(),
                mode="markers",
                marker=style.create_marker(arm, 8) | {"opacity": 0.55},
                hovertemplate="seed %{customdata}: %{x}",
            ),
            style.create_trace(
                arm,
                x=style.round_values([seeds.mean()]),
                y=[row],
                mode="markers",
                marker={"symbol": "line-ns", "size": 14, "line": {"width": 2.5, "color": style.TEXT_COLOR}},
                hovertemplate="mean %{x}",
            ),
        ]
    panels = []
    if ranked:
        plot = style.create_row_plot(
            traces, style.create_axis(_format_score_label(cell.study)), [arm.label for arm in ranked]
        )
        panels.append(Panel("Every seed, and the mean", plot))
    if cell.reference and (differences := compute_differences(cell, cell.reference)):
        zero = replace(estimate_mean([0]), metric=metric)
        rows = [(arm.label, arm, differences.get(arm, zero)) for arm in ranked]
        panels.append(create_difference_panel(f"Δ {metric.label} vs. {cell.reference.label}", rows))
    caption = "Best mean first. An interval that crosses zero means no clear difference."
    return Figure(f"Arms by {cell.study.score_source} score", caption, panels)


def create_difference_panel(title: str, rows: list[tuple[str, ArmInfo, MeanEstimate]]) -> Panel:
    traces = [
        style.create_trace(
            arm,
            x=style.round_values([difference.mean]),
            y=[row],
            mode="markers",
            marker=style.create_marker(arm),
            error_x=_create_error_bars(arm, [difference.margin], 2),
            hovertemplate=formatting.format_interval(difference),
        )
        for row, (_, arm, difference) in enumerate(rows)
    ]
    unit = next((difference.metric.difference_unit for _, _, difference in rows), "") or "difference"
    x = style.create_axis(f"{formatting.capitalize_first(unit)}, with 95% interval")
    return Panel(
        title,
        style.create_row_plot(
            traces, x, [label for label, _, _ in rows], shapes=[style.create_reference_line("x", 0)]
        ),
    )


def create_time_figure(cell: Cell) -> Figure:
    seconds, scores = cell.compute_means("seconds"), cell.get_scores(cell.study.metric)
    panels = []
    if cell.reference in seconds and (reference_seconds := seconds[cell.reference]) > 0:
        ranked = sorted(seconds, key=seconds.__getitem__)
        bars = [
            style.create_trace(
                arm,
                type="bar",
                orientation="h",
                x=style.round_values([seconds[arm] / reference_seconds]),
                y=[row],
                width=0.6,
                marker={"color": style.get_color(arm)},
                hovertemplate=f"%{{x:.2f}}×, {formatting.format_duration(seconds[arm])}",
            )
            for row, arm in enumerate(ranked)
        ]
        x = style.create_axis("Relative time")
        plot = style.create_row_plot(
            bars, x, [arm.label for arm in ranked], shapes=[style.create_reference_line("x", 1)]
        )
        plot["layout"]["height"] = max(plot["layout"]["height"], style.HEIGHT)
        panels.append(Panel(f"Time per run, as a multiple of {cell.reference.label}'s", plot))
        points = [
            style.create_trace(
                arm,
                x=style.round_values([seconds[arm]]),
                y=style.round_values([by_seed.mean()]),
                mode="markers",
                marker=style.create_marker(arm, 11),
                error_y=_create_error_bars(arm, [by_seed.std()], 1),
                hovertemplate="%{y} in %{x} s",
            )
            for arm, by_seed in scores.items()
            if arm in seconds
        ]
        if points:
            x, y = (
                style.create_axis("Seconds per run", rangemode="tozero"),
                style.create_axis(_format_score_label(cell.study)),
            )
            panels.append(
                Panel("Score vs. time", style.create_plot(points, x, y, height=plot["layout"]["height"]))
            )
    direction = "Up" if cell.study.get_metric_info().higher_is_better else "Down"
    caption = f"Means over seeds; a vertical bar is one standard deviation. {direction} and left is better."
    return Figure("Training time", caption, panels, list(seconds))


def create_summary_figure(study: StudyResults) -> Figure:
    means = [cell.compute_means(study.metric) for cell in study.cells]
    deviations = [{arm: s.std() for arm, s in cell.get_scores(study.metric).items()} for cell in study.cells]
    arms = [arm for arm in study.arms.values() if any(arm in by_arm for by_arm in means)]
    # Arms are offset within each cell. Lines would imply an order that the cells need not have.
    offsets = (np.arange(len(arms)) - (len(arms) - 1) / 2) * min(0.08, 0.7 / max(1, len(arms)))
    traces = [
        style.create_trace(
            arm,
            x=style.round_values(np.arange(len(means)) + offset),
            y=style.round_values(by_arm.get(arm, np.nan) for by_arm in means),
            mode="markers",
            marker=style.create_marker(arm, 10 if len(arms) <= 12 else 7),
            error_y=_create_error_bars(arm, [by_arm.get(arm, np.nan) for by_arm in deviations], 1),
            hovertemplate="%{y}",
        )
        for arm, offset in zip(arms, offsets, strict=True)
    ]
    ticks = style.create_named_ticks(" / ".join(cell.values.values()) for cell in study.cells)
    x = style.create_axis(" / ".join(study.axes), range=[-0.5, len(means) - 0.5], **ticks)
    borders = [style.create_reference_line("x", i - 0.5, opacity=0.2) for i in range(1, len(means))]
    plot = style.create_plot(
        traces, x, style.create_axis(_format_score_label(study)), height=380, shapes=borders
    )
    caption = "Means over seeds; a vertical bar is one standard deviation."
    return Figure("Arms across the axes", caption, [Panel("", plot)] if arms else [], arms, 1)


def _format_score_label(study: StudyResults) -> str:
    return formatting.format_heading(study.score_name, study.get_metric_info().unit)


def _create_error_bars(arm: ArmInfo, sizes: list[float], thickness: int) -> dict[str, object]:
    return {
        "array": style.round_values(sizes),
        "color": style.get_color(arm),
        "thickness": thickness,
        "width": 0,
    }
