"""The sentences that open a study's report: at most three."""

from collections.abc import Iterator

from analysis.document import formatting
from analysis.document.formatting import format_count, format_list
from analysis.results.runs import CellRuns, count_worst_classes
from analysis.results.study import ArmInfo, Cell, StudyResults
from analysis.statistics import matthew_effect
from analysis.statistics.intervals import MeanEstimate
from analysis.statistics.paired_differences import compute_difference
from analysis.text.findings import describe_best_arm, describe_best_mean_rank

MAX_SUMMARIZED_CELLS = 4


def summarize_cell(records: CellRuns) -> list[str]:
    """Summarize a study without axes: the subject, the worst classes, and missing runs or the best arm."""
    cell, study = records.cell, records.cell.study
    if not (pair := _select_pair(cell)):
        return [*describe_best_arm(cell), *_summarize_missing_runs(study)]
    arm, reference_arm = pair
    means, difference = cell.compute_means(study.metric), compute_difference(cell, arm, reference_arm)
    score, reference_score = (study.get_metric_info().format_score(means[each]) for each in pair)
    comparison = (
        f"{arm.mention} scores {score} {study.score_name} against {reference_score} for "
        f"{reference_arm.mention}: {_format_difference(difference)}."
    )
    best_arm = [] if means[arm] == means[cell.rank_arms()[0]] else describe_best_arm(cell)
    return [
        comparison,
        *_summarize_worst_classes(records, arm, reference_arm),
        *[*_summarize_missing_runs(study), *best_arm][:1],
    ]


def summarize_axes(study: StudyResults) -> list[str]:
    """Summarize a study with axes: the subject in each cell, the best mean rank, and any missing runs."""
    pairs = {cell: pair for cell in study.cells if (pair := _select_pair(cell))}
    first_pair = next(iter(pairs.values()), None)
    differences = {
        cell.title: compute_difference(cell, *pair) for cell, pair in pairs.items() if pair == first_pair
    }
    comparison = [_compare_across_cells(study, *first_pair, differences)] if first_pair else []
    return [*comparison, *describe_best_mean_rank(study), *_summarize_missing_runs(study)]


def _select_pair(cell: Cell) -> tuple[ArmInfo, ArmInfo] | None:
    """Return the subject, or else the last scored arm, and the reference, baseline or first arm."""
    if not (arms := list(cell.get_scores(cell.study.metric))):
        return None
    subject = next((arm for arm in arms if arm.name == cell.study.report.get("subject")), arms[-1])
    candidates = [arm for arm in (cell.reference, cell.baseline, *arms) if arm in arms and arm is not subject]
    return (subject, candidates[0]) if candidates else None


def _format_difference(difference: MeanEstimate) -> str:
    if not difference.seed_count:
        return formatting.format_verdict(difference)
    mean = formatting.format_mean(difference, with_unit=True)
    if not difference.has_interval:
        return f"{mean} ({formatting.format_verdict(difference)})"
    conclusion = "" if difference.sign else f", so {formatting.format_verdict(difference)}"
    seeds = format_count(difference.seed_count, "paired seed")
    return f"{mean}, 95% interval {formatting.format_bounds(difference)} over {seeds}{conclusion}"


def _compare_across_cells(
    study: StudyResults, arm: ArmInfo, reference_arm: ArmInfo, differences: dict[str, MeanEstimate]
) -> str:
    if len(differences) <= MAX_SUMMARIZED_CELLS:
        details = format_list(
            f"{formatting.format_interval(difference)} at {title}"
            for title, difference in differences.items()
        )
        interval = "[95% interval]" if any(d.has_interval for d in differences.values()) else ""
        unit = formatting.join_sentences(study.get_metric_info().difference_unit, interval)
        quantity = f"Δ {study.score_name} of {arm.mention} vs. {reference_arm.mention}"
        return (
            f"{quantity}, in {unit}: {details}." if unit.removesuffix(interval) else f"{quantity}: {details}."
        )
    outcomes = [difference.outcome for difference in differences.values()]
    return (
        f"Of {len(outcomes)} cells, {arm.mention} is significantly better than {reference_arm.mention} in "
        f"{outcomes.count(1)} and significantly worse in {outcomes.count(-1)}."
    )


def _summarize_worst_classes(records: CellRuns, arm: ArmInfo, reference_arm: ArmInfo) -> Iterator[str]:
    cell = records.cell
    scores = matthew_effect.measure_by_seed(records, matthew_effect.compute_worst_class_mean)
    if not {arm, reference_arm} <= scores.keys():
        return
    baseline = cell.baseline if cell.baseline in scores else reference_arm
    differences = matthew_effect.compare_worst_classes(records, baseline)

    def describe_arm(described_arm: ArmInfo) -> str:
        text = f"{described_arm.mention} {scores[described_arm].mean():.1f}%"
        if (difference := differences.get(described_arm)) and difference.sign:
            return f"{text} (significantly {'higher' if difference.sign > 0 else 'lower'})"
        return text

    class_count = len(records.recalls[arm])
    others = format_list(describe_arm(other) for other in (reference_arm, arm) if other is not baseline)
    yield (
        f"On each run's worst {count_worst_classes(class_count)} of {class_count:,} classes, "
        f"{baseline.mention} scores {scores[baseline].mean():.1f}%, {others}."
    )


def _summarize_missing_runs(study: StudyResults) -> Iterator[str]:
    planned_count = study.plan["seeds"] * len(study.cells) * len(study.arms)
    finished_count = sum(len(runs) for cell in study.cells for runs in cell.finished.values())
    if finished_count < planned_count:
        planned = format_count(planned_count, "planned run")
        yield f"Only {finished_count:,} of {planned} finished: see the cautions."
