"""The answer for a user who needs a model: the gain from unlabeled images, weak classes and next steps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from analysis.document import formatting
from analysis.document.formatting import format_count, format_list, format_mean
from analysis.document.page import Answer, NextStep
from analysis.results.selected_model import SelectedModel, estimate_selected_score, select_best_arm
from analysis.statistics.intervals import MeanEstimate
from analysis.statistics.label_audit import LabelAudit
from analysis.statistics.paired_differences import compute_difference
from analysis.statistics.unknown_images import UnknownImages

AUDIT_PAGE_NAME, AUDIT_CSV_NAME = "label_audit.html", "label_audit.csv"
SAVED_AUDIT_NAME = "{name}-corrections.csv"
"""What the audit's page saves. The study's name keeps the files of different rounds apart."""
_SUGGESTIONS_NAME = "{name}-suggestions.csv"
MAX_NAMED_CLASSES = 3
MIN_RELIABLE_IMAGES = 10
MIN_NOTABLE_LEAD = 1.0
"""In points."""


def create_answer(
    model: SelectedModel | None,
    audit: LabelAudit | None = None,
    unknown_images: UnknownImages | None = None,
    has_audit_page: bool = False,
) -> Answer:
    if model is None:
        return Answer(["No answer yet: the study has not chosen a model.", "Run the same sweep to resume."])
    headline, reason, *advice = _summarize_unlabeled_gain(model)
    score, *score_details = _describe_score(model)
    paragraphs = [
        [*score_details, *advice, *_describe_saved_model(model)],
        [
            *_describe_weakest_classes(model),
            *_describe_audit(audit),
            *_describe_unknown_images(unknown_images),
        ],
    ]
    return Answer(
        [headline, reason, score],
        list(filter(None, map(" ".join, paragraphs))),
        list(_list_next_steps(model, has_audit_page)),
        model.cell.study.directory.resolve().name,
    )


def _summarize_unlabeled_gain(model: SelectedModel) -> Iterator[str]:
    """Yield a headline, its reason, and any advice. Both compared arms are selected on validation."""
    cell, metric = model.cell, model.cell.study.get_metric_info()
    scores = cell.compute_means(cell.study.metric)
    labels_only = [arm for arm in scores if arm in cell.labels_only_arms]
    semi_supervised = [arm for arm in scores if arm not in labels_only]
    if not _has_unlabeled_images(model):
        yield "There were no unlabeled images, so none could help."
        yield "Put some in an unlabeled/ directory beside train/, or list them in a CSV file with no label."
        return
    if not labels_only or not semi_supervised or model.arm not in scores:
        yield "This study cannot say whether the unlabeled images helped."
        yield "That needs a finished arm that uses them, and one that does not."
        return
    arm_without, arm_with = (
        model.arm if model.arm in arms else select_best_arm(cell, arms)
        for arms in (labels_only, semi_supervised)
    )
    gain = corrected_gain = compute_difference(cell, arm_with, arm_without)
    bounds = f"95% interval {formatting.format_bounds(gain)}"
    uncertainty = bounds if gain.has_interval else formatting.format_verdict(gain)
    reason = (
        f"With unlabeled images, {arm_with.mention} averages {metric.format_score(scores[arm_with])}; "
        f"without them, {arm_without.mention} averages {metric.format_score(scores[arm_without])}: "
        f"{format_mean(gain, with_unit=True)} ({uncertainty})"
    )
    score_without = estimate_selected_score(cell, labels_only, arm_without)
    score_with = estimate_selected_score(cell, semi_supervised, arm_with)
    if cell.selects_on_scored_folds and score_with is not None and score_without is not None:
        # The interval holds for every pair at once, so only the point estimate needs correcting.
        mean = score_with - score_without
        corrected_gain = replace(gain, mean=np.clip(mean, gain.low, gain.high) if gain.has_interval else mean)
    if format_mean(corrected_gain) != format_mean(gain):
        reason += (
            f", or {format_mean(corrected_gain)} once corrected for selecting the best arms on these labels"
        )

    yield _format_headline(corrected_gain, gain.outcome, is_used=model.arm is arm_with)
    yield f"{reason}."
    if gain.is_inconclusive and gain.needs_images:
        yield "Significance needs more labeled images to score on, not more seeds."
    elif gain.is_inconclusive and (seed_count := gain.count_additional_seeds()):
        yield f"About {format_count(seed_count, 'more seed')} needed for significance."


def _format_headline(gain: MeanEstimate, outcome: int, is_used: bool) -> str:
    magnitude = gain.metric.format_magnitude(gain.mean)
    if not is_used:
        if outcome > 0:
            return (
                f"Mixed: validation chose a labels-only model, yet the unlabeled images gained {magnitude}."
            )
        return "No: validation chose a labels-only model."
    if outcome > 0:
        return f"Yes: the unlabeled images helped, by {magnitude}."
    if outcome < 0:
        return f"No: the unlabeled images cost {magnitude}."
    if magnitude == gain.metric.format_magnitude(0):
        return "No: the unlabeled images made no difference to the score."
    verb = "gained" if gain.metric.direction * gain.mean > 0 else "cost"
    return f"Not clearly: the unlabeled images {verb} {magnitude}, which is not significant."


def _describe_score(model: SelectedModel) -> Iterator[str]:
    """Yield the selected arm with its score, then details of that score."""
    cell, study = model.cell, model.cell.study
    scores, metric = cell.compute_means(study.metric), study.get_metric_info()
    selection = f"Validation chose {model.arm.mention}{f' at {cell.title}' if cell.title else ''}"
    if model.expected_score is None:
        yield f"{selection}; the study lacks the predictions to score that choice without bias."
        return
    image_count = model.confusions["images"].sum()
    images = f" on {format_count(image_count, 'image')}" if image_count else ""
    if not cell.selects_on_scored_folds:
        method = f"the mean of {format_count(len(cell.finished[model.arm]), 'seed')}"
    elif cell.find_biased_arms():
        method = "corrected for the choice of arm but inflated by tuning"
    else:
        method = "corrected for selection bias"
    score = metric.format_score(model.expected_score)
    yield f"{selection}, whose {study.score_name}{images} is {score}, {method}."
    if study.metric == "balanced_accuracy":
        yield "Balanced accuracy is the mean of the per-class accuracies."
    if cell.selects_on_scored_folds:
        yield (
            "There was no test set, so the choices were repeated on bootstrap samples of the labeled "
            "images, and scored on the images that each sample left out."
        )
    top_arm = cell.rank_arms()[0]
    if metric.unit == "%" and abs(scores[top_arm] - scores.get(model.arm, np.nan)) >= MIN_NOTABLE_LEAD:
        score = metric.format_score(scores[top_arm])
        yield f"{top_arm.mention} scored {score}, but choosing by these scores would inflate them."


def _describe_saved_model(model: SelectedModel) -> Iterator[str]:
    study = model.cell.study
    refit = ", retrained on all training and validation labels" if model.is_refitted else ""
    yield f"The model is in the study directory's model/{refit}."
    if model.test_score is not None:
        yield f"Its own {study.score_name} is {study.get_metric_info().format_score(model.test_score)}."


def _describe_weakest_classes(model: SelectedModel) -> Iterator[str]:
    if model.confusions.empty:
        return
    weakest = model.class_outcomes[model.class_outcomes["wrong"] > 0][:MAX_NAMED_CLASSES]
    if weakest.empty:
        yield "No scored image was misclassified."
        return
    descriptions = [_describe_class(model, row.Index, row.images, row.wrong) for row in weakest.itertuples()]
    yield f"The weakest {'classes are' if len(weakest) > 1 else 'class is'} {format_list(descriptions)}."
    if weakest["images"].min() < MIN_RELIABLE_IMAGES:
        yield "With so few images per class, that order is uncertain."


def _describe_class(model: SelectedModel, class_index: int, image_count: int, error_count: int) -> str:
    confusions = model.list_confusions(class_index)
    names = [f"“{name}”" for name, frequency in confusions if frequency == confusions[0][1]]
    mistake = f"{'mostly ' if len(names) < len(confusions) else ''}predicted as {format_list(names, 'or', 3)}"
    correct = f"{image_count - error_count} of {image_count} correct"
    return f"“{model.get_class_name(class_index)}” ({correct}, {mistake})"


def _describe_audit(audit: LabelAudit | None) -> Iterator[str]:
    if audit:
        labels = format_count(audit.audited_count, "audited label")
        suspect_count = f"{len(audit.suspects):,}" if len(audit.suspects) else "none"
        yield f"Held-out predictions contradict {suspect_count} of {labels}."


def _describe_unknown_images(images: UnknownImages | None) -> Iterator[str]:
    if not images:
        return
    flagged_count, rate = len(images.flagged), images.false_alarm_rate
    expectation = f"; false alarms alone would give about {rate:.0f}%" if rate is not None else ""
    yield (
        f"Of {format_count(images.scored_count, 'unlabeled image')}, {flagged_count:,} "
        f"({flagged_count / images.scored_count:.0%}) {'fits' if flagged_count == 1 else 'fit'} "
        f"no class{expectation}."
    )


def _list_next_steps(model: SelectedModel, has_audit_page: bool) -> Iterator[NextStep]:
    yield NextStep(
        "Classify a directory of IMAGES with the model:", "semisweep predict {study} IMAGES --out FILE.csv"
    )
    if not model.cell.has_fixed_labels:
        return
    label_files = []
    if _has_unlabeled_images(model):
        label_files.append(_SUGGESTIONS_NAME)
        yield NextStep(
            "Label the most useful images on the page that this command writes, and save them:",
            f"semisweep suggest {{study}} --count 20 --out {_SUGGESTIONS_NAME}",
        )
    if has_audit_page:
        label_files.append(SAVED_AUDIT_NAME)
        yield NextStep("Keep or correct the contradicted labels, and save them:", link=AUDIT_PAGE_NAME)
    if label_files:
        options = " ".join(f"--labels ~/Downloads/{name}" for name in label_files)
        yield NextStep(
            "Train again with the files that you saved, and compare the two rounds:",
            f"semisweep sweep {{study_file}} {options} --out {{next_study}}\n"
            "semisweep report {study} {next_study}",
        )


def _has_unlabeled_images(model: SelectedModel) -> bool:
    return model.cell.compute_means("unlabelled_images").get(model.arm) != 0
