"""The base classes of methods and add-ons, and the hooks through which an add-on changes a method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from methods.core.bytecode import calls_on_self
from methods.core.clock import Clock
from methods.core.defaults import DefaultRule
from methods.core.losses import cross_entropy
from methods.core.network import Classifier
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings
from methods.core.task import Batch, Pool, StageResult, Stream, Task, View

COMPONENT_REGISTRY: dict[str, type["Part"]] = {}


class MethodConfigError(ValueError):
    """A method is invalid with its add-ons, its settings or the data."""


UnsuitableError = MethodConfigError  # the name in release 0.1.0, which plug-ins import


class Seam(Enum):
    """A capability that a base method lists in `seams`, and an add-on requires in `needs`."""

    # Its unlabeled loss uses `student_head()`, and its features include "labelled" and "weak".
    STUDENT_HEAD = "an unlabeled loss with a replaceable head"
    # Its outcome has `targets`, and its features include "labelled", "weak" and "strong".
    WEAK_STRONG = "targets from a weak view that train a strong one"
    # Its outcome has `targets`, and its losses apply `class_weights()`.
    CLASS_WEIGHTS = "losses that can be weighted by class"
    # It passes its predictions through `refine()` before they become targets.
    REFINE = "predictions that can be refined before they become targets"


class UnusedSettings:
    """The settings `names` have no effect if every setting in `condition` has the value given there."""

    def __init__(self, *names: str, **condition: Any) -> None:
        self.names, self.condition = names, condition


STRONG_VIEW_UNUSED = UnusedSettings("randaugment", "operations", "cutout", strong_labelled_weight=0)
"""For a method that takes no strong view of its own."""


class Part(nn.Module):
    """A method or an add-on. A subclass that gives a `name` is registered under it.

    All state lives in parameters and buffers of fixed shape, so `state_dict` is a complete checkpoint.
    """

    class Settings(PartSettings):
        pass

    name: ClassVar[str]
    needs_pixels: ClassVar[bool] = False
    needs_feature_map: ClassVar[bool] = False
    capturable: ClassVar[bool] = True
    """Its step reads nothing back to the host and has no data-dependent shape. Plug-ins must opt in."""
    derived_defaults: ClassVar[Mapping[str, DefaultRule]] = {}
    """By setting, the rule that adapts its default to the run."""
    unused_settings: ClassVar[Sequence[UnusedSettings]] = ()
    """When its own settings, or the run's, have no effect. Giving such a setting is an error."""

    def __init_subclass__(cls, name: str | None = None) -> None:
        if "capturable" not in vars(cls) and not cls.is_shipped():
            cls.capturable = False
        if name:
            cls.name = name
            COMPONENT_REGISTRY[name] = cls

    @classmethod
    def is_shipped(cls) -> bool:
        """Return False for a class that a plug-in defines."""
        return cls.__module__.startswith("methods.")


class Method(Part):
    """A base method. Subclasses implement `step`, and `own_views` if they use unlabeled images."""

    seams: ClassVar[frozenset[Seam]] = frozenset()
    full_precision: ClassVar[bool] = False
    trains_on_soft_targets: ClassVar[bool] = False
    """Every unlabeled image is trained toward the network's own class distribution, however uncertain."""
    estimates_pool_prior: ClassVar[bool] = False
    """The method has a `PoolPrior` submodule, which add-ons may read."""

    def __init__(self, settings: Any, task: Task) -> None:
        super().__init__()
        self.settings = settings
        self.task = task
        self.clock = Clock(task.steps)
        self.classifier = self.create_classifier()
        """The network that is averaged, evaluated and saved."""
        self.attached = nn.ModuleDict()
        self.new_state()

    # Hooks that subclasses override.

    def new_state(self) -> None:
        """Create the heads and buffers that belong to `classifier`. Called again after each `restart`."""

    def own_views(self) -> dict[str, View]:
        """Return the views needed besides "labelled", by name. They may differ between stages."""
        return {}

    @classmethod
    def uses_unlabeled_images(cls) -> bool:
        return cls.own_views is not Method.own_views

    def step(self, batch: Batch) -> Outcome:
        """Compute the losses of one batch."""
        raise NotImplementedError

    def own_stages(self) -> list[float]:
        """Return each stage's fraction of the steps. A stage has its own optimizer, schedule and EMA."""
        return [1.0]

    def start_stage(self, handover: StageResult) -> None:
        """Called before every stage but the first, with the clock already set to it."""
        for add_on in self.add_ons:
            add_on.start_stage(self, handover)

    def before_step(self, step: int, pool: Pool) -> None:
        """Called before each step, outside any graph. `step` counts from the start of the stage."""
        for add_on in self.add_ons:
            add_on.before_step(self, step, pool)

    def after_step(self) -> None:
        """Called after the optimizer has updated the weights."""
        for add_on in self.add_ons:
            add_on.after_step(self)

    def pseudo_labeller(self) -> Classifier:
        """Return the network that produces the step's `targets`, for diagnostics."""
        return self.classifier

    # Functions that subclasses call.

    def create_classifier(self) -> Classifier:
        return Classifier(self.task.new_backbone(), self.task.classes)

    def restart(self) -> None:
        """Replace the network and the add-ons with newly initialized ones."""
        self.classifier = self.create_classifier()
        self.new_state()
        for add_on in self.add_ons:
            add_on.restart(self)

    def encode(self, views: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the features ψ of each view. Views in one forward pass share batch-norm statistics."""
        groups = {
            "joint": {},
            "fast": {"weak": -1},
            "three": {"labelled_strong": -2, "labelled": -1, "weak": -1},
        }[self.task.passes]
        without_gradient = {name for name, view in self.views.items() if not view.gradient}
        features: dict[str, Tensor] = {}
        for group in sorted({groups.get(name, 0) for name in views}):
            names = [name for name in views if groups.get(name, 0) == group]
            with torch.set_grad_enabled(not without_gradient.issuperset(names)):
                joined = self.classifier.backbone(torch.cat([views[name] for name in names]))
            features |= zip(names, joined.split([len(views[name]) for name in names]), strict=True)
        return features

    def labelled_losses(
        self, features: dict[str, Tensor], labels: Tensor, head: nn.Module | None = None
    ) -> dict[str, Tensor]:
        """Return CE on the weak labeled view, and κ · CE on the strong one if `features` has it."""
        head = self.classifier.head if head is None else head
        weights = {"labelled": 1.0, "labelled_strong": self.task.strong_labelled_weight}
        class_weight = self.class_weights("labelled")
        losses = {}
        for name, weight in weights.items():
            if name in features:
                logits = self.edit_logits(head(features[name]), "labelled")
                losses[name] = weight * cross_entropy(logits, labels, class_weight=class_weight)
        return losses

    def student_head(self) -> nn.Module:
        """Return the head that is trained on unlabeled images."""
        head = self.classifier.head
        for add_on in self.add_ons:
            head = add_on.student_head(head)
        return head

    def student_logits(self, features: Tensor) -> Tensor:
        """Return the logits for the unlabeled loss: those of `student_head()`, after `edit_logits`."""
        return self.edit_logits(self.student_head()(features), "unlabelled")

    def edit_logits(self, logits: Tensor, stream: Stream) -> Tensor:
        """Pass the `logits` of the labeled or the unlabeled loss through each add-on's `edit_logits`."""
        for add_on in self.add_ons:
            edited = add_on.edit_logits(self, logits, stream)
            if getattr(edited, "shape", None) != logits.shape:
                raise MethodConfigError(
                    f"{add_on.name}.edit_logits must return a tensor of shape {tuple(logits.shape)}."
                )
            logits = edited
        return logits

    def edit_stacked_logits(self, logits: Tensor, labeled_count: int) -> Tensor:
        """Apply `edit_logits` to `labeled_count` rows of the labeled loss, followed by unlabeled rows."""
        if not self.add_ons or labeled_count == len(logits):
            return self.edit_logits(logits, "labelled")
        labeled, unlabeled = logits[:labeled_count], logits[labeled_count:]
        return torch.cat([self.edit_logits(labeled, "labelled"), self.edit_logits(unlabeled, "unlabelled")])

    def edit_targets(self, batch: Batch, targets: Targets) -> Targets:
        """Pass `targets` through each add-on's `edit_targets`."""
        for add_on in self.add_ons:
            edited = add_on.edit_targets(self, batch, targets)
            if not isinstance(edited, Targets) or edited.weight.shape != targets.weight.shape:
                raise MethodConfigError(
                    f"{add_on.name}.edit_targets must return Targets whose weight has shape "
                    f"{tuple(targets.weight.shape)}."
                )
            targets = replace(edited, weight=edited.weight.to(targets.weight.dtype))
        return targets

    def refine(self, probabilities: Tensor, batch: Batch) -> Tensor:
        """Pass predictions for the unlabeled batch through each add-on's `refine`."""
        for add_on in self.add_ons:
            probabilities = add_on.refine(probabilities, batch)
        return probabilities

    def class_weights(self, stream: Stream) -> Tensor | None:
        """Return the add-ons' (C,) class weights for the loss of `stream`, or None."""
        weights = None
        for add_on in self.add_ons:
            weights = add_on.class_weights(weights, stream)
        return weights

    # Functions that the training loop calls.

    def attach_add_on(self, kind: type["AddOn"], settings: PartSettings) -> None:
        add_on = self.attached[kind.name] = kind(settings, self)
        if not calls_on_self(kind, "new_state"):
            add_on.new_state()

    @property
    def add_ons(self) -> list["AddOn"]:
        return list(self.attached.values())  # type: ignore[arg-type]

    @property
    def views(self) -> dict[str, View]:
        views = {"labelled": View("labelled", "weak")}
        if self.task.strong_labelled_weight:
            views["labelled_strong"] = View("labelled", "strong")
        views |= self.own_views()
        for add_on in self.add_ons:
            views = add_on.edit_views(views)
        return views

    @property
    def stages(self) -> list[float]:
        stages = self.own_stages()
        for add_on in self.add_ons:
            stages = add_on.edit_stages(stages)
        return stages

    def forward(self, batch: Batch) -> Outcome:
        for add_on in self.add_ons:
            batch = add_on.edit_batch(self, batch)
        outcome = self.step(batch)
        for add_on in self.add_ons:
            add_on.extend(self, batch, outcome)
        return outcome


class AddOn(Part):
    """Changes a base method through hooks, each of which does nothing unless it is overridden."""

    needs: ClassVar[frozenset[Seam]] = frozenset()

    def __init__(self, settings: Any, base: Method) -> None:
        super().__init__()
        self.settings = settings
        self.task = base.task

    def new_state(self) -> None:
        """Create the add-on's heads and buffers. Called again whenever the base restarts."""

    def edit_views(self, views: dict[str, View]) -> dict[str, View]:
        """Add or replace the views that each batch holds."""
        return views

    def edit_batch(self, base: Method, batch: Batch) -> Batch:
        """Change the batch before the base's step."""
        return batch

    def refine(self, probabilities: Tensor, batch: Batch) -> Tensor:
        """Change the (B, C) predictions from which the base makes its targets."""
        return probabilities

    def edit_targets(self, base: Method, batch: Batch, targets: Targets) -> Targets:
        """Change the pseudo-labels, or their mask or weights, before the unlabeled loss."""
        return targets

    def edit_logits(self, base: Method, logits: Tensor, stream: Stream) -> Tensor:
        """Change the (N, C) logits of the loss of `stream`. Pseudo-labels and evaluation use raw logits."""
        return logits

    def class_weights(self, weights: Tensor | None, stream: Stream) -> Tensor | None:
        """Change the (C,) class weights of the loss of `stream`. None means uniform."""
        return weights

    def student_head(self, head: nn.Module) -> nn.Module:
        """Replace the head that is trained on unlabeled images."""
        return head

    def extend(self, base: Method, batch: Batch, outcome: Outcome) -> None:
        """Add losses and logs to the base's outcome, and update state."""

    def before_step(self, base: Method, step: int, pool: Pool) -> None:
        """See `Method.before_step`."""

    def after_step(self, base: Method) -> None:
        """See `Method.after_step`."""

    def edit_stages(self, stages: list[float]) -> list[float]:
        """Change each stage's fraction of the steps."""
        return stages

    def start_stage(self, base: Method, handover: StageResult) -> None:
        """See `Method.start_stage`."""

    def restart(self, base: Method) -> None:
        """Reset the add-on's state after the base has replaced its network."""
        base.attach_add_on(type(self), self.settings)


def enable_view_gradient(views: dict[str, View], name: str) -> dict[str, View]:
    return views | {name: replace(views[name], gradient=True)}
