"""The validated method, settings and seed of one run."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from methods.core.method import MethodConfigError
from methods.core.registry import MethodSpec
from methods.core.settings import PartSettings
from platform.common.cache import compute_digest
from platform.metrics.registry import get_metric
from platform.planning import plugins
from platform.planning.derived_defaults import derive_defaults
from search_spaces.errors import UserError, convert_validation_error
from search_spaces.layers import Layer, MergedSettings, Source, create_layer, merge_settings
from search_spaces.settings import FINGERPRINTED_SETTINGS, RunSettings


def parse_method(text: str) -> MethodSpec:
    try:
        return MethodSpec.parse(text)
    except MethodConfigError as error:
        raise UserError(str(error)) from None


@functools.cache
def get_setting_names(method: MethodSpec) -> Mapping[str, str]:
    """Map each accepted spelling of the settings of `method` to its canonical name.

    A base method's setting is bare (`threshold`, the canonical name) or qualified (`fixmatch.threshold`).
    An add-on's is always qualified.
    """
    names = {name: name for name in (*RunSettings.model_fields, *method.base.Settings.model_fields)}
    for component in method.components:
        for field in component.Settings.model_fields:
            qualified_name = f"{component.name}.{field}"
            names[qualified_name] = field if component is method.base else qualified_name
    return names


def get_bare_names(methods: Iterable[str]) -> dict[str, str]:
    """Map the qualified name of each setting of the bases of `methods` to its bare name."""
    names = (get_setting_names(parse_method(method)) for method in methods)
    return {key: canonical for mapping in names for key, canonical in mapping.items() if key != canonical}


def filter_method_settings(method: MethodSpec, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `settings` that `method` has, by canonical name. A qualified name overrides a bare one."""
    names = get_setting_names(method)
    return {names[key]: settings[key] for key in sorted(settings, key=lambda key: "." in key) if key in names}


def merge_method_settings(method: MethodSpec, layers: Iterable[Layer]) -> MergedSettings:
    """Merge the settings in `layers` that `method` has, by canonical name."""
    return merge_settings(Layer(filter_method_settings(method, values), origin) for values, origin in layers)


def _validate_settings(schema: type[BaseModel], values: Mapping[str, Any], prefix: str) -> Any:
    schema_values = {name: values[prefix + name] for name in schema.model_fields if prefix + name in values}
    try:
        settings = schema.model_validate(schema_values)
    except ValidationError as error:
        raise convert_validation_error(error, schema, prefix) from None
    for name, value in schema_values.items():
        if isinstance(value, bool) and not isinstance(getattr(settings, name), bool):  # pydantic reads 1 or 0
            raise UserError(f"{prefix}{name} cannot be {value}: it is not a boolean setting.")
    return settings


@dataclass(frozen=True)
class RunConfig:
    method: MethodSpec
    settings: RunSettings
    component_settings: dict[str, PartSettings]
    seed: int

    @classmethod
    def build(cls, method: str, values: Mapping[str, Any], seed: int) -> "RunConfig":
        """Validate `values` for `method`. Settings that belong to other methods are ignored."""
        method_spec = parse_method(method)
        values = filter_method_settings(method_spec, values)
        component_settings = {
            component.name: _validate_settings(
                component.Settings, values, "" if component is method_spec.base else f"{component.name}."
            )
            for component in method_spec.components
        }
        settings = _validate_settings(RunSettings, values, "")
        get_metric(settings.objective)
        for component in method_spec.components:
            component_settings[component.name] = derive_defaults(
                component, component_settings[component.name], method_spec.base, settings
            )
        return cls(method_spec, settings, component_settings, seed)

    @property
    def values(self) -> dict[str, Any]:
        """Every setting, by canonical name."""
        qualified = {
            f"{name}.{key}": value
            for name, settings in self.component_settings.items()
            for key, value in settings
        }
        return filter_method_settings(self.method, self.settings.model_dump() | qualified)

    @property
    def extra_backbones(self) -> list[str]:
        return [name for settings in self.component_settings.values() for name in settings.extra_backbones]

    def get_backbone_settings(self, **changes: Any) -> RunSettings:
        """Return the settings of a method's further network. Another backbone has its default weights."""
        if "backbone" in changes and self.settings.weights != "random":
            changes["weights"] = "default"
        return self.settings.model_copy(update=changes)

    def replace_settings(self, values: Mapping[str, Any], seed: int) -> "RunConfig":
        layers = create_layer(Source.STUDY, self.values), create_layer(Source.TRIAL, values)
        return self.build(self.method.name, merge_settings(layers).values, seed)

    def to_document(self) -> dict[str, Any]:
        return {"method": self.method.name, "seed": self.seed, "settings": self.values}

    def _get_changed_sections(self) -> dict[str, dict[str, Any]]:
        sections = {"": self.settings, **self.component_settings}
        changed = {name: section.model_dump(exclude_defaults=True) for name, section in sections.items()}
        for key in FINGERPRINTED_SETTINGS:
            changed[""].pop(key, None)
        return changed

    def get_non_default_keys(self) -> set[str]:
        sections, canonical_names = self._get_changed_sections(), get_setting_names(self.method)
        return {canonical_names[f"{name}.{key}".lstrip(".")] for name in sections for key in sections[name]}

    def hash_identity(self, digests: Mapping[str, Any]) -> str:
        """Return the run's hash. `digests` identify the code, and replace the settings that are file paths.

        Default values are omitted, so that a setting added in a later release changes no stored hash.
        """
        changed = self._get_changed_sections()
        changed[""] |= digests
        return compute_digest([self.method.name, self.seed, changed])[:8]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_config, (plugins.LOADED_PLUGINS, self.method.name, self.values, self.seed)


def _rebuild_config(
    sources: dict[str, plugins.Plugin], method: str, values: dict[str, Any], seed: int
) -> RunConfig:
    plugins.run_plugins(sources)
    return RunConfig.build(method, values, seed)
