"""The add-on hooks that change targets and logits, on every base method that has the corresponding loss."""

import copy
from dataclasses import replace

import pytest
import torch

from methods.core import registry
from methods.core.distributions import MovingMean
from methods.core.method import COMPONENT_REGISTRY, AddOn, Method, MethodConfigError
from methods.core.registry import MethodSpec
from methods.fixmatch import FixMatch
from tests.support.methods import StubBackbone, build_method, create_batch
from tests.support.runs import create_trainer

BASES = [name for name in registry.list_component_names() if issubclass(registry.get_component(name), Method)]
WITHOUT_TARGETS = {"labels_only", "ali"}
WITHOUT_UNLABELED_LOGITS = {"ali", "self_tuning"}
MIXING_BASES = {"mixmatch", "remixmatch", "remixmatch_star", "dividemix", "laplacenet"}


@pytest.fixture(autouse=True)
def unregister_test_classes():
    yield
    for name in ("custom", "custom_base"):
        COMPONENT_REGISTRY.pop(name, None)


def register_add_on(**hooks):
    type("Custom", (AddOn,), hooks, name="custom")


def create_step_function(base):
    """Return a function that computes one step's outcome at the end of a run of `base`, given hooks."""
    register_add_on()
    values = {"threshold": 0, "steps": 4, "image_size": 8, "neighbours": 5, "validation_per_class": 1}
    values |= {"transport_iterations": 2, "start": 0, "unlabelled_per_class": 2, "clean_threshold": 1}
    trainer = create_trainer(f"{base}+custom", values)
    for _ in trainer.train():
        pass
    batch = trainer.loader.load_batch(0, trainer.method.views)

    def compute_outcome(**hooks):
        method = copy.deepcopy(trainer.method)
        for add_on in (module for module in method.modules() if isinstance(module, AddOn)):
            vars(add_on).update(hooks)
        torch.manual_seed(0)
        return method(batch)

    return compute_outcome


def create_target_editor(weight, class_index):
    def edit_targets(base, batch, targets):
        classes = torch.full_like(targets.classes, class_index)
        return replace(targets, target=classes, weight=torch.full_like(targets.weight, weight))

    return edit_targets


def create_logit_editor(edited_stream):
    def edit_logits(base, logits, stream):
        return logits + torch.arange(logits.shape[1]) * (stream == edited_stream)

    return edit_logits


@pytest.mark.parametrize("base", sorted(set(BASES) - WITHOUT_TARGETS))
def test_edited_targets_and_logits_reach_the_losses(base):
    compute_outcome = create_step_function(base)
    first, second, masked_first, masked_second = (
        compute_outcome(edit_targets=create_target_editor(weight, class_index))
        for weight in (1, 0)
        for class_index in (1, 2)
    )
    assert first.losses["unlabelled"] != second.losses["unlabelled"]
    assert first.targets.classes.eq(1).all() and not masked_first.targets.weight.any()
    torch.testing.assert_close(masked_first.losses, masked_second.losses)
    if base not in MIXING_BASES | {"uasd"}:  # their unlabeled loss also has terms from labeled images
        assert masked_first.losses["unlabelled"] == 0

    if base not in WITHOUT_UNLABELED_LOGITS:
        labeled_loss = "clean" if base == "dividemix" else "labelled"
        for stream, expected in {"labelled": [True, False], "unlabelled": [False, True]}.items():
            edited = compute_outcome(
                edit_targets=create_target_editor(1, 1), edit_logits=create_logit_editor(stream)
            )
            assert [
                edited.losses[name] != first.losses[name] for name in (labeled_loss, "unlabelled")
            ] == expected
            assert torch.equal(edited.targets.probabilities, first.targets.probabilities)


@pytest.mark.parametrize(
    ("hook", "unsupported"), [("edit_targets", WITHOUT_TARGETS), ("edit_logits", WITHOUT_UNLABELED_LOGITS)]
)
def test_hook_is_rejected_on_a_base_without_its_loss(hook, unsupported):
    register_add_on(**{hook: lambda self, base, first, second: None})
    for base in BASES:
        if base in unsupported:
            with pytest.raises(MethodConfigError, match=f"`{hook}`, which never runs on {base}"):
                MethodSpec.parse(f"{base}+custom")
        else:
            assert MethodSpec.parse(f"{base}+custom").base.name == base


def test_edit_targets_is_rejected_if_a_subclass_overrides_the_call():
    register_add_on(edit_targets=lambda self, base, batch, targets: targets)
    type("Base", (FixMatch,), {"step": lambda self, batch: self.encode(batch.views)}, name="custom_base")
    with pytest.raises(MethodConfigError, match=r"Base does not call self.edit_targets\(\)"):
        MethodSpec.parse("custom_base+custom")


@pytest.mark.parametrize(
    ("hook", "parameters"), [("edit_logits", "self, base, logits, stream"), ("new_state", "self")]
)
def test_wrong_signature_error_gives_the_expected_one(hook, parameters):
    register_add_on(**{hook: lambda self, argument: argument})
    with pytest.raises(MethodConfigError, match=rf"def {hook}\({parameters}\)"):
        MethodSpec.parse("fixmatch+custom")


@pytest.mark.parametrize(
    "hooks",
    [
        {"edit_targets": lambda self, base, batch, targets: targets.weight},
        {"edit_targets": lambda self, base, batch, targets: replace(targets, weight=targets.weight[:, None])},
        {"edit_logits": lambda self, base, logits, stream: None},
    ],
)
def test_wrong_return_value_error_names_the_hook(hooks):
    register_add_on(**hooks)
    method, _ = build_method("fixmatch+custom", 2)
    with pytest.raises(MethodConfigError, match=f"custom.{next(iter(hooks))} must return"):
        method(create_batch([0], labelled=torch.ones(1, 2), weak=torch.ones(3, 2), strong=torch.ones(3, 2)))


@pytest.mark.parametrize(("base", "network_count"), [("fixmatch", 1), ("mean_teacher", 1), ("dividemix", 2)])
def test_add_on_after_step_runs_for_each_network(base, network_count):
    class Custom(AddOn, name="custom"):
        def new_state(self):
            self.mean = MovingMean(torch.zeros(()), 0.5)

        def after_step(self, base):
            self.mean.update(torch.ones(()))

    method, _ = build_method(f"{base}+custom", 2, new_backbone=lambda: StubBackbone(2, linear_head=True))
    method.after_step()
    means = [value for key, value in method.state_dict().items() if key.endswith("custom.mean.value")]
    assert means == network_count * [0.5]
