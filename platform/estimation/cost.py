"""Estimate a study's wall time and disk usage, for `sweep --dry-run`."""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from methods.core.method import MethodConfigError
from platform.common.cache import compute_digest
from platform.common.hardware import Hardware
from platform.data.dataset import Dataset
from platform.data.splits import create_split
from platform.estimation.dataset_probe import DatasetSample, probe_dataset
from platform.estimation.startup import estimate_startup_seconds
from platform.estimation.step_timing import BackboneCost, RunCost, measure_backbone_cost, measure_run_cost
from platform.planning.placement import compute_placement
from platform.planning.plan import Experiment, get_trial_budget
from platform.planning.run_config import RunConfig
from platform.training.execute import get_training_splits
from platform.training.feature_cache import find_missing_features, get_feature_cache_key
from platform.tuning.pruning import compute_rungs, count_startup_trials
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings
from search_spaces.study import Study

_TIMING_TIMEOUT_SECONDS = 10
_REPORT_BYTES = 6_000_000
_RUN_TABLE_BYTES = 20_000
_BACKBONE_COST_KEYS = {"backbone", "image_size", "precision", "frozen", "adapter"}
_STEP_COST_KEYS = {
    "labelled_batch",
    "unlabelled_batch",
    "passes",
    "strong_labelled_weight",
    "neck",
    "execution",
}


@dataclass(frozen=True)
class StudyCost:
    """The cost of the whole study, not reduced by runs that have finished."""

    seconds: float
    """With no trial pruned."""
    seconds_if_all_pruned: float
    seconds_to_cache: float
    """The time for decoding and embedding, which both totals include."""
    study_bytes: int
    checkpoint_bytes: int
    cache_bytes: int
    slots: int


class CostProfiler:
    """Times each distinct backbone, and each distinct method on it, once."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware, self._deadline = hardware, time.monotonic() + _TIMING_TIMEOUT_SECONDS
        self._backbone_costs: dict[str, BackboneCost] = {}
        self._run_costs: dict[BackboneCost | None, dict[str, RunCost]] = {}
        torch.set_num_threads(1)  # thread contention on a loaded machine would distort the timing

    def measure_backbone(self, config: RunConfig, dataset_sample: DatasetSample) -> BackboneCost:
        settings, hardware = config.settings, self.hardware
        key = compute_digest(settings.model_dump(include=_BACKBONE_COST_KEYS))
        if key not in self._backbone_costs:
            start_time = time.monotonic()
            backbone_cost = measure_backbone_cost(config, dataset_sample.images, hardware)
            if settings.frozen:
                device_count = hardware.cpus if hardware.inference_device.type == "cpu" else 1
            else:
                device_count = hardware.get_thread_count(settings) * hardware.requested_resources.workers
            self._backbone_costs[key] = replace(backbone_cost, device_count=device_count)
            self._deadline += time.monotonic() - start_time
        return self._backbone_costs[key]

    def measure_run(self, experiment: Experiment, dataset: Dataset, dataset_sample: DatasetSample) -> RunCost:
        """Return the run's cost. After the timeout, return the median of those timed on its backbone."""
        config, num_classes = experiment.default, len(dataset.class_names)
        backbone_cost = self.measure_backbone(config, dataset_sample) if dataset.has_pixels else None
        run_costs = self._run_costs.setdefault(backbone_cost, {})
        components = [value.model_dump(mode="json") for value in config.component_settings.values()]
        key = compute_digest(
            [config.method.name, components, num_classes, config.settings.model_dump(include=_STEP_COST_KEYS)]
        )
        if key not in run_costs:
            if run_costs and time.monotonic() > self._deadline:
                ordered = sorted(run_costs.values(), key=lambda run_cost: run_cost.step_seconds)
                return ordered[len(ordered) // 2]
            try:
                run_costs[key] = measure_run_cost(
                    config, backbone_cost, dataset_sample.images, num_classes, self.hardware.device
                )
            except MethodConfigError as error:
                raise UserError(str(error)) from None
        return run_costs[key]


class _JobCost(NamedTuple):
    seconds: float
    checkpoint_bytes: int


def _estimate_job_costs(
    experiment: Experiment, dataset: Dataset, run_cost: RunCost
) -> tuple[_JobCost, _JobCost]:
    """Return the costs of a trial and a final run. Each fold and refit has its own checkpoint."""
    config, settings = experiment.default, experiment.default.settings
    split = create_split(dataset, settings, config.seed)

    def estimate_job_cost(is_final: bool) -> _JobCost:
        folds, other_splits = get_training_splits(config, dataset, split, is_final)
        validation_count = min(settings.evaluations, settings.steps) + 1
        image_count = validation_count * sum(len(other.validation) for other in other_splits)
        image_count += sum(len(fold.test) for fold in folds) + is_final * len(split.test)
        training_count = len(folds + other_splits)
        seconds = (
            training_count * settings.steps * run_cost.step_seconds
            + image_count * run_cost.evaluation_seconds_per_image
        )
        draw_count = 1 if is_final else experiment.tuning_draws
        return _JobCost(draw_count * seconds, draw_count * training_count * run_cost.checkpoint_bytes)

    return estimate_job_cost(is_final=False), estimate_job_cost(is_final=True)


def _estimate_wall_seconds(
    study: Study, job_costs: dict[Experiment, tuple[_JobCost, _JobCost]], slots: int, prune_after: float
) -> float:
    """Return the wall time if each prunable trial stops at its first rung (`prune_after=1`: none does)."""
    total_seconds, critical_path_seconds = 0.0, 0.0
    for experiment, (trial, final) in job_costs.items():
        trial_count = get_trial_budget(study, experiment)
        startup_trials = min(trial_count, count_startup_trials(trial_count))
        pruned_fraction = (
            min(compute_rungs(experiment, prune_after), default=experiment.trial_steps)
            / experiment.trial_steps
        )
        search_seconds = trial.seconds * (startup_trials + pruned_fraction * (trial_count - startup_trials))
        total_seconds += search_seconds + study.seeds * final.seconds
        # An experiment runs trials concurrently only if there are more slots than experiments.
        concurrent_trials = max(1, min(trial_count, slots // len(job_costs)))
        critical_path_seconds = max(
            critical_path_seconds,
            search_seconds / concurrent_trials + math.ceil(study.seeds / slots) * final.seconds,
        )
    return max(total_seconds / slots, critical_path_seconds)


def estimate_embedding_cost(
    settings: RunSettings, plain_count: int, augmented_count: int, backbone_cost: BackboneCost
) -> tuple[float, int]:
    """Return the seconds and bytes for the plain views and the augmented views of so many images."""
    view_count = 2 * settings.frozen_views
    forward_count = plain_count + augmented_count * (view_count - 1) * backbone_cost.augmented_view_ratio
    seconds = forward_count * backbone_cost.forward_seconds / backbone_cost.device_count
    return seconds, (plain_count + augmented_count * view_count) * backbone_cost.feature_dim * 4


class StudyEstimator:
    """Times a study's experiments once, and estimates their cost for any numbers of trials and seeds."""

    def __init__(self, datasets: dict[Experiment, tuple[Dataset, DatasetSample]], hardware: Hardware) -> None:
        self.datasets, self.hardware, self.profiler = datasets, hardware, CostProfiler(hardware)
        experiments = list(datasets)
        # In random order, so that the experiments timed before the timeout are an unbiased sample.
        shuffled = [experiments[index] for index in np.random.default_rng(0).permutation(len(experiments))]
        self._run_costs = {
            experiment: self.profiler.measure_run(experiment, *datasets[experiment])
            for experiment in shuffled
        }
        self._job_costs = {
            experiment: _estimate_job_costs(experiment, dataset, self._run_costs[experiment])
            for experiment, (dataset, _) in datasets.items()
        }

    def _count_slots(self, study: Study) -> int:
        runs = [experiment.default.settings for experiment in self.datasets]
        return compute_placement(runs, [self.hardware], len(runs) * max(study.seeds, study.trials)).slots

    def estimate_run_seconds(self, study: Study, prune_after: float) -> float:
        """Return the wall time of the trials and final runs of `study`, without start-up and caching."""
        hardware = self.hardware
        # Runs that share a device are assumed to execute serially.
        device_count = max(1, (hardware.gpus or hardware.cpus) // hardware.requested_resources.workers)
        concurrent_runs = min(self._count_slots(study), device_count)
        return _estimate_wall_seconds(study, self._job_costs, concurrent_runs, prune_after)

    def estimate_cache_cost(self) -> tuple[float, int]:
        """Return the seconds and bytes for decoding and embedding the images that the cache lacks."""
        costs: dict[object, tuple[float, int]] = {}
        for experiment, (dataset, sample) in self.datasets.items():
            costs[sample] = sample.seconds_to_cache / self.hardware.cpus, sample.bytes_to_cache
            if (settings := experiment.default.settings).frozen and sample.cached:
                key = sample, compute_digest(get_feature_cache_key(dataset, settings))
                if key not in costs:
                    plain, augmented = find_missing_features(
                        sample.cached, settings, self.hardware, dataset.omitted
                    )
                    backbone_cost = self.profiler.measure_backbone(experiment.default, sample)
                    costs[key] = estimate_embedding_cost(settings, len(plain), len(augmented), backbone_cost)
        return sum(seconds for seconds, _ in costs.values()), sum(size for _, size in costs.values())

    def estimate_cost(self, study: Study) -> StudyCost:
        seconds_to_cache, cache_bytes = self.estimate_cache_cost()
        unpruned_seconds, pruned_seconds = (
            estimate_startup_seconds() + seconds_to_cache + self.estimate_run_seconds(study, prune_after)
            for prune_after in (1, study.prune_after)
        )
        planned_jobs = [final for _, final in self._job_costs.values()]
        planned_jobs += [
            trial for experiment, (trial, _) in self._job_costs.items() if get_trial_budget(study, experiment)
        ]
        checkpoint_sizes = [
            job_cost.checkpoint_bytes
            for job_cost in planned_jobs
            if job_cost.seconds > self.hardware.requested_resources.checkpoint_seconds
        ]
        encoder_sizes = [
            self.profiler.measure_backbone(experiment.default, sample).weight_bytes
            for experiment, (_, sample) in self.datasets.items()
            if experiment.default.settings.frozen and sample.cached
        ]
        model_sizes, slots = [cost.model_bytes for cost in self._run_costs.values()], self._count_slots(study)
        runs_bytes = study.seeds * sum(size + _RUN_TABLE_BYTES for size in model_sizes)
        return StudyCost(
            seconds=unpruned_seconds,
            seconds_if_all_pruned=pruned_seconds,
            seconds_to_cache=seconds_to_cache,
            study_bytes=runs_bytes + max(model_sizes) + max(encoder_sizes, default=0) + _REPORT_BYTES,
            checkpoint_bytes=slots * max(checkpoint_sizes, default=0),
            cache_bytes=cache_bytes,
            slots=slots,
        )


def create_estimator(experiments: list[Experiment], hardware: Hardware) -> StudyEstimator | None:
    """Time `experiments`; None if any data set is not on this machine. No cache entry is written."""
    datasets: dict[Experiment, tuple[Dataset, DatasetSample]] = {}
    for experiment in experiments:
        if (probe_result := probe_dataset(experiment.default.settings)) is None:
            return None
        datasets[experiment] = probe_result
    return StudyEstimator(datasets, hardware)


def estimate_study_cost(study: Study, experiments: list[Experiment], hardware: Hardware) -> StudyCost | None:
    """Return the cost, or None if any data set is not on this machine."""
    estimator = create_estimator(experiments, hardware)
    return estimator.estimate_cost(study) if estimator else None
