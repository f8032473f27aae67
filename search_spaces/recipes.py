"""The shipped recipes: named groups of settings, and how each adapts to other data and backbones."""

import functools
from pathlib import Path
from typing import Literal

from search_spaces.documents import read_mapping
from search_spaces.errors import create_unknown_name_error
from search_spaces.settings import Schema
from search_spaces.study import SettingValues


class ImageSizeRule(Schema):
    """Derives `image_size` from the size of the data's images."""

    minimum: int
    cpu_maximum: int
    gpu_maximum: int
    multiple_of: int = 1

    def compute_image_size(self, native_size: int, has_gpu: bool) -> int:
        maximum = self.gpu_maximum if has_gpu else self.cpu_maximum
        return max(self.minimum, min(native_size // self.multiple_of * self.multiple_of, maximum))


class Recipe(Schema):
    """Besides `settings`, the fields declare how the recipe adapts to the user's data and backbone."""

    settings: SettingValues
    required_by_data: str | None = None
    """A data set that always gets this recipe, which is then not adapted further."""
    for_other_data: str | None = None
    """The recipe to use instead if `data` is not an embedded data set."""
    for_pretrained_weights: str | None = None
    """The recipe to use instead if the user selects a pre-trained backbone."""
    for_random_weights: str | None = None
    """The recipe to use instead if the user selects a backbone without pre-trained weights."""
    large_image_crop: Literal["resized", "original"] | None = None
    """If given, `crop` is derived from the user's data, and has this value for large images."""
    image_size_rule: ImageSizeRule | None = None
    data_statistics_for: list[str] | None = None
    """If given, `normalisation: data` applies to these data sets only, and others get `weights`."""


@functools.cache
def load_recipes() -> dict[str, Recipe]:
    documents = read_mapping(Path(__file__).with_name("recipes.yaml"))
    return {name: Recipe.model_validate(document) for name, document in documents.items()}


def get_recipe(name: str) -> Recipe:
    if name not in (recipes := load_recipes()):
        raise create_unknown_name_error("recipe", name, recipes)
    return recipes[name]
