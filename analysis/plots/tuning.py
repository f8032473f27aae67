"""Plots of each search: its progress, its slices and parameter importance."""

from typing import Any

import numpy as np

from analysis.document import formatting
from analysis.document.page import Figure, Panel
from analysis.plots import style
from analysis.results.study import ArmInfo
from analysis.statistics.search_history import (
    MIN_RELIABLE_TRIALS,
    SearchHistory,
    get_objective,
    list_searched_settings,
)


def create_budget_figure(searches: dict[ArmInfo, SearchHistory]) -> Figure:
    direction = get_objective(searches).direction
    best = {arm: direction * search.completed_scores.cummax().ffill() for arm, search in searches.items()}
    arms = [arm for arm in best if best[arm].notna().any()]
    budgets = {
        "Trials": {arm: range(1, len(best[arm]) + 1) for arm in arms},
        "Seconds of tuning": {arm: searches[arm].trials["seconds"].fillna(0).cumsum() for arm in arms},
    }
    panels = []
    for unit, spent in budgets.items() if arms else []:
        lines = [
            style.create_line(arm, style.round_values(spent[arm]), best[arm], shape="hv") for arm in arms
        ]
        x = (
            style.create_integer_axis(unit, max(map(len, spent.values())))
            if unit == "Trials"
            else style.create_axis(unit)
        )
        panels.append(
            Panel(f"By {unit.lower()}", style.create_plot(lines, x, _create_objective_axis(searches)))
        )
    caption = "The best completed trial so far. A line that still improves at its end suggests more trials."
    return Figure("Best score against budget", caption, panels, arms)


def create_slice_figure(searches: dict[ArmInfo, SearchHistory]) -> Figure:
    panels = [
        panel
        for setting in list_searched_settings(searches)
        if (panel := _create_slice_panel(searches, setting))
    ]
    caption = (
        "One point per trial; the other settings vary too. Large with a black edge: the chosen trial. "
        "Hollow: pruned, at its score when stopped."
    )
    return Figure(
        "Score against each setting", caption, panels, list(searches), style.count_columns(len(panels))
    )


def create_importance_figure(searches: dict[ArmInfo, SearchHistory]) -> Figure:
    importances = {
        arm: fractions for arm, search in searches.items() if (fractions := search.compute_importances())
    }
    settings = [
        s
        for s in list_searched_settings(searches)
        if any(s in fractions for fractions in importances.values())
    ]
    trials = {arm: len(searches[arm].trials) for arm in importances}
    rows = [
        arm.label + (f" ({trials[arm]} trials: unreliable)" if trials[arm] < MIN_RELIABLE_TRIALS else "")
        for arm in importances
    ]
    percents = [
        [100 * fractions.get(setting, np.nan) for setting in settings] for fractions in importances.values()
    ]
    heatmap = {
        "type": "heatmap",
        "z": [style.round_values(row) for row in percents],
        "text": [["" if np.isnan(percent) else f"{percent:.0f}%" for percent in row] for row in percents],
        "texttemplate": "%{text}",
        "zmin": 0,
        "zmax": 100,
        "colorscale": [[0, "#f1f4f7"], [1, "#27445c"]],
        "showscale": False,
        "hoverinfo": "skip",
        "xgap": 3,
        "ygap": 3,
    }
    x = style.create_named_ticks(settings) | {"side": "top", "showline": False, "fixedrange": True}
    plot = style.create_row_plot([heatmap], x, rows, margin={"t": 36, "b": 8})
    caption = (
        "Optuna's PED-ANOVA: how much each setting distinguishes an arm's best quarter of trials. "
        f"Unreliable below {MIN_RELIABLE_TRIALS} trials."
    )
    is_unreliable = all(trial_count < MIN_RELIABLE_TRIALS for trial_count in trials.values())
    title = "Parameter importance" + (
        f" (unreliable: under {MIN_RELIABLE_TRIALS} trials)" if is_unreliable else ""
    )
    return Figure(title, caption, [Panel("", plot)] if rows else [], columns=1)


def _create_slice_panel(searches: dict[ArmInfo, SearchHistory], setting: str) -> Panel | None:
    searches = {arm: search for arm, search in searches.items() if setting in search.values}
    ranges = [search.ranges[setting] for search in searches.values()]
    tried = [value for search in searches.values() for value in search.values[setting] if value is not None]
    choices = []
    if all("choices" in search_range for search_range in ranges) or any(
        isinstance(value, str | bool) for value in tried
    ):
        choices = list(
            dict.fromkeys([*(c for search_range in ranges for c in search_range.get("choices", [])), *tried])
        )
        x = style.create_named_ticks(map(formatting.format_setting, choices)) | {
            "range": [-0.5, len(choices) - 0.5]
        }
    # Within a factor of five, a log axis may have a single tick.
    elif (
        all(search_range.get("log") for search_range in ranges) and tried and 0 < 5 * min(tried) < max(tried)
    ):
        x = {"type": "log", "dtick": "D2" if max(tried) < 300 * min(tried) else 1, "tickformat": "~g"}
        x |= {"minorloglabels": "complete"}
    else:
        x = {}

    traces = []
    for index, (arm, search) in enumerate(searches.items()):
        trials = search.trials.assign(tried=search.values[setting]).dropna(
            subset=["tried", "validation_score"]
        )
        if trials.empty:
            continue
        # Offset within a choice, so that arms do not overlap.
        offset = 0.5 * ((index + 0.5) / len(searches) - 0.5)
        positions = (
            [choices.index(value) + offset for value in trials["tried"]] if choices else trials["tried"]
        )
        marker = style.create_marker(arm)
        symbols = [marker["symbol"] + ("" if status == "ok" else "-open") for status in trials["status"]]
        marker |= {
            "symbol": symbols,
            "size": [12 if chosen else 7 for chosen in trials["chosen"]],
            "opacity": 0.85,
        }
        has_edge = trials["chosen"] | (trials["status"] != "ok")
        marker["line"] = {"color": style.TEXT_COLOR, "width": [1.5 if edged else 0 for edged in has_edge]}
        traces.append(
            style.create_trace(
                arm,
                x=style.round_values(positions),
                y=style.round_values(search.objective.direction * trials["validation_score"]),
                customdata=trials["trial"].tolist(),
                mode="markers",
                marker=marker,
                hovertemplate="trial %{customdata}: %{y}" + ("" if choices else " at %{x}"),
            )
        )
    return Panel(setting, style.create_plot(traces, x, _create_objective_axis(searches))) if traces else None


def _create_objective_axis(searches: dict[ArmInfo, SearchHistory]) -> dict[str, Any]:
    objective = get_objective(searches)
    return style.create_axis(formatting.format_heading(f"validation {objective.label}", objective.unit))
