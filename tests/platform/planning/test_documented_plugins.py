"""The examples of docs/extending.md, extracted from the page and run."""

import copy
import inspect
import pickle
import re

import pytest

from methods.core import registry
from methods.core.method import AddOn, Method, Seam
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.plugins import load_plugins
from platform.planning.resolve import resolve_study
from platform.training.acceleration.trace import Trace, find_capture_blocker
from search_spaces.library import read_study
from tests.support.commands import invoke_cli, read_rows
from tests.support.plugins import unload_plugins
from tests.support.runs import (
    create_config,
    create_trainer,
    execute_config,
    get_curve,
    have_same_weights,
    train_to_end,
)
from tests.test_docs import read_code_example, read_page

PAGE = "docs/extending.md"
PLUGINS = ["rebalance.py", "margin.py", "teacher.py", "functions.py"]


@pytest.fixture(autouse=True)
def example_files(tmp_path, monkeypatch, isolate_plugins):
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(PLUGINS):
        (tmp_path / name).write_text(read_code_example(PAGE, "python", index), "utf-8")
    (tmp_path / "rebalance.yaml").write_text(read_code_example(PAGE, "yaml"), "utf-8")


@pytest.mark.parametrize("method", ["margin+rebalance", "teacher+dst+rebalance"])
def test_example_resumes_exactly_from_a_checkpoint(method):
    load_plugins(PLUGINS)
    values = {"margin": 0, "threshold": 0, "steps": 6, "longest_average": 1}
    uninterrupted, resumed = create_trainer(method, values), create_trainer(method, values)
    (state,) = [
        copy.deepcopy(uninterrupted.state_dict()) for _ in uninterrupted.train() if uninterrupted.step == 3
    ]
    resumed.load_state_dict(state)
    assert have_same_weights(train_to_end(resumed), uninterrupted)
    assert 0 < get_curve(resumed, "pseudo.quantity")[0] < 100  # every row passes, at a weight of at most 1


@pytest.mark.parametrize("base", ["fixmatch", "teacher"])
def test_example_add_on_changes_its_base_only_at_nonzero_strength(base):
    load_plugins(PLUGINS)
    values = {"threshold": 0, "steps": 3}
    plain = train_to_end(create_trainer(base, values))
    for strength in (0, 1):
        trainer = train_to_end(create_trainer(f"{base}+rebalance", values | {"rebalance.strength": strength}))
        assert have_same_weights(trainer, plain) == (strength == 0)


def test_example_steps_can_be_captured():
    load_plugins(PLUGINS)
    trainer = train_to_end(create_trainer("teacher+rebalance", {"steps": 2}))
    batch = trainer.loader.load_batch(0, trainer.method.views)
    traces = [Trace.record_step(lambda: trainer.optimizer_state.train_step(batch)) for _ in range(2)]
    assert all(component.capturable for component in trainer.config.method.components)
    assert find_capture_blocker(*traces) is None


def test_example_study_records_what_its_report_names(tmp_path):
    overrides = Overrides.parse(["steps=2", "evaluations=1"], None)
    study = resolve_study(read_study(tmp_path / "rebalance.yaml"), "quick", overrides, {})
    experiment = plan_experiments(study)[-1]
    result = execute_config(experiment.default.replace_settings({"threshold": 0}, 0))
    assert "rebalance.strength" in experiment.space
    documented = {name for plot in study.report.plots for name in plot.curves}
    documented |= set(re.findall(r"`((?:pseudo|validation|loss)\.[a-z_]+)`", read_page(PAGE)))
    assert documented <= {name for _, name, _, _ in result.curves}


def test_train_uses_the_example_backbone_metric_and_data_source(capsys):
    settings = ["backbone=two_layers", "objective=brier", "steps=4", "image_size=16", "labels_per_class=4"]
    options = ["--plugin=functions.py", "--data=plugin:three_digits", *(f"--set={item}" for item in settings)]
    invoke_cli(capsys, "train", "--method=labels_only", "--out=run", *options)
    (row,) = read_rows("run/results.csv")
    assert 0 < float(row["brier"]) < 2 and -2 < float(row["validation_score"]) < 0


def test_pickled_config_carries_plugins_and_their_local_modules(tmp_path):
    """As in a Ray worker, which has neither the files nor the driver's registries."""
    (tmp_path / "main.py").write_text("import functions\nimport rebalance\n")
    load_plugins(["main.py"])
    values = {"backbone": "two_layers", "data": "plugin:three_digits", "objective": "brier", "steps": 2}
    payload = pickle.dumps(create_config("fixmatch+rebalance", values))
    unload_plugins()
    for name in ("main.py", *PLUGINS):
        (tmp_path / name).unlink()
    result = execute_config(pickle.loads(payload))
    assert result.status == "ok", result.traceback
    assert 0 < result.metrics["brier"] < 2


def test_plugin_with_a_metric_named_as_its_add_on_can_be_reloaded(tmp_path):
    add_on, functions = ((tmp_path / name).read_text() for name in ("rebalance.py", "functions.py"))
    (tmp_path / "both.py").write_text(add_on + functions.replace("def brier", "def rebalance"))
    for _ in range(2):
        load_plugins(["both.py"])
    assert create_config("fixmatch+rebalance", {"objective": "rebalance"}).settings.objective == "rebalance"


def test_documented_hook_signatures_match_the_classes():
    sections = {AddOn: "### Hooks of an add-on", Method: "### Hooks of a method"}
    for owner, heading in sections.items():
        section = read_page(PAGE).partition(heading)[2].partition("\n#")[0]
        documented = dict(re.findall(r"`(\w+)\((self[^)]*)\)", section))
        for name, parameters in documented.items():
            assert parameters == ", ".join(inspect.signature(getattr(owner, name)).parameters), name
        if owner is AddOn:
            assert documented.keys() == {name for name in vars(AddOn) if name[0] != "_"} - {"needs"}


def test_methods_page_lists_the_seams_of_each_base():
    section = read_page("docs/methods.md").partition("## Which add-ons fit")[2].partition("\n#")[0]
    documented = {}
    for bases, seams in re.findall(r"(?m)^\| (`.*?) \| (.*?) \|", section):
        expected = set(Seam) if seams == "all" else {Seam[name] for name in re.findall(r"`(\w+)`", seams)}
        documented |= dict.fromkeys(re.findall(r"`(\w+)`", bases), expected)
    components = map(registry.get_component, registry.list_component_names())
    assert documented == {item.name: item.seams for item in components if issubclass(item, Method)}


def test_list_describes_plugins(capsys):
    output = invoke_cli(capsys, "list", *(f"--plugin={name}" for name in PLUGINS))
    lines = {" ".join(line.split()) for line in output.splitlines()}
    assert {
        "rebalance: Counteracts the classes that the network predicts too often.",
        "rebalance.decay=0.99 The decay of the moving mean of the predictions.",
        "two_layers: Maps images to a feature map of `num_features` channels.",
        "brier: The mean squared distance between the probabilities and the one-hot labels.",
        "plugin:three_digits: The digits 0, 1 and 2 from scikit-learn.",
    } <= lines
    margin = invoke_cli(capsys, "list", "margin", "--plugin=margin.py").partition("  margin: ")[2]
    assert "unlabelled_weight=1.0" in margin and "the weight of the unlabeled loss" in margin  # inherited


def test_list_filters_by_section_name_and_description(capsys):
    assert invoke_cli(capsys, "list", "Metrics").startswith("Metrics\n  accuracy, ")
    by_name = invoke_cli(capsys, "list", "DARP")
    assert "darp.keep=" in by_name and "dst.dropout" not in by_name and "steps=" not in by_name
    by_setting = invoke_cli(capsys, "list", "head_depth")
    assert "dst.head_depth=2" in by_setting and "dst.reversal" not in by_setting
    assert "add --plugin" in invoke_cli(capsys, "list", "rebalance", code=2)
