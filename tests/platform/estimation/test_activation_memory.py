"""Runs whose activations exceed the hardware's memory."""

import pytest

from platform.common.hardware import Hardware
from platform.estimation.activation_memory import count_images_with_gradient, find_memory_shortage
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from search_spaces.library import find_study, read_study
from search_spaces.resources import Resources
from tests.support.commands import invoke_cli
from tests.support.runs import create_config


@pytest.mark.parametrize(
    ("method", "passes", "expected"),
    [("labels_only", "joint", 8), ("fixmatch", "fast", 8 + 12), ("fixmatch", "joint", 8 + 2 * 12)],
)
def test_count_images_with_gradient_follows_the_method_and_the_passes(method, passes, expected):
    config = create_config(method, {"passes": passes, "strong_labelled_weight": 0})
    assert count_images_with_gradient(config) == expected


@pytest.mark.parametrize(
    ("name", "arm", "size"),
    [("ablation_sa_cutout", "fixmatch", "82.6 GB"), ("benchmark_foreign_classes", "hypermatch", "121.1 GB")],
)
def test_find_memory_shortage_names_the_workers_that_a_paper_run_needs(name, arm, size):
    experiments = plan_experiments(
        resolve_study(read_study(find_study(name)), "paper", Overrides.parse([], None), {}, arms=[arm])
    )

    def find_shortage(workers, gpu_gigabytes):
        hardware = Hardware(64, 8, Resources(workers=workers), gpu_memory=gpu_gigabytes * 10**9)
        return find_memory_shortage(experiments, hardware)

    assert size in find_shortage(1, 80) and "--set workers=2 " in find_shortage(1, 80)
    assert "--set workers=8 " in find_shortage(2, 20)
    assert find_shortage(2, 80) is None


def test_commands_report_a_memory_shortage_before_reading_data(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2048")
    options = ["--profile=paper", "--data=imagenet", "--set=gpus=0", "--out", tmp_path / "out"]
    study = ["sweep", "ablation_dst", "--arms=fixmatch", *options]
    assert "of activations, and this machine has 2.1 GB" in invoke_cli(capsys, *study, "--dry-run")
    assert "of activations" in invoke_cli(capsys, *study, code=2)
    assert "of activations" in invoke_cli(capsys, "train", *options, "--set=image_size=224", code=2)
    assert "a CPU core for each worker" in invoke_cli(
        capsys, *study, "--dry-run", "--set=workers=4096", code=2
    )
    assert not any(tmp_path.iterdir())
