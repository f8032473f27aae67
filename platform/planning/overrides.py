"""Parses and checks the settings that the command line or the API gives."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from platform.common.hardware import Hardware
from platform.data.sources.registry import DATASET_NAMES, PLUGIN_PREFIX
from platform.models.pretrained import is_url
from platform.planning.budget_choice import BudgetChoice
from platform.planning.run_config import filter_method_settings, parse_method
from search_spaces.documents import TEXT_KEYS, find_number_problem
from search_spaces.errors import UserError, convert_validation_error
from search_spaces.resources import Resources
from search_spaces.study import Study

_PLAIN_TYPES = (bool, int, float, list, tuple)


def _parse_value(key: str, text: str) -> Any:
    """Return `text` as JSON if it is valid JSON; otherwise the setting's schema parses it."""
    if key in ("data", "weights", "label_files"):
        return text
    if key not in TEXT_KEYS and (problem := find_number_problem(text)):
        raise UserError(f"--set {key}: {problem}.")
    try:
        return json.loads(text, parse_float=str if key in TEXT_KEYS else float)
    except (ValueError, RecursionError):
        return text


@dataclass(frozen=True)
class Overrides:
    """The values of `--set`, `--data` and `--plugin`, and what `--budget` and `--out` contribute."""

    settings: dict[str, Any]
    recipe: str | None
    hardware: Hardware
    plugins: Sequence[Path] = ()
    is_dry_run: bool = False
    budget_choice: BudgetChoice | None = None
    stored_feature_settings: dict[str, Any] | None = None
    """Of the frozen features in the output directory. They replace the inferred ones."""

    @classmethod
    def parse(cls, assignments: Sequence[str], data: str | None, plugins: Sequence[Path] = ()) -> "Overrides":
        """Parse `KEY=VALUE` strings."""
        settings = {}
        for assignment in assignments:
            key, _, text = (token.strip() for token in assignment.partition("="))
            if not key or not text:
                raise UserError(f"--set takes KEY=VALUE, such as steps=1000, not {assignment!r}.")
            settings[key] = text
        return cls.from_settings(settings, data, plugins)

    @classmethod
    def from_settings(
        cls, settings: Mapping[str, Any], data: str | None, plugins: Sequence[Path] = ()
    ) -> "Overrides":
        """Separate the recipe and the resources from `settings`. A string is parsed as in `--set`."""
        settings = {
            key: _parse_value(key, value) if isinstance(value, str) else value
            for key, value in settings.items()
        }
        if data is not None:
            # A directory takes priority over a data set of the same name.
            settings["data"] = str(Path(data).absolute()) if Path(data).is_dir() else data
        try:
            resources = Resources(
                **{key: settings.pop(key) for key in Resources.model_fields if key in settings}
            )
        except ValidationError as error:
            raise convert_validation_error(error, Resources) from None
        recipe = str(settings.pop("recipe")) if "recipe" in settings else None
        return cls(
            resolve_path_settings(settings, Path.cwd()), recipe, Hardware.detect_local(resources), plugins
        )


def resolve_path_settings(settings: dict[str, Any], base: Path) -> dict[str, Any]:
    """Resolve path settings against `base`, because Ray workers have another working directory."""
    names = {"data": DATASET_NAMES, "weights": ("default", "random")}

    def resolve_path(value: object) -> str:
        return str((base / Path(str(value)).expanduser()).resolve())

    resolved: dict[str, Any] = {
        key: resolve_path(value)
        for key in names.keys() & settings.keys()
        if (value := str(settings[key])) not in names[key]
        and not is_url(value)
        and not value.startswith(PLUGIN_PREFIX)
    }
    if files := settings.get("label_files"):
        resolved["label_files"] = list(
            map(resolve_path, files if isinstance(files, list | tuple) else [files])
        )
    return settings | resolved


def check_overrides_apply(study: Study, settings: dict[str, Any]) -> None:
    """Raise `UserError` for a key of `settings` that an axis or every arm overrides."""
    for key, value in settings.items():
        for axis, values in study.axes.items():
            if all(key in cell for cell in values.values()):
                raise UserError(
                    f"{key} is set by the study's axis {axis!r}. Change it in a copy of the study."
                )
        is_applicable = False
        for name, arm in study.arms.items():
            method = parse_method(arm.method)
            for canonical_name in (
                filter_method_settings(method, {key: value}).keys()
                - filter_method_settings(method, arm.settings).keys()
            ):
                is_applicable = True
                arm_range = filter_method_settings(method, arm.search).get(canonical_name)
                if arm_range and arm_range.choices and value not in arm_range.choices:
                    raise UserError(f"The arm {name} takes {key} from {arm_range.choices}, not {value!r}.")
        if not is_applicable:
            raise UserError(f"{key} would change nothing: each arm sets it itself or has no such setting.")
