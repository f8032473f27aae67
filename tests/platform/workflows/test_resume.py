"""Continuing a study or a `train` run after its code, weights, data or files have changed."""

import shutil
import signal
import zipfile
from pathlib import Path

import pytest
import torch

from platform.data.dataset import clear_data_caches
from platform.models.serialization import load_model
from platform.models.small_cnn import SmallCNN
from platform.provenance import snapshot
from platform.provenance.versions import get_versions
from platform.store.study_directory import StudyDirectory
from platform.workflows import sweep
from search_spaces.errors import UserError
from tests.platform.store.test_format_1 import FORMAT_1_DIRECTORY
from tests.support.commands import invoke_cli, read_rows, write_digit_directory
from tests.support.plugins import replace_text
from tests.support.projects import (
    ARMS,
    OUTPUT_DIRECTORY,
    SWEEP_COMMAND,
    TRAIN_COMMAND,
    read_files,
    read_json,
    read_lines,
)
from tests.support.serial_executor import EXECUTOR_PATH
from tests.support.sweeps import build_set_options, have_same_model

pytestmark = pytest.mark.usefixtures("isolate_plugins")


def test_sweep_redoes_only_the_arm_whose_local_module_changed(serial_sweep, capsys):
    command = [*SWEEP_COMMAND, "--trials", 1]
    invoke_cli(capsys, *command)
    replace_text(Path("plugin.py"), "class Scaled", "# A comment.\nclass Scaled")
    assert "0 runs to do" in invoke_cli(capsys, *command)
    before, (old_row,) = (
        read_files(OUTPUT_DIRECTORY),
        [row for row in read_rows(OUTPUT_DIRECTORY / "results.csv") if row["arm"] == "own"],
    )
    original_lines = {
        (table, arm): read_lines(table, arm) for table in ("results.csv", "trials.csv") for arm in ARMS
    }

    shutil.copytree(OUTPUT_DIRECTORY, "before")
    replace_text(Path("helper.py"), "1", "9")
    output = invoke_cli(capsys, *command, "--seeds", 2, code=2)
    assert (
        "\n  own: the code changed in helper.py\nAdd --redo own " in output
        and read_files(OUTPUT_DIRECTORY) == before
    )
    archive = (
        OUTPUT_DIRECTORY
        / "code"
        / f"{read_json(OUTPUT_DIRECTORY / old_row['run'] / 'provenance.json')['code_digest']}.zip"
    )
    assert str(archive) in output and zipfile.Path(archive, "helper.py").read_text() == "FACTOR = 1\n"

    output = invoke_cli(capsys, *command, "--redo", "own")
    assert "2 runs to do" in output and "scored on the test set: own (2)" in output
    assert {key for key, lines in original_lines.items() if read_lines(*key) != lines} == {
        ("results.csv", "own"),
        ("trials.csv", "own"),
    }
    assert read_rows(OUTPUT_DIRECTORY / "superseded/own-revision1/results.csv") == [old_row]
    assert not have_same_model(
        OUTPUT_DIRECTORY / old_row["run"],
        OUTPUT_DIRECTORY / read_rows(OUTPUT_DIRECTORY / "results.csv")[-1]["run"],
    )
    assert "the code or weights of own differ" in invoke_cli(
        capsys, "report", "before", OUTPUT_DIRECTORY, "--out", "comparison"
    )
    output = invoke_cli(capsys, *command, "--redo", "own")
    assert "not restarted: own.\n" in output and "0 runs to do" in output


def test_sweep_names_every_arm_that_depends_on_an_edited_method(serial_sweep, capsys, tmp_path, monkeypatch):
    invoke_cli(capsys, *SWEEP_COMMAND)
    shutil.copytree(snapshot.CODE_ROOT / "methods", "edited/methods")
    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "CODE_ROOT", tmp_path / "edited")
        replace_text(Path("edited/methods/fixmatch.py"), "probabilities.max(1)", "probabilities.min(1)")
        output = invoke_cli(capsys, *SWEEP_COMMAND, "--seeds", 2, code=2)
        dry_run = invoke_cli(
            capsys, *SWEEP_COMMAND, "--seeds", 2, "--dry-run", "--address", "auto", "--plugin", "plugin.py"
        )  # no timing, no connection
    assert "\n  fixmatch, own: the code changed in methods/fixmatch.py\nAdd --redo fixmatch,own " in output
    assert (
        "\n  baseline: 0 trials and 1 final runs (seeds rose from 1 to 2)\n" in dry_run
        and "\n5 runs to do" in dry_run
    )
    assert "\n  own: 0 trials and 2 final runs (the code changed in methods/fixmatch.py)" in dry_run
    assert "3 runs to do" in invoke_cli(capsys, *SWEEP_COMMAND, "--seeds", 2)


@pytest.mark.slow
def test_sweep_workers_run_the_code_snapshot(project, capsys, tmp_path, monkeypatch):
    """The workers' own `methods/` lacks the driver's edit, and `helper.py` is deleted before they start."""
    shutil.copytree(snapshot.CODE_ROOT / "methods", "edited/methods")
    replace_text(
        Path("edited/methods/fixmatch.py"),
        "confidence, classes =",
        "raise ValueError(probabilities.sum(1).mean().round().item()); _ =",
    )
    replace_text(Path("helper.py"), "1", "9")
    run_sweep = sweep.execute_on_ray

    def delete_helper_and_run(*arguments):
        Path("helper.py").unlink()
        run_sweep(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(snapshot, "CODE_ROOT", tmp_path / "edited")
        patch.setattr(EXECUTOR_PATH, delete_helper_and_run)
        invoke_cli(
            capsys, *SWEEP_COMMAND, "--arms", "own", *build_set_options("slots=1", "dashboard=false"), code=1
        )
    (row,) = read_rows(OUTPUT_DIRECTORY / "results.csv")
    assert row["status"] == "failed: ValueError: 9.0"
    assert read_json(OUTPUT_DIRECTORY / row["run"] / "provenance.json")["versions"] == get_versions()


def test_redo_continues_after_an_interruption(serial_sweep, capsys, monkeypatch):
    invoke_cli(capsys, *SWEEP_COMMAND)
    old_lines = read_lines("results.csv", "own")
    replace_text(Path("helper.py"), "1", "9")
    for owner, name in [(StudyDirectory, "write_study"), (sweep, "run_missing_jobs")]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, lambda *arguments: signal.default_int_handler(signal.SIGINT, None))
            invoke_cli(capsys, *SWEEP_COMMAND, "--redo", "own", code=130)
        assert not read_lines("results.csv", "own")
    assert "1 runs to do" in invoke_cli(capsys, *SWEEP_COMMAND, "--redo", "own")
    assert read_lines("superseded/own-revision1/results.csv", "own") == old_lines
    assert [
        item["scored_run_count"] for item in read_json(OUTPUT_DIRECTORY / "manifest.json")["superseded"]
    ] == [1]


def test_sweep_reruns_a_corrected_arm_that_only_ever_crashed(serial_sweep, capsys):
    replace_text(Path("helper.py"), "1", "None")
    invoke_cli(capsys, *SWEEP_COMMAND, code=1)
    replace_text(Path("helper.py"), "None", "1")
    assert "1 runs to do" in invoke_cli(capsys, *SWEEP_COMMAND)


def test_sweep_identifies_weights_by_content(serial_sweep, capsys):
    torch.save(SmallCNN(1).state_dict(), "first.pt")
    command = [*SWEEP_COMMAND, "--arms", "baseline"]
    invoke_cli(capsys, *command, "--set", "weights=first.pt")
    Path("first.pt").rename("moved.pt")
    assert "0 runs to do" in invoke_cli(capsys, *command, "--set", "weights=moved.pt")
    torch.save(SmallCNN(1).state_dict(), "moved.pt")
    assert "moved.pt changed\nAdd --redo baseline" in invoke_cli(
        capsys, *command, "--set", "weights=moved.pt", code=2
    )


def test_train_stops_if_the_weights_file_changes_after_it_is_recorded(project, capsys, monkeypatch):
    def replace_weights(*arguments):
        torch.save(SmallCNN(1).state_dict(), "weights.pt")

    replace_weights()
    monkeypatch.setattr("platform.workflows.train.check_train_directory", replace_weights)
    assert "changed while the command was running" in invoke_cli(
        capsys, *TRAIN_COMMAND, "--set", "weights=weights.pt", code=2
    )


def test_sweep_identifies_downloaded_weights_and_their_features_by_content(serial_sweep, server_url, capsys):
    write_digit_directory(Path("photos"))
    settings = build_set_options(
        f"weights={server_url}/a/checkpoint.pth", "frozen=true", "recipe=digits", "validation_per_class=4"
    )
    command = [*SWEEP_COMMAND, "--arms", "baseline", "--data", "photos", *settings]
    invoke_cli(capsys, *command)
    (row,), encoder = (
        read_rows(OUTPUT_DIRECTORY / "results.csv"),
        (OUTPUT_DIRECTORY / "model/encoder.safetensors").read_bytes(),
    )
    Path("b/checkpoint.pth").replace("a/checkpoint.pth")
    for kind in ("downloads", "weights"):
        shutil.rmtree(Path("cache", kind))
    assert "a/checkpoint.pth changed" in invoke_cli(capsys, *command, code=2)
    with pytest.raises(UserError, match="has changed since it was trained"):
        load_model(OUTPUT_DIRECTORY / row["run"])
    assert "Embedding" in invoke_cli(capsys, *command, "--redo", "baseline")
    assert (OUTPUT_DIRECTORY / "model/encoder.safetensors").read_bytes() != encoder and not list(
        OUTPUT_DIRECTORY.glob("backup-*")
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([*SWEEP_COMMAND, "--arms", "baseline"], "split differently"),
        ([*TRAIN_COMMAND, "--out", OUTPUT_DIRECTORY], "trained on other images"),
    ],
    ids=["sweep", "train"],
)
def test_changed_labels_are_refused_before_embedding(serial_sweep, capsys, monkeypatch, command, message):
    write_digit_directory(Path("photos"))
    torch.save(SmallCNN(3).state_dict(), "weights.pt")
    options = build_set_options("frozen=true", "backbone=small_cnn", "weights=weights.pt", "image_size=16")
    command = [
        *command,
        "--data",
        "photos",
        *options,
        *build_set_options("validation_per_class=4", "frozen_views=1"),
    ]
    invoke_cli(capsys, *command)
    invoke_cli(capsys, *command)
    Path("photos/train/0/0-0.png").rename("photos/train/1/0-0.png")
    clear_data_caches()
    monkeypatch.setattr(
        "platform.workflows.preflight.load_training_inputs",
        lambda *_: pytest.fail("The images were embedded"),
    )
    assert message in invoke_cli(capsys, *command, code=2)


def test_sweep_refuses_runs_whose_split_is_now_drawn_differently(serial_sweep, capsys):
    invoke_cli(capsys, *SWEEP_COMMAND, "--arms", "baseline")
    (row,) = read_rows(OUTPUT_DIRECTORY / "results.csv")
    replace_text(OUTPUT_DIRECTORY / row["run"] / "results.csv", row["split"], "0" * 16)
    assert "split differently" in invoke_cli(capsys, *SWEEP_COMMAND, code=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_sweep_backs_up_edited_tables_and_keeps_their_seeds(serial_sweep, capsys, encoding):
    command = [*SWEEP_COMMAND, "--arms", "baseline"]
    invoke_cli(capsys, *command, "--seeds", 2)
    original = (OUTPUT_DIRECTORY / "results.csv").read_text()
    (OUTPUT_DIRECTORY / "results.csv").write_text(
        edited := "".join(original.splitlines(keepends=True)[:2]), encoding
    )
    if encoding == "utf-8":
        assert "reads results.csv as edited" in invoke_cli(capsys, "report", OUTPUT_DIRECTORY)
    output = invoke_cli(capsys, *command)
    assert "0 runs to do" in output and "backup-1" in output and "as edited after" not in output
    assert (OUTPUT_DIRECTORY / "backup-1/results.csv").read_text(encoding) == edited
    assert (OUTPUT_DIRECTORY / "results.csv").read_text() == original


def test_sweep_extends_an_unrecorded_study_only_with_an_option(serial_sweep, capsys):
    shutil.copytree(FORMAT_1_DIRECTORY, OUTPUT_DIRECTORY)
    command = ["sweep", OUTPUT_DIRECTORY / "study.yaml", "--out", OUTPUT_DIRECTORY]
    output = invoke_cli(capsys, *command)
    assert "0 runs to do" in output and "are unrecorded" in output
    output = invoke_cli(capsys, *command, "--seeds", 3, code=2)
    assert "--redo labels_only,fixmatch" in output and "--assume-unchanged" in output

    output = invoke_cli(capsys, *command, "--seeds", 3, "--assume-unchanged")
    assert "2 runs to do" in output and "added with --assume-unchanged" in output
    assert f"python (3.11.7, {get_versions()['python']})" in output
    rows = {row["run"]: row for row in read_rows(OUTPUT_DIRECTORY / "results.csv")}
    assert all(
        row.items() <= rows[row["run"]].items() for row in read_rows(FORMAT_1_DIRECTORY / "results.csv")
    )
    assert (
        read_json(OUTPUT_DIRECTORY / "manifest.json")["versions"]
        == read_json(FORMAT_1_DIRECTORY / "manifest.json")["versions"]
    )
    assert "0 runs to do" in invoke_cli(capsys, *command)
    assert "5 runs to do" in invoke_cli(capsys, *command, "--redo", "labels_only")


def test_train_resumes_to_the_same_model_unless_the_code_changed(project, capsys, monkeypatch):
    invoke_cli(capsys, *TRAIN_COMMAND, "--out", "unbroken")
    with monkeypatch.context() as patch:
        patch.setenv("INTERRUPTED_STEP", "1")
        assert "Stopped" in invoke_cli(capsys, *TRAIN_COMMAND, "--out", OUTPUT_DIRECTORY, code=130)
    shutil.copytree(OUTPUT_DIRECTORY, "edited")
    assert "Resuming training from step 2" in invoke_cli(capsys, *TRAIN_COMMAND, "--out", OUTPUT_DIRECTORY)
    assert (
        have_same_model(OUTPUT_DIRECTORY, Path("unbroken"))
        and not (OUTPUT_DIRECTORY / "checkpoints").exists()
    )
    replace_text(Path("helper.py"), "1", "9")
    assert (
        "Not resuming" in (output := invoke_cli(capsys, *TRAIN_COMMAND, "--out", "edited"))
        and "Resuming" not in output
    )
    assert "helper.py" in invoke_cli(capsys, *TRAIN_COMMAND, "--out", OUTPUT_DIRECTORY)
    assert have_same_model(OUTPUT_DIRECTORY, Path("edited")) and have_same_model(
        OUTPUT_DIRECTORY / "backup-1", Path("unbroken")
    )


@pytest.mark.parametrize("is_recorded", [True, False])
def test_train_refuses_a_directory_with_a_model_of_other_images(project, capsys, is_recorded):
    write_digit_directory(Path("photos"))
    command = [
        *TRAIN_COMMAND,
        "--data",
        "photos",
        "--out",
        OUTPUT_DIRECTORY,
        *build_set_options("recipe=digits", "validation_per_class=4"),
    ]
    invoke_cli(capsys, *command)
    if not is_recorded:
        (OUTPUT_DIRECTORY / "provenance.json").unlink()
        (OUTPUT_DIRECTORY / ".files.json").unlink()
    invoke_cli(capsys, *command)
    if not is_recorded:
        (OUTPUT_DIRECTORY / "provenance.json").unlink()
    before = read_files(OUTPUT_DIRECTORY)
    Path("photos/train/0/0-0.png").rename("photos/train/1/0-0.png")
    clear_data_caches()
    assert (
        "trained on other images" in invoke_cli(capsys, *command, code=2)
        and read_files(OUTPUT_DIRECTORY) == before
    )
