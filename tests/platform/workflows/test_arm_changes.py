"""Changing, dropping and restoring one arm of a finished study, which leaves the other arms as they are."""

from pathlib import Path

import pytest
import yaml

from tests.support.commands import invoke_cli, read_rows
from tests.support.plugins import replace_text, unload_plugins
from tests.support.projects import (
    ARMS,
    OUTPUT_DIRECTORY,
    SWEEP_COMMAND,
    read_files,
    read_json,
    read_lines,
)

pytestmark = pytest.mark.usefixtures("isolate_plugins", "serial_sweep")

DRY_RUN_OPTIONS = ["--dry-run", "--plugin", "plugin.py", "--address", "auto"]  # no timing, and no connection
TABLES = ("results.csv", "trials.csv")


def update_arm(name, **fields):
    study = yaml.safe_load(Path("study.yaml").read_text())
    study["arms"][name] |= fields
    Path("study.yaml").write_text(yaml.safe_dump(study))


def read_lines_by_arm():
    return {arm: [line for table in TABLES for line in read_lines(table, arm)] for arm in ARMS}


def read_searched_range(arm):
    return read_json(OUTPUT_DIRECTORY / "manifest.json")["searched"][arm]["threshold"]


def test_redo_reruns_only_the_arm_whose_settings_changed(capsys):
    reason = "weight_decay was 0.0005, and is now 0.01"
    command = [*SWEEP_COMMAND, "--trials", 1]
    invoke_cli(capsys, *command)
    lines, files = read_lines_by_arm(), read_files(OUTPUT_DIRECTORY)
    update_arm("own", settings={"weight_decay": 0.01})
    assert f"{reason}\nAdd --redo own " in invoke_cli(capsys, *command, code=2)
    dry_run = invoke_cli(capsys, *command, *DRY_RUN_OPTIONS, "--redo", "own")
    assert "own: 1 trials and 1 final runs (" in dry_run and f"{reason})\n2 runs to do" in dry_run
    assert read_files(OUTPUT_DIRECTORY) == files

    output = invoke_cli(capsys, *command, "--redo", "own")
    assert "2 runs to do" in output and "scored on the test set: own (2)" in output
    assert [arm for arm, current in read_lines_by_arm().items() if current != lines[arm]] == ["own"]
    assert [
        line for table in TABLES for line in read_lines(f"superseded/own-revision1/{table}", "own")
    ] == lines["own"]


def test_sweep_continues_the_search_in_a_wider_range(capsys):
    command = [*SWEEP_COMMAND, "--arms", "own"]
    update_arm("own", search={"threshold": {"low": 0.69, "high": 0.71}})
    invoke_cli(capsys, *command, "--trials", 1)
    (first_trial,) = read_rows(OUTPUT_DIRECTORY / "trials.csv")
    update_arm("own", search={"threshold": {"low": 0.7, "high": 0.96}})
    output = invoke_cli(capsys, *command, "--trials", 1, code=2)
    assert "was 0.69 to 0.71, and is now 0.7 to 0.96\nAdd --redo own" in output
    update_arm("own", search={"threshold": {"low": 0.1, "high": 0.96}})
    output = invoke_cli(capsys, *command, "--trials", 1)
    assert (
        "0 runs to do" in output and "Raise --trials" in output and read_searched_range("own")["low"] == 0.69
    )
    assert "To run again: own." in invoke_cli(
        capsys, *command, "--trials", 1, "--redo", "own", *DRY_RUN_OPTIONS
    )
    dry_run = invoke_cli(capsys, *command, "--trials", 3, *DRY_RUN_OPTIONS)
    assert "2 trials and 1 final runs (trials rose from 1 to 3; wider range of threshold)" in dry_run

    assert "continues in its wider ranges" in invoke_cli(capsys, *command, "--trials", 3)
    trials = read_rows(OUTPUT_DIRECTORY / "trials.csv")
    assert trials[0] | {"chosen": "True"} == first_trial and read_searched_range("own")["low"] == 0.1
    assert any(not 0.69 <= float(trial["threshold"]) <= 0.71 for trial in trials)
    chosen_trials = {0, *(int(trial["trial"]) for trial in trials if trial["chosen"] == "True")}
    versions = read_json(OUTPUT_DIRECTORY / "manifest.json")["scored_versions"]["own"]
    assert {version["trial"] for version in versions} == chosen_trials


def test_sweep_ignores_a_changed_range_that_no_trial_used(capsys):
    invoke_cli(capsys, *SWEEP_COMMAND, "--arms", "own")
    update_arm("own", search={"threshold": [0.7, 0.95]})
    assert "0 runs to do" in invoke_cli(capsys, *SWEEP_COMMAND, "--arms", "own")


def test_drop_removes_an_arm_until_it_is_named_again(capsys):
    command = [*SWEEP_COMMAND, "--trials", 1]
    invoke_cli(capsys, *command)
    lines = read_lines_by_arm()
    replace_text(Path("helper.py"), "1", "9")
    for options in (["--drop", "own"], []):
        output = invoke_cli(capsys, *command, *options)
        assert "0 runs to do" in output and "Dropped after scoring on the test set: own" in output
        assert {row["arm"] for table in TABLES for row in read_rows(OUTPUT_DIRECTORY / table)} == {
            "baseline",
            "fixmatch",
        }
        assert read_lines("results.csv", "fixmatch")[0] in lines["fixmatch"]
        assert read_json(OUTPUT_DIRECTORY / "manifest.json")["model"]["arm"] != "own"
    assert "Add --redo own" in invoke_cli(capsys, *command, "--arms", "own", code=2)
    replace_text(Path("helper.py"), "9", "1")
    assert "0 runs to do" in invoke_cli(capsys, *command, "--arms", "own")
    assert read_lines_by_arm() == lines


def test_drop_removes_an_arm_whose_method_was_deleted(capsys):
    invoke_cli(capsys, *SWEEP_COMMAND)
    study = yaml.safe_load(Path("study.yaml").read_text())
    del study["arms"]["own"], study["plugins"]
    Path("study.yaml").write_text(yaml.safe_dump(study))
    unload_plugins()
    files = read_files(OUTPUT_DIRECTORY)
    for options, message in [
        ([], "Add --drop own"),
        (["--drop", "onw"], "Did you mean 'own'"),
        (["--drop", "own", "--redo", "own"], "also in --redo"),
        (["--drop", "own,baseline", "--drop", "fixmatch"], "leaves no arm"),
    ]:
        assert message in invoke_cli(capsys, *SWEEP_COMMAND, *options, code=2)
    assert read_files(OUTPUT_DIRECTORY) == files
    assert "0 runs to do" in invoke_cli(capsys, *SWEEP_COMMAND, "--drop", "own")
    assert "0 runs to do" in invoke_cli(
        capsys, "sweep", OUTPUT_DIRECTORY / "study.yaml", "--out", OUTPUT_DIRECTORY
    )


def test_assume_unchanged_keeps_runs_after_a_code_change_only(capsys):
    command = [*SWEEP_COMMAND, "--arms", "own"]
    invoke_cli(capsys, *command)
    replace_text(Path("helper.py"), "1", "2 - 1")
    assert "--assume-unchanged" in invoke_cli(capsys, *command, code=2)
    assert "steps was 4" in invoke_cli(capsys, *command, "--assume-unchanged", "--set", "steps=5", code=2)
    output = invoke_cli(capsys, *command, "--assume-unchanged", "--seeds", 2)
    assert "1 runs to do" in output and "code of own changed after some of its runs" in output
    runs = [OUTPUT_DIRECTORY / row["run"] for row in read_rows(OUTPUT_DIRECTORY / "results.csv")]
    digests = {read_json(run / "provenance.json")["code_digest"] for run in runs}
    assert len(digests) == 2 and {path.stem for path in OUTPUT_DIRECTORY.glob("code/*.zip")} == digests
    assert "0 runs to do" in invoke_cli(capsys, *command)
    assert "2 runs to do" in invoke_cli(capsys, *command, "--redo", "own")
