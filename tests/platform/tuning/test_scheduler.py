"""The Tune scheduler's decisions on a real sweep state, without starting Ray."""

from types import SimpleNamespace

import pytest

from platform.common.hardware import Hardware
from platform.common.shutdown import ShutdownRequest
from platform.planning.placement import compute_placement, count_slots
from platform.training.run_result import OK, RunResult
from platform.tuning.messages import StatusUpdate
from platform.tuning.scheduler import MAX_FAILURES, JobScheduler
from search_spaces.resources import Resources
from tests.support.commands import invoke_cli, read_rows
from tests.support.runs import create_config
from tests.support.serial_executor import EXECUTOR_PATH
from tests.support.sweeps import write_study

TRIAL = SimpleNamespace(trial_id="first")


@pytest.fixture
def run_scenario(tmp_path, monkeypatch, capsys):
    """Return a function that calls `scenario(runner)` as the executor of a sweep with two arms."""

    def run_scenario(scenario, trial_count=0):
        def execute_scenario(runner, hardware, address):
            scenario(runner)
            raise KeyboardInterrupt

        arms = {"a": {"method": "labels_only"}, "b": {"method": "labels_only"}}
        study = write_study(tmp_path, plugins=[], arms=arms, seeds=1, trials=trial_count)
        monkeypatch.setattr(EXECUTOR_PATH, execute_scenario)
        invoke_cli(capsys, "sweep", study, "--out", tmp_path / "out", code=130)

    return run_scenario


def start_scheduler(runner):
    scheduler = JobScheduler(runner, lambda: 1, ShutdownRequest(), file_server=None)
    assert scheduler.admit_job(TRIAL.trial_id).name == "a seed 0"
    return scheduler


def fail_attempt(scheduler, *updates, is_transient=False):
    for update in (*updates, StatusUpdate(worker_error="preempted", is_transient=is_transient)):
        assert scheduler.on_trial_result(None, TRIAL, {"update": update}) == scheduler.CONTINUE
    scheduler.on_trial_error(None, TRIAL)


def test_create_job_prefers_trials_and_runs_one_per_search(run_scenario):
    def scenario(runner):
        first, second = runner.create_job(2), runner.create_job(2)
        assert (first.name, second.name, runner.create_job(2)) == ("a trial 0", "b trial 0", None)
        runner.finish_job(first, RunResult(OK, 1, 1.0, 50.0))
        runner.finish_job(runner.create_job(2), RunResult(OK, 1, 1.0, 60.0))
        runner.finish_job(second, RunResult(OK, 1, 1.0, 50.0))
        assert [runner.create_job(2).name for _ in range(2)] == ["b trial 1", "a seed 0"]

    run_scenario(scenario, trial_count=2)


def test_scheduler_fails_a_job_only_after_failures_without_a_checkpoint(run_scenario, tmp_path):
    def scenario(runner):
        scheduler = start_scheduler(runner)
        for _ in range(10):
            fail_attempt(scheduler, StatusUpdate(has_new_checkpoint=True))
            fail_attempt(scheduler, is_transient=True)
        for _ in range(MAX_FAILURES - 1):
            assert not read_rows(tmp_path / "out/results.csv")
            fail_attempt(scheduler, StatusUpdate(), is_transient=True)

    run_scenario(scenario)
    (row,) = read_rows(tmp_path / "out/results.csv")
    assert row["status"] == "failed: its worker died 3 times"
    assert (tmp_path / "out" / row["run"] / "error.txt").read_text() == "preempted"


def test_scheduler_stores_the_first_exception_of_several_ranks(run_scenario, tmp_path):
    def scenario(runner):
        scheduler = start_scheduler(runner)
        crashes = [RunResult(f"failed: {name}", traceback=name) for name in ("MemoryError", "lost peer")]
        for _ in range(MAX_FAILURES):
            fail_attempt(scheduler, *(StatusUpdate(crash_result=crash) for crash in crashes))

    run_scenario(scenario)
    assert read_rows(tmp_path / "out/results.csv")[0]["status"] == "failed: MemoryError"


def test_scheduler_ends_the_sweep_if_workers_cannot_start_or_save(run_scenario):
    def scenario(runner):
        scheduler = start_scheduler(runner)
        with pytest.raises(OSError, match="no space"):
            scheduler.on_trial_result(
                None, TRIAL, {"update": StatusUpdate(storage_error=OSError("no space"))}
            )
        with pytest.raises(RuntimeError, match="could not be started: preempted"):
            for _ in range(MAX_FAILURES):
                fail_attempt(scheduler)

    run_scenario(scenario)


@pytest.mark.parametrize(
    ("requested", "gpu_counts", "expected_slots"),
    [({}, [1, 1], 8), ({}, [1, 0], 4), ({}, [], 1), ({"slots": 3}, [1, 1], 3), ({"slots": 6}, [1], 6)],
)
def test_count_slots_follows_the_live_nodes(requested, gpu_counts, expected_slots):
    def create_node(gpu_count):
        return Hardware(8, gpu_count, Resources(**requested), memory=2**36)

    runs = [create_config("fixmatch").settings]
    placement = compute_placement(runs, [create_node(1)])
    assert count_slots(placement, runs, [create_node(count) for count in gpu_counts]) == expected_slots
