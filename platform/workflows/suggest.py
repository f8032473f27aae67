"""`suggest`: select images of a study or of a data directory, and write their CSV file and labeling page."""

import shlex
from pathlib import Path

from analysis.labeling.page import LabelingItem, format_labeling_csv, render_labeling_page
from platform.common.console import console
from platform.common.output_files import stage_file
from platform.data.dataset import clear_data_caches, load_dataset, load_stored_images
from platform.data.sources.registry import DATASET_NAMES, find_configured_source
from platform.data.sources.traversal import escape_name
from platform.labeling.output_paths import get_page_path
from platform.labeling.suggestion import suggest_images
from platform.labeling.thumbnails import create_thumbnails
from platform.models.backbones import check_backbone_name
from platform.models.serialization import MODEL_FILE, StoredModel, load_model
from platform.planning.overrides import Overrides
from platform.planning.plugins import load_plugins
from platform.planning.recipe_selection import select_frozen_recipe
from platform.planning.run_config import RunConfig
from platform.store.label_files import list_stored_label_files
from search_spaces.errors import UserError
from search_spaces.layers import merge_settings
from search_spaces.settings import RunSettings

_STORED_MODEL_MARKERS = (MODEL_FILE, f"model/{MODEL_FILE}", "study.yaml")
_PATH_KEYS = {"data", "label_files"}
_EMBEDDING_KEYS = ("class_level", "backbone", "weights", "image_size", "crop", "normalisation")
_PAGE_DESCRIPTION = (
    "The most useful images come first. A guess is saved only if you confirm it. When you are done, save the "
    "file and give it to sweep or train as --labels."
)


def _check_override_keys(overrides: Overrides, allowed_keys: tuple[str, ...], subject: str) -> None:
    keys = overrides.settings.keys() | ({"recipe"} if overrides.recipe else set())
    for key in sorted(keys - _PATH_KEYS - set(allowed_keys)):
        allowed = ", ".join([*allowed_keys, "cpus", "gpus"])
        raise UserError(f"suggest on {subject} takes --set for {allowed} only; got {key}.")


def _resolve_model_settings(directory: Path, model: StoredModel, overrides: Overrides) -> RunSettings:
    """Return the model's settings, with the label files of `overrides` after its own."""
    _check_override_keys(overrides, (), "a trained model")
    data = overrides.settings.get("data", model.settings.data)
    if data in DATASET_NAMES:
        raise UserError(f"{directory} was trained on data={data}, which has no images of yours to label.")
    if Path(data).is_absolute() and not Path(data).exists():
        raise UserError(f"The images of {directory} are not at {data}. Give their location with --data.")
    own_files = list_stored_label_files(directory) or model.settings.label_files or ()
    label_files = (*own_files, *overrides.settings.get("label_files", ()))
    return model.settings.model_copy(update={"data": data, "label_files": label_files or None})


def _resolve_data_settings(path: Path, overrides: Overrides) -> RunSettings:
    """Return the settings of a frozen `compare` on `path`, so that both use the same cached features."""
    _check_override_keys(overrides, _EMBEDDING_KEYS, "images")
    if "data" in overrides.settings:
        raise UserError(f"--data locates the images of a study or run, and {path} is neither.")
    data = str(path.resolve())
    selected = select_frozen_recipe(
        data, overrides.hardware, has_neck=False, user_settings=overrides.settings
    )
    recipe = merge_settings(selected.layers).values
    settings = RunConfig.build("labels_only", recipe | overrides.settings | {"data": data}, 0).settings
    check_backbone_name(settings.backbone)
    return settings


def _describe_next_step(directory: Path, settings: RunSettings, overrides: Overrides) -> str:
    """Return the command that trains with the new labels. A study's file names its own label files."""
    if (study_path := directory / "study.yaml").is_file():
        arguments, label_files = [str(study_path)], overrides.settings.get("label_files", ())
        arguments += ["--data", settings.data] if "data" in overrides.settings else []
    else:
        arguments, label_files = ["compare", "--data", settings.data], settings.label_files or ()
        values = {key: getattr(settings, key) for key in _EMBEDDING_KEYS if key in overrides.settings}
        values |= {} if settings.class_level is None else {"class_level": settings.class_level}
        arguments += [f"--set={key}={value}" for key, value in values.items()]
    arguments += [argument for path in label_files for argument in ("--labels", path)]
    arguments += [argument for path in overrides.plugins for argument in ("--plugin", str(path))]
    command = escape_name(shlex.join(["semisweep", "sweep", *arguments]))
    return f"Then train with the labels: {command} --labels SAVED.csv --out NEW_DIRECTORY"


def write_suggestions(directory: Path, csv_path: Path, count: int, overrides: Overrides) -> None:
    """Write `count` suggestions for the study, run or data at `directory` to `csv_path`, and their page."""
    load_plugins(overrides.plugins)
    clear_data_caches()
    model = None
    if any((directory / name).is_file() for name in _STORED_MODEL_MARKERS):
        model = load_model(directory)
        settings = _resolve_model_settings(directory, model, overrides)
    else:
        settings = _resolve_data_settings(directory, overrides)
    dataset, paths = load_dataset(settings), load_stored_images(settings).paths
    for note in dataset.notes:
        console.print(note)
    suggestions, summary = suggest_images(settings, model, count, overrides.hardware)
    thumbnails = create_thumbnails(
        find_configured_source(dict(settings)), [each.row for each in suggestions], dataset.intensity_range
    )
    items = [
        LabelingItem(escape_name(paths[each.row]), thumbnails[each.row], each.guess, each.confidence)
        for each in suggestions
    ]
    page = render_labeling_page(
        items,
        list(dict.fromkeys([*dataset.class_names, *(model.class_names if model else [])])),
        title=f"{len(items):,} images to label",
        description=_PAGE_DESCRIPTION,
        csv_name=escape_name(csv_path.name),
    )
    page_path = get_page_path(csv_path)
    with stage_file(csv_path) as staged_csv, stage_file(page_path) as staged_page:
        staged_csv.write_bytes(format_labeling_csv(items).encode())
        staged_page.write_bytes(page.encode())
    console.print(summary)
    console.print(f"Label them in a browser, and save the file from there: {page_path.resolve().as_uri()}")
    console.print(f"Or fill in the column `label` of {escape_name(csv_path)}.")
    console.print(_describe_next_step(directory, settings, overrides))
