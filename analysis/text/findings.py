"""Sentences that state the significant and inconclusive differences between arms."""

from collections.abc import Iterator

import numpy as np

from analysis.document import formatting
from analysis.document.formatting import format_count, format_list
from analysis.document.page import Finding
from analysis.results.study import ArmInfo, Cell, StudyResults
from analysis.statistics.intervals import MAX_SEEDS, MeanEstimate
from analysis.statistics.paired_differences import (
    compute_component_effects,
    compute_difference,
    compute_differences,
    compute_mean_ranks,
)


def create_score_findings(cell: Cell, slopes: dict[ArmInfo, MeanEstimate]) -> list[Finding]:
    sentences = [
        *describe_best_arm(cell),
        *describe_significant_differences(cell),
        *_describe_inconclusive_differences(cell),
        *_describe_baseline_differences(cell),
        *_describe_components(cell),
        *_describe_seed_noise(cell),
        *_describe_matthew_effect(slopes),
    ]
    return list(map(Finding, sentences))


def describe_best_mean_rank(study: StudyResults) -> Iterator[str]:
    if ranks := compute_mean_ranks(study.cells, study.metric):
        best = min(ranks.values())
        best_arms = format_list(arm.mention for arm, rank in ranks.items() if rank == best)
        yield f"Best mean rank across the axes: {best_arms}, at {best:.1f} among {len(ranks)} arms."


def describe_best_arm(cell: Cell) -> Iterator[str]:
    metric, name, ranked = cell.study.get_metric_info(), cell.study.score_name, cell.rank_arms()
    scores = {arm: metric.format_score(mean) for arm, mean in cell.compute_means(cell.study.metric).items()}
    if len(ranked) == 1:
        yield f"{ranked[0].mention} is the only arm with a result: {scores[ranked[0]]} mean {name}."
    elif ranked:
        first, second = ranked[:2]
        difference = compute_difference(cell, first, second)
        relation = f"{'' if difference.outcome > 0 else 'not '}significantly better than"
        yield (
            f"{first.mention} has the {metric.best_word} mean {name}, {scores[first]}, "
            f"{relation if difference.has_interval else 'followed by'} {second.mention} at {scores[second]}."
        )


def _compare_with_reference(cell: Cell) -> dict[ArmInfo, MeanEstimate]:
    """Return the differences from the reference, except the baseline's, which has its own sentence."""
    return {
        arm: d for arm, d in compute_differences(cell, cell.reference).items() if arm is not cell.baseline
    }


def describe_significant_differences(cell: Cell) -> Iterator[str]:
    if cell.reference is None:
        return
    differences = _compare_with_reference(cell)
    unit = cell.study.get_metric_info().difference_unit
    reference = cell.reference.mention + (f", in {unit}" if unit else "")
    for outcome, word in ((1, "better"), (-1, "worse")):
        if significant := {arm.mention: d for arm, d in differences.items() if d.outcome == outcome}:
            yield f"Significantly {word} than {reference}: {_list_differences(significant)}."


def _describe_inconclusive_differences(cell: Cell) -> Iterator[str]:
    inconclusive = {arm.mention: d for arm, d in _compare_with_reference(cell).items() if d.is_inconclusive}
    if cell.reference and inconclusive:
        sentence = f"No clear difference from {cell.reference.mention}: {_list_differences(inconclusive)}."
        needed = {label: seeds for label, d in inconclusive.items() if (seeds := d.count_additional_seeds())}
        if needed:
            nearest = min(needed, key=needed.__getitem__)
            more_seeds = format_count(needed[nearest], "more seed")
            yield f"{sentence} About {more_seeds} needed for significance in {nearest}."
        elif all(difference.needs_images for difference in inconclusive.values()):
            yield f"{sentence} Significance needs more images to score on, not more seeds."
        else:
            yield f"{sentence} Even {MAX_SEEDS:,} seeds are unlikely to give significance."


def _describe_baseline_differences(cell: Cell) -> Iterator[str]:
    if cell.baseline is None or cell.baseline is cell.reference:
        return
    differences = compute_differences(cell, cell.baseline)
    metric = cell.study.get_metric_info()
    if better := {arm.mention: abs(d.mean) for arm, d in differences.items() if d.outcome > 0}:
        smallest, largest = (metric.format_magnitude(select(better.values())) for select in (min, max))
        gains = largest if smallest == largest else f"{smallest.split()[0]} to {largest}"
        names = f" ({format_list(better)})" if len(better) < len(differences) else ""
        yield (
            f"Significantly better than {cell.baseline.mention}: {len(better)} of "
            f"{format_count(len(differences), 'other arm')}, by {gains}{names}."
        )
    elif any(difference.has_interval for difference in differences.values()):
        yield f"No arm is significantly better than {cell.baseline.mention}."
    if worse := {arm.mention: d for arm, d in differences.items() if metric.direction * d.mean < 0}:
        yield f"Worse than {cell.baseline.mention} on average: {_list_differences(worse)}."


def _describe_components(cell: Cell) -> Iterator[str]:
    effects = [effect for effect in compute_component_effects(cell) if effect.difference.has_interval]
    for outcome, verb in ((1, "help"), (-1, "hurt")):
        matching = [effect for effect in effects if effect.difference.outcome == outcome]
        significant = {
            f"“{effect.component}” added to {effect.arm_without.mention}": effect.difference
            for effect in matching
        }
        if significant:
            yield f"Components that significantly {verb}: {_list_differences(significant)}."
    conclusive = {effect.component for effect in effects if effect.difference.sign}
    if inconclusive := dict.fromkeys(
        effect.component for effect in effects if effect.component not in conclusive
    ):
        yield f"Components whose effect is within noise: {format_list(f'“{name}”' for name in inconclusive)}."


def _describe_seed_noise(cell: Cell) -> Iterator[str]:
    scores = cell.get_scores(cell.study.metric).values()
    if not (deviations := [seeds.std() for seeds in scores if len(seeds) > 1]):
        return
    noise = np.median(deviations)
    gaps = np.diff(sorted(seeds.mean() for seeds in scores))
    if noise > 0 and (within := (gaps <= noise).sum()):
        which = "the gaps" if within == len(gaps) else f"{within} of the {len(gaps)} gaps"
        yield (
            f"Seed noise is as large as {which} between adjacent ranks: the median standard "
            f"deviation over seeds is {cell.study.get_metric_info().format_magnitude(noise)}. "
            "Use the paired intervals, not the order."
        )


def _describe_matthew_effect(slopes: dict[ArmInfo, MeanEstimate]) -> Iterator[str]:
    if positive := [arm.mention for arm, slope in slopes.items() if slope.sign > 0]:
        arms = format_list(positive)
        yield f"The Matthew effect shows in {arms}: classes with high baseline accuracy gain the most."
    if negative := [arm.mention for arm, slope in slopes.items() if slope.sign < 0]:
        arms = "every arm" if len(negative) == len(slopes) > 1 else format_list(negative)
        yield f"Classes with low baseline accuracy gain the most in {arms}."


def _list_differences(differences: dict[str, MeanEstimate]) -> str:
    largest_first = sorted(differences, key=lambda label: -abs(differences[label].mean))
    return format_list(f"{label} ({formatting.format_mean(differences[label])})" for label in largest_first)
