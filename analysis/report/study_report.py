"""The content and order of a study's report."""

from dataclasses import replace

from analysis.document.formatting import format_count
from analysis.document.page import (
    Chapter,
    Finding,
    ReportPage,
    Section,
    create_section,
    drop_empty_blocks,
)
from analysis.plots import classes, curves, scores, tuning
from analysis.report.error_analysis import ErrorAnalysis
from analysis.report.gallery import PictureGallery
from analysis.results.runs import CellRuns
from analysis.results.selected_model import find_selected_model
from analysis.results.study import StudyResults
from analysis.statistics import matthew_effect
from analysis.statistics.search_history import create_search_histories
from analysis.tables import details
from analysis.tables.scores import create_requested_table, create_score_table, create_summary_table
from analysis.text.answer import create_answer
from analysis.text.cautions import find_cell_cautions, find_score_cautions, find_study_cautions
from analysis.text.findings import create_score_findings, describe_best_arm, describe_significant_differences
from analysis.text.path_redaction import remove_directories
from analysis.text.protocol import add_protocol
from analysis.text.provenance import describe_provenance
from analysis.text.summary import MAX_SUMMARIZED_CELLS, summarize_axes, summarize_cell


def create_study_page(study: StudyResults, include_images: bool = True) -> ReportPage:
    """Return the study's report. Without `include_images`, it shows and names no image of the data."""
    model = find_selected_model(study)
    errors = ErrorAnalysis(model) if model else None
    error_sections = errors.create_sections(include_images) if errors else []
    attachments = errors.create_attachments() if errors and include_images else {}
    if not study.report.get("answer"):
        return replace(_create_research_page(study, include_images, error_sections), attachments=attachments)

    page = _create_research_page(study, include_images, [])
    answer = (
        create_answer(model, errors.audit, errors.unknown_images, bool(attachments))
        if errors
        else create_answer(None)
    )
    cautions = find_study_cautions(study) + (find_score_cautions(model.cell) if model else [])
    diagnostics = [
        replace(chapter, findings=[finding for finding in chapter.findings if finding not in cautions])
        for chapter in page.chapters
    ]
    return replace(
        page,
        answer=answer,
        summary=answer.summary,
        opening=[],
        chapters=[Chapter("", cautions, error_sections)],
        diagnostics=[Chapter("", [], create_section("", *page.opening)), *diagnostics],
        attachments=attachments,
    )


def _create_research_page(
    study: StudyResults, include_images: bool, error_sections: list[Section]
) -> ReportPage:
    """Return the report for a researcher. `error_sections` go into the cell of the saved model."""
    gallery = PictureGallery() if include_images else None
    model_cell_name = (study.manifest.get("model") or {}).get("cell")
    chapters, sorted_panels = [], []
    for cell in study.cells:
        runs = CellRuns(cell)  # one cell at a time, to bound memory
        chapters.append(_create_cell_chapter(runs, gallery, error_sections * (cell.name == model_cell_name)))
        sorted_panels.append(classes.create_sorted_panel(runs, cell.title))

    cautions = find_study_cautions(study)
    if study.axes:
        summary = summarize_axes(study)
        figure = classes.combine_sorted_panels(
            sorted_panels[:MAX_SUMMARIZED_CELLS], list(study.arms.values())
        )
        opening = drop_empty_blocks(create_summary_table(study.cells, study.metric), figure)
        chapters.insert(0, _create_summary_chapter(study, chapters))
    else:
        summary = summarize_cell(runs)
        opening = drop_empty_blocks(create_score_table(runs.cell), classes.create_sorted_figure(runs))
        findings = chapters[0].findings
        cautions += [finding for finding in findings if finding.is_warning]
        chapters[0] = replace(
            chapters[0], findings=[finding for finding in findings if not finding.is_warning]
        )
    notes = dict.fromkeys([*study.plan.get("notes", []), *study.manifest.get("data_notes", [])])
    return ReportPage(
        study.title,
        study.plan.get("description", ""),
        [Chapter("", cautions, []), *chapters],
        {name: remove_directories(text, study) for name, text in describe_provenance(study).items()},
        notes=[remove_directories(note, study) for note in notes],
        summary=summary,
        opening=opening,
        name=study.plan["name"],
    )


def _create_summary_chapter(study: StudyResults, chapters: list[Chapter]) -> Chapter:
    findings = []
    for cell, chapter in zip(study.cells, chapters, strict=True):
        caution_count = sum(finding.is_warning for finding in chapter.findings)
        pointer = f" Its section has {format_count(caution_count, 'caution')}." if caution_count else ""
        differences = describe_significant_differences(cell) if len(chapters) <= MAX_SUMMARIZED_CELLS else []
        if sentences := " ".join([*describe_best_arm(cell), *differences]):
            findings.append(Finding(f"{cell.title}: {sentences}{pointer}"))
    tables = (create_summary_table(study.cells, metric) for metric in study.metrics[1:])
    return Chapter("", findings, create_section("Summary", scores.create_summary_figure(study), *tables))


def _create_cell_chapter(
    runs: CellRuns, gallery: PictureGallery | None, error_sections: list[Section]
) -> Chapter:
    cell, report, searches = runs.cell, runs.cell.study.report, create_search_histories(runs.cell)
    has_axes = bool(cell.study.axes)  # otherwise the page opens with the cell's table and sorted classes
    gains = matthew_effect.compute_class_gains(runs)
    slopes = matthew_effect.estimate_slopes(gains, cell.has_fixed_labels)
    baseline = None if cell.baseline is cell.reference else cell.baseline
    requested = [create_requested_table(cell, *item) for item in enumerate(report.get("tables", []), 1)]
    tables = add_protocol(
        [cell],
        details.create_failure_table(cell),
        details.create_component_table(cell),
        details.create_difference_table(cell, cell.reference, "against-reference"),
        details.create_difference_table(cell, baseline, "against-baseline"),
        details.create_matthew_table(runs, slopes),
        details.create_rank_table(cell),
        details.create_choice_table(searches),
        *requested,
    )
    get_table = {table.name: table for table in tables}.get
    sections = [
        *create_section(
            "Results",
            create_score_table(cell) if has_axes else None,
            get_table("failures"),
            scores.create_score_figure(cell),
            *(get_table(table.name) for table in requested),
        ),
        *create_section(
            "Differences", *map(get_table, ["components", "against-reference", "against-baseline"])
        ),
        *create_section(
            "Matthew effect",
            get_table("matthew"),
            classes.create_sorted_figure(runs) if has_axes else None,
            classes.create_gain_figure(runs, gains),
            classes.create_baseline_figure(runs),
            classes.create_seed_figure(runs) if report.get("classes_by_seed") else None,
        ),
        *error_sections,
        *create_section("Pseudo-labels", curves.create_pseudo_label_figure(runs)),
        *create_section(
            "Training",
            curves.create_learning_figure(runs),
            *(curves.create_curve_figure(runs, request) for request in report.get("plots", [])),
        ),
        *create_section("Pictures", *(gallery.create_grids(cell) if gallery else [])),
        *create_section("Time", get_table("ranks"), scores.create_time_figure(cell)),
        *create_section(
            "Tuning",
            get_table("choices"),
            tuning.create_budget_figure(searches),
            tuning.create_slice_figure(searches),
            tuning.create_importance_figure(searches),
        ),
    ]
    findings = create_score_findings(cell, slopes) + find_cell_cautions(runs, searches)
    return Chapter(cell.title, findings, sections)
