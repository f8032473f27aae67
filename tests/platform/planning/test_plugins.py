"""Loading and validating plug-ins, with the plug-in, study and script of release 0.1.0's manual."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from platform import api
from platform.planning import plugins
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from platform.store.run_provenance import Provenance
from tests.support.commands import invoke_cli, read_rows, write_digit_directory
from tests.support.plugins import unload_plugins
from tests.support.runs import create_config, create_trainer, get_curve, train_to_end
from tests.support.serial_executor import use_serial_executor

RELEASED_EXAMPLES = Path(__file__).parents[2] / "fixtures/release_0_1_0"


@pytest.fixture
def project_directory(tmp_path, monkeypatch, isolate_plugins):
    """A working directory with the released examples. Plug-ins are unloaded afterward."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED_EXAMPLES, tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_released_plugin_trains_with_shipped_add_on(project_directory):
    plugins.load_plugins(["mine.py"])
    run = train_to_end(create_trainer("margin+bolder+dst", {"margin": 0, "backbone": "two_layers"}))
    assert get_curve(run, "pseudo.quantity") == [100]
    assert run.method.classifier.backbone.width == 64


def test_plugin_edit_changes_only_its_code_digest(project_directory):
    def compute_code_digests():
        plugins.load_plugins(["mine.py"])
        return [Provenance.collect([create_config(method)]).code_digest for method in ("margin", "fixmatch")]

    before = compute_code_digests()
    (project_directory / "mine.py").write_text(
        (project_directory / "mine.py").read_text().replace("> self", ">= self")
    )
    assert [old == new for old, new in zip(before, compute_code_digests(), strict=True)] == [False, True]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0", "line 2 failed: ZeroDivisionError"),
        ("def (", "SyntaxError"),
        (
            "from methods.fixmatch import FixMatch\nclass A(FixMatch, name='uda'): pass",
            "'uda', which is taken",
        ),
    ],
)
def test_plugin_error_names_cause(project_directory, capsys, source, message):
    (project_directory / "mine.py").write_text(source)
    assert message in invoke_cli(capsys, "sweep", "compare", "--dry-run", "--plugin", "mine.py", code=2)
    assert create_config("uda").method.base.__module__ == "methods.uda"


@pytest.fixture
def marker_file(project_directory):
    """A file that the plug-in creates when it runs."""
    with (project_directory / "mine.py").open("a") as plugin:
        plugin.write("\nopen('ran', 'w').close()\nprint('output of the plug-in')\n")
    return project_directory / "ran"


def test_dry_run_does_not_execute_unrequested_plugin(marker_file, capsys):
    options = "--trials=2", "--seeds=3", "--set=margin=0.4", "--set=bolder.temperature=0.5"
    printed = invoke_cli(capsys, "sweep", "mine.yaml", "--dry-run", *options)
    assert "bolder: margin+bolder" in printed and "Up to 6 trials and 9 final runs" in printed
    assert f"add --plugin {marker_file.with_name('mine.py')}" in printed and not marker_file.exists()


def test_plugin_path_is_printed_before_execution(marker_file, capsys):
    printed = invoke_cli(capsys, "sweep", "mine.yaml", "--dry-run", "--plugin=mine.py", "--address=auto")
    assert printed.startswith(
        f"Running the plug-in {marker_file.with_name('mine.py')}\noutput of the plug-in\n"
    )
    assert "margin 0.2 to 0.9" in printed and marker_file.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("arms:", "seeds: 0\narms:", "seeds cannot be 0"),
        ("two_layers}", "two_layers, steps: 0}", "steps cannot be 0"),
        ("two_layers}", "two_layers, stpes: 9}", "Did you mean 'steps'"),
        ("two_layers}", "wrn28_2}", "Did you mean 'wrn_28_2'"),
        ("two_layers}", "two_layers, data: nowhere/photos}", "does not exist"),
        ("{method: labels_only}", "{method: fixmach}", "Did you mean 'fixmatch'"),
        ("{method: labels_only}", "{method: fixmatch, settings: {threshold: 2}}", "threshold cannot be 2"),
        ("{method: margin}", "{method: margin, search: {ema: [0.1, 0.2]}}", "must include its first trial"),
        ("report: {", "report: {metrics: [f1], ", "report.metrics called 'f1'"),
        ("[mine.py]", "[mine.py, lost.py]", "lost.py cannot be read"),
    ],
)
def test_invalid_study_executes_no_plugin(old, new, message, marker_file, capsys):
    study = marker_file.with_name("mine.yaml")
    study.write_text(study.read_text().replace(old, new))
    assert message in invoke_cli(capsys, "sweep", study, code=2)
    assert not marker_file.exists()


@pytest.mark.parametrize(
    ("source", "method"),
    [
        ("for n in (1, 2):\n    class A(FixMatch, name=f'variant{n}'): pass", "variant2"),
        ("class A(FixMatch, name='variant'): pass", "variant+dst"),
    ],
)
def test_validation_accepts_computed_names_and_inherited_settings(source, method, project_directory):
    (project_directory / "mine.py").write_text(f"from methods.fixmatch import FixMatch\n{source}")
    document = {"name": "mine", "plugins": ["mine.py"], "arms": {"a": {"method": method}}}
    study = resolve_study(document, "quick", Overrides.parse(["threshold=0.6"], None), {})
    assert plan_experiments(study)[0].default.values["threshold"] == 0.6


def test_api_raises_user_error_instead_of_exiting(project_directory):
    with pytest.raises(api.UserError, match="Did you mean 'steps'"):
        api.sweep("mine.yaml", "out", settings={"stpes": 3, "flip": False})
    with pytest.raises(api.UserError, match="not a study directory"):
        api.load("out")


@pytest.mark.slow
def test_released_script_runs_plugin_and_refits_model(project_directory, capsys, monkeypatch):
    write_digit_directory(project_directory / "photos", train=15, test=10)
    use_serial_executor(monkeypatch)
    runpy.run_path("script.py")
    unload_plugins()  # as in a new process
    results = api.load("results/mine")
    assert list(results.runs["status"]) == ["ok"] * 6 and len(results.tables["results"]) == 3

    refit = results.folder / json.loads((results.folder / "manifest.json").read_text())["model"]["run"]
    labeled_counts = [
        pd.read_parquet(run / "classes.parquet")["labelled"]
        for run in (refit, results.folder / results.runs["run"][0])
    ]
    assert [set(counts) for counts in labeled_counts] == [{15}, {12}]

    predict = ["predict", results.folder, "photos/test", "--out", "answers.csv"]
    assert "--plugin" in invoke_cli(capsys, *predict, code=2)
    invoke_cli(capsys, *predict, "--plugin", "mine.py")
    is_correct = [f"{row['label']}/" in row["path"] for row in read_rows("answers.csv")]
    assert 100 * sum(is_correct) / 30 == pytest.approx(
        float(read_rows(refit / "results.csv")[0]["accuracy"]), abs=1e-3
    )
