"""The Python API, which the commands call. Invalid input raises `UserError`.

Each function imports what it needs, so that invalid arguments fail before torch is imported, and
`load` imports neither torch nor Ray.
"""

from __future__ import annotations

import importlib
import importlib.util
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from search_spaces.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from platform.models.serialization import StoredModel
    from platform.planning.overrides import Overrides
    from platform.workflows.results import Results, StoredRun, SweepResults

__all__ = [
    "Results",
    "StoredRun",
    "SweepResults",
    "UserError",
    "cut_patches",
    "export",
    "load",
    "load_run",
    "predict",
    "report",
    "segment_images",
    "suggest",
    "sweep",
    "train",
    "write_predictions",
]

PathLike = str | Path
ArmNames = str | Iterable[str]
"""Names of arms. A string may hold several, separated by commas."""
Paths = PathLike | Iterable[PathLike]


def __getattr__(name: str) -> Any:
    """Import the result classes, and with them pandas, on first use."""
    if name in __all__:
        return getattr(importlib.import_module("platform.workflows.results"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _list_arm_names(names: ArmNames) -> list[str]:
    texts = [names] if isinstance(names, str) else names
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _list_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, PathLike) else list(map(Path, paths))


def _prepare_training(workflow: str, *, reload_methods: bool) -> None:
    """Snapshot `methods/`, import the module `workflow`, and make the next run read its data again."""
    from platform.common.cache import redirect_compiler_cache
    from platform.common.imports import import_without_gc
    from platform.provenance.snapshot import snapshot_methods

    redirect_compiler_cache()
    snapshot_methods(keep_imported=not reload_methods)
    import_without_gc(workflow)
    from platform.data.dataset import clear_data_caches

    clear_data_caches()


def _create_overrides(
    settings: Mapping[str, Any] | None, data: Any, labels: Paths, plugins: Paths
) -> Overrides:
    from platform.data.sources.in_memory import store_data
    from platform.planning.overrides import Overrides

    if label_files := _list_paths(labels):
        settings = {**(settings or {}), "label_files": label_files}
    if data is not None:
        data = str(data if isinstance(data, PathLike) else store_data(data))
    return Overrides.from_settings(settings or {}, data, _list_paths(plugins))


def _load_model(directory: PathLike, plugins: Paths, false_alarm_rate: float | None = None) -> StoredModel:
    from platform.models.serialization import load_model, set_false_alarm_rate
    from platform.planning.plugins import load_plugins

    load_plugins(_list_paths(plugins))
    return set_false_alarm_rate(load_model(Path(directory)), false_alarm_rate)


def load(folder: PathLike) -> Results:
    """Read a study directory, finished or not."""
    from platform.workflows.results import Results

    return Results(Path(folder))


def load_run(directory: PathLike) -> StoredRun:
    """Read a directory that `train` wrote, or one under a study's `runs/`."""
    from platform.workflows.results import StoredRun

    return StoredRun(Path(directory))


@overload
def sweep(
    study: PathLike, out: PathLike | None = None, *, dry_run: Literal[False] = False, **options: Any
) -> SweepResults: ...
@overload
def sweep(
    study: PathLike, out: PathLike | None = None, *, dry_run: bool, **options: Any
) -> SweepResults | None: ...
def sweep(  # type: ignore[misc]  # the overloads abbreviate the options
    study: PathLike,
    out: PathLike | None = None,
    *,
    data: Any = None,
    labels: Paths = (),
    settings: Mapping[str, Any] | None = None,
    arms: ArmNames | None = None,
    redo: ArmNames = (),
    drop: ArmNames = (),
    plugins: Paths = (),
    profile: str = "quick",
    seed: int | None = None,
    seeds: int | None = None,
    trials: int | None = None,
    budget: str | timedelta | None = None,
    address: str | None = None,
    assume_unchanged: bool = False,
    dry_run: bool = False,
) -> SweepResults | None:
    """Run the trials and seeds that `out` lacks, write the report, and return the results.

    A failed run is a row with its `status`, not an exception. A dry run prints its plan and returns None.
    `budget`, such as "10m", is the wall time that the settings and counts not given are chosen for.
    """
    start_time = time.monotonic()
    from platform.common.durations import parse_duration
    from search_spaces.library import find_study, read_study

    budget_seconds = None if budget is None else parse_duration(budget, "--budget")
    if budget_seconds and address:
        raise UserError("--budget times this machine, so it cannot plan for the cluster at --address.")
    study_path = find_study(str(study))
    document = read_study(study_path)
    _prepare_training("platform.workflows.sweep", reload_methods=True)
    from platform.planning.resolve import read_request
    from platform.workflows.budget import Budget
    from platform.workflows.dry_run import print_dry_run, print_dry_run_without_plugins
    from platform.workflows.results import SweepResults
    from platform.workflows.resume import ResumeOptions
    from platform.workflows.sweep import get_default_directory, run_study
    from platform.workflows.sweep_request import resolve_sweep

    overrides = replace(_create_overrides(settings, data, labels, plugins), is_dry_run=dry_run)
    counts = {"seed": seed, "seeds": seeds, "trials": trials}
    counts = {name: value for name, value in counts.items() if value is not None}
    arm_names = None if arms is None else _list_arm_names(arms)
    request = read_request(document, profile, overrides, counts, arm_names, study_path.parent)
    options = ResumeOptions(_list_arm_names(redo), assume_unchanged, _list_arm_names(drop), arm_names or ())
    if dry_run and request.unrequested_plugins:
        print_dry_run_without_plugins(request)
        return None
    study_name, data_name = request.study_file.name, overrides.settings.get("data", "")
    directory = Path(out or get_default_directory(study_name, profile, data_name))
    time_budget = Budget(budget_seconds, start_time) if budget_seconds else None
    resolved, choice = resolve_sweep(request, directory, time_budget)
    if dry_run:
        print_dry_run(resolved, overrides.hardware, directory, options, is_local=not address)
        return None
    is_complete = run_study(resolved, directory, overrides.hardware, address, options, choice)
    return SweepResults(directory, is_complete)


def train(
    method: str = "fixmatch",
    out: PathLike | None = None,
    *,
    data: Any = None,
    labels: Paths = (),
    settings: Mapping[str, Any] | None = None,
    plugins: Paths = (),
    profile: str = "quick",
    seed: int = 0,
) -> StoredRun:
    """Train one run in this process, without Ray or tuning. A failed run is returned, with its `status`."""
    _prepare_training("platform.workflows.train", reload_methods=False)
    from platform.planning.resolve import resolve_study
    from platform.workflows.train import train_single_run

    overrides = _create_overrides(settings, data, labels, plugins)
    document = {"name": "train", "arms": {"run": {"method": method}}}
    study = resolve_study(document, profile, overrides, {"seed": seed})
    return load_run(train_single_run(study, None if out is None else Path(out), overrides.hardware))


def report(
    directory: PathLike,
    *later_directories: PathLike,
    out: PathLike | None = None,
    arms: ArmNames | None = None,
    figures: PathLike | None = None,
    figure_width: float | None = None,
    images: bool = True,
    plugins: Paths = (),
) -> Path:
    """Write the report of one study, or the comparison of several, and return the path of its HTML page."""
    if out and not later_directories and arms is None:
        raise UserError(
            f"--out is for comparing directories, or for --arms. "
            f"One study's report goes in {Path(directory, 'report')}."
        )
    if figure_width is not None and not figures:
        raise UserError("--figure-width needs --figures DIR, the directory for the files.")
    if figure_width is not None and not 2.5 <= figure_width <= 12:
        raise UserError(f"--figure-width must be from 2.5 to 12 inches; got {figure_width:g}.")
    if figures and not importlib.util.find_spec("playwright"):
        raise UserError("--figures needs an extra. In semisweep's directory, run: pip install '.[figures]'")
    from platform.workflows.report import show_comparison, show_report, write_figures
    from platform.workflows.results import convert_study_errors

    arm_names = None if arms is None else _list_arm_names(arms)
    with convert_study_errors():
        if later_directories:
            directories = _list_paths([directory, *later_directories])
            page_path = show_comparison(
                directories, Path(out or "results/comparison"), arm_names, _list_paths(plugins)
            )
        else:
            page_path = show_report(Path(directory), images, arm_names, Path(out) if out else None)
        if figures:
            write_figures(page_path, Path(figures), figure_width)
    return page_path


def predict(
    model: PathLike, images: Any, *, false_alarm_rate: float | None = None, plugins: Paths = ()
) -> pd.DataFrame:
    """Classify a file, a directory, a list of files or images, an array or a torch Dataset."""
    from platform.workflows.predict import predict_images

    return predict_images(_load_model(model, plugins, false_alarm_rate), images)


def write_predictions(
    model: PathLike,
    images: PathLike,
    out: PathLike,
    *,
    probabilities: bool = False,
    false_alarm_rate: float | None = None,
    plugins: Paths = (),
) -> None:
    """Label an image or a directory of images, and write the CSV file `out` in constant memory."""
    if Path(out).suffix.lower() != ".csv":
        raise UserError(f"--out is the CSV file to write, and {out} does not end in .csv.")
    from platform.inference import batch_prediction

    stored_model = _load_model(model, plugins, false_alarm_rate)
    batch_prediction.write_predictions(stored_model, Path(images), Path(out), probabilities)


def suggest(
    directory: PathLike,
    out: PathLike | None = None,
    *,
    count: int = 20,
    labels: Paths = (),
    data: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Paths = (),
) -> Path:
    """Write the images to label next to the new CSV file `out` and a page beside it. Return the CSV's path.

    `directory` is a study, a run, or data with few or no labels. `data` locates a study's moved data.
    """
    from platform.labeling.output_paths import select_csv_path

    if count < 1:
        raise UserError(f"--count must be at least 1; got {count}.")
    csv_path = select_csv_path(None if out is None else Path(out))
    from platform.workflows.suggest import write_suggestions

    overrides = _create_overrides(settings, None if data is None else str(data), labels, plugins)
    write_suggestions(Path(directory), csv_path, count, overrides)
    return csv_path


def export(
    model: PathLike, out: PathLike, *, false_alarm_rate: float | None = None, plugins: Paths = ()
) -> None:
    """Write a trained model as one file. The suffix of `out`, .onnx or .safetensors, selects the format."""
    if Path(out).suffix.lower() not in (".onnx", ".safetensors"):
        raise UserError(f"--out must end in .onnx or .safetensors, and {out} does not.")
    from platform.workflows.export import export_model

    export_model(_load_model(model, plugins, false_alarm_rate), Path(out))


def cut_patches(
    images: PathLike,
    masks: PathLike,
    out: PathLike,
    *,
    classes: Sequence[str] = (),
    size: int = 256,
    labelled: int = 100,
    unlabelled: int = 1000,
    val: Sequence[str] = (),
    test: Sequence[str] = (),
    regions: int = 1,
    seed: int = 0,
) -> Path:
    """Run `segment cut`, and return the CSV file of the patches. `classes` are `NAME=VALUE` strings."""
    from platform.common.console import console
    from platform.data.sources.user_files import PATCH_TABLE
    from platform.segmentation.masks import parse_legend
    from platform.segmentation.patch_extraction import PatchConfig, extract_patches

    config = PatchConfig(parse_legend(list(classes)), size, labelled, unlabelled, regions, seed)
    extract_patches(Path(images), Path(masks), Path(out), config, {"val": list(val), "test": list(test)})
    console.print(f"Train or sweep with: --data {Path(out, PATCH_TABLE)}")
    return Path(out, PATCH_TABLE)


def segment_images(
    model: PathLike,
    images: PathLike,
    out: PathLike,
    *,
    truth: PathLike | None = None,
    classes: Sequence[str] = (),
    size: int | None = None,
    stride: int | None = None,
    plugins: Paths = (),
) -> bool:
    """Run `segment apply`, and return whether every image could be segmented."""
    from platform.segmentation.inference import segment_slides

    return segment_slides(
        _load_model(model, plugins),
        Path(images),
        Path(out),
        truth=None if truth is None else Path(truth),
        legend_entries=list(classes),
        size=size,
        stride=stride,
    )
