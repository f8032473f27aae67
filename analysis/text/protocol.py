"""The description of the experimental protocol that accompanies every table."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from analysis.document.formatting import format_count, format_list, join_sentences, truncate_text
from analysis.document.table import ReportTable
from analysis.results.metrics import DEFAULT_OBJECTIVE
from analysis.results.runs import read_class_counts
from analysis.results.study import ArmInfo, Cell
from analysis.text.anomalies import count_reachable_images

MAX_BRIEF_LENGTH = 100
"""In characters: two lines of \\footnotesize in a column of 3.3 inches."""


def add_protocol(cells: list[Cell], *tables: ReportTable | None) -> list[ReportTable]:
    """Return the `tables` that are not None, each with the protocol of `cells`."""
    protocol, brief_protocol = describe_protocol(cells), describe_brief_protocol(cells)
    bias = _describe_uncorrected_bias(cells)
    return [
        replace(
            table, protocol=protocol, brief_protocol=brief_protocol, legend=join_sentences(table.legend, bias)
        )
        for table in tables
        if table
    ]


def describe_protocol(cells: list[Cell]) -> str:
    frozen_flags = [bool(settings.get("frozen")) for settings in _list_settings(cells)]
    frozen = ", frozen" if all(frozen_flags) else ", frozen in some arms" if any(frozen_flags) else ""
    folds = f" ({description})" if (description := _describe_folds(cells)) else ""
    is_tuned = any(cell.tuning_offsets for cell in cells)
    return join_sentences(
        f"At {cells[0].title}." if len(cells) == 1 and cells[0].title else "",
        f"Data: {_list_values(cells, 'data')}. Labels per class: {_count_labels(cells)}.",
        f"Validation labels per class: {_count_validation_labels(cells)}{folds}.",
        f"Backbone: {_list_values(cells, 'backbone')}{frozen}. Steps: {_list_values(cells, 'steps')}.",
        _describe_unlabeled_set(cells),
        f"{format_count(cells[0].study.plan['seeds'], 'seed')}, {_describe_tuning(cells)}.",
        "Overall scores are those of results.csv minus a bootstrap estimate of tuning bias." * is_tuned,
        _describe_uncorrected_bias(cells),
    )


def describe_brief_protocol(cells: list[Cell]) -> str:
    """Return the label counts, and as many further facts as fit in MAX_BRIEF_LENGTH."""
    plan, validation = cells[0].study.plan, _count_validation_labels(cells)
    if validation == "0" and (folds := _describe_folds(cells)):
        text = f"{_count_labels(cells)} labels per class, {folds}"
    else:
        text = f"{_count_labels(cells)} training and {validation} validation labels per class"
    facts = [format_count(plan["seeds"], "seed"), format_count(plan["trials"], "trial")]
    facts += [_list_values(cells, "data"), _list_values(cells, "backbone")]
    for fact in [*facts, f"{_list_values(cells, 'steps')} steps"]:
        if len(extended := f"{text}; {fact}") < MAX_BRIEF_LENGTH:
            text = extended
    return truncate_text(f"{text}.", MAX_BRIEF_LENGTH)


def find_unreached_images(cell: Cell) -> dict[ArmInfo, tuple[int, int]]:
    """Return the reachable and total numbers of unlabeled images, for the arms that cannot reach them all."""
    totals = {arm: int(counts.max()) for arm, counts in cell.get_scores("unlabelled_images").items()}
    return {
        arm: (reachable, total)
        for arm, total in totals.items()
        if arm not in cell.labels_only_arms
        and (reachable := count_reachable_images(cell.settings.get(arm, {}), total)) < total
    }


def _describe_tuning(cells: list[Cell]) -> str:
    study = cells[0].study
    if not study.plan["trials"]:
        return "0 trials (no tuning)"
    text = f"{format_count(study.plan['trials'], 'tuning trial')} per arm"
    if (sampler := study.plan.get("sampler", "tpe")) != "tpe":
        text += f" by {sampler} search"
    if study.objective != DEFAULT_OBJECTIVE:
        text += f" on validation {study.get_metric_info(study.objective).label}"
    if (draw_count := study.plan.get("tuning_draws", 1)) > 1:
        text += f", each the mean over {draw_count} label draws"
    return text + (" (not all run yet)" if any(cell.unfinished_searches for cell in cells) else "")


def _describe_uncorrected_bias(cells: list[Cell]) -> str:
    study = cells[0].study
    biased = [metric for metric in study.metrics if any(cell.find_biased_arms(metric) for cell in cells)]
    if biased == study.metrics:
        return "The scored labels also tuned the settings, which inflates the scores."
    names = format_list(study.get_metric_info(metric).label for metric in biased)
    return f"The scored labels also tuned the settings, and {names} cannot be corrected." if biased else ""


def _describe_unlabeled_set(cells: list[Cell]) -> str:
    """Describe the size of the unlabeled set, excluding any labeled images in it."""
    by_seed = [sizes for cell in cells for sizes in cell.get_scores("unlabelled_images").values()]
    sizes = [size for arm_sizes in by_seed for size in arm_sizes]
    reachable = [number for cell in cells for number, _ in find_unreached_images(cell).values()]
    limit = f", of which a run's batches hold at most {_format_range(reachable)}" if reachable else ""
    return f"Unlabeled images: {_format_range(sizes)}{limit}." if sizes else ""


def _describe_folds(cells: list[Cell]) -> str:
    has_folds = any(settings.get("folds") for settings in _list_settings(cells))
    return f"{_list_values(cells, 'folds')}-fold cross-validation" if has_folds else ""


def _count_labels(cells: list[Cell]) -> str:
    return _list_class_counts(cells, "labelled") or _list_values(cells, "labels_per_class")


def _count_validation_labels(cells: list[Cell]) -> str:
    requested = _list_values(cells, "validation_per_class")
    return (_list_class_counts(cells, "validation") or requested) if "all" in requested else requested


def _list_values(cells: list[Cell], key: str) -> str:
    """List the values of a setting. Only a directory's name is shown, because tables go into papers."""
    values = [settings.get(key) for settings in _list_settings(cells)]
    names = (PurePath(str(value)).name for value in values if value is not None)
    return format_list(dict.fromkeys(names), "or") or "not recorded"


def _list_class_counts(cells: list[Cell], column: str) -> str:
    """List the range of `column` in each arm's first run, since a setting is only an upper bound."""
    ranges = (_format_range(counts) for cell in cells for counts in read_class_counts(cell, column))
    return format_list(dict.fromkeys(ranges), "or")


def _format_range(counts: Collection[float]) -> str:
    return " to ".join(dict.fromkeys(f"{bound:,.0f}" for bound in (min(counts), max(counts))))


def _list_settings(cells: list[Cell]) -> list[dict[str, Any]]:
    return [settings for cell in cells for settings in cell.settings.values()]
