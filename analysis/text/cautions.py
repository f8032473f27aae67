"""Cautions about missing results, weak evidence, and anomalies of runs and searches."""

import math
from collections.abc import Callable, Iterator

from analysis.document.formatting import format_count, format_list, format_setting
from analysis.document.page import Finding
from analysis.results.runs import CellRuns, RunRecord, read_class_counts, select_validation_curve
from analysis.results.study import ArmInfo, Cell, StudyResults
from analysis.statistics.paired_differences import find_unpairable_seeds
from analysis.statistics.search_history import SearchHistory
from analysis.text.anomalies import describe_unreached_images, detect_run_anomalies
from analysis.text.protocol import find_unreached_images
from analysis.text.provenance import describe_provenance_cautions


def find_study_cautions(study: StudyResults) -> list[Finding]:
    return [
        Finding(sentence, is_warning=True)
        for sentence in [
            *_describe_missing_runs(study),
            *describe_provenance_cautions(study),
            *_describe_weak_evidence(study),
        ]
    ]


def find_score_cautions(cell: Cell) -> list[Finding]:
    """Return the cell's cautions that qualify any answer drawn from its scores."""
    sentences = [*_describe_tuning_bias(cell), *_describe_unreached_images(cell)]
    return [Finding(sentence, is_warning=True) for sentence in sentences]


def find_cell_cautions(records: CellRuns, searches: dict[ArmInfo, SearchHistory]) -> list[Finding]:
    sentences = [
        *_describe_unpaired_seeds(records.cell),
        *_describe_missing_records(records),
        *_describe_anomalies(records),
        *_describe_search_problems(searches),
    ]
    return find_score_cautions(records.cell) + [Finding(sentence, is_warning=True) for sentence in sentences]


def _describe_missing_runs(study: StudyResults) -> Iterator[str]:
    cells, seeds = study.cells, study.plan["seeds"]
    if not any(cell.finished for cell in cells):
        yield "No final run has finished, so there are no scores yet."
    missing_counts = {
        arm: sum(max(0, seeds - len(cell.results.get(arm, []))) for cell in cells)
        for arm in study.arms.values()
    }
    if total := sum(missing_counts.values()):
        arms = format_list(f"{arm.mention} ({runs})" for arm, runs in missing_counts.items() if runs)
        planned = format_count(seeds * len(cells) * len(missing_counts), "planned run")
        yield f"Not run: {total:,} of {planned}, in {arms}."
    if tuning := dict.fromkeys(arm.mention for cell in cells for arm in cell.unfinished_searches):
        yield f"Tuning has not finished for {format_list(tuning)}, whose runs reflect fewer trials."
    failed = {arm: sum(len(cell.failed.get(arm, [])) for cell in cells) for arm in study.arms.values()}
    if total := sum(failed.values()):
        arms = format_list(f"{arm.mention} ({runs})" for arm, runs in failed.items() if runs)
        yield (
            f"{format_count(total, 'run')} failed or diverged, in {arms}. "
            "Means and intervals include only the finished seeds, which can bias an arm's score upward."
        )


def _describe_weak_evidence(study: StudyResults) -> Iterator[str]:
    cells = [cell for cell in study.cells if cell.finished]
    if not cells:
        return
    if all(len(runs) == 1 for cell in cells for runs in cell.finished.values()):
        yield "A single seed gives no standard deviation and no interval: any difference may be noise."
    if any(map(_has_seed_only_intervals, cells)):
        yield "All seeds share one split, so the intervals cover training noise, not sampling of the images."
    if absent := [metric for metric in study.metrics if not any(cell.get_scores(metric) for cell in cells)]:
        yield f"The study asks for {format_list(absent)}, which no run recorded."
    for role, fallback in (
        ("reference", "the first arm with a result is used instead"),
        ("baseline", "no difference from it is reported"),
    ):
        name = study.report.get(role)
        if name and (affected := [cell for cell in cells if all(arm.name != name for arm in cell.finished)]):
            location = (
                f" at {format_list(cell.name for cell in affected)}" if len(affected) < len(cells) else ""
            )
            label = study.arms[name].mention if name in study.arms else name
            yield f"The {role}, {label}, has no finished run{location}, so {fallback}."


def _has_seed_only_intervals(cell: Cell) -> bool:
    repeated = {arm: runs for arm, runs in cell.finished.items() if len(runs) > 1}
    if cell.has_fixed_labels:
        return any(cell.compute_replicates(arm, cell.study.metric).empty for arm in repeated)
    return bool(repeated) and all(runs["split"].nunique() == 1 for runs in repeated.values())


def _describe_unpaired_seeds(cell: Cell) -> Iterator[str]:
    if cell.reference is None:
        return
    reference_runs = cell.finished[cell.reference]
    if arms := [
        arm.mention for arm, runs in cell.finished.items() if find_unpairable_seeds(runs, reference_runs)
    ]:
        yield (
            f"Some seeds of {format_list(arms)} had other data or splits than {cell.reference.mention}'s. "
            "They count in the means, but not in the paired differences."
        )


def _describe_missing_records(records: CellRuns) -> Iterator[str]:
    if arms := _list_affected_arms(records, lambda run: run.class_metrics is None or run.curves.empty):
        yield f"Curves or per-class results are missing for {arms}. The plots show the runs that have them."
    study = records.cell.study
    if len(records.runs) == len(study.arms):  # otherwise the arm that logs a curve may not have run
        requested = dict.fromkeys(curve for plot in study.report.get("plots", []) for curve in plot["curves"])
        if records.curve_names and (
            unknown := [curve for curve in requested if curve not in records.curve_names]
        ):
            yield f"The study asks to plot {format_list(unknown)}, which no arm in this report logged."


def _describe_tuning_bias(cell: Cell) -> Iterator[str]:
    if arms := format_list(arm.mention for arm in cell.find_biased_arms()):
        yield (
            f"Tuning inflates the {cell.study.score_name} of {arms} by an unknown amount. The correction "
            "needs a built-in objective and metric, and every trial's predictions, which a new sweep stores."
        )


def _describe_unreached_images(cell: Cell) -> Iterator[str]:
    unreached = find_unreached_images(cell)
    for counts in dict.fromkeys(unreached.values()):
        arms = format_list(arm.mention for arm in unreached if unreached[arm] == counts)
        yield describe_unreached_images(*counts, f"a run of {arms}")


def _describe_anomalies(records: CellRuns) -> Iterator[str]:
    curve = select_validation_curve(records)
    per_class = next(iter(records.cell.settings.values()), {}).get("validation_per_class", math.inf)
    if per_class == "all":
        per_class = max(
            (counts.mean() for counts in read_class_counts(records.cell, "validation")), default=0
        )
    image_count = per_class * max(1, len(records.class_names))
    anomalies = {
        run: detect_run_anomalies(run, curve, image_count)
        for runs in records.runs.values()
        for run in runs.values()
    }
    for sentence in sorted({sentence for detected in anomalies.values() for sentence in detected}):
        affected = {run for run, detected in anomalies.items() if sentence in detected}
        yield sentence.format(_list_affected_arms(records, affected.__contains__))


def _list_affected_arms(records: CellRuns, is_affected: Callable[[RunRecord], bool]) -> str:
    return format_list(
        f"{arm.mention} ({affected} of {format_count(len(runs), 'seed')})"
        for arm, runs in records.runs.items()
        if (affected := sum(map(is_affected, runs.values())))
    )


def _describe_search_problems(searches: dict[ArmInfo, SearchHistory]) -> Iterator[str]:
    if incomplete := [
        arm.mention
        for arm, search in searches.items()
        if len(search.trials) > 2 and search.completed_scores.count() == 1
    ]:
        arms = "any arm" if len(incomplete) == len(searches) > 1 else format_list(incomplete)
        yield f"Tuning completed no more than one trial for {arms}: the others were pruned or failed."
    if extensions := [
        f"{setting} {'below' if end == 'low' else 'above'} {format_setting(bound)} for {arm.mention}"
        for arm, search in searches.items()
        for setting, (end, bound) in search.find_binding_bounds().items()
    ]:
        yield (
            f"The best trials lie at an end of the searched range. To try {format_list(extensions)}, widen "
            "the range under that arm's search, on the same scale, and repeat the sweep with more --trials."
        )
