"""`segment cut`: extract patches from large images with sparse masks, and list them in a CSV file."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from platform.common.atomic_io import format_csv_line, write_yaml
from platform.common.console import console
from platform.common.output_files import stage_directory
from platform.data.listing import TEST
from platform.data.sources.split_names import parse_split_name
from platform.data.sources.table.labels_csv import read_labels_csv
from platform.data.sources.user_files import PATCH_RECIPE, PATCH_TABLE
from platform.segmentation.masks import (
    UNLABELED,
    Legend,
    Mask,
    find_masks,
    format_mask_value,
    format_mask_values,
    open_slide_and_mask,
)
from platform.segmentation.patch_sampling import (
    RegionGrid,
    iter_grid_centers,
    iter_labeled_centers,
    sample_centers,
)
from platform.segmentation.slide_reader import Slide, find_slides
from search_spaces.documents import read_mapping
from search_spaces.errors import UserError, create_unknown_name_error


@dataclass(frozen=True)
class PatchConfig:
    legend: Legend
    size: int
    max_labeled: int
    """Per class and slide."""
    max_unlabeled: int
    regions_per_axis: int
    seed: int


@dataclass(frozen=True)
class PatchRecord:
    path: str
    label: str
    group: str
    split: str


def _write_patch(values: np.ndarray, output_directory: Path, stem: str) -> str:
    """Write a patch at its original bit depth, and return the file's relative path."""
    if values.dtype == np.uint8:
        Image.fromarray(values).save(output_directory / f"{stem}.png", compress_level=1)
        return f"{stem}.png"
    import tifffile

    tifffile.imwrite(output_directory / f"{stem}.tif", values, photometric="rgb", compression="zlib")
    return f"{stem}.tif"


def _extract_slide_patches(
    slide: Slide, mask: Mask | None, split: str, patch_config: PatchConfig, output_directory: Path
) -> list[PatchRecord]:
    # Seeded by name, so that adding a slide does not change the patches of the others.
    rng = np.random.default_rng([patch_config.seed, *hashlib.sha256(slide.name.encode()).digest()])
    regions = RegionGrid(slide, patch_config.regions_per_axis, patch_config.size)
    center_labels: dict[tuple[int, int], str] = {}
    if split not in ("val", "test"):
        unlabeled_centers = sample_centers(
            iter_grid_centers(slide, patch_config.size), patch_config.max_unlabeled, regions, rng
        )
        center_labels |= dict.fromkeys(unlabeled_centers.get(UNLABELED, []), "")
    if mask:
        labeled_centers = sample_centers(
            iter_labeled_centers(slide, mask, patch_config.size // 2), patch_config.max_labeled, regions, rng
        )
        center_labels |= {
            center: name
            for n, name in enumerate(patch_config.legend)
            for center in labeled_centers.get(n, [])
        }
    (output_directory / "images" / slide.name).mkdir(parents=True)
    patches = []
    for (y, x), label in sorted(center_labels.items()):  # in reading order, so that libvips reuses its tiles
        path = _write_patch(
            slide.read_patch(y, x, patch_config.size), output_directory, f"images/{slide.name}/x{x}_y{y}"
        )
        patches.append(PatchRecord(path, label, regions.get_region_name(y, x), split))
    return patches


def _assign_splits(
    held_out: Mapping[str, list[str]], slides: Mapping[str, Path], masked_names: set[str]
) -> dict[str, str]:
    """Return each slide's split. Without `held_out` names all are empty, and training assigns them."""
    splits: dict[str, str] = {}
    for split, names in held_out.items():
        for requested_name in names:
            name = requested_name if requested_name in slides else Path(requested_name).stem
            if name not in masked_names:
                raise create_unknown_name_error("image with a mask called", requested_name, masked_names)
            if splits.setdefault(name, split) != split:
                raise UserError(f"{name} is named for both --val and --test. Choose one.")
    if splits.keys() == masked_names:
        raise UserError("Every image with a mask is held out. Leave one for training.")
    return dict.fromkeys(slides, "train" if splits else "") | splits


def extract_patches(
    images: Path,
    masks: Path,
    output_directory: Path,
    patch_config: PatchConfig,
    held_out: Mapping[str, list[str]],
) -> None:
    """Write the patches, their table and their configuration. `held_out` lists slide names by split."""
    if len(patch_config.legend) < 2:
        raise UserError("Name at least two classes, as in --class tissue=1 --class tumor=2.")
    slides = find_slides(images)
    mask_paths = find_masks(masks, slides)
    for name in sorted(mask_paths.keys() - slides.keys()):
        raise UserError(f"{mask_paths[name]} is the mask of no image in {images}. It needs its image's name.")
    splits = _assign_splits(held_out, slides, set(mask_paths))

    for name in slides:  # reads only headers, to report a size mismatch before any extraction
        open_slide_and_mask(slides[name], mask_paths.get(name), patch_config.legend)
    patches: list[PatchRecord] = []
    unmapped_values: set[int] = set()
    with stage_directory(output_directory) as directory:
        for name in slides:
            slide, mask = open_slide_and_mask(slides[name], mask_paths.get(name), patch_config.legend)
            slide_patches = _extract_slide_patches(slide, mask, splits[name], patch_config, directory)
            counts = Counter(patch.label or "unlabeled" for patch in slide_patches)
            count_summary = ", ".join(f"{count} {label}" for label, count in sorted(counts.items()))
            console.print(f"{name}: {count_summary or 'no patches'}")
            patches += slide_patches
            unmapped_values |= mask.unmapped_values if mask else set()
        _check_classes(patches, patch_config, unmapped_values)
        _write_table(directory / PATCH_TABLE, patches)
        legend = [f"{name}={format_mask_value(value)}" for name, value in patch_config.legend.items()]
        write_yaml(directory / PATCH_RECIPE, {"size": patch_config.size, "classes": legend})


def _check_classes(patches: list[PatchRecord], patch_config: PatchConfig, unmapped_values: set[int]) -> None:
    unmapped_note = (
        f"The masks' other values count as unlabeled: {format_mask_values(unmapped_values)}."
        if unmapped_values
        else ""
    )
    training_labels = {patch.label for patch in patches if patch.split in ("", "train")}
    for name, value in patch_config.legend.items():
        if name not in training_labels:
            advice = "Use fewer --regions, or check" if patch_config.regions_per_axis > 1 else "Check"
            raise UserError(
                f"No training patch has the class {name}={format_mask_value(value)}. "
                f"{advice} its value. {unmapped_note}"
            )
    if unmapped_note:
        console.print(unmapped_note)
    if len({patch.group for patch in patches if patch.label}) == 1:
        console.print("All labels are in one group, so none can be held out. Cut again with --regions 3.")


def _write_table(path: Path, patches: list[PatchRecord]) -> None:
    columns = ["path", "label", "group", "split"][: 4 if patches[0].split else 3]
    lines = [format_csv_line([getattr(patch, column) for column in columns]) for patch in patches]
    path.write_text(",".join(columns) + "\n" + "".join(lines), encoding="utf-8", newline="")


def read_patch_config(data: str) -> tuple[int | None, list[str]]:
    """Return the patch size and legend that `extract_patches` stored beside `data`, if they exist."""
    path = Path(data).with_name(PATCH_RECIPE)
    if Path(data).name != PATCH_TABLE or not path.is_file():
        return None, []
    match read_mapping(path):
        case {"size": int(size), "classes": list(classes)} if size >= 8:
            return size, list(map(str, classes))
    raise UserError(f"{path} is invalid. Remove it, and give --size and --class.")


def read_training_slide_names(data: str) -> set[str]:
    """Return the slides with a patch outside the split `test`, if the patches' table is still there."""
    if not Path(data).is_file() or not Path(data).with_name(PATCH_RECIPE).is_file():
        return set()
    table = read_labels_csv(Path(data))
    records = (
        record for record in table.records if parse_split_name(table.get_cell(record, "split")) != TEST
    )
    return {Path(table.get_cell(record, "path")).parent.name for record in records}
