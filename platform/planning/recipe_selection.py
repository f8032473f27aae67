"""Selects the recipe for the user's data and backbone, and adapts it to the images and the hardware."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from platform.common.hardware import Hardware
from platform.data.listing import DataSource
from platform.data.sources.builtin.public_datasets import UNMIRRORED_DATASETS
from platform.data.sources.registry import DATASET_NAMES, EMBEDDED_SOURCES, find_source_in_any_layout
from platform.models.backbones import is_pretrained
from platform.planning.auto_defaults import is_enabled
from search_spaces.layers import Layer, Source, create_layer
from search_spaces.recipes import Recipe, get_recipe, load_recipes
from search_spaces.settings import DataSettings, RunSettings

_MAX_SIZE_FOR_SHIFT_CROP = 96
_MAX_IMAGES_FOR_TWO_VIEWS = 1500  # on a CPU, where feature extraction dominates a study's time
_MAX_IMAGE_COUNT_BY_SIZE = {168: 15_000, 140: 25_000}
"""For a linear head on a CPU. Embedding takes at most as long as for 40,000 images at the recipe's size."""
_AUGMENTED_FRACTION = 0.33  # measured only with a linear head, the default backbone and one view
_DATA_KEYS = ("flip", *DataSettings.model_fields)


class SelectedRecipe(NamedTuple):
    recipe: Recipe
    layers: list[Layer]
    """The recipe's settings, then the changes that adapt them."""


def select_recipe(name: str) -> SelectedRecipe:
    """Return the recipe `name` without adaptation."""
    recipe = get_recipe(name)
    return SelectedRecipe(recipe, [create_layer(Source.RECIPE, recipe.settings, name)])


def _select_crop(source: DataSource, large_image_crop: str) -> str:
    if source.is_center_labeled:
        return "none"
    return "shift" if source.image_size <= _MAX_SIZE_FOR_SHIFT_CROP else large_image_crop


def has_default_frozen_backbone(settings: Mapping[str, Any]) -> bool:
    """Return whether `settings` keep the backbone for which the inferred image sizes were chosen."""
    default = get_recipe("frozen").settings["backbone"]
    return bool(settings.get("backbone", default) == default)


def select_frozen_recipe(
    data: str,
    hardware: Hardware,
    has_neck: bool,
    user_settings: Mapping[str, Any] | None = None,
    stored_settings: Mapping[str, Any] | None = None,
) -> SelectedRecipe:
    """Return the recipe for cached features, with the resolution and view count that `hardware` affords."""
    selected = select_recipe("frozen" if has_neck else "frozen_linear")
    source = find_source_in_any_layout(data)
    settings: dict[str, Any] = {"crop": _select_crop(source, "resized")}
    if hardware.gpus:
        settings |= {"image_size": 224, "frozen_views": 4}
    else:
        image_count = math.inf if data in DATASET_NAMES else len(source.read_listing().images)
        if image_count > _MAX_IMAGES_FOR_TWO_VIEWS:
            settings["frozen_views"] = 1
        sizes = [size for size, max_count in _MAX_IMAGE_COUNT_BY_SIZE.items() if image_count <= max_count]
        if not has_neck and has_default_frozen_backbone(user_settings or {}):
            settings |= {"image_size": max(sizes)} if sizes else {}
            if image_count > _MAX_IMAGES_FOR_TWO_VIEWS:
                settings["augmented_fraction"] = _AUGMENTED_FRACTION
            if stored_settings:
                selected.layers.append(create_layer(Source.STORED_STUDY, stored_settings))
    selected.layers.append(create_layer(Source.INFERRED, settings, "the images and the hardware"))
    return selected


def select_adapted_recipe(hardware: Hardware) -> SelectedRecipe:
    return select_recipe("gpu_adapted" if hardware.gpus else "quick_adapted")


def _select_name_for_data(name: str, data: str | None) -> str:
    if data is None:
        return name
    for required_name, recipe in load_recipes().items():
        if recipe.required_by_data == data:
            return required_name
    return name if data in EMBEDDED_SOURCES else get_recipe(name).for_other_data or name


def _infer_view_settings(recipe: Recipe, data: str, hardware: Hardware) -> dict[str, Any]:
    settings: dict[str, Any] = {"flip": False} if data in UNMIRRORED_DATASETS else {}
    if recipe.large_image_crop:
        settings["crop"] = _select_crop(find_source_in_any_layout(data), recipe.large_image_crop)
    if rule := recipe.image_size_rule:
        native_size = find_source_in_any_layout(data).image_size
        settings["image_size"] = rule.compute_image_size(native_size, has_gpu=hardware.gpus > 0)
    return settings


def adapt_recipe(
    name: str, user_settings: Mapping[str, Any], hardware: Hardware, stored_settings: Mapping[str, Any] | None
) -> SelectedRecipe:
    """Return the recipe `name`, or the alternative that it declares for `user_settings`.

    An alternative for another backbone keeps the original's data settings, so the labels do not change.
    """
    name = _select_name_for_data(name, user_settings.get("data"))
    selected = select_recipe(name)
    recipe, defaults = selected.recipe, RunSettings().model_dump()
    if recipe.required_by_data:
        return selected
    original = defaults | recipe.settings
    data, frozen, backbone, weights = (
        user_settings.get(key, original[key]) for key in ("data", "frozen", "backbone", "weights")
    )
    kept_keys = list(_DATA_KEYS)
    if user_settings.get("adapter", "none") != "none":
        selected = select_adapted_recipe(hardware)
    elif is_enabled(frozen):
        has_neck = user_settings.get("neck") != 0
        selected = select_frozen_recipe(data, hardware, has_neck, user_settings, stored_settings)
    elif user_settings.keys() & {"backbone", "weights"}:
        has_weights = is_pretrained(str(backbone), str(weights))
        selected = select_recipe(
            (recipe.for_pretrained_weights if has_weights else recipe.for_random_weights) or name
        )
        kept_keys.append("backbone")
    replacement = defaults | selected.recipe.settings
    kept = {key: original[key] for key in kept_keys if original[key] != replacement[key]}
    selected.layers.append(create_layer(Source.RECIPE, kept, name))
    if "data" in user_settings:
        view_settings = _infer_view_settings(selected.recipe, data, hardware)
        selected.layers.append(create_layer(Source.INFERRED, view_settings, "the images and the hardware"))
    return selected
