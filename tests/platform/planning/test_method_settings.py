"""Hooks and settings that have no effect, and defaults that follow the optimizer and the data."""

import pytest
import torch
from torch import nn

from methods.core import registry
from methods.core.method import COMPONENT_REGISTRY, STRONG_VIEW_UNUSED, AddOn, Method
from methods.fixmatch import FixMatch
from methods.mixmatch import MixMatch
from platform.common.hardware import Hardware
from platform.data.class_count import NUM_CLASSES
from platform.data.sources.registry import DATASET_NAMES, EMBEDDED_SOURCES
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from platform.planning.run_config import RunConfig, parse_method
from platform.planning.unused_settings import iter_unused_settings
from search_spaces.errors import UserError
from search_spaces.library import find_study, load_recipe, read_study
from tests.support.commands import write_digit_directory
from tests.support.methods import StubBackbone, build_method, create_batch
from tests.support.runs import create_config, create_trainer, have_same_weights, train_to_end


@pytest.fixture(autouse=True)
def unregister_test_classes():
    yield
    COMPONENT_REGISTRY.pop("custom", None)


def plan_document(document, overrides=None, profile="quick", arms=None):
    overrides = Overrides(overrides or {}, None, Hardware(1, 0))
    return plan_experiments(resolve_study({"name": "test"} | document, profile, overrides, {}, arms))


def plan_arm(method, overrides=None, arm=None, profile="quick", **document):
    arms = {"run": {"method": method} | (arm or {})}
    return plan_document({"arms": arms} | document, overrides, profile)[0]


def ignore_arguments(self, *arguments):
    pass


@pytest.mark.parametrize(
    ("parent", "hook", "method"),
    [
        *((AddOn, hook, "fixmatch+custom") for hook in ("targets", "own_views", "step")),
        (AddOn, "edit_view", "fixmatch+custom"),
        (AddOn, "refine", "mixmatch+custom"),
        (AddOn, "student_head", "labels_only+custom"),
        *((FixMatch, hook, "custom") for hook in ("extend", "edit_views", "target", "pseudo_labeler")),
        (MixMatch, "targets", "custom"),
        (FixMatch, "before_step", "custom+saw"),  # without super(), which runs SAW's
    ],
)
def test_hook_that_never_runs_is_rejected(parent, hook, method):
    type("Custom", (parent,), {hook: ignore_arguments}, name="custom")
    with pytest.raises(UserError, match=f"defines `{hook}`"):
        parse_method(method)


def test_add_on_may_call_its_own_function_named_as_a_hook():
    class Custom(AddOn, name="custom"):
        def __init__(self, settings, base):
            super().__init__(settings, base)
            self.new_state(base)

        def new_state(self, base):
            self.register_buffer("total", torch.zeros(()))

        def targets(self, outcome):
            return outcome.targets.weight.sum()

        def extend(self, base, batch, outcome):
            self.total += self.targets(outcome)

    method, _ = build_method("fixmatch+custom", 2, {"threshold": 0})
    method(create_batch([0], labelled=torch.ones(1, 2), weak=torch.ones(3, 2), strong=torch.ones(3, 2)))
    assert method.attached["custom"].total == 3


def test_add_on_new_state_runs_at_the_start_and_after_a_restart():
    class Custom(AddOn, name="custom"):
        def new_state(self):
            self.head = nn.Linear(1, self.task.classes)

    method, _ = build_method("fixmatch+custom", 3)
    first = method.attached["custom"].head
    assert method.state_dict()["attached.custom.head.bias"].shape == (3,)
    method.restart()
    assert method.attached["custom"].head is not first


NO_DST_HEADS = {"dst.pseudo_head": False, "dst.worst_case": False}


@pytest.mark.parametrize(
    ("method", "key", "value", "others"),
    [
        ("labels_only", "unlabelled_batch", 16, {}),
        ("fixmatch+dst", "dst.head_depth", 3, NO_DST_HEADS),
        ("mean_teacher", "cutout", 0.1, {}),
        ("self_tuning", "strong_labelled_weight", 0.5, {}),
        ("remixmatch", "mean_window", 7, {}),
        ("fixmatch", "pretrained_rate_factor", 1, {}),
    ],
)
def test_unused_setting_is_rejected(method, key, value, others):
    with pytest.raises(UserError, match=f"--set {key} would change nothing"):
        plan_arm(method, others | {key: value})
    with pytest.raises(UserError, match=f"The arm run sets {key}, but"):
        plan_arm(method, arm={"settings": others | {key: value}})


def test_setting_is_accepted_if_any_run_may_use_it():
    arms = {name: {"method": name} for name in ("labels_only", "fixmatch")}
    (experiment,) = plan_document({"arms": arms}, {"unlabelled_batch": 16}, arms=["labels_only"])
    assert experiment.default.settings.unlabelled_batch == 16
    assert (
        plan_arm("labels_only", {"cutout": 0.1, "strong_labelled_weight": 1}).default.settings.cutout == 0.1
    )
    searched = {
        "settings": NO_DST_HEADS | {"dst.head_depth": 3},
        "search": {"dst.pseudo_head": [False, True]},
    }
    assert plan_arm("fixmatch+dst", arm=searched).default.values["dst.head_depth"] == 3
    restated = {"settings": {"hypermatch.partition": "all_clean", "hypermatch.gmm_threshold": 0.6}}
    assert "hypermatch.gmm_threshold" not in plan_arm("fixmatch+hypermatch", arm=restated).space


def select_other_value(config, name):
    """Another valid value of the setting `name`."""
    value = config.values[name]
    words = ["timm", "joint", "center", "window", "gaussian", "dropout", "one", "pair"]
    words += ["matrix", "accepted", "power"]
    candidates = [not value] if isinstance(value, bool) else words if isinstance(value, str) else [0.25, 4, 2]
    for candidate in candidates:
        try:
            if config.replace_settings({name: candidate}, 0).values[name] != value:
                return candidate
        except UserError:
            continue
    raise AssertionError(f"No other value for {name}")


def list_unused_rules():
    """Each declared rule once, but for STRONG_VIEW_UNUSED, which the next test covers."""
    rules = {}
    for method in registry.list_minimal_specs():
        for rule in iter_unused_settings(RunConfig.build(method, {}, 0)):
            if rule.names != STRONG_VIEW_UNUSED.names:
                rules.setdefault(f"{sorted(rule.names)[0]}-{rule.condition}", (method, rule))
    return [pytest.param(*case, id=name) for name, case in rules.items()]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "rule"), list_unused_rules())
def test_unused_settings_do_not_change_the_weights(method, rule):
    values = {"steps": 4, "image_size": 8, "threshold": 0, "validation_per_class": 1} | rule.condition
    changed = {name: select_other_value(create_config(method, values), name) for name in rule.names}
    assert have_same_weights(
        train_to_end(create_trainer(method, values)), train_to_end(create_trainer(method, values | changed))
    )


@pytest.mark.parametrize(
    "name",
    [name for name in registry.list_component_names() if issubclass(registry.get_component(name), Method)],
)
def test_strong_view_is_declared_unused_if_no_stage_takes_it(name):
    method, kinds = create_trainer(name).method, set()
    for stage in range(len(method.stages)):
        method.clock.start_stage(stage, 1)
        kinds |= {view.kind for view in method.views.values()}
    assert (STRONG_VIEW_UNUSED in method.unused_settings) == ("strong" not in kinds)


@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
def test_adam_gets_its_own_learning_rate_and_range(optimizer):
    choice = {"optimiser": optimizer}
    for experiment in (
        plan_arm("fixmatch", choice),
        plan_arm("fixmatch", settings=choice),
        plan_arm("fixmatch", arm={"settings": choice}),
        plan_arm("fixmatch", axes={"optimizer": {"adam": choice, "sgd": {}}}),
    ):
        bounds = experiment.space["learning_rate"]
        assert experiment.default.settings.learning_rate == 0.002
        assert (bounds.low, bounds.high) == pytest.approx((0.002 / 3, 0.006))
    assert (
        plan_arm("fixmatch", choice, settings={"learning_rate": 0.03}).default.settings.learning_rate == 0.03
    )
    bounds = plan_arm("fixmatch", search={"optimiser": ["nesterov", optimizer]}).space["learning_rate"]
    assert (bounds.low, bounds.high) == pytest.approx((0.002 / 3, 0.09))


def test_sgd_does_not_inherit_an_adam_recipe():
    settings = plan_arm("fixmatch", {"optimiser": "nesterov"}, recipe="gpu_imbalance").default.settings
    assert (settings.learning_rate, settings.weight_decay) == (0.03, 5e-4)


def test_adamw_trains_as_adam():
    adamw, adam, sgd = (
        train_to_end(create_trainer("labels_only", {"optimiser": name})) for name in ("adamw", "adam", "sgd")
    )
    assert have_same_weights(adamw, adam) and not have_same_weights(adamw, sgd)


@pytest.mark.parametrize(("data", "expected"), [("cub", "weights"), ("cars", "weights"), ("cifar10", "data")])
def test_dst_protocol_normalizes_only_cifar_with_its_own_statistics(data, expected):
    experiments = plan_document(read_study(find_study("ablation_dst")), {"data": data}, "paper")
    experiments.append(plan_arm("fixmatch", recipe="paper_finetune", axes={"task": {data: {"data": data}}}))
    assert {experiment.default.settings.normalisation for experiment in experiments} == {expected}


@pytest.mark.parametrize(
    ("method", "values", "key", "expected"),
    [
        ("mixmatch", {}, "unlabelled_weight", 100),
        ("mixmatch", {"data": "cifar100"}, "unlabelled_weight", 200),
        ("mixmatch", {"data": "cifar100", "unlabelled_weight": 100}, "unlabelled_weight", 100),
        ("dividemix", {"known_classes": 3}, "unlabelled_weight", 7.5),
        ("pi_model", {"data": "imagenet"}, "unlabelled_weight", 30),
        ("pi_model", {"data": "cub", "summed_over": "classes"}, "unlabelled_weight", 10),
        ("mean_teacher", {"known_classes": 2}, "unlabelled_weight", 10),
        ("vat", {"image_size": 32}, "radius", 6),
        ("rat", {"image_size": 224}, "radius", 42),
        ("vat", {"image_size": 224, "frozen": True}, "radius", 6),
        ("remixmatch_star+saw", {}, "saw.estimate", "soft"),
        ("fixmatch+saw", {}, "saw.estimate", "latest"),
        ("remixmatch_star+darp", {}, "darp.prior", "estimated"),
        ("remixmatch+darp", {}, "darp.prior", "labelled"),
    ],
)
def test_derived_defaults_depend_on_data(method, values, key, expected):
    assert RunConfig.build(method, values, 0).to_document()["settings"][key] == expected


def test_derived_defaults_use_own_data_but_keep_plugin_default(tmp_path):
    class Custom(MixMatch, name="custom"):
        class Settings(MixMatch.Settings):
            unlabelled_weight: float = 5.0

    write_digit_directory(tmp_path, train=4, test=1)
    values = {"data": str(tmp_path)}
    assert RunConfig.build("mixmatch", values, 0).values["unlabelled_weight"] == 30
    assert RunConfig.build("custom", values, 0).values["unlabelled_weight"] == 5


def test_num_classes_covers_named_datasets():
    assert NUM_CLASSES.keys() == set(DATASET_NAMES)
    assert all(
        NUM_CLASSES[name] == len(source.read_listing().class_names)
        for name, source in EMBEDDED_SOURCES.items()
    )


@pytest.mark.parametrize("method", ["fixmatch", "fixmatch+hypermatch"])
def test_frozen_recipe_normalizes_weak_and_labeled_views_equally(method):
    """Otherwise the strong views' offset shifts the labeled features only, and biases the pseudo-labels."""
    values = {"passes": load_recipe("frozen")["passes"]}
    model, _ = build_method(method, 2, values, lambda: StubBackbone(2, neck=nn.BatchNorm1d(2)))
    plain = torch.randn(4, 2)
    views = {name: plain + 5 * (view.kind != "weak") for name, view in model.views.items()}
    features = model.encode(views)
    assert torch.allclose(features["weak"], features["labelled"])
