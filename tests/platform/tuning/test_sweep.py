"""Whole sweeps, on real Ray and Optuna."""

import random
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from platform.data.dataset import clear_data_caches
from tests.support.browser import assert_report_renders
from tests.support.commands import invoke_cli, read_rows, write_digit_directory
from tests.support.serial_executor import use_serial_executor
from tests.support.sweeps import (
    build_set_options,
    have_same_model,
    read_rows_if_present,
    read_rows_without_seconds,
    read_trial_states,
    start_sweep,
)

pytestmark = pytest.mark.slow

SETTINGS = ["recipe=digits", "steps=60", "validation_per_class=6", "labels_per_class=2"]
SHARED_OPTIONS = ["--data", "my data", *build_set_options(*SETTINGS, "slots=2", "dashboard=false")]
STUDY_ARGUMENTS = [
    "ablation_dst",
    "--arms",
    "labels_only,fixmatch,dst",
    "--trials",
    4,
    "--seeds",
    2,
    *SHARED_OPTIONS,
]
OUTPUT_OPTION = ["--out", "my study? 100%"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    write_digit_directory(home / "my data", classes=("=1+1", "<b>", "NA", "007"))
    for name in ("analysis", "methods"):
        (home / f"{name}.py").write_text("raise SystemExit('a file of the user was imported')")
    with start_sweep(*STUDY_ARGUMENTS, *OUTPUT_OPTION, cwd=home) as sweep:
        sweep.wait_for_exit()
        surviving_processes = sweep.find_surviving_processes()
    return SimpleNamespace(
        home=home, directory=home / OUTPUT_OPTION[1], sweep=sweep, surviving_processes=surviving_processes
    )


@pytest.fixture
def moved_directory(finished, tmp_path, monkeypatch):
    """The study and its data, in another directory."""
    shutil.copytree(finished.home, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_sweep_stores_every_run_and_renders_the_report(finished):
    rows = read_rows(finished.directory / "results.csv")
    arms = ["labels_only", "fixmatch", "dst"]
    assert [(row["arm"], row["seed"], row["status"]) for row in rows] == [
        (a, s, "ok") for a in arms for s in "01"
    ]
    assert all((finished.directory / row["run"] / "model.safetensors").is_file() for row in rows)
    assert_report_renders(finished.directory / "report/index.html")
    output = finished.sweep.output
    assert str(finished.directory / "report/index.html") in output and "FixMatch" in output
    assert len(output.splitlines()) < 45 and "WARN" not in output.upper()


def test_ray_stays_on_loopback_and_exits_with_the_command(finished):
    assert finished.sweep.has_only_loopback_addresses(), finished.sweep.addresses
    assert len(finished.sweep.processes) > 8 and not finished.surviving_processes


def test_short_runs_write_tensorboard_events_and_no_checkpoints(finished):
    runs = {file.parent.name for file in finished.directory.glob("tensorboard/*/*tfevents*")}
    assert len(runs) == 18 and {"dst trial 3", "fixmatch seed 1"} < runs
    assert not (finished.directory / "checkpoints").exists()


def test_optuna_database_matches_trials_csv(finished, tmp_path):
    rows, studies = (
        read_rows(finished.directory / "trials.csv"),
        read_trial_states(finished.directory, tmp_path),
    )
    states = {"ok": "COMPLETE", "pruned": "PRUNED"}
    for arm in ("labels_only", "fixmatch", "dst"):
        arm_rows = [row for row in rows if row["arm"] == arm]
        assert studies[arm] == [states[row["status"]] for row in arm_rows]
        assert len(arm_rows) == 4 and arm_rows[0]["learning_rate"] == "0.03"
    assert {row["steps"] for row in rows if row["status"] == "pruned"} - {"18", "36"} == set()
    assert any(row["status"] == "pruned" for row in rows)


def test_final_runs_share_splits_and_use_the_best_trial(finished):
    results, trials = (read_rows(finished.directory / name) for name in ("results.csv", "trials.csv"))
    assert (
        len({(row["seed"], row["split"]) for row in results}) == len({row["split"] for row in results}) == 2
    )
    for row in results:
        complete = [trial for trial in trials if trial["arm"] == row["arm"] and trial["status"] == "ok"]
        best = max(complete, key=lambda trial: float(trial["validation_score"]))
        config = yaml.safe_load((finished.directory / row["run"] / "config.yaml").read_text())
        assert best["chosen"] == "True" and config["settings"]["learning_rate"] == float(
            best["learning_rate"]
        )


def test_sweep_and_train_give_the_same_model(finished, moved_directory, capsys):
    run = finished.directory / read_rows(finished.directory / "results.csv")[-1]["run"]
    chosen = yaml.safe_load((run / "config.yaml").read_text())["settings"]
    keys = "learning_rate", "threshold", "unlabelled_weight", "dst.head_depth"
    tuned = build_set_options(*(f"{key}={chosen[key]}" for key in keys))
    invoke_cli(
        capsys, "train", "--method", "fixmatch+dst", "--seed", 1, "--out", "alone", *SHARED_OPTIONS, *tuned
    )
    assert have_same_model(moved_directory / "alone", run)


def test_selection_is_independent_of_sigterm_executor_and_test_labels(
    finished, tmp_path, monkeypatch, capsys
):
    test = shutil.copytree(finished.home / "my data", tmp_path / "my data") / "test"
    files = sorted(test.glob("*/*"))
    for file, other in zip(files, random.Random(0).sample(files, len(files)), strict=True):
        file.rename(other.parent / file.name)
    first, second = finished.directory, tmp_path / OUTPUT_OPTION[1]

    with start_sweep(*STUDY_ARGUMENTS, *OUTPUT_OPTION, "--set", "slots=1", cwd=tmp_path) as sweep:
        sweep.wait_until(lambda: len(read_rows_if_present(second / "trials.csv")) >= 4)
        sweep.driver.terminate()
        sweep.wait_for_exit(128 + signal.SIGTERM)
        assert sweep.output.endswith("CPU.\nStopped. The same command continues from here.\n")
        assert not sweep.find_surviving_processes()
    assert "RUNNING" not in {
        state for states in read_trial_states(second, tmp_path).values() for state in states
    }

    monkeypatch.chdir(tmp_path)
    use_serial_executor(monkeypatch)
    invoke_cli(capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION)
    assert read_rows_without_seconds(first / "trials.csv") == read_rows_without_seconds(second / "trials.csv")
    assert have_same_model(first / "model", second / "model")
    accuracies = [
        [row["accuracy"] for row in read_rows(directory / "results.csv")] for directory in (first, second)
    ]
    assert accuracies[0] != accuracies[1]


def test_moved_directory_resumes_reports_and_predicts(finished, moved_directory, capsys):
    shutil.rmtree(moved_directory / OUTPUT_OPTION[1] / "report")
    assert "0 runs to do" in invoke_cli(capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION)
    assert "0 runs to do" in invoke_cli(
        capsys, "sweep", moved_directory / OUTPUT_OPTION[1] / "study.yaml", *OUTPUT_OPTION
    )
    invoke_cli(capsys, "report", OUTPUT_OPTION[1])
    for name in ("results.csv", "trials.csv", "report/results.md"):
        assert (moved_directory / OUTPUT_OPTION[1] / name).read_text() == (
            finished.directory / name
        ).read_text()
    invoke_cli(capsys, "predict", OUTPUT_OPTION[1], "my data/test", "--out", "my labels.csv")
    assert len(read_rows(moved_directory / "my labels.csv")) == 24


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's device that is always full")
def test_full_disk_error_preserves_results(finished, moved_directory, capsys):
    (moved_directory / OUTPUT_OPTION[1] / "manifest.json.partial").symlink_to("/dev/full")
    assert "is full. Make room" in invoke_cli(capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION, code=2)
    assert read_rows(moved_directory / OUTPUT_OPTION[1] / "results.csv") == read_rows(
        finished.directory / "results.csv"
    )
    assert "0 runs to do" in invoke_cli(capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION)


def test_sweep_runs_only_added_seeds_and_arms(finished, moved_directory, capsys, monkeypatch):
    use_serial_executor(monkeypatch)
    output = invoke_cli(
        capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION, "--seeds", 3, "--arms", "mutual_learning"
    )
    assert "10 runs to do" in output  # a seed for each of three arms; four trials and three seeds for one
    before, after = (
        read_rows(directory / "results.csv")
        for directory in (finished.directory, moved_directory / OUTPUT_OPTION[1])
    )
    assert len(after) == 12 and all(row in after for row in before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--set", "steps=61"], "steps was 60, and is now 61"),
        (["--trials", 2], "4 trials"),
        (["--seed", 5], "seed"),
    ],
)
def test_sweep_rejects_changed_study(moved_directory, capsys, change, message):
    before = (moved_directory / OUTPUT_OPTION[1] / "study.yaml").read_text()
    assert message in invoke_cli(capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION, *change, code=2)
    assert (moved_directory / OUTPUT_OPTION[1] / "study.yaml").read_text() == before


def test_sweep_rejects_edited_stored_study_file(moved_directory, capsys):
    file = moved_directory / OUTPUT_OPTION[1] / "study.yaml"
    file.write_text(file.read_text().replace("steps: 60", "steps: 6"))
    assert "steps was 60, and is now 6" in invoke_cli(capsys, "sweep", file, *OUTPUT_OPTION, code=2)


def test_sweep_allows_lowering_an_unused_budget(moved_directory, capsys):
    file = moved_directory / OUTPUT_OPTION[1] / "study.yaml"
    file.write_text(file.read_text().replace("trials: 4", "trials: 400").replace("seeds: 2", "seeds: 200"))
    assert "0 runs to do" in invoke_cli(capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION)


def test_sweep_rejects_changed_data(moved_directory, capsys):
    next((moved_directory / "my data/train/NA").iterdir()).unlink()
    clear_data_caches()
    assert "not the ones it used" in invoke_cli(capsys, "sweep", *STUDY_ARGUMENTS, *OUTPUT_OPTION, code=2)
