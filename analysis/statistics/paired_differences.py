"""Paired differences and mean ranks of arms."""

from dataclasses import dataclass, replace

import pandas as pd

from analysis.resampling.jackknife import compute_standard_error
from analysis.results.study import ArmInfo, Cell
from analysis.statistics.intervals import MeanEstimate, estimate_mean


@dataclass(frozen=True)
class ComponentEffect:
    """The effect of one component, from two arms whose ticks differ by it alone."""

    component: str
    arm_without: ArmInfo
    arm_with: ArmInfo
    difference: MeanEstimate


def find_unpairable_seeds(runs: pd.DataFrame, reference_runs: pd.DataFrame) -> list[int]:
    """Return the seeds that both tables contain with different data or splits."""
    splits = reference_runs["split"].to_dict()
    return [seed for seed, split in runs["split"].items() if seed in splits and splits[seed] != split]


def compute_paired_difference(
    runs: pd.DataFrame, reference_runs: pd.DataFrame, metric: str, comparison_count: int
) -> MeanEstimate:
    differences = (runs[metric] - reference_runs[metric]).drop(find_unpairable_seeds(runs, reference_runs))
    return estimate_mean(differences.dropna(), comparison_count)


def compare_arms(
    compared: tuple[Cell, ArmInfo], reference: tuple[Cell, ArmInfo], metric: str, comparison_count: int
) -> MeanEstimate:
    """Return `compared` minus `reference`. With fixed labels, the interval includes image sampling error."""
    runs, reference_runs = (cell.finished[arm] for cell, arm in (compared, reference))
    difference = compute_paired_difference(runs, reference_runs, metric, comparison_count)
    difference = replace(difference, metric=compared[0].study.get_metric_info(metric))
    replicates, reference_replicates = (
        cell.compute_replicates(arm, metric) for cell, arm in (compared, reference)
    )
    if replicates.empty or reference_replicates.empty:
        return difference
    by_seed = (replicates - reference_replicates).drop(
        columns=find_unpairable_seeds(runs, reference_runs), errors="ignore"
    )
    if (by_block := by_seed.mean(axis="columns").dropna().to_numpy()).size == 0:
        return difference
    return replace(difference, image_error=compute_standard_error(by_block), block_count=len(by_block))


def count_comparisons(cell: Cell) -> int:
    """Return the Bonferroni count of every interval in `cell`: the size of its largest family of pairs.

    With one count, a pair of arms has the same interval in every table and sentence.
    """
    arm_count = len(cell.get_scores(cell.study.metric))
    counts = [1, arm_count - 1, len(_list_component_pairs(cell))]
    if cell.selects_on_scored_folds and cell.study.report.get("answer"):
        # The answer's pair is selected on the scored folds, so every pair that it could be counts.
        counts.append(len(cell.labels_only_arms) * (arm_count - len(cell.labels_only_arms)))
    return max(counts)


def compute_difference(cell: Cell, arm: ArmInfo, reference_arm: ArmInfo) -> MeanEstimate:
    """Return `arm` minus `reference_arm` on the study's first metric."""
    return compare_arms((cell, arm), (cell, reference_arm), cell.study.metric, count_comparisons(cell))


def compute_differences(
    cell: Cell, reference_arm: ArmInfo | None, metric: str | None = None
) -> dict[ArmInfo, MeanEstimate]:
    """Return every other arm minus `reference_arm`, on `metric` or else the study's first."""
    metric = metric or cell.study.metric
    scored, comparison_count = cell.get_scores(metric), count_comparisons(cell)
    if reference_arm is None or reference_arm not in scored:
        return {}
    return {
        arm: compare_arms((cell, arm), (cell, reference_arm), metric, comparison_count)
        for arm in scored
        if arm is not reference_arm
    }


def compute_component_effects(cell: Cell) -> list[ComponentEffect]:
    return [
        ComponentEffect(component, arm_without, arm_with, compute_difference(cell, arm_with, arm_without))
        for component, arm_without, arm_with in _list_component_pairs(cell)
    ]


def _list_component_pairs(cell: Cell) -> list[tuple[str, ArmInfo, ArmInfo]]:
    """Return each component with the arm that lacks it and the arm that adds it."""
    study = cell.study
    # Arms are listed from simple to complex, with the baseline first. Where several have the same ticks,
    # the last without a component and the first with it are the closest pair.
    arms = sorted(study.arms.values(), key=lambda arm: arm.name != study.report.get("baseline"))
    last, first = ({arm.ticks: arm for arm in order} for order in (arms, arms[::-1]))
    scored = cell.get_scores(study.metric)
    return [
        (component, arm_without, arm_with)
        for component in study.report.get("ticks", [])
        for ticks, arm_without in last.items()
        for arm_with in scored
        if arm_without in scored and component not in ticks and arm_with is first.get(ticks | {component})
    ]


def compute_mean_ranks(cells: list[Cell], metric: str) -> dict[ArmInfo, float]:
    """Return mean ranks over the cells that have every scored arm; empty with under 2 cells or arms."""
    means = pd.DataFrame([cell.compute_means(metric) for cell in cells]).dropna()
    ranks = means.rank(axis="columns", ascending=not cells[0].study.get_metric_info(metric).higher_is_better)
    return ranks.mean().to_dict() if min(means.shape) > 1 else {}
