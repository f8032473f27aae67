"""Batch prediction: one record per image, streamed to the caller or to a CSV file."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from analysis.markup.spreadsheets import escape_csv_formula
from platform.common.atomic_io import format_csv_line
from platform.common.console import console
from platform.common.output_files import stage_file
from platform.common.progress import track_progress
from platform.data.decoding.image_files import load_image_suffixes
from platform.data.sources.traversal import iter_files, iter_image_files
from platform.inference.predictor import Key, Predictor
from platform.models.serialization import StoredModel
from search_spaces.errors import UserError


def _iter_images(input_path: Path) -> Iterator[Path]:
    if input_path.is_dir():
        yield from iter_image_files(input_path)
    else:
        yield input_path


def _count_images(input_path: Path) -> int:
    """Count the image files at `input_path`, and print the counts of the other files by suffix."""
    if not input_path.exists():
        raise UserError(f"There is no file or directory {input_path}.")
    if not input_path.is_dir():
        return 1
    try:
        suffix_counts = Counter(path.suffix.lower() for path in iter_files(input_path))
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.") from None
    other_suffix_counts = Counter(
        {suffix: count for suffix, count in suffix_counts.items() if suffix not in load_image_suffixes()}
    )
    if other_suffix_counts == suffix_counts:
        raise UserError(f"{input_path} holds no images.")
    if other_suffix_counts:
        suffix_summary = ", ".join(
            f"{count:,} {suffix or 'without a suffix'}"
            for suffix, count in other_suffix_counts.most_common(5)
        )
        console.print(
            f"Skipped non-image files ({other_suffix_counts.total():,}): {suffix_summary}.", style="yellow"
        )
    return suffix_counts.total() - other_suffix_counts.total()


def _format_path_cell(path: Path) -> str:
    """Prefix `./` to a path that would be read as a formula; an apostrophe would invalidate it."""
    return str(path) if escape_csv_formula(str(path)) == str(path) else f"./{path}"


def iter_predictions(
    predictor: Predictor, sources: Iterable[tuple[Key, Path | np.ndarray]]
) -> Iterator[tuple[Key, dict[str, Any] | UserError]]:
    """Yield each source's key with its record, or with its decoding error.

    A record has `label`, `confidence` and `probabilities`; and `novelty` and `unknown` if the model has them.
    """
    threshold = predictor.model.novelty_threshold
    for key, outputs in predictor.classify_images(sources):
        if isinstance(outputs, UserError):
            yield key, outputs
            continue
        probabilities, novelty = outputs
        record = {
            "label": predictor.model.class_names[probabilities.argmax()],
            "confidence": float(probabilities.max()),
            "probabilities": probabilities,
        }
        if threshold and novelty is not None:
            record |= {"novelty": float(novelty), "unknown": bool(novelty > threshold.value)}
        yield key, record


def describe_novelty_threshold(model: StoredModel) -> str:
    """Return a sentence on the threshold of `model` and its false-alarm rate."""
    if model.novelty_detector is None or model.novelty_threshold is None:
        return "This model has no novelty score. Train it again to detect unknown classes."
    (value, rate), held_out_count = model.novelty_threshold, len(model.novelty_detector.held_out_scores)
    text = (
        f"The novelty threshold {value:.4f} flags up to {rate:.3g}% of known-class images on average. "
        f"It was set on {held_out_count:,} held-out images"
    )
    if rate > model.requested_false_alarm_rate:
        required_count = math.ceil(100 / model.requested_false_alarm_rate) - 1
        return f"{text}; a rate of {model.requested_false_alarm_rate:g}% needs {required_count:,}."
    return f"{text}."


def _format_header(model: StoredModel, with_probabilities: bool) -> str:
    names = ["path", "label", "confidence"] + ["calibration"] * (model.temperature is None)
    header = ",".join(names + ["novelty", "unknown"] * (model.novelty_detector is not None))
    if with_probabilities:
        return f"{header},{format_csv_line(f'probability.{name}' for name in model.class_names)}"
    return f"{header}\n"


def _format_row(model: StoredModel, path: Path, record: dict[str, Any], with_probabilities: bool) -> str:
    cells = [_format_path_cell(path), record["label"], round(record["confidence"], 4)]
    if model.temperature is None:
        cells.append("uncalibrated")
    if "novelty" in record:
        cells += [round(record["novelty"], 4), str(record["unknown"]).lower()]
    if with_probabilities:
        cells += [round(probability, 6) for probability in record["probabilities"].tolist()]
    return format_csv_line(cells)


def _print_summary(
    predictor: Predictor, label_counts: Counter[str], image_count: int, unknown_count: int
) -> None:
    counts = ", ".join(f"{count:,} {label}" for label, count in label_counts.most_common(10))
    ellipsis = ", …" * (len(label_counts) > 10)
    console.print(f"Classified {label_counts.total():,} images on {predictor.device}: {counts}{ellipsis}.")
    if unreadable_count := image_count - label_counts.total():
        console.print(f"Skipped unreadable images: {unreadable_count:,}, listed above.", style="yellow")
    if (temperature := predictor.model.temperature) is None:
        console.print("Confidence is uncalibrated: it ranks images, but does not estimate the accuracy.")
    else:
        console.print(
            f"Confidence is calibrated for images of the known classes (temperature {temperature:.2f}). "
            "It can be high for other images too."
        )
    if predictor.model.novelty_detector is not None:
        console.print(f"Flagged as unknown: {unknown_count:,}.")
    console.print(describe_novelty_threshold(predictor.model))


def write_predictions(
    model: StoredModel, input_path: Path, output_path: Path, with_probabilities: bool = False
) -> None:
    """Classify the image, or the directory of images, at `input_path` and write one CSV row for each."""
    image_count, label_counts, predictor = _count_images(input_path), Counter[str](), Predictor(model)
    unknown_count = 0
    with (
        stage_file(output_path) as staged_path,
        staged_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        track_progress(image_count, "images") as advance,
    ):
        file.write(_format_header(model, with_probabilities))
        for path, prediction in iter_predictions(predictor, ((p, p) for p in _iter_images(input_path))):
            if isinstance(prediction, UserError):
                console.print(str(prediction), style="yellow")
            else:
                file.write(_format_row(model, path, prediction, with_probabilities))
                unknown_count += prediction.get("unknown", False)
                label_counts[prediction["label"]] += 1
            advance(1)
        if not label_counts:
            raise UserError(f"No image in {input_path} could be read.")
    _print_summary(predictor, label_counts, image_count, unknown_count)
    console.print(f"Predictions: {output_path}")
