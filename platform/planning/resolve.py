"""Resolves a study file and the command line into a study whose shared settings are all explicit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from methods.core import registry
from platform.common.console import console
from platform.data.sources.registry import DATASET_NAMES, EMBEDDED_SOURCES, SYNTHETIC_DATASET
from platform.planning.auto_defaults import (
    InferredSettings,
    infer_data_settings,
    infer_frozen_setting,
    is_enabled,
)
from platform.planning.budget_choice import BudgetChoice
from platform.planning.optimizer_defaults import select_optimizer_defaults
from platform.planning.overrides import Overrides, check_overrides_apply, resolve_path_settings
from platform.planning.plan import check_backbone_names, plan_experiments
from platform.planning.plugin_preview import PluginText, remove_plugin_dependencies
from platform.planning.plugins import load_plugins
from platform.planning.recipe_selection import adapt_recipe, select_frozen_recipe, select_recipe
from platform.planning.result_columns import check_report_columns
from platform.planning.run_config import (
    get_bare_names,
    get_setting_names,
    merge_method_settings,
    parse_method,
)
from platform.planning.unused_settings import check_arm_settings_are_used, check_overrides_are_used
from search_spaces import library
from search_spaces.errors import UserError, create_unknown_name_error
from search_spaces.layers import Layer, Origin, Source, create_layer, merge_settings
from search_spaces.recipes import Recipe, get_recipe
from search_spaces.resources import Resources
from search_spaces.settings import RunSettings
from search_spaces.study import Study


def _list_user_layers(study_file: library.StudyFile, overrides: Overrides) -> list[Layer]:
    return [*study_file.list_setting_layers(), create_layer(Source.COMMAND_LINE, overrides.settings)]


def _list_cell_settings(study: Study) -> list[dict[str, Any]]:
    return [settings for values in study.axes.values() for settings in values.values()]


def _list_variant_settings(study: Study) -> list[dict[str, Any]]:
    """Return the settings of each axis value and each arm."""
    return [*_list_cell_settings(study), *(arm.settings for arm in study.arms.values())]


def _get_data_name(study_file: library.StudyFile, overrides: Overrides) -> str:
    recipe_name = overrides.recipe or study_file.recipe
    recipe_layers = select_recipe(recipe_name).layers if recipe_name else []
    settings = merge_settings([*recipe_layers, *_list_user_layers(study_file, overrides)]).values
    return str(settings.get("data", RunSettings().data))


def _collect_setting_names(methods: Iterable[str]) -> set[str]:
    return {name for method in methods for name in get_setting_names(parse_method(method))}


def _check_keys(keys: Iterable[str], methods: Sequence[str]) -> None:
    """Raise `UserError` for a key that is not a setting of any of `methods`."""
    valid_names = _collect_setting_names(methods)
    for key in keys:
        if key not in valid_names:
            qualified_names = [name for name in valid_names if name.endswith(f".{key}")]
            owner = "" if len(set(methods)) > 1 else f" of {methods[0]} called"
            raise create_unknown_name_error(
                f"setting{owner}", key, qualified_names or [*valid_names, *Resources.model_fields, "recipe"]
            )


def _check_study_keys(study_file: library.StudyFile, overrides: Overrides) -> None:
    methods = [arm.method for arm in study_file.arms.values()]
    # A resolved study, which has no recipe, may hold settings of arms that --arms omitted.
    owners = methods if study_file.recipe else [*methods, *registry.list_minimal_specs()]
    sections = (study_file.settings, study_file.search, study_file.pinned, *_list_cell_settings(study_file))
    _check_keys([key for section in sections for key in section], owners)
    _check_keys(overrides.settings, methods)
    for arm in study_file.arms.values():
        _check_keys([*arm.settings, *arm.search], [arm.method])


def _check_variant_data(study: Study, recipe: Recipe, user_settings: Mapping[str, Any]) -> None:
    """Raise `UserError` if an axis or an arm names a user's data and relies on inferred settings."""
    for settings in _list_variant_settings(study):
        has_label_count = {*user_settings, *settings} & {"labels_per_class", "labels"}
        is_user_data = "data" in settings and settings["data"] not in DATASET_NAMES
        if is_user_data and (recipe.for_other_data or not has_label_count):
            raise UserError(
                f"Defaults cannot be inferred from data={settings['data']} in an axis or an arm. "
                "Give the study a recipe, such as quick_finetune, and labels_per_class."
            )


def _create_dependent_layers(
    settings: Mapping[str, Any], base: Mapping[str, Any], given: Mapping[str, Any], recipe: Recipe
) -> list[Layer]:
    """Return replacements for values of `base` that do not suit the optimizer or the data in `settings`.

    `given` holds the user's settings in other layers, which are never replaced.
    """
    layers = [
        create_layer(Source.INFERRED, select_optimizer_defaults(settings, base, given), "the optimizer")
    ]
    names = recipe.data_statistics_for
    if names and settings.get("data", names[0]) not in names and "normalisation" not in {*given, *settings}:
        layers.append(create_layer(Source.INFERRED, {"normalisation": "weights"}, "the data"))
    return layers


def _add_dependent_defaults(
    study: Study, layers: list[Layer], user_settings: Mapping[str, Any], recipe: Recipe
) -> None:
    """Add to each axis value and arm of `study` the defaults that depend on its optimizer or its data."""
    shared = merge_settings(layers).values
    given = {
        key: value
        for settings in (user_settings, *_list_cell_settings(study))
        for key, value in settings.items()
    }
    for settings in _list_variant_settings(study):
        settings |= merge_settings(_create_dependent_layers(settings, shared, given, recipe)).values


def _collect_layers(
    study_file: library.StudyFile, overrides: Overrides
) -> tuple[list[Layer], InferredSettings]:
    """Return every layer of the shared settings, and the notes and tuning decision of the inferred ones."""
    layers, inferred = _list_user_layers(study_file, overrides), InferredSettings()
    if is_frozen_automatic := merge_settings(layers).values.get("frozen") == "auto":
        layers = [
            Layer({k: v for k, v in values.items() if k != "frozen"}, origin) for values, origin in layers
        ]
    if overrides.budget_choice:
        layers.append(overrides.budget_choice.create_layer())
    user_settings = merge_settings(layers).values
    if is_frozen_automatic and "frozen" not in user_settings:
        inferred = (
            InferredSettings({"frozen": False})
            if user_settings.get("adapter", "none") != "none"
            else infer_frozen_setting(_get_data_name(study_file, overrides), overrides.hardware)
        )
        user_settings |= inferred.settings
        layers.append(create_layer(Source.INFERRED, inferred.settings, "the data and the hardware"))
    if not (name := overrides.recipe or study_file.recipe):  # as in a resolved study
        return layers, inferred

    recipe, recipe_layers = (
        select_recipe(name)
        if overrides.recipe
        else adapt_recipe(name, user_settings, overrides.hardware, overrides.stored_feature_settings)
    )
    _check_variant_data(study_file, get_recipe(name), user_settings)
    layers += recipe_layers + _create_dependent_layers(user_settings, recipe.settings, {}, recipe)
    if "data" in user_settings and user_settings["data"] not in DATASET_NAMES:
        given = {
            key: value for settings in _list_variant_settings(study_file) for key, value in settings.items()
        }
        given |= {"frozen": recipe.settings.get("frozen")} | user_settings
        from_data = infer_data_settings(user_settings["data"], given, may_decode=not overrides.is_dry_run)
        layers.append(create_layer(Source.INFERRED, from_data.settings, "the data"))
        inferred = replace(from_data, notes=inferred.notes + from_data.notes)
    _add_dependent_defaults(study_file, layers, user_settings, recipe)
    return layers, inferred


def _expand_probe_arms(study: Study, overrides: Overrides) -> Study:
    """Give each arm with `probe: true` the settings of a linear head on frozen features.

    If the study is already frozen, or its data needs no pre-trained backbone, the arm only sets `frozen`,
    and is omitted if another arm has the same method and no settings.
    """
    data, arms = study.settings["data"], {}
    needs_recipe = not is_enabled(study.settings["frozen"]) and data not in (
        *EMBEDDED_SOURCES,
        SYNTHETIC_DATASET,
    )
    plain_methods = {arm.method for arm in study.arms.values() if not (arm.probe or arm.settings)}
    for name, arm in study.arms.items():
        if not arm.probe:
            arms[name] = arm
        elif needs_recipe or arm.method not in plain_methods:
            layers = [create_layer(Source.RECIPE, {"frozen": True}), create_layer(Source.ARM, arm.settings)]
            if needs_recipe:
                layers += select_frozen_recipe(
                    data, overrides.hardware, False, arm.settings, overrides.stored_feature_settings
                ).layers
                layers.append(create_layer(Source.RECIPE, {"weights": "default", "adapter": "none"}))
            settings = merge_method_settings(parse_method(arm.method), layers).values
            arms[name] = arm.model_copy(update={"settings": settings, "probe": False})
    return study.model_copy(update={"arms": arms})


def _select_arms(study: Study, names: Sequence[str]) -> Study:
    for name in names or [""]:
        if name not in study.arms:
            raise create_unknown_name_error("arm", name, study.arms)
    return study.model_copy(update={"arms": {name: arm for name, arm in study.arms.items() if name in names}})


def _build_study(
    study_file: library.StudyFile, overrides: Overrides, options: dict[str, Any], base: Path
) -> Study:
    """Merge the shared settings. The plug-ins that define the study's names must be loaded."""
    study_file = study_file.model_copy(deep=True)
    _check_study_keys(study_file, overrides)
    for settings in (study_file.settings, *_list_variant_settings(study_file)):
        settings.update(resolve_path_settings(settings, base))
    if added_files := overrides.settings.get("label_files"):  # --labels adds to the study's files
        label_files = [*(study_file.settings.get("label_files") or ()), *added_files]
        overrides = replace(overrides, settings=overrides.settings | {"label_files": label_files})

    methods = {arm.method for arm in study_file.arms.values()}
    layers, inferred = _collect_layers(study_file, overrides)
    merged = merge_settings(layers, get_bare_names(methods))
    defaults, valid_names = RunSettings().model_dump(), _collect_setting_names(methods)

    budget_notes = [overrides.budget_choice.format_note()] if overrides.budget_choice else []
    fields = {name: getattr(study_file, name) for name in Study.model_fields} | {
        "settings": defaults | {key: value for key, value in merged.values.items() if key in valid_names},
        "pinned": list(dict.fromkeys([*study_file.pinned, *overrides.settings])),
        "notes": list(dict.fromkeys([*study_file.notes, *inferred.notes, *budget_notes])),
    }
    if not inferred.may_tune and "trials" not in options:
        fields["trials"] = 0
    origins = dict.fromkeys(defaults, Origin(Source.DEFAULT)) | merged.origins
    return _expand_probe_arms(Study.model_validate(fields).copy_with_origins(origins), overrides)


@dataclass(frozen=True)
class StudyRequest:
    """A study file with the command's options. Only `resolve_study` runs plug-ins."""

    study_file: library.StudyFile
    """With the profile applied, and with the absolute paths of all plug-ins."""
    overrides: Overrides
    options: dict[str, Any]
    arms: Sequence[str] | None
    base: Path

    @property
    def unrequested_plugins(self) -> list[str]:
        """The plug-ins that the study file names and the command line does not."""
        requested = {str(path.resolve()) for path in self.overrides.plugins}
        return [path for path in self.study_file.plugins if path not in requested]

    def apply_budget(self, choice: BudgetChoice) -> "StudyRequest":
        """Return a copy with `choice`, which overrides nothing that the file or an option gives."""
        counts = {key: count for key, count in choice.counts.items() if not self.study_file.has_key(key)}
        return replace(
            self,
            study_file=self.study_file.model_copy(update=counts),
            overrides=replace(self.overrides, budget_choice=choice),
        )

    def build_study(self, checks_effects: bool = True) -> Study:
        """Return the resolved study. Its plug-ins must be loaded, as `resolve_study` does."""
        study = _build_study(self.study_file, self.overrides, self.options, self.base)
        selected = study if self.arms is None else _select_arms(study, self.arms)
        if checks_effects:
            check_overrides_apply(selected, self.overrides.settings)
            check_overrides_are_used(study, self.overrides.settings)  # all, since --arms may continue a study
            if self.study_file.recipe or self.overrides.recipe:
                check_arm_settings_are_used(
                    selected, {name: arm.settings for name, arm in self.study_file.arms.items()}
                )
        check_report_columns(
            study.report, [experiment.default.settings for experiment in plan_experiments(selected)]
        )
        return selected

    def validate_without_plugins(self) -> Study:
        """Validate without running the plug-ins. Return the study with placeholders for what they define."""
        plugins = PluginText.read(self.study_file.plugins)
        study_file, overrides = remove_plugin_dependencies(self.study_file, self.overrides, plugins)
        reduced = replace(self, study_file=study_file, overrides=overrides)
        # A setting that a placeholder ignores may matter to the method that it replaces.
        study = reduced.build_study(checks_effects=reduced == self)
        check_backbone_names(plan_experiments(study))
        return study

    def resolve_study(self) -> Study:
        """Run the plug-ins, if the rest of the study is valid, and return the resolved study."""
        if self.study_file.plugins:
            self.validate_without_plugins()
            for path in self.study_file.plugins:
                console.print(f"Running the plug-in {path}")
            load_plugins(self.study_file.plugins)
        return self.build_study()


def read_request(
    document: dict[str, Any],
    profile: str,
    overrides: Overrides,
    options: dict[str, Any],
    arms: Sequence[str] | None = None,
    base: Path = Path(),
) -> StudyRequest:
    """Apply `profile` to `document`, whose relative paths start from `base`."""
    study_file = library.apply_profile(document, profile, options)
    if _get_data_name(study_file, overrides) in EMBEDDED_SOURCES:
        study_file = library.apply_profile(document, profile, options, has_embedded_data=True)
    paths = [*(base / Path(path).expanduser() for path in study_file.plugins), *overrides.plugins]
    plugins = list(dict.fromkeys(str(path.resolve()) for path in paths))
    return StudyRequest(study_file.model_copy(update={"plugins": plugins}), overrides, options, arms, base)


def resolve_study(*arguments: Any, **keywords: Any) -> Study:
    """Return the study that `read_request` describes, after running its plug-ins."""
    return read_request(*arguments, **keywords).resolve_study()
