"""Sweeps whose drivers, workers and runs are stopped, killed and made to fail, on real Ray."""

import json
import multiprocessing
import os
import random
import re
import signal
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
import ray
from playwright.sync_api import expect

from analysis.render.browser import open_offline_tab
from tests.support.commands import invoke_cli, read_rows, run_cli, write_digit_directory
from tests.support.permissions import assert_owner_only_access, create_user_environment
from tests.support.serial_executor import use_serial_executor
from tests.support.sweeps import (
    FaultInjector,
    build_set_options,
    equals_uninterrupted_run,
    have_same_model,
    read_rows_if_present,
    read_trial_states,
    repeat_run,
    start_sweep,
    write_study,
)

pytestmark = pytest.mark.slow

SMALL_BATCHES = {"labelled_batch": 8, "unlabelled_batch": 16, "image_size": 8}


@pytest.fixture
def faults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return FaultInjector(tmp_path)


def finish_serially(capsys, *arguments, code=0):
    """Run the remaining jobs in this process, which saves a start of Ray."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_serial_executor(monkeypatch)
        invoke_cli(capsys, "sweep", *arguments, code=code)


def run_serial_sweep(*arguments):
    use_serial_executor(pytest.MonkeyPatch())
    run_cli("sweep", *arguments)


def get_process_state():
    return dict(os.environ), Path.cwd(), *map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_sweep_loses_and_repeats_no_run_after_ten_kills(tmp_path, faults, capsys, request):
    """Two kills hit a driver with Ray. The others hit the serial executor, which starts much sooner."""
    arms = {"plain": faults.arm, "dst": faults.arm | {"method": "failing+dst"}}
    study = write_study(tmp_path, settings=SMALL_BATCHES | {"steps": 60}, arms=arms, seeds=4, trials=0)
    command = [
        study,
        "--out",
        "out",
        *build_set_options("slots=1", "checkpoint_seconds=0.2", "dashboard=false"),
    ]
    directory, rng = tmp_path / "out", random.Random(0)
    finished, superseded, killed, serial_exit_codes = {}, {}, [], []

    def find_scratch_directory(sweep):
        commands = (
            " ".join(p.cmdline()) for p in sweep.driver.children() if p.status() != psutil.STATUS_ZOMBIE
        )
        return next(
            (found[1] for line in commands if (found := re.search(r"scratch_directory.py (.+)", line))), None
        )

    def check_finished_runs():
        """Every row has its time, which a repeat would change."""
        rows = {
            (row["arm"], row["trial"]): row["seconds"]
            for row in read_rows_if_present(directory / "trials.csv")
        }
        rows |= {
            file.parent.name: read_rows(file)[0]["seconds"] for file in directory.glob("runs/*/results.csv")
        }
        assert finished.items() <= rows.items()
        finished.update(rows.items() - superseded.items())  # a kill may precede the start of a redo

    def kill_sweep(options, during_startup):
        target = len(faults.read_steps()) + rng.randint(1, 80)
        sweep = start_sweep(*command, *options, cwd=tmp_path)
        request.addfinalizer(sweep.kill_all)
        sweep.wait_until(lambda: find_scratch_directory(sweep))
        scratch = Path(find_scratch_directory(sweep))
        if during_startup:
            time.sleep(rng.uniform(0, 3))
        else:
            sweep.wait_until(lambda: len(faults.read_steps()) >= target)
        sweep.record_processes()
        sweep.driver.kill()
        sweep.wait_for_exit(-signal.SIGKILL)
        check_finished_runs()
        # Check the previous kill, so that its cleanup costs no wait.
        assert not [
            path for earlier, path in killed[-1:] if earlier.find_surviving_processes() or path.exists()
        ]
        killed.append((sweep, scratch))

    def kill_serial_sweep(options, during_startup):
        target = len(faults.read_steps()) + rng.randint(1, 80)
        driver = multiprocessing.get_context("fork").Process(target=run_serial_sweep, args=command + options)
        driver.start()
        request.addfinalizer(driver.kill)
        driver.join(rng.uniform(0, 1) if during_startup else 0)
        while not during_startup and driver.is_alive() and len(faults.read_steps()) < target:
            time.sleep(0.02)
        driver.kill()
        driver.join()
        check_finished_runs()
        serial_exit_codes.append(driver.exitcode)

    kill_serial_sweep([], during_startup=False)
    kill_sweep([], during_startup=True)
    kill_serial_sweep([], during_startup=False)
    kill_serial_sweep([], during_startup=False)
    finish_serially(capsys, *command)
    check_finished_runs()
    untuned = read_rows(directory / "results.csv")
    assert [(row["arm"], row["seed"]) for row in untuned] == [(arm, seed) for arm in arms for seed in "0123"]
    assert all(equals_uninterrupted_run(directory / row["run"]) for row in untuned)
    assert any(start > 0 for seed in range(4) for start in faults.get_start_steps(seed))

    for kill, during_startup in (
        (kill_serial_sweep, True),
        (kill_serial_sweep, False),
        (kill_sweep, False),
        (kill_serial_sweep, False),
    ):
        kill(["--trials", 6], during_startup)
        searching = [arm for arm in arms if (arm, "5") not in finished]  # their rows stand until they end
        assert all(row in read_rows(directory / "results.csv") for row in untuned if row["arm"] in searching)
    finish_serially(capsys, *command, "--trials", 6)
    check_finished_runs()
    trials, results = read_rows(directory / "trials.csv"), read_rows(directory / "results.csv")
    assert [(row["arm"], row["trial"]) for row in trials] == [(arm, n) for arm in arms for n in "012345"]
    for states in read_trial_states(directory, tmp_path).values():
        assert len(states) == 6 and set(states) <= {"COMPLETE", "PRUNED"}
    assert [(row["arm"], row["seed"], row["status"]) for row in results] == [
        (arm, seed, "ok") for arm in arms for seed in "0123"
    ]

    # A redo of one arm, which is out of date because a setting has changed.
    arms["dst"] = arms["dst"] | {"settings": arms["dst"]["settings"] | {"threshold": 0.8}}
    write_study(tmp_path, settings=SMALL_BATCHES | {"steps": 60}, arms=arms, seeds=4, trials=0)
    redo = ["--trials", 6, "--redo", "dst"]
    for key in [key for key in finished if key[0] == "dst" or str(key).startswith("dst-")]:
        superseded[key] = finished.pop(key)
    for during_startup in (True, False):
        kill_serial_sweep(redo, during_startup)
    finish_serially(capsys, *command, *redo)
    check_finished_runs()
    for name, rows in (("trials.csv", trials), ("results.csv", results)):
        new_rows, half = read_rows(directory / name), len(rows) // 2
        assert (
            len(new_rows) == len(rows) and new_rows[:half] == rows[:half] and new_rows[half:] != rows[half:]
        )
        superseded_rows = read_rows(directory / "superseded/dst-revision1" / name)
        assert [row["seconds"] for row in superseded_rows] == [row["seconds"] for row in rows[half:]]
    assert {row["status"] for row in read_rows(directory / "results.csv")} == {"ok"}
    assert not [*directory.glob("checkpoints"), *directory.rglob("*.partial")]
    assert serial_exit_codes == [-signal.SIGKILL] * 8
    assert len(killed) == 2 and not [
        path for sweep, path in killed if sweep.find_surviving_processes() or path.exists()
    ]


def get_http_status(url, token):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).status
    except urllib.error.HTTPError as error:
        return error.code


def assert_dashboard_shows(output, *texts):
    url, token_file = re.search(r"dashboard: (\S+)\n.* in (\S+)", output).groups()
    token = Path(token_file).read_text()
    assert get_http_status(url.partition("#")[0] + "api/v0/actors", "wrong") in (401, 403)
    with open_offline_tab(1500) as page:
        page.route(lambda address: not address.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.context.set_offline(False)
        page.goto(url)
        page.get_by_role("dialog").locator("input").fill(token)
        page.keyboard.press("Enter")
        for text in texts:
            expect(page.get_by_text(re.compile(text)).first).to_be_visible(timeout=60_000)


def test_dashboard_shows_runs_that_resume_after_worker_loss_and_sigint(tmp_path, faults, capsys):
    write_digit_directory(tmp_path / "mine")
    settings = SMALL_BATCHES | {
        "steps": 200,
        "labels_per_class": "all",
        "validation_per_class": 4,
        "folds": 0,
    }
    study = write_study(tmp_path, settings=settings, arms={"slow": faults.arm}, seeds=2, trials=0)
    command = [study, "--data", "mine", "--out", "out", *build_set_options("recipe=digits", "slots=2")]
    directory = tmp_path / "out"

    faults.inject("delay")
    environment = create_user_environment(tmp_path)
    options = {"cwd": tmp_path, "env": environment, "umask": 0o022}
    with start_sweep(*command, *build_set_options("checkpoint_seconds=0.5"), **options) as sweep:
        sweep.wait_until(lambda: len(faults.get_delayed_pids()) == 2 and "token" in sweep.output)
        sweep.record_processes()
        token_file = Path(re.search(r"token is in (\S+)", sweep.output)[1])
        assert_owner_only_access(sweep.processes, token_file, environment)
        for worker in map(psutil.Process, faults.get_delayed_pids()):
            assert {os.getpriority(os.PRIO_PROCESS, thread.id) for thread in worker.threads()} == {os.nice(0)}
            assert worker.environ()["HOME"] == environment["HOME"]
            assert worker.environ()["OMP_WAIT_POLICY"] == environment.get("OMP_WAIT_POLICY", "PASSIVE")
        assert "Another sweep" in invoke_cli(capsys, "sweep", *command, code=2)
        invoke_cli(capsys, "report", "out")
        psutil.Process(faults.get_delayed_pids()[0]).kill()
        sweep.wait_until(lambda: len(faults.get_delayed_pids()) == 3)
        assert_dashboard_shows(sweep.output, r"mine slow seed 0 \d+%", r"mine slow seed 1 \d+%")
        sweep.record_processes()
        assert sweep.has_only_loopback_addresses(), sweep.addresses
        os.killpg(sweep.driver.pid, signal.SIGINT)  # as a terminal does
        sweep.wait_for_exit(128 + signal.SIGINT)
        assert sweep.output.endswith("token\nStopped. The same command continues from here.\n")
        assert not sweep.find_surviving_processes()
    assert len(list(directory.glob("checkpoints/*/*"))) == 2

    # The refit comes last, and runs a second fit on all labels.
    faults.inject()
    finish_serially(capsys, *command)
    rows = read_rows(directory / "results.csv")
    starts = [faults.get_start_steps(seed) for seed in (0, 1)]
    assert all(first == 0 and min(later) >= 20 for first, *later in (s[:2] for s in starts)), starts
    assert len(rows) == 2 and all(equals_uninterrupted_run(directory / row["run"]) for row in rows)
    assert min(float(row["seconds"]) for row in rows) > 5  # the time before the checkpoint counts
    refit = directory / json.loads((directory / "manifest.json").read_text())["model"]["run"]
    assert len(list(directory.glob("runs/*"))) == 3 and refit not in [directory / row["run"] for row in rows]
    assert have_same_model(refit, directory / "model") and equals_uninterrupted_run(refit)
    assert not (directory / "checkpoints").exists()


def test_sweep_records_failures_and_retries_them_on_resume(tmp_path, faults, capsys):
    arms = {"diverging": {"method": "fixmatch", "settings": {"learning_rate": 1e20}}, "faulty": faults.arm}
    axes = {"labels": {3: {"labels_per_class": 3}}}
    study = write_study(
        tmp_path, settings=SMALL_BATCHES | {"steps": 30}, axes=axes, arms=arms, seeds=3, trials=1
    )
    command, directory = [study, *build_set_options("slots=1", "dashboard=false")], tmp_path / "results/mine"

    def read_statuses(table):
        return [(row["arm"], row["status"].partition(" by step")[0]) for row in read_rows(directory / table)]

    faults.inject("raise-1000000", "raise-0", "exit-1")
    initial_state = get_process_state()
    invoke_cli(capsys, "sweep", *command, code=1)
    assert get_process_state() == initial_state and not ray.is_initialized()
    raised, died = "failed: OutOfMemoryError: injected", "failed: its worker died 3 times"
    assert read_statuses("trials.csv") == [("diverging", "diverged"), ("faulty", raised)]
    assert read_statuses("results.csv") == [("diverging", "diverged")] * 3 + [
        ("faulty", s) for s in (raised, died, "ok")
    ]
    page = (directory / "report/index.html").read_text()
    assert not [cause for cause in ("diverged", "OutOfMemoryError", "died 3 times") if cause not in page]
    assert json.loads((directory / "manifest.json").read_text())["model"]["arm"] == "faulty"
    survivor = read_rows(directory / "results.csv")[-1]

    faults.inject()
    finish_serially(capsys, *command, code=1)
    assert read_statuses("trials.csv") == [("diverging", "diverged"), ("faulty", "ok")]
    assert read_statuses("results.csv") == [("diverging", "diverged")] * 3 + [("faulty", "ok")] * 3
    assert read_rows(directory / "results.csv")[-1] == survivor
    assert read_trial_states(directory, tmp_path) == {
        "diverging/labels=3": ["FAIL"],
        "faulty/labels=3": ["FAIL", "COMPLETE"],
    }


def test_two_ranks_share_each_run_and_resume_after_losing_one(tmp_path, faults):
    settings = SMALL_BATCHES | {"steps": 30, "evaluations": 5}
    study = write_study(
        tmp_path, settings=settings, arms={"shared": faults.arm}, seeds=1, trials=2, tuning_draws=2
    )
    options = build_set_options("workers=2", "slots=1", "checkpoint_seconds=0.5", "dashboard=false")
    faults.inject("delay-1000000")
    with start_sweep(study, "--out", "out", *options, cwd=tmp_path) as sweep:
        sweep.wait_until(lambda: len(faults.get_delayed_pids()) == 2)
        psutil.Process(faults.get_delayed_pids()[1]).kill()
        faults.inject()
        sweep.wait_for_exit()
        assert sweep.has_only_loopback_addresses(), sweep.addresses
    assert "with 2 workers each" in sweep.output
    starts = faults.get_start_steps(1_000_000)
    assert starts[:2] == [0, 0] and starts[2] == starts[3] >= 20 and len(starts) == 4
    trials = read_rows(tmp_path / "out/trials.csv")
    assert [(row["status"], row["steps"]) for row in trials] == [("ok", "60")] * 2
    assert faults.get_start_steps(1_000_001) == [0, 0]
    (row,) = read_rows(tmp_path / "out/results.csv")
    assert len(faults.get_start_steps(0)) == 2
    assert float(row["accuracy"]) == pytest.approx(
        repeat_run(tmp_path / "out" / row["run"]).metrics["accuracy"], abs=5
    )
