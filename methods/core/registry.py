"""Parses a name such as `fixmatch+dst` and builds the method."""

import difflib
import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass

import methods
from methods.core.hooks import check_hooks
from methods.core.method import COMPONENT_REGISTRY, AddOn, Method, MethodConfigError, Part
from methods.core.settings import PartSettings
from methods.core.task import Task


def list_component_names() -> list[str]:
    shipped = {module.name for module in pkgutil.iter_modules(methods.__path__) if not module.ispkg}
    return sorted(shipped | COMPONENT_REGISTRY.keys())


def get_component(name: str) -> type[Part]:
    """Return the method or add-on `name`, importing its module on first use."""
    if name not in COMPONENT_REGISTRY:
        if name not in (names := list_component_names()):
            nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0)[0]
            raise MethodConfigError(f"There is no method or add-on {name!r}. Did you mean {nearest!r}?")
        importlib.import_module(f"methods.{name}")
    return COMPONENT_REGISTRY[name]


@dataclass(frozen=True)
class MethodSpec:
    base: type[Method]
    add_ons: tuple[type[AddOn], ...]

    @classmethod
    def parse(cls, text: str) -> "MethodSpec":
        base, *others = (get_component(name.strip()) for name in text.split("+"))
        if not issubclass(base, Method):
            raise MethodConfigError(f"{base.name} is an add-on. Name a method first: fixmatch+{base.name}.")
        add_ons: list[type[AddOn]] = []
        for other in others:
            if not issubclass(other, AddOn):
                raise MethodConfigError(f"{text!r} names two methods. Only add-ons may follow the first.")
            if other in add_ons:
                raise MethodConfigError(f"{text!r} names {other.name} twice.")
            if missing := sorted(seam.value for seam in other.needs - base.seams):
                raise MethodConfigError(f"{other.name} needs {missing[0]}, which {base.name} does not have.")
            add_ons.append(other)
        check_hooks(base, tuple(add_ons))  # type: ignore[arg-type]  # classes are hashable
        # Sorted, so that the order in which add-ons are written changes nothing.
        return cls(base, tuple(sorted(add_ons, key=lambda add_on: add_on.name)))

    @property
    def components(self) -> tuple[type[Part], ...]:
        return (self.base, *self.add_ons)

    @property
    def name(self) -> str:
        return "+".join(component.name for component in self.components)

    def build(self, settings: Mapping[str, PartSettings], task: Task) -> Method:
        method = self.base(settings[self.base.name], task)
        backbone = method.classifier.backbone
        for component in self.components:
            if component.needs_feature_map and not backbone.has_feature_map:
                raise MethodConfigError(
                    f"{component.name} needs a CNN's feature map; this backbone has none."
                )
            if component.needs_pixels and not backbone.takes_pixels:
                raise MethodConfigError(f"{component.name} needs pixels, and this data has none.")
        for add_on in self.add_ons:
            method.attach_add_on(add_on, settings[add_on.name])
        return method


def list_minimal_specs() -> list[str]:
    """Return every method's name, and every add-on on FixMatch, which supports them all."""
    return [
        name if issubclass(get_component(name), Method) else f"fixmatch+{name}"
        for name in list_component_names()
    ]
