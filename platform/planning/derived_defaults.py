"""Applies each method's `derived_defaults`. The results are stored and hashed as any other value."""

from methods.core.defaults import REFERENCE_NUM_CLASSES, RunContext
from methods.core.method import Method, Part
from methods.core.settings import PartSettings
from platform.data.class_count import count_classes
from platform.data.sources.registry import SYNTHETIC_DATASET
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings


def _count_learned_classes(settings: RunSettings) -> int:
    try:
        return settings.known_classes or count_classes(dict(settings))
    except UserError:  # a dry run may lack the data; a real run reports the error
        return REFERENCE_NUM_CLASSES


def list_derived_fields(component: type[Part]) -> list[str]:
    """Return the fields of `component` with a derived default, except those that a plug-in redeclares."""
    ancestors = (owner for owner in component.__mro__ if issubclass(owner, Part))
    owner = next(owner for owner in ancestors if "derived_defaults" in vars(owner) or owner.is_shipped())
    defaults = {name: field.default for name, field in component.Settings.model_fields.items()}
    return [
        name
        for name in component.derived_defaults
        if defaults.get(name) == owner.Settings.model_fields[name].default
    ]


def derive_defaults(
    component: type[Part], component_settings: PartSettings, base: type[Method], settings: RunSettings
) -> PartSettings:
    """Return `component_settings` with a derived value in each such field that was not given."""
    has_pixels = not settings.frozen and settings.data != SYNTHETIC_DATASET
    context = RunContext(
        count_classes=lambda: _count_learned_classes(settings),
        image_size=settings.image_size if has_pixels else None,
        trains_on_soft_targets=base.trains_on_soft_targets,
        estimates_pool_prior=base.estimates_pool_prior,
    )
    names = set(list_derived_fields(component)) - component_settings.model_fields_set
    return component_settings.model_copy(
        update={name: component.derived_defaults[name](component_settings, context) for name in names}
    )
