"""Sweeps on an existing cluster: real Ray nodes on loopback, each with a separate cache."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ray.util.state import get_actor

from platform.common import cache
from platform.models import pretrained
from platform.models.small_cnn import SmallCNN
from platform.tuning.ray_internals import LOOPBACK_VARIABLES
from tests.support.commands import build_command_line, invoke_cli, read_rows, write_digit_directory
from tests.support.sweeps import (
    FaultInjector,
    MonitoredProcess,
    build_set_options,
    equals_uninterrupted_run,
    start_sweep,
    write_study,
)

FIXTURES = Path(__file__).parents[2] / "fixtures"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def list_cache_files(directory):
    return {file.relative_to(directory): file.stat().st_size for file in directory.glob("*/*/*")}


@pytest.mark.slow
def test_cluster_sweep_uses_a_joining_node_survives_node_loss_and_runs_as_a_job(tmp_path):
    faults, directory = FaultInjector(tmp_path), tmp_path / "out"
    write_digit_directory(tmp_path / "mine")
    torch.save(SmallCNN(3).state_dict(), tmp_path / "start.pt")
    settings = {"steps": 150, "labels_per_class": 2, "validation_per_class": 4, "weights": "start.pt"}
    study = write_study(tmp_path, settings=settings, arms={"slow": faults.arm}, seeds=3, trials=0)
    command = [study, "--data", tmp_path / "mine", "--out", directory]
    command += build_set_options("recipe=digits", "checkpoint_seconds=0.5")
    environment = os.environ | {
        "SEMISWEEP_CACHE": str(tmp_path / "cache"),
        "RAY_health_check_period_ms": "500",
    }

    script = [sys.executable, FIXTURES / "head_node.py"]
    with MonitoredProcess(script, tmp_path, "head", env=environment, stdin=subprocess.PIPE) as head:
        head.wait_until(lambda: head.output.endswith("}\n"))
        head_details = json.loads(head.output.splitlines()[-1])
        environment |= head_details["variables"]
        join_command = [sys.executable, FIXTURES / "worker_node.py", head_details["address"]]
        node_cache = tmp_path / "node cache"

        faults.inject("delay")
        options = {"env": environment | {"SEMISWEEP_CACHE": str(node_cache)}, "stdin": subprocess.PIPE}
        with MonitoredProcess(join_command, tmp_path, "node", **options) as node:
            node.wait_until(lambda: "joined" in node.output)
            with start_sweep(
                *command, "--address", head_details["address"], cwd=tmp_path, env=environment
            ) as sweep:
                sweep.wait_until(lambda: faults.read_steps())
                with MonitoredProcess(join_command, tmp_path, "late_node", **options) as late_node:
                    sweep.wait_until(lambda: len(faults.get_delayed_pids()) == 3)
                    late_node.record_processes()
                    assert {process.pid for process in late_node.processes} & {*faults.get_delayed_pids()}
                    node.kill_all()
                    faults.inject()
                    sweep.wait_for_exit()
        assert "2 at a time on the CPUs of 2 nodes" in sweep.output
        assert list_cache_files(node_cache).items() <= list_cache_files(tmp_path / "cache").items()
        assert {path.parts[0] for path in list_cache_files(node_cache)} == {"images", "weights"}
        resumed = [start for seed in range(3) for start in faults.get_start_steps(seed)[1:]]
        assert len(resumed) == 1 and resumed[0] >= 20
        before = read_rows(directory / "results.csv")
        assert len(before) == 3 and all(equals_uninterrupted_run(directory / row["run"]) for row in before)

        (tmp_path / "sent").mkdir()
        job = build_command_line("sweep", *command, "--seeds", 4)
        submit = [*RAY, "job", "submit", "--address", head_details["dashboard"], "--working-dir", "sent"]
        submit += ["--runtime-env-json", '{"env_vars": {"OMP_WAIT_POLICY": "PASSIVE"}}', "--"]
        with MonitoredProcess([*submit, *job], tmp_path, "job", env=environment) as submitted:
            submitted.wait_for_exit()
        assert "1 runs to do, 1 at a time on the CPUs of 1 node" in submitted.output
        assert (
            read_rows(directory / "results.csv")[:3] == before
            and len(read_rows(directory / "results.csv")) == 4
        )

        head.record_processes()
        assert head.has_only_loopback_addresses() and node.has_only_loopback_addresses(), (
            head.addresses | node.addresses
        )
        head.driver.stdin.close()
        head.wait_for_exit()


def test_state_api_of_a_local_ray_fails_before_any_name_lookup(monkeypatch):
    """Train's placement group cleaner makes this call every second."""
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", LOOPBACK_VARIABLES["RAY_API_SERVER_ADDRESS"])
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"resolved {host}"))
    with pytest.raises(RuntimeError, match="state-api-disabled does not exist"):
        get_actor("0" * 32, timeout=1)


def test_load_weights_fetches_from_the_driver_cache(tmp_path, monkeypatch):
    file, original = tmp_path / "start.pt", SmallCNN(1)
    torch.save(original.state_dict(), file)
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "driver"))
    pretrained.load_weights(SmallCNN(1), "small_cnn", str(file))
    monkeypatch.setattr(pretrained, "DRIVER_WEIGHT_DIGESTS", pretrained.hash_weights_file(str(file)))
    file.unlink()

    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "worker"))

    def fetch_entry(entry, directory):
        return shutil.copytree(tmp_path / "driver" / entry, directory, dirs_exist_ok=True)

    monkeypatch.setattr(cache, "REMOTE_FETCHERS", [fetch_entry])
    pretrained.load_weights(backbone := SmallCNN(1), "small_cnn", str(file))
    assert all(map(torch.equal, backbone.parameters(), original.parameters()))


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265", "head", "127.0.0.1:x"])
def test_sweep_rejects_malformed_address(address, tmp_path, capsys):
    output = invoke_cli(
        capsys, "sweep", "ablation_dst", "--address", address, "--out", tmp_path / "out", code=2
    )
    assert "HOST:PORT or auto" in output and not (tmp_path / "out").exists()


def test_sweep_rejects_unreachable_address(tmp_path, capsys):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        output = invoke_cli(capsys, "sweep", "ablation_dst", "--address", address, "--out", tmp_path, code=2)
    assert f"No Ray cluster answers at {address}" in output


def test_submitted_job_rejects_output_in_its_working_directory(tmp_path, monkeypatch, capsys):
    (unpacked := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(unpacked)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert "absolute path" in invoke_cli(capsys, "sweep", "ablation_dst", code=2)
