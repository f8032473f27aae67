"""`segment apply`: write each slide's predicted mask and overlay, and score it against a true mask."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from platform.common.atomic_io import format_csv_line
from platform.common.console import console
from platform.common.output_files import stage_directory
from platform.common.progress import track_progress
from platform.data.decoding.intensity import check_intensity_range
from platform.data.decoding.libvips import convert_libvips_errors
from platform.data.sources.traversal import format_names
from platform.inference.predictor import Predictor
from platform.models.serialization import StoredModel
from platform.segmentation.masks import (
    Legend,
    Mask,
    find_masks,
    format_mask_value,
    format_mask_values,
    open_slide_and_mask,
    parse_legend,
)
from platform.segmentation.metrics import (
    compute_confusion_matrix,
    compute_iou_and_dice,
    compute_summary_metrics,
)
from platform.segmentation.patch_extraction import read_patch_config, read_training_slide_names
from platform.segmentation.rendering import write_mask, write_overlay
from platform.segmentation.slide_reader import Slide, find_slides
from platform.segmentation.sliding_window import ClassGrid, classify_windows, compute_grid_shape
from search_spaces.errors import UserError

_ALL_ROW_NAME, _HELD_OUT_ROW_NAME = "(all)", "(held out)"
_RANGE_CHECK_SIZE = 256
CsvRow = list[str | float]


def _resolve_legend(class_names: list[str], legend_entries: list[str], is_required: bool) -> Legend:
    """Return the legend in the model's class order. Default values start at 1, as 0 often means no label."""
    if is_required and not legend_entries:
        raise UserError(f"--truth requires each class's mask value, as in --class '{class_names[0]}=1'.")
    legend = parse_legend(legend_entries or [f"{name}={value}" for value, name in enumerate(class_names, 1)])
    if legend.keys() != set(class_names):
        raise UserError(
            f"Give one --class NAME=VALUE for each of the model's classes: {', '.join(class_names)}."
        )
    return {name: legend[name] for name in class_names}


def _count_class_pixels(class_grid: ClassGrid, slide: Slide, num_classes: int) -> np.ndarray:
    """Count each class's pixels. The last row and column of cells are clipped to the slide."""
    heights, widths = (
        np.minimum(class_grid.stride, n - np.arange(0, n, class_grid.stride))
        for n in (slide.height, slide.width)
    )
    row_counts = (
        height * np.bincount(row, widths, num_classes)
        for height, row in zip(heights, class_grid.class_indices, strict=True)
    )
    return sum(row_counts, np.zeros(num_classes)).astype(np.int64)


def _check_slide_range(slide: Slide, model: StoredModel) -> None:
    """Check the intensity range of the whole slide, since a single window may be uniformly dark."""
    if slide.image.format == "uchar" or model.decoder_version == 1:
        return
    x_step, y_step = (max(1, length // _RANGE_CHECK_SIZE) for length in (slide.width, slide.height))
    with convert_libvips_errors(slide.path):
        check_intensity_range(
            slide.path, slide.image.subsample(x_step, y_step).numpy(), model.intensity_range
        )


def _write_rows(path: Path, header: str, rows: list[CsvRow]) -> None:
    path.write_text(f"{header}\n{''.join(map(format_csv_line, rows))}", encoding="utf-8", newline="")


def _write_scores(
    directory: Path, confusion_matrices: Mapping[str, np.ndarray], class_names: list[str]
) -> None:
    class_rows: list[CsvRow] = []
    for name, matrix in confusion_matrices.items():
        for label, pixels, *scores in zip(
            class_names, matrix.sum(1).tolist(), *compute_iou_and_dice(matrix), strict=True
        ):
            class_rows.append(
                [name, label, pixels, *("" if math.isnan(x) else round(float(x), 4) for x in scores)]
            )
    _write_rows(directory / "class_scores.csv", "image,class,true_pixels,iou,dice", class_rows)
    slide_rows: list[CsvRow] = [
        [name, *(round(x, 4) for x in compute_summary_metrics(m).values())]
        for name, m in confusion_matrices.items()
    ]
    _write_rows(
        directory / "scores.csv",
        ",".join(["image", *compute_summary_metrics(confusion_matrices[_ALL_ROW_NAME])]),
        slide_rows,
    )


def _print_class_scores(
    confusion_matrices: Mapping[str, np.ndarray], class_names: list[str], training_names: list[str]
) -> None:
    """Print the scores on the held-out slides, or on the training slides if there are no others."""
    if training_names:
        scope = (
            "Scores leave out"
            if _HELD_OUT_ROW_NAME in confusion_matrices
            else "These are not held-out scores: they pool"
        )
        console.print(f"{scope} {format_names(training_names)}, whose patches were cut for training:")
    for label, iou, dice in zip(
        class_names,
        *compute_iou_and_dice(confusion_matrices.get(_HELD_OUT_ROW_NAME, confusion_matrices[_ALL_ROW_NAME])),
        strict=True,
    ):
        console.print(f"{label}: " + ("absent" if math.isnan(iou) else f"IoU {iou:.1f}%, Dice {dice:.1f}%"))


def segment_slides(
    model: StoredModel,
    images: Path,
    output_directory: Path,
    *,
    truth: Path | None,
    legend_entries: list[str],
    size: int | None,
    stride: int | None,
) -> bool:
    """Segment the slides at `images` into `output_directory`. Return whether all were readable."""
    patch_size, patch_legend_entries = read_patch_config(model.settings.data)
    if not (size := size or patch_size):
        raise UserError("Give --size, the size in pixels of the patches that this model was trained on.")
    stride = stride or size // 4
    if stride > size:
        raise UserError(
            f"--stride {stride} would skip pixels. Keep it at or below the window's size, {size}."
        )
    legend = _resolve_legend(
        model.class_names, legend_entries or patch_legend_entries, is_required=truth is not None
    )
    slides = find_slides(images)
    masks = find_masks(truth, slides) if truth else {}
    if truth and not masks.keys() & slides.keys():
        raise UserError(f"{truth} has no mask for any image in {images}. A mask needs its image's name.")

    headers = (open_slide_and_mask(path, masks.get(name), legend)[0] for name, path in slides.items())
    window_count = sum(math.prod(compute_grid_shape(slide, stride)) for slide in headers)
    predictor, class_names = Predictor(model), model.class_names
    area_rows: list[CsvRow] = []
    confusion_matrices: dict[str, np.ndarray] = {}
    failures: list[UserError] = []
    with stage_directory(output_directory) as directory, track_progress(window_count, "windows") as advance:
        console.print(f"{window_count:,} windows of {size} px, every {stride} px, on {predictor.device}.")
        for name in slides:
            try:
                slide, mask = open_slide_and_mask(slides[name], masks.get(name), legend)
                _check_slide_range(slide, model)
                class_grid = classify_windows(slide, predictor, size, stride, advance)
                write_mask(directory / f"{name}_mask.tif", class_grid, slide, legend)
                write_overlay(
                    directory / f"{name}_overlay.jpg", class_grid, slide, class_names, model.intensity_range
                )
                pixels = _count_class_pixels(class_grid, slide, len(class_names)).tolist()
                area_rows += [
                    [name, c, format_mask_value(legend[c]), n]
                    for c, n in zip(class_names, pixels, strict=True)
                ]
                if mask:
                    confusion_matrices |= _score_slide(class_grid, slide, mask, len(class_names))
                elif truth:
                    console.print(f"{name} has no mask in {truth}, and is not scored.", style="yellow")
            except UserError as error:  # a corrupt slide must not discard the other slides' results
                if len(failures) == len(slides) - 1 and not area_rows:
                    raise
                failures.append(error)
                console.print(str(error), style="yellow")
        _write_rows(directory / "areas.csv", "image,class,value,pixels", area_rows)
        if confusion_matrices:
            training_names = sorted(
                confusion_matrices.keys() & read_training_slide_names(model.settings.data)
            )
            held_out = [matrix for name, matrix in confusion_matrices.items() if name not in training_names]
            confusion_matrices[_ALL_ROW_NAME] = np.sum(list(confusion_matrices.values()), 0)
            if training_names and held_out:
                confusion_matrices[_HELD_OUT_ROW_NAME] = np.sum(held_out, 0)
            _write_scores(directory, confusion_matrices, class_names)
    if confusion_matrices:
        _print_class_scores(confusion_matrices, class_names, training_names)
    console.print(f"Masks and overlays: {output_directory}")
    return not failures


def _score_slide(class_grid: ClassGrid, slide: Slide, mask: Mask, num_classes: int) -> dict[str, np.ndarray]:
    """Print the slide's scores. Return its confusion matrix by its name, or {} if no pixel is labeled."""
    matrix = compute_confusion_matrix(class_grid, slide, mask, num_classes)
    unmapped_note = (
        f" Its mask's other values are not scored: {format_mask_values(mask.unmapped_values)}."
        if mask.unmapped_values
        else ""
    )
    if not matrix.any():
        console.print(f"{slide.name}: no pixel is labeled with a class.{unmapped_note}", style="yellow")
        return {}
    scores, labeled_fraction = compute_summary_metrics(matrix), matrix.sum() / (slide.height * slide.width)
    console.print(
        f"{slide.name}: mean IoU {scores['mean_iou']:.1f}%, mean Dice {scores['mean_dice']:.1f}%, "
        f"on {100 * labeled_fraction:.3g}% of its pixels.{unmapped_note}"
    )
    return {slide.name: matrix}
