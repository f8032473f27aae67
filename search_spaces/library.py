"""The shipped studies, profiles and recipes, and the sections that a profile selects in a study file."""

import functools
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError, model_validator

from search_spaces.documents import read_mapping
from search_spaces.errors import UserError, convert_validation_error, create_unknown_name_error
from search_spaces.layers import Layer, Source, create_layer, merge_settings
from search_spaces.recipes import get_recipe
from search_spaces.study import Study, flatten_settings

_PACKAGE_DIRECTORY = Path(__file__).parent


class StudyFile(Study):
    """The schema of a study file, before its settings are merged with a recipe and the command line."""

    recipe: str | None = None
    """The shipped settings that the study's settings override."""
    profiles: dict[str, Any] = {}
    """By profile name, study keys that override the rest of the file."""
    embedded_data: dict[str, Any] = {}
    """Study keys that override the file and its profile section when `data` is an embedded data set."""
    _given_keys: frozenset[str] = frozenset()

    def has_key(self, key: str) -> bool:
        """Return whether the file or an option gives the top-level `key`, rather than a default."""
        return key in self._given_keys

    @model_validator(mode="after")
    def _check_report_names(self) -> Self:
        for name in (self.report.baseline, self.report.reference, self.report.subject):
            if name is not None and name not in self.arms:
                raise create_unknown_name_error("arm", name, self.arms)
        for tick in (tick for arm in self.arms.values() for tick in arm.ticks):
            if tick not in self.report.ticks:
                raise create_unknown_name_error("column under report.ticks called", tick, self.report.ticks)
        return self


def list_shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_PACKAGE_DIRECTORY / "studies").glob("*.yaml"))}


def load_study_titles() -> dict[str, str]:
    """Return each shipped study's title. The C parser is ten times as fast as `read_mapping`."""
    return {
        name: yaml.load(path.read_bytes(), yaml.CSafeLoader)["title"]
        for name, path in list_shipped_studies().items()
    }


@functools.cache
def load_profiles() -> dict[str, dict[str, Any]]:
    return read_mapping(_PACKAGE_DIRECTORY / "profiles.yaml")


def load_recipe(name: str) -> dict[str, Any]:
    """Return a copy of the settings of the recipe `name`."""
    return dict(get_recipe(name).settings)


def find_study(name_or_path: str) -> Path:
    path = list_shipped_studies().get(name_or_path, Path(name_or_path).expanduser())
    if not path.is_file():
        if path.suffix.lower() in (".yaml", ".yml"):
            raise UserError(f"There is no study file {path}.")
        raise create_unknown_name_error("study", name_or_path, list_shipped_studies())
    return path


def read_study(path: Path) -> dict[str, Any]:
    plain_stem = "".join(character if character.isalnum() else "_" for character in path.stem)
    # An empty section is treated as absent, but `recipe: null` disables the profile's recipe.
    sections = {
        key: value for key, value in read_mapping(path).items() if value is not None or key == "recipe"
    }
    return {"name": plain_stem[:60]} | sections


def _merge_sections(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    """Merge two study documents recursively. A range or a set of axes is replaced as a whole.

    An arm whose value in `upper` is null is removed.
    """
    merged = lower | upper
    for key in upper.keys() & lower.keys():
        below, above = lower[key], upper[key]
        if key in ("settings", "search"):
            below, above = flatten_settings(below), flatten_settings(above)
            if isinstance(below, dict) and isinstance(above, dict):
                layers = create_layer(Source.STUDY, below), create_layer(Source.PROFILE, above)
                merged[key] = merge_settings(layers).values
        elif key != "axes" and isinstance(below, dict) and isinstance(above, dict):
            merged[key] = _merge_sections(below, above)
            if key == "arms":
                merged[key] = {
                    name: arm for name, arm in merged[key].items() if above.get(name, {}) is not None
                }
    return merged


def apply_profile(
    document: dict[str, Any], profile: str, options: dict[str, Any], has_embedded_data: bool = False
) -> StudyFile:
    """Validate `document` under `profile`.

    From lowest to highest precedence: the profile's defaults, the file, its section for the profile, its
    `embedded_data` section if `has_embedded_data`, and `options`.
    """
    profile_defaults = load_profiles()
    profile_sections = document.get("profiles") or {}
    if not isinstance(profile_sections, dict) or not all(
        isinstance(section, dict | None) for section in profile_sections.values()
    ):
        raise UserError("profiles must map each of quick, gpu and paper to a section of study keys.")
    for name in (profile, *profile_sections):
        if name not in profile_defaults:
            raise create_unknown_name_error("profile", str(name), profile_defaults)
    sections = [
        create_layer(Source.STUDY, document),
        create_layer(Source.PROFILE, profile_section := profile_sections.get(profile) or {}, profile),
    ]
    merged: dict[str, Any] = _merge_sections(document, profile_section) | {"profiles": {}}
    if has_embedded_data:
        sections.append(create_layer(Source.EMBEDDED_DATA, merged.get("embedded_data", {})))
        merged = _merge_sections(merged, merged.get("embedded_data", {}))
    try:
        study_file = StudyFile.model_validate(profile_defaults[profile] | merged | options)
    except ValidationError as error:
        raise convert_validation_error(error, StudyFile) from None
    study_file._given_keys = frozenset(merged | options)
    layers = (Layer(flatten_settings(section.get("settings")), origin) for section, origin in sections)
    return study_file.copy_with_origins(
        merge_settings(layer for layer in layers if isinstance(layer.settings, dict)).origins
    )
