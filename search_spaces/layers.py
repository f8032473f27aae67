"""The precedence of settings: the ordered sources of values, and the one function that merges them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple


class Source(Enum):
    """Where settings come from, from lowest to highest precedence."""

    DEFAULT = "default"
    RECIPE = "recipe"
    INFERRED = "inferred from"
    STORED_STUDY = "stored study"
    BUDGET = "budget of"
    STUDY = "study file"
    PROFILE = "profile section"
    EMBEDDED_DATA = "embedded_data section"
    COMMAND_LINE = "command line"
    AXIS = "axis"
    ARM = "arm"
    TRIAL = "trial"


_PRECEDENCE = {source: index for index, source in enumerate(Source)}
_ALWAYS_SUPERSEDED = {"labels": "labels_per_class"}


class Origin(NamedTuple):
    source: Source
    detail: str = ""
    """The name of the recipe, profile, axis value or arm, or what a value was inferred from."""

    @property
    def is_given(self) -> bool:
        """Whether the value comes from a study file or the command line, and so is never chosen."""
        return _PRECEDENCE[self.source] >= _PRECEDENCE[Source.STUDY]

    def __str__(self) -> str:
        return f"{self.source.value} {self.detail}".rstrip()


class Layer(NamedTuple):
    settings: Mapping[str, Any]
    origin: Origin


def create_layer(source: Source, settings: Mapping[str, Any], detail: str = "") -> Layer:
    return Layer(settings, Origin(source, detail))


def _sort_layers(layers: Iterable[Layer]) -> list[Layer]:
    """Return `layers` from lowest to highest precedence. Layers of one source keep their order."""
    return sorted(layers, key=lambda layer: _PRECEDENCE[layer.origin.source])


def group_by_origin(settings: Mapping[str, Any], origins: Mapping[str, Origin]) -> list[Layer]:
    """Split merged `settings` into sorted layers. A key that `origins` lacks counts as the study file's."""
    groups: dict[Origin, dict[str, Any]] = {}
    for key, value in settings.items():
        groups.setdefault(origins.get(key, Origin(Source.STUDY)), {})[key] = value
    return _sort_layers(Layer(values, origin) for origin, values in groups.items())


@dataclass(frozen=True)
class MergedSettings:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)


def merge_settings(layers: Iterable[Layer], bare_names: Mapping[str, str] | None = None) -> MergedSettings:
    """Merge `layers` in order of precedence, recording the origin of each value.

    A layer also removes the other spellings of its keys from lower layers: `labels_per_class` removes
    `labels`, and `threshold` removes `fixmatch.threshold` if `bare_names` maps the latter to the former.
    """
    merged = MergedSettings()
    superseded_by = {**_ALWAYS_SUPERSEDED, **(bare_names or {})}
    for settings, origin in _sort_layers(layers):
        for key in superseded_by.keys() & merged.values.keys():
            if superseded_by[key] in settings:
                del merged.values[key], merged.origins[key]
        merged.values.update(settings)
        merged.origins.update(dict.fromkeys(settings, origin))
    return merged
