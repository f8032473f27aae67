"""The dry run's estimate. Times are checked with fixed costs, and sizes against real files."""

import socket

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from safetensors.torch import save_file

from methods.core import registry
from platform.common.hardware import Hardware
from platform.data import dataset as dataset_module
from platform.data.dataset import load_dataset
from platform.estimation import cost as cost_module
from platform.estimation import dataset_probe
from platform.estimation.cost import estimate_study_cost
from platform.estimation.step_timing import BackboneCost, RunCost, measure_run_cost
from platform.models.serialization import pop_novelty_detector
from platform.models.small_cnn import SmallCNN
from platform.planning.plan import plan_experiments
from platform.training.feature_cache import load_training_inputs
from platform.workflows.dry_run import describe_cost
from search_spaces.errors import UserError
from search_spaces.library import load_recipe
from search_spaces.resources import Resources
from search_spaces.study import Study
from tests.support import public_layouts
from tests.support.commands import write_digit_directory
from tests.support.runs import create_config, execute_config

CPU, ONE_CORE = torch.device("cpu"), Hardware(1, 0)
SAMPLE = np.zeros((2, 16, 16, 1), np.uint8)
# So slow that the measured time is negligible in comparison.
SLOW_BACKBONE_COST = BackboneCost(
    forward_seconds=1e4, forward_backward_seconds=1e6, feature_dim=512, weight_bytes=10**8
)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "cache"))
    dataset_probe._probe_source.cache_clear()
    dataset_module._load_images.cache_clear()
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def blocked_dns(monkeypatch):
    requested_hosts = []

    def reject_lookup(host, *_, **__):
        requested_hosts.append(host)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", reject_lookup)
    yield
    assert not requested_hosts


@pytest.fixture
def fixed_costs(monkeypatch):
    """Fix the cost at 1 s per step and 0.01 s per image. Returns the list of timed configurations."""
    timed_configs = []
    monkeypatch.setattr(
        cost_module,
        "measure_backbone_cost",
        lambda *_: BackboneCost(0.01, 0.03, feature_dim=64, weight_bytes=0),
    )
    monkeypatch.setattr(
        cost_module,
        "measure_run_cost",
        lambda run, *_: timed_configs.append(run) or RunCost(1, 0.01, 10**6, 10**7),
    )
    monkeypatch.setattr(cost_module, "estimate_startup_seconds", lambda: 0)
    return timed_configs


def plan_study(settings=None, methods=("labels_only", "fixmatch"), **options):
    base_settings = {"steps": 100, "evaluations": 4, "labels_per_class": 2, "validation_per_class": 10}
    arms = {f"arm{index}": {"method": method} for index, method in enumerate(methods)}
    values = {
        "settings": load_recipe("digits") | base_settings | (settings or {}),
        "seeds": 2,
        "trials": 3,
    } | options
    study = Study(name="study", arms=arms, **values)
    return study, plan_experiments(study)


def approximate_training_seconds(cost):
    return pytest.approx(cost.seconds - cost.seconds_to_cache)


def test_estimate_sums_trials_seeds_and_evaluations(fixed_costs):
    trial = 100 + (4 + 1) * 100 * 0.01  # the 100 validation images, at each evaluation and at the end
    final = trial + 500 * 0.01
    cost = estimate_study_cost(*plan_study(prune_after=0.25), ONE_CORE)
    assert approximate_training_seconds(cost) == 2 * (3 * trial + 2 * final)
    assert cost.seconds - cost.seconds_if_all_pruned == pytest.approx(2 * 0.75 * trial)  # third trials only
    assert (
        approximate_training_seconds(estimate_study_cost(*plan_study(), Hardware(2, 0, Resources(slots=2))))
        == 3 * trial + 2 * final
    )
    # However many slots there are, final runs wait for the search.
    assert (
        approximate_training_seconds(
            estimate_study_cost(*plan_study(trials=1), Hardware(64, 0, Resources(slots=64)))
        )
        == trial + final
    )


def test_estimate_counts_every_tuning_draw(fixed_costs):
    single, triple = (estimate_study_cost(*plan_study(tuning_draws=count), ONE_CORE) for count in (1, 3))
    draw_seconds = 100 + (4 + 1) * 100 * 0.01
    assert triple.seconds - single.seconds == pytest.approx(2 * 3 * 2 * draw_seconds)
    assert triple.seconds - triple.seconds_if_all_pruned == pytest.approx(2 * draw_seconds)
    assert (single.checkpoint_bytes, triple.checkpoint_bytes) == (0, 3 * 10**7)  # a run is too short to save


def test_estimate_counts_folds_and_refits(fixed_costs):
    cost = estimate_study_cost(*plan_study({"folds": 2, "validation_per_class": 0}, ["fixmatch"]), ONE_CORE)
    trial = 2 * 100 + 20 * 0.01
    assert approximate_training_seconds(cost) == 3 * trial + 2 * (trial + 100 + 5)
    assert cost.seconds_if_all_pruned == cost.seconds
    plain, refitted = (
        estimate_study_cost(*plan_study({"refit": refit}), ONE_CORE) for refit in (False, True)
    )
    assert refitted.seconds - plain.seconds == pytest.approx(2 * 2 * 100)


def test_estimate_scales_disk_with_model_count(fixed_costs):
    few, many = (
        estimate_study_cost(*plan_study(seeds=seeds), Hardware(2, 0, Resources(slots=2))) for seeds in (2, 12)
    )
    assert many.study_bytes - few.study_bytes == pytest.approx(2 * 10 * 10**6, rel=0.05)


@pytest.mark.parametrize(
    ("settings", "checkpoints"),
    [({}, 0), ({"steps": 200}, 1), ({"folds": 2, "validation_per_class": 0}, 3)],
)
def test_estimate_counts_checkpoints_per_slot(fixed_costs, settings, checkpoints):
    cost = estimate_study_cost(
        *plan_study(settings), Hardware(2, 0, Resources(slots=2, checkpoint_seconds=150))
    )
    assert cost.checkpoint_bytes == 2 * checkpoints * 10**7


@pytest.mark.parametrize("workers", [1, 2])
def test_estimate_divides_backbone_cost_by_device_count(monkeypatch, workers):
    monkeypatch.setattr(cost_module, "measure_backbone_cost", lambda *_: SLOW_BACKBONE_COST)
    study = plan_study({"backbone": "wrn_28_2"}, ["fixmatch"])
    shared = estimate_study_cost(*study, Hardware(2, 0, Resources(workers=workers)))
    assert shared.seconds == pytest.approx(estimate_study_cost(*study, ONE_CORE).seconds / 2, rel=1e-3)


def test_estimate_times_equal_arms_once_and_stops_at_timeout(fixed_costs, monkeypatch):
    fully_timed_cost = estimate_study_cost(*plan_study(methods=["fixmatch", "fixmatch", "vat"]), ONE_CORE)
    assert len(fixed_costs) == 2
    monkeypatch.setattr(cost_module, "_TIMING_TIMEOUT_SECONDS", -1)
    assert (
        estimate_study_cost(*plan_study(methods=["fixmatch", "fixmatch", "vat"]), ONE_CORE)
        == fully_timed_cost
    )
    assert len(fixed_costs) == 3


@pytest.mark.parametrize(
    ("method", "values", "with_gradient", "without_gradient"),
    [
        ("labels_only", {}, 8, 0),
        ("fixmatch", {}, 8 + 12, 12),
        ("fixmatch", {"passes": "joint"}, 8 + 12 + 12, 0),
        ("fixmatch+sa_cutout", {"sa_cutout.start": 0.2}, 8 + 12, 12 + 12),
    ],
)
def test_measure_run_cost_extrapolates_from_image_counts(method, values, with_gradient, without_gradient):
    run_cost = measure_run_cost(create_config(method, values), SLOW_BACKBONE_COST, SAMPLE, 10, CPU)
    assert run_cost.step_seconds == pytest.approx(with_gradient * 1e6 + without_gradient * 1e4, abs=100)
    assert run_cost.checkpoint_bytes == pytest.approx(
        3 * SLOW_BACKBONE_COST.weight_bytes, rel=0.01
    )  # weights, momentum, EMA


@pytest.mark.slow
@pytest.mark.parametrize("method", registry.list_minimal_specs())
def test_measure_run_cost_supports_every_method(method):
    assert (
        measure_run_cost(create_config(method), SLOW_BACKBONE_COST, SAMPLE, 10, CPU).step_seconds
        >= 8 * SLOW_BACKBONE_COST.forward_backward_seconds
    )


def test_measure_run_cost_matches_size_of_stored_network():
    config = create_config("fixmatch", {"steps": 1})
    run_cost = measure_run_cost(config, BackboneCost(0, 0, 64, 0), SAMPLE, 10, CPU)
    tensors = safetensors.torch.load(execute_config(config).files["model.safetensors"])
    pop_novelty_detector(tensors)  # a few rows of features, which the estimate ignores
    assert run_cost.model_bytes == sum(tensor.nbytes for tensor in tensors.values())


def test_estimate_predicts_image_cache_size_without_decoding(tmp_path, cache_directory):
    study, experiments = plan_study({"data": str(write_digit_directory(tmp_path / "images"))})
    estimated_bytes = estimate_study_cost(study, experiments, ONE_CORE).cache_bytes
    assert "Cache: " in describe_cost(study, experiments, ONE_CORE)
    assert not list(cache_directory.rglob("*.npy"))
    assert estimated_bytes == load_dataset(experiments[0].default.settings).images.nbytes
    dataset_probe._probe_source.cache_clear()
    assert "Cache: " not in describe_cost(study, experiments, ONE_CORE)


def test_estimate_predicts_feature_cache_size(tmp_path, cache_directory):
    save_file(SmallCNN(3).state_dict(), tmp_path / "body.safetensors")
    values = {"frozen": True, "frozen_views": 1, "weights": str(tmp_path / "body.safetensors")}
    values["data"] = str(write_digit_directory(tmp_path / "images"))
    study, experiments = plan_study(values)
    settings = experiments[0].default.settings
    dataset = load_dataset(settings)
    before = estimate_study_cost(study, experiments, ONE_CORE)
    assert not (cache_directory / "features").exists()
    load_training_inputs(dataset, settings, ONE_CORE)
    assert before.cache_bytes == sum(np.load(path).nbytes for path in cache_directory.rglob("features.npy"))
    assert before.seconds_to_cache > estimate_study_cost(study, experiments, ONE_CORE).seconds_to_cache == 0
    with pytest.raises(UserError, match="ali needs pixels"):
        estimate_study_cost(*plan_study(values, ["ali"]), ONE_CORE)


@pytest.mark.parametrize("data", ["cifar10", "flowers", "imagenet", "no/such/folder"])
def test_describe_cost_returns_none_for_missing_data(data):
    assert describe_cost(*plan_study({"data": data}), ONE_CORE) is None


def test_estimate_requires_valid_download(cache_directory, monkeypatch):
    public_layouts.write_cifar10(cache_directory / "downloads")
    values = {"data": "cifar10", "labels_per_class": 1, "validation_per_class": 1}
    study, experiments = plan_study(values | {"backbone": "test_resnet", "weights": "default"}, ["fixmatch"])
    assert estimate_study_cost(study, experiments, ONE_CORE) is None  # its checksums are wrong
    monkeypatch.setattr(torchvision.datasets.utils, "check_md5", lambda *_: True)
    dataset_probe._probe_source.cache_clear()
    assert estimate_study_cost(study, experiments, ONE_CORE).cache_bytes > 0
    assert not (cache_directory / "weights").exists()


def test_describe_cost_formats_time_and_disk(fixed_costs):
    time, disk, _ = describe_cost(*plan_study({"steps": 220}), ONE_CORE).splitlines()
    assert (
        time == "Time: about 38 minutes, 1 at a time on the CPU; pruning can cut that to 34 minutes at best."
    )
    assert disk == "Disk: about 11.1 MB, and up to 10.0 MB of checkpoints."
