"""Resolves the `data` setting to a data source."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platform.data.listing import DataSource
from platform.data.sources.builtin import digits
from platform.data.sources.builtin.public_datasets import PUBLIC_SOURCES
from platform.data.sources.directory.split_directories import AmbiguousLayoutError
from platform.data.sources.in_memory import store_data
from platform.data.sources.user_files import create_file_source
from search_spaces.errors import UserError, create_unknown_name_error

EMBEDDED_SOURCES = {
    "digits": DataSource("digits", digits.IMAGE_SIZE, digits.load_plain, channels=1),
    "digits_shift": DataSource("digits_shift", digits.IMAGE_SIZE, digits.load_scanned, channels=1),
    "digits_rotated": DataSource("digits_rotated", digits.IMAGE_SIZE, digits.load_rotated, channels=1),
    "digits_styles": DataSource("digits_styles", digits.IMAGE_SIZE, digits.load_styles, channels=1),
    "digits_marked": DataSource("digits_marked", digits.IMAGE_SIZE, digits.load_marked, channels=1),
}
SYNTHETIC_DATASET = "multiview"  # not images, so it has no source
DATASET_NAMES = [*EMBEDDED_SOURCES, SYNTHETIC_DATASET, *PUBLIC_SOURCES]
PLUGIN_PREFIX = "plugin:"
DATA_SOURCE_REGISTRY: dict[str, Callable[[], Any]] = {}
"""Plug-ins' data sources, by their names with PLUGIN_PREFIX."""


def register_data_source[Function: Callable[[], Any]](name: str) -> Callable[[Function], Function]:
    """Make a function's result available as `--data plugin:NAME`. It returns what `store_data` takes."""
    if not isinstance(name, str):
        raise TypeError('register_data_source takes a name, as in @register_data_source("mine")')

    def register_function(function: Function) -> Function:
        DATA_SOURCE_REGISTRY[PLUGIN_PREFIX + name] = function
        return function

    return register_function


def _store_plugin_data(data: str) -> Path:
    if data not in DATA_SOURCE_REGISTRY:
        error = create_unknown_name_error("data source", data, DATA_SOURCE_REGISTRY)
        raise (
            error if DATA_SOURCE_REGISTRY else UserError(f"data={data} needs the --plugin that registers it.")
        )
    try:
        return store_data(DATA_SOURCE_REGISTRY[data]())
    except Exception as error:  # the plug-in's code, or its Dataset's
        raise UserError(f"The data source {data} failed: {type(error).__name__}: {error}") from None


@functools.cache
def find_source(data: str, class_level: int | None = None) -> DataSource:
    if named_source := (EMBEDDED_SOURCES | PUBLIC_SOURCES).get(data):
        return named_source
    path = _store_plugin_data(data) if data.startswith(PLUGIN_PREFIX) else Path(data)
    if path.exists():
        return create_file_source(path, class_level)
    siblings = [
        other.name
        for other in path.parent.glob("*")
        if other.is_dir() or other.suffix in (".csv", ".npz", ".parquet")
    ]
    suggestion = create_unknown_name_error("directory or data set", path.name, [*DATASET_NAMES, *siblings])
    raise UserError(f"{path} does not exist. {suggestion}")


def get_class_level(settings: Mapping[str, Any]) -> int | None:
    """Return the directory level of the classes. Choosing a domain implies DOMAIN/CLASS/."""
    if (class_level := settings.get("class_level")) is not None:
        if str(class_level) not in ("0", "1", "2"):  # defaults are inferred before the settings are validated
            raise UserError(
                f"class_level={class_level} is not 1 (CLASS/), 2 (DOMAIN/CLASS/) or 0 (no labels)."
            )
        return int(class_level)
    return 2 if any(settings.get(key) is not None for key in ("domain", "unlabelled_domain")) else None


def find_configured_source(settings: Mapping[str, Any]) -> DataSource:
    """Return the source that `data` names, in the layout that the other settings select."""
    return find_source(settings["data"], get_class_level(settings))


def find_source_in_any_layout(data: str) -> DataSource:
    """Return the source for its images' count and size, which do not depend on `class_level`."""
    try:
        return find_source(data, None)
    except AmbiguousLayoutError:
        for class_level in (2, 1):
            with suppress(UserError):
                return find_source(data, class_level)
        return find_source(data, 0)
