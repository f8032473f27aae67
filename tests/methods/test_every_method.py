"""Tests common to every registered method and add-on."""

import io
import math
from contextlib import suppress

import pytest
import torch

from methods.core import registry
from methods.core.method import Method, MethodConfigError
from methods.core.registry import MethodSpec
from methods.dst import DST
from methods.families.contrastive_add_on import ContrastiveAddOn
from platform.workflows import catalog
from tests.support.runs import create_config, create_trainer, have_same_weights, train_to_end

BASES = [name for name in registry.list_component_names() if issubclass(registry.get_component(name), Method)]
ADD_ONS = [name for name in registry.list_component_names() if name not in BASES]
MINIMAL_SPECS = registry.list_minimal_specs()


def iter_valid_pairs():
    for base in BASES:
        for add_on in ADD_ONS:
            with suppress(MethodConfigError):
                yield MethodSpec.parse(f"{base}+{add_on}").name


UNLABELED_LOSS_NAMES = {"labels_only": None, "ali": "discriminator"}
"""By base method, where the name is not "unlabelled"."""
SIGNED_LOSS_NAMES = {"fairness"}


def train_and_check_losses(run):
    """Train to the end. No loss may be negative; each unlabeled loss must give the backbone a gradient."""
    components = run.config.method.components
    pending = {UNLABELED_LOSS_NAMES.get(components[0].name, "unlabelled")} - {None}
    pending |= {
        "worst_case" if component.name == "dst" else component.name
        for component in components[1:]
        if adds_loss(component)
    }

    def check_losses(method, inputs, outcome):
        for name, loss in outcome.losses.items():
            assert loss >= -1e-4 or name in SIGNED_LOSS_NAMES, f"loss.{name} is {loss.item()}"
            if name in pending and loss > 0:
                parameters = list(method.classifier.backbone.parameters())
                gradients = torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
                if any(gradient is not None and gradient.any() for gradient in gradients):
                    pending.remove(name)

    run.method.register_forward_hook(check_losses)
    train_to_end(run)
    assert not pending, f"No gradient from the losses {pending}"
    return run


def adds_loss(add_on):
    return issubclass(add_on, DST | ContrastiveAddOn)


@pytest.mark.slow
@pytest.mark.parametrize("method", MINIMAL_SPECS)
def test_method_learns_digits(method):
    sizes = {"steps": 120, "unlabelled_batch": 16, "image_size": 8}
    if method in ("mixmatch", "self_tuning"):  # these do not learn reliably in so small a run
        sizes = {"steps": 160, "unlabelled_batch": 24}
    run = create_trainer(method, sizes | {"labelled_batch": 16, "labels_per_class": 4})
    assert train_and_check_losses(run).validation_score > 50


@pytest.mark.parametrize(("factor", "message"), [(0, "No gradient"), (-1, "loss.unlabelled is -")])
def test_train_and_check_losses_detects_a_broken_unlabeled_loss(factor, message):
    def scale_loss(method, inputs, outcome):
        outcome.losses["unlabelled"] = factor * outcome.losses["unlabelled"]

    run = create_trainer("fixmatch+dst", {"threshold": 0, "steps": 2})
    run.method.register_forward_hook(scale_loss)
    with pytest.raises(AssertionError, match=message):
        train_and_check_losses(run)


@pytest.mark.slow
@pytest.mark.parametrize("method", MINIMAL_SPECS)
def test_resumed_run_matches_uninterrupted_run(method):
    values = {"threshold": 0.15, "image_size": 8, "validation_per_class": 2}
    uninterrupted, checkpoints = create_trainer(method, values), []
    for _ in uninterrupted.train():
        if uninterrupted.step in (5, 10):
            checkpoints.append(io.BytesIO())
            torch.save(uninterrupted.state_dict(), checkpoints[-1])
    for checkpoint in checkpoints:
        resumed = create_trainer(method, values)
        resumed.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True))
        assert have_same_weights(train_to_end(resumed), uninterrupted)


@pytest.mark.parametrize(
    "method", [name for name in MINIMAL_SPECS if "threshold" in create_config(name).values]
)
def test_loss_is_finite_at_unreachable_threshold(method):
    run = train_to_end(create_trainer(method, {"threshold": 1, "steps": 8}))
    assert all(math.isfinite(value) for _, name, _, value in run.logger.points if name.startswith("loss."))


@pytest.mark.slow
@pytest.mark.parametrize("method", list(iter_valid_pairs()))
def test_method_trains_with_each_valid_add_on(method):
    run = create_trainer(method, {"steps": 8, "validation_per_class": 1, "threshold": 0, "image_size": 8})
    before = [weight.clone() for weight in run.method.classifier.parameters()]
    assert not any(map(torch.equal, before, train_and_check_losses(run).method.classifier.parameters()))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("method", MINIMAL_SPECS)
def test_method_learns_digits_on_cuda(method):
    run = create_trainer(method, {"steps": 300, "labelled_batch": 16, "labels_per_class": 4}, device="cuda")
    assert train_to_end(run).validation_score > 50


def test_catalog_matches_registry():
    summaries = {component.name: component for component in catalog.list_components()}
    assert list(summaries) == registry.list_component_names()
    for name, summary in summaries.items():
        assert summary.summary and summary.is_add_on == (name in ADD_ONS)
        assert {item.name for item in summary.settings} == set(
            registry.get_component(name).Settings.model_fields
        )
        assert all(item.description for item in summary.settings)
