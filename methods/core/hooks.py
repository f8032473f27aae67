"""Finds hooks that a method or an add-on defines but that nothing calls."""

import difflib
import functools
import inspect
from collections.abc import Iterator

from methods.core.bytecode import calls_on_self, find_reachable_functions, find_used_names, list_classes
from methods.core.method import AddOn, Method, MethodConfigError, Part

# By kind of class, the hooks that the training loop or `Method` always calls.
_METHOD_HOOKS = frozenset(
    {"new_state", "own_views", "step", "own_stages", "start_stage", "before_step", "after_step"}
    | {"pseudo_labeller", "restart"}
)
_ADD_ON_HOOKS = frozenset(name for name in vars(AddOn) if inspect.isfunction(vars(AddOn)[name])) - {
    "__init__"
}
# These run only if the base method calls its function of the same name.
_SEAM_HOOKS = frozenset({"refine", "class_weights", "student_head"})
# These run only if the base method's override calls `super()`.
_FORWARDED_HOOKS = frozenset({"before_step", "after_step", "start_stage", "restart"})
_HOOKS = _METHOD_HOOKS | _ADD_ON_HOOKS | {"targets", "unlabelled_losses", "labelled_losses", "encode"}
_MISSPELLING_SIMILARITY = 0.88


def _iter_overrides(component: type[Part]) -> Iterator[tuple[str, object]]:
    for owner in list_classes(component):
        if owner not in (Part, Method, AddOn):
            yield from ((name, value) for name, value in vars(owner).items() if inspect.isfunction(value))


def _check_component(component: type[Part]) -> None:
    kind, hooks = (
        ("an add-on", _ADD_ON_HOOKS) if issubclass(component, AddOn) else ("this method", _METHOD_HOOKS)
    )
    for name, _ in _iter_overrides(component):
        similar = difflib.get_close_matches(name, _HOOKS, n=1, cutoff=_MISSPELLING_SIMILARITY)
        if similar and name not in hooks and not name.startswith("_") and not calls_on_self(component, name):
            available = sorted(hook for hook in _HOOKS if hook in hooks or calls_on_self(component, hook))
            raise MethodConfigError(
                f"{component.name} ({component.__name__}) defines `{name}`, which is never called on {kind}. "
                f"Its hooks are: {', '.join(available)}."
            )


def _check_signature(component: type[Part], parent: type[Part], name: str) -> None:
    """Raise if the hook `name` of `component` cannot be called with the arguments of `parent`'s."""
    parameters = list(inspect.signature(getattr(parent, name)).parameters)
    try:
        inspect.signature(getattr(component, name)).bind(*parameters)
    except TypeError:
        raise MethodConfigError(
            f"{component.name} defines `{name}` with the wrong parameters. "
            f"Write `def {name}({', '.join(parameters)})`."
        ) from None


def _find_missing_call(base: type[Method], name: str) -> str | None:
    """Return the call that `base` lacks for an add-on's hook `name` to take effect, or None."""
    functions = find_reachable_functions(base, "step")
    if name in _SEAM_HOOKS and not calls_on_self(base, name):
        return f"self.{name}()"
    if name == "student_head" and name not in functions:  # `Method.student_logits` always refers to it
        return "self.student_logits()"
    if name in _FORWARDED_HOOKS:
        overrides = (function for key, function in _iter_overrides(base) if key == name)
        if any(not {name, "add_ons"} & find_used_names(function) for function in overrides):
            return f"super().{name}()"
    needs_unlabeled_loss = name == "edit_targets" or (name == "edit_logits" and base.uses_unlabeled_images())
    callers = {caller for caller, used_names in functions.items() if name in used_names}
    if needs_unlabeled_loss and callers <= {name, "labelled_losses"}:
        return f"self.{name}() for an unlabeled loss"
    return None


def _check_add_on(add_on: type[AddOn], base: type[Method]) -> None:
    for name, _ in _iter_overrides(add_on):
        if name in _ADD_ON_HOOKS and not (name == "new_state" and calls_on_self(add_on, name)):
            _check_signature(add_on, AddOn, name)
        if call := _find_missing_call(base, name):
            raise MethodConfigError(
                f"{add_on.name} defines `{name}`, which never runs on {base.name}: "
                f"{base.__name__} does not call {call}."
            )


@functools.cache
def check_hooks(base: type[Method], add_ons: tuple[type[AddOn], ...]) -> None:
    """Raise `MethodConfigError` if `base` or one of `add_ons` defines a hook that would never run."""
    _check_component(base)
    for name in sorted(_METHOD_HOOKS):
        _check_signature(base, Method, name)
    for add_on in add_ons:
        _check_component(add_on)
        _check_add_on(add_on, base)
