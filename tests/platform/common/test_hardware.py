import os

import psutil
import pytest

from platform.common import hardware
from platform.common.hardware import Hardware
from platform.common.memory_limit import get_memory_limit
from platform.planning.placement import compute_placement
from search_spaces.errors import UserError
from search_spaces.resources import Resources
from search_spaces.settings import RunSettings


@pytest.mark.parametrize(
    ("cpus", "gpus", "backbone", "slots"),
    [
        (2, 0, "small_cnn", 2),
        (2, 0, "patch_network", 2),
        (2, 0, "resnet18", 1),
        (16, 0, "resnet18", 2),
        (16, 1, "wrn_28_2", 4),
        (16, 2, "resnet50", 2),
        (5, 4, "wrn_28_2", 4),
    ],
)
def test_placement_slots_follow_hardware(cpus, gpus, backbone, slots, monkeypatch):
    monkeypatch.setattr(hardware, "_BYTES_PER_WORKER", 1)
    assert compute_placement([RunSettings(backbone=backbone)], [Hardware(cpus, gpus)]).slots == slots


def create_hardware(cpus, gpus, **requested):
    return Hardware(cpus, gpus, Resources(**requested), memory=2**40)


@pytest.mark.parametrize(
    ("nodes", "backbone", "max_runs", "slots", "resources"),
    [
        ([create_hardware(16, 1)], "wrn_28_2", None, 4, {"CPU": 4, "GPU": 0.25}),
        ([create_hardware(16, 2)], "wrn_28_2", 2, 2, {"CPU": 2, "GPU": 1}),
        ([create_hardware(2, 0, slots=4)], "small_cnn", None, 4, {"CPU": 0.5}),
        ([create_hardware(2, 0, workers=2)], "resnet18", None, 1, {"CPU": 1}),
        ([create_hardware(32, 4, workers=2)], "wrn_28_2", None, 2, {"CPU": 8, "GPU": 1}),
        ([create_hardware(8, 1), create_hardware(64, 8)], "resnet50", None, 9, {"CPU": 8, "GPU": 1}),
        ([create_hardware(8, 1), create_hardware(8, 2)], "wrn_28_2", None, 12, {"CPU": 1, "GPU": 0.25}),
        ([create_hardware(8, 4, workers=8)] * 2, "resnet50", None, 1, {"CPU": 2, "GPU": 1}),
    ],
)
def test_placement_shares_gpus_and_spans_nodes(nodes, backbone, max_runs, slots, resources):
    placement = compute_placement([RunSettings(backbone=backbone)], nodes, max_runs)
    assert (placement.slots, placement.resources) == (slots, resources)


def test_placement_requires_one_gpu_per_worker():
    with pytest.raises(UserError, match="a GPU for each of 2 workers"):
        compute_placement([RunSettings()], [create_hardware(8, 1, workers=2)])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (create_hardware(2, 0, workers=64), "a CPU core for each worker, and there are 2"),
        (create_hardware(8, 0, workers=9), "a CPU core for each worker, and there are 8"),
        (Hardware(2, 0, Resources(slots=64), memory=8 * 10**9), "the memory limit is 8.0 GB"),
    ],
)
def test_placement_rejects_more_workers_than_capacity(node, message):
    with pytest.raises(UserError, match=message):
        compute_placement([RunSettings()], [node])


@pytest.fixture
def slurm_free_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 2**30}),
        ("0::/job_7/step_0", {"job_7/memory.max": 2**30, "job_7/step_0/memory.max": "max"}),
        ("0::/user", {"user/memory.high": 2**30, "user/memory.max": 2**31, "other/memory.max": 1}),
        ("5:cpu:/a\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": 2**30}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_get_memory_limit_follows_control_groups(membership, limits, tmp_path, slurm_free_environment):
    files = {"proc/self/cgroup": membership} | {
        f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()
    }
    assert get_memory_limit(tmp_path) == psutil.virtual_memory().total
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_memory_limit(tmp_path) == 2**30


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_MEM_PER_NODE": "2048"},
        {"SLURM_MEM_PER_NODE": "0", "SLURM_MEM_PER_CPU": "128", "SLURM_CPUS_ON_NODE": "16"},
    ],
)
def test_placement_slots_follow_slurm_memory_limit(variables, monkeypatch, slurm_free_environment):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    node = Hardware(16, 0)
    assert (node.memory, compute_placement([RunSettings(backbone="small_cnn")], [node]).slots) == (2**31, 1)
