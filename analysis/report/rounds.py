"""The comparison of rounds of labeling: did the new labels help?"""

import itertools
import math
from collections.abc import Iterator, Mapping

from analysis.document.formatting import capitalize_first, format_count, format_list, format_signed
from analysis.document.page import Chapter, Finding, ReportPage, create_section
from analysis.document.table import (
    ReportTable,
    TableColumn,
    TableEntry,
    create_number_entry,
    create_text_column,
)
from analysis.report.comparison import create_changes_table
from analysis.results.files import StudyError
from analysis.results.selected_model import find_selected_model
from analysis.results.study import StudyResults
from analysis.statistics.round_difference import ImageClassifier, Round, RoundDifference, compare_rounds

_DATA_SETTINGS = {"data", "label_files", "folds", "validation_per_class", "unlabelled"}
"""Settings that follow from the labels, and are therefore expected to differ between rounds."""


def has_different_data(studies: Mapping[str, StudyResults]) -> bool:
    """Return whether the studies' data fingerprints differ in a cell that all of them have."""
    first, *later = (study.manifest.get("data", {}) for study in studies.values())
    shared_cells = set(first).intersection(*later)
    return any(fingerprints[cell] != first[cell] for fingerprints in later for cell in shared_cells)


def create_rounds_page(
    studies: Mapping[str, StudyResults], classify_images: ImageClassifier | None = None
) -> ReportPage:
    """Compare each of `studies`, by name, with the one before it. The summary is of the last pair."""
    rounds = []
    for name, study in studies.items():
        if (model := find_selected_model(study)) is None:
            raise StudyError(
                f"Cannot compare {format_list(studies)}: their data differ, so their saved models are "
                f"compared, and {name} has none. Finish its sweep first."
            )
        rounds.append(Round(name, model))
    differences = [compare_rounds(*pair, classify_images) for pair in itertools.pairwise(rounds)]
    warnings = dict.fromkeys(text for difference in differences for text in _describe_warnings(difference))
    summary = [_format_headline(differences[-1]), _describe_scores(differences[-1])]
    changes = create_changes_table({each.name: each.model.cell for each in rounds}, "")
    sections = [
        *create_section("Classes", _create_class_table(differences[-1])),
        *create_section("Settings", changes),
    ]
    return ReportPage(
        f"Comparing {format_list(studies)}",
        " ".join(_describe_method(differences[-1])),
        [Chapter("", [Finding(text, is_warning=True) for text in warnings], sections)],
        {name: study.title for name, study in studies.items()},
        summary=summary,
        opening=[_create_rounds_table(differences)],
    )


def _format_interval(difference: RoundDifference) -> str:
    low, high = difference.mean - difference.margin, difference.mean + difference.margin
    return "" if math.isnan(difference.margin) else f"[{format_signed(low)}, {format_signed(high)}]"


def _format_headline(difference: RoundDifference) -> str:
    points, earlier, later = f"{abs(difference.mean):.1f} points", difference.earlier, difference.later
    if (new_count := later.label_count - earlier.label_count) <= 0:
        if not difference.sign:
            return f"No clear difference between {later.name} and {earlier.name}."
        verdict = "better" if difference.sign > 0 else "worse"
        return f"{later.name} is {verdict} than {earlier.name}, by {points}."
    labels = f"the {format_count(new_count, 'new label')}"
    if difference.sign:
        return (
            f"Yes: {labels} helped, by {points}." if difference.sign > 0 else f"No: {labels} cost {points}."
        )
    return f"Not clearly: {format_count(len(difference.pairs), 'image')} cannot show whether {labels} helped."


def _describe_scores(difference: RoundDifference) -> str:
    earlier_score, later_score = difference.scores
    interval = (
        f"95% interval {text}" if (text := _format_interval(difference)) else "no variation, so no interval"
    )
    return (
        f"On the {format_count(len(difference.pairs), 'labeled image')} that both rounds held out, "
        f"{difference.metric.replace('_', ' ')} is {earlier_score:.1f}% in {difference.earlier.name} and "
        f"{later_score:.1f}% in {difference.later.name}: {format_signed(difference.mean)} points "
        f"({interval})."
    )


def _describe_method(difference: RoundDifference) -> Iterator[str]:
    if not difference.has_out_of_fold_predictions:
        yield "These are the two saved models, on test images that neither trained on, nor on a copy of one."
        return
    yield "Without a shared test set, each image is scored by the cross-validation fold that held it out."
    yield (
        "This understates the gain from suggested labels, which are chosen to be unlike the labeled images "
        "that are scored here. For an unbiased answer, add newly collected, labeled images to the later "
        "round as its test set: both saved models are then scored on them."
    )


def _describe_warnings(difference: RoundDifference) -> Iterator[str]:
    earlier, later = difference.earlier, difference.later
    settings, later_settings = earlier.settings, later.settings
    shared_keys = sorted(settings.keys() & later_settings.keys() - _DATA_SETTINGS)
    if changed_keys := [key for key in shared_keys if settings[key] != later_settings[key]]:
        yield (
            f"{later.name} and {earlier.name} also differ in {format_list(changed_keys)}, so the difference "
            "is not due to the labels alone."
        )
    if difference.has_out_of_fold_predictions:
        fold_counts = [each.fold_count if each.is_cross_validated else math.inf for each in (earlier, later)]
        if fold_counts[0] != fold_counts[1]:
            weaker = earlier if fold_counts[0] < fold_counts[1] else later
            yield (
                f"The predictions of {weaker.name} come from {weaker.fold_count} folds, whose models "
                "trained on a smaller fraction of the labels. That lowers its score."
            )
    if names := [each.name for each in (earlier, later) if each.images is None]:
        yield (
            f"Images were matched by path, since {names[0]} does not record their content. Running its sweep "
            "again, on unchanged data, records it."
        )
    if difference.relabeled_count:
        yield (
            f"Excluded, since {later.name} and {earlier.name} label them differently: "
            f"{format_count(difference.relabeled_count, 'image')}."
        )
    if new_classes := sorted(set(later.class_names) - set(difference.pairs["label"])):
        yield f"No compared image is of {format_list(f'“{name}”' for name in new_classes)}."


def _create_number_column(heading: str, numbers: list[float], pattern: str = "{:.1f}") -> TableColumn:
    return TableColumn(heading, [create_number_entry(number, pattern) for number in numbers])


def _create_rounds_table(differences: list[RoundDifference]) -> ReportTable:
    intervals = [
        TableEntry(
            f"{format_signed(each.mean)} {_format_interval(each)}".strip(),
            {"mean": each.mean, "low": each.mean - each.margin, "high": each.mean + each.margin},
        )
        for each in differences
    ]
    columns = [
        create_text_column("Round", [each.later.name for each in differences]),
        create_text_column("Against", [each.earlier.name for each in differences]),
        _create_number_column("Labels before", [each.earlier.label_count for each in differences], "{}"),
        _create_number_column("Labels after", [each.later.label_count for each in differences], "{}"),
        _create_number_column("Scored images", [len(each.pairs) for each in differences], "{}"),
        _create_number_column("Before", [each.scores[0] for each in differences]),
        _create_number_column("After", [each.scores[1] for each in differences]),
        TableColumn("Difference [95% interval]", intervals),
    ]
    metric = capitalize_first(differences[-1].metric.replace("_", " "))
    note = "Paired by image, with a jackknife interval over images, or over groups and copies of images."
    return ReportTable("rounds", f"{metric} on images that both rounds held out (%)", columns, note)


def _create_class_table(difference: RoundDifference) -> ReportTable:
    by_class = difference.pairs.groupby("label")
    rows = (100 * by_class[["earlier", "later"]].mean()).clip(0, 100).assign(images=by_class.size())
    rows = rows.assign(change=rows["later"] - rows["earlier"]).sort_values("change", kind="stable")
    columns = [
        create_text_column("Class", list(rows.index)),
        _create_number_column("Scored images", list(rows["images"]), "{}"),
        _create_number_column("Before", list(rows["earlier"])),
        _create_number_column("After", list(rows["later"])),
        TableColumn(
            "Difference", [TableEntry(format_signed(change), {"": change}) for change in rows["change"]]
        ),
    ]
    title = f"Accuracy by class in {difference.earlier.name} and {difference.later.name} (%)"
    return ReportTable(
        "rounds-classes", title, columns, "With few images per class, these differences are noisy."
    )
