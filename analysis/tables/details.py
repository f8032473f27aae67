"""Tables of differences, failures, ranks, per-class statistics and tuning results."""

import math
from functools import partial

import pandas as pd

from analysis.document import formatting
from analysis.document.formatting import format_heading
from analysis.document.table import (
    WORSE_MARK,
    ReportTable,
    TableColumn,
    TableEntry,
    create_arm_column,
    create_difference_columns,
    create_interval_entry,
    create_mean_column,
    create_number_entry,
    create_text_column,
    has_mark,
)
from analysis.results.metrics import MetricInfo
from analysis.results.runs import CellRuns, count_worst_classes
from analysis.results.study import ArmInfo, Cell
from analysis.statistics import matthew_effect
from analysis.statistics.intervals import MeanEstimate
from analysis.statistics.paired_differences import compute_component_effects, compute_differences
from analysis.statistics.search_history import SearchHistory, get_objective, list_searched_settings
from analysis.text.path_redaction import remove_directories

_MORE_SEEDS = "More seeds: for 80% power at the observed mean and standard deviation."


def create_difference_table(cell: Cell, reference_arm: ArmInfo | None, name: str) -> ReportTable | None:
    if reference_arm is None:
        return None
    differences = compute_differences(cell, reference_arm)
    columns = [create_arm_column(list(differences)), *create_difference_columns(list(differences.values()))]
    unit = cell.study.get_metric_info().difference_unit
    title = format_heading(f"Δ {cell.study.score_name} vs. {reference_arm.label}", unit)
    pairing = formatting.describe_pairing(differences.values())
    return ReportTable(name, title, columns, f"{pairing} {_MORE_SEEDS}", pairing)


def create_component_table(cell: Cell) -> ReportTable:
    effects = compute_component_effects(cell)
    columns = [
        create_text_column("Component", [effect.component for effect in effects]),
        create_arm_column([effect.arm_without for effect in effects], "Without"),
        create_arm_column([effect.arm_with for effect in effects], "With"),
        *create_difference_columns([effect.difference for effect in effects]),
    ]
    metric = cell.study.get_metric_info()
    title = format_heading(f"Δ {metric.label} from each component", metric.difference_unit)
    pairing = formatting.describe_pairing([effect.difference for effect in effects])
    tuned = ", and by what tuning chose for each" if cell.study.plan["trials"] else " alone"
    note = f"Two arms that differ by that component{tuned}. {pairing} {_MORE_SEEDS}"
    return ReportTable("components", title, columns, note, pairing)


def create_failure_table(cell: Cell) -> ReportTable:
    failures = [
        (arm, seed, run)
        for arm, runs in cell.failed.items()
        for seed, run in runs[["status", "run"]].fillna("").iterrows()
    ]
    columns = [
        create_arm_column([arm for arm, _, _ in failures]),
        TableColumn("Seed", [create_number_entry(seed, "{}") for _, seed, _ in failures]),
        create_text_column(
            "Status", [remove_directories(run["status"], cell.study) for _, _, run in failures]
        ),
        create_text_column("Run", [run["run"] for _, _, run in failures]),
    ]
    return ReportTable(
        "failures",
        "Runs that did not finish",
        columns,
        "They have no score, and are excluded from the means.",
    )


def create_rank_table(cell: Cell) -> ReportTable:
    metric, arms = cell.study.get_metric_info(), cell.rank_arms()
    scores, seconds = cell.compute_means(cell.study.metric), cell.compute_means("seconds")

    def create_rank_entries(values: dict[ArmInfo, float], direction: int, digits: int) -> list[TableEntry]:
        """Return the ranks of `values`. Values that are equal after rounding share a rank."""
        merits = direction * pd.Series([values.get(arm) for arm in arms], dtype=float).round(digits)
        return [create_number_entry(rank, "{:.0f}") for rank in merits.rank(method="min", ascending=False)]

    columns = [
        create_arm_column(arms),
        TableColumn(f"Rank by {metric.label}", create_rank_entries(scores, metric.direction, metric.digits)),
        create_mean_column(
            formatting.capitalize_first(metric.label), arms, cell.get_scores(cell.study.metric), metric
        ),
        TableColumn("Rank by time", create_rank_entries(seconds, -1, 1)),
        create_mean_column("Seconds per run", arms, cell.get_scores("seconds")),
    ]
    if cell.reference in seconds and (reference_seconds := seconds[cell.reference]) > 0:
        ratios = [
            create_number_entry(seconds.get(arm, math.nan) / reference_seconds, "{:.2f}×") for arm in arms
        ]
        columns.append(TableColumn(f"Time vs. {cell.reference.label}", ratios))
    execution_modes = [
        formatting.format_list(dict.fromkeys(cell.get_scores("execution").get(arm, []))) for arm in arms
    ]
    if len(set(execution_modes)) > 1:  # the execution mode then confounds the times
        columns.append(create_text_column("Execution", execution_modes))
    legend = f"Rank 1 is the {metric.best_word} mean, or the fastest. Mean ± standard deviation over seeds."
    note = f"{legend} Times are of final runs, which may share the machine."
    return ReportTable("ranks", "Rank by score and by time", columns, note, legend)


def create_matthew_table(records: CellRuns, slopes: dict[ArmInfo, MeanEstimate]) -> ReportTable | None:
    if not (arms := list(records.class_metrics)):
        return None
    cell, baseline = records.cell, records.cell.baseline
    measure = partial(matthew_effect.measure_by_seed, records)
    worst_classes = formatting.format_count(count_worst_classes(len(records.recalls[arms[0]])), "class")
    ratios = {arm: seeds.median() for arm, seeds in measure(matthew_effect.compute_imbalance_ratio).items()}
    columns = [
        create_arm_column(arms),
        create_mean_column(
            f"Worst {worst_classes} (%)",
            arms,
            measure(matthew_effect.compute_worst_class_mean),
            MetricInfo(),
            matthew_effect.compare_worst_classes(records, baseline),
        ),
        create_mean_column(
            "Standard deviation over classes (points)", arms, measure(matthew_effect.compute_class_deviation)
        ),
        create_mean_column(
            f"Classes under {matthew_effect.COLLAPSE_THRESHOLD:.0f}%",
            arms,
            measure(matthew_effect.count_collapsed_classes),
        ),
        TableColumn("Prediction imbalance", [create_number_entry(ratios.get(arm)) for arm in arms]),
    ]
    legend = f"Per-class {cell.study.score_source} accuracy, mean ± standard deviation over seeds."
    if baseline and has_mark(columns, WORSE_MARK):
        legend += f" {WORSE_MARK}: significantly worse than {baseline.label}."
    note = (
        f"{legend} Imbalance: ratio of the most to the least predicted class, median over seeds; "
        "∞ if one is never predicted."
    )
    if baseline and slopes:
        heading = "Slope of gain" + ("" if cell.has_fixed_labels else " [95% interval]")
        columns.append(TableColumn(heading, [create_interval_entry(slopes.get(arm)) for arm in arms]))
        note += (
            f" Slope: of a class's gain over {baseline.label} on that arm's accuracy in other seeds. "
            "Above zero, strong classes gain most: the Matthew effect. Classes near 100% have "
            "little to gain, which lowers the slope."
        )
    return ReportTable("matthew", "Distribution of per-class accuracy", columns, note, legend)


def create_choice_table(searches: dict[ArmInfo, SearchHistory]) -> ReportTable:
    def create_choice_entry(search: SearchHistory, setting: str) -> TableEntry:
        if setting not in search.chosen:
            return TableEntry()
        value = search.chosen[setting]
        numbers = {} if "choices" in search.ranges[setting] else {"": value}
        return TableEntry(
            formatting.format_setting(value) + (" †" if setting in search.find_chosen_bounds() else ""),
            numbers,
        )

    def describe_trials(search: SearchHistory) -> str:
        states = search.trials["status"].where(search.trials["status"].isin(["ok", "pruned"]), "failed")
        counts = states.replace("ok", "completed").value_counts().sort_index()
        return ", ".join(f"{trial_count} {state}" for state, trial_count in counts.items())

    def create_score_entry(validation_score: float) -> TableEntry:
        return create_number_entry(objective.direction * validation_score, f"{{:.{objective.digits}f}}")

    histories, objective = searches.values(), get_objective(searches)
    chosen = [search.trials[search.trials["chosen"]] for search in histories]
    defaults = [search.completed_scores[search.trials["trial"] == 0].max() for search in histories]
    setting_columns = [
        TableColumn(name, [create_choice_entry(search, name) for search in histories])
        for name in list_searched_settings(searches)
    ]
    columns = [
        create_arm_column(list(searches)),
        *setting_columns,
        TableColumn("Chosen trial", [create_number_entry(rows["trial"].max(), "{}") for rows in chosen]),
        TableColumn(
            "Its validation score", [create_score_entry(rows["validation_score"].max()) for rows in chosen]
        ),
        TableColumn("Default's score", list(map(create_score_entry, defaults))),
        create_text_column("Trials", list(map(describe_trials, histories))),
    ]
    legend = formatting.join_sentences(
        f"Scores are validation {objective.label}.",
        "Lower is better." * (not objective.higher_is_better),
        "†: at an end of its range." * any(search.find_chosen_bounds() for search in histories),
        "–: not searched, or not yet chosen.",
    )
    note = (
        f"{legend} Trial 0 is the shared default. The best validation score is optimistic, so its settings "
        "are run again on fresh seeds."
    )
    return ReportTable("choices", "Chosen settings", columns, note, legend)
