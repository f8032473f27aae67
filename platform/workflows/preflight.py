"""Checks that need the data and the networks, run before any training starts. They also fill the cache."""

import copy
from dataclasses import replace

import torch

from methods.core.method import MethodConfigError
from methods.core.network import use_eval_mode
from platform.common.console import console
from platform.common.hardware import Hardware
from platform.data.dataset import Dataset, load_dataset
from platform.data.sources.registry import DATASET_NAMES
from platform.data.splits import create_split
from platform.metrics.registry import check_plugin_metrics
from platform.models.backbones import convert_image_size_errors, create_backbone
from platform.planning.plan import Experiment
from platform.training.execute import get_training_splits
from platform.training.feature_cache import FEATURE_CACHE_KEYS, load_training_inputs
from platform.training.trainer import Trainer
from platform.workflows.data_check import build_count_table
from search_spaces.errors import UserError

_BACKBONE_KEYS = ("backbone", "weights")


def _check_experiment(experiment: Experiment, dataset: Dataset) -> None:
    config, settings = experiment.default, experiment.default.settings
    trainer = Trainer(config, dataset, create_split(dataset, settings, config.seed), torch.device("cpu"))
    classifier = trainer.method.classifier
    with convert_image_size_errors(settings), use_eval_mode(classifier):
        trainer.loader.apply_to_images(classifier, trainer.split.labeled[:1])
    if settings.adapter != "none" and settings.weights == "random":
        raise UserError(f"adapter={settings.adapter} requires pre-trained weights; got weights=random.")
    has_feature_map = dataset.has_pixels and classifier.backbone.has_feature_map
    if settings.diagnostics == "grad_cam" and not has_feature_map:
        backbone_description = "a frozen backbone" if settings.frozen else settings.backbone
        raise UserError(f"Grad-CAM needs a CNN's feature map, which {backbone_description} does not have.")
    task = replace(trainer.method.task, new_backbone=lambda **_: copy.copy(classifier.backbone))
    for boundary_config in experiment.iter_boundary_configs():
        changed_keys = [
            key
            for key in FEATURE_CACHE_KEYS
            if getattr(boundary_config.settings, key) != getattr(settings, key)
        ]
        if settings.frozen and changed_keys:
            raise UserError(
                f"Searching {changed_keys[0]} would embed the images again for every trial. Make it an axis."
            )
        if any(getattr(boundary_config.settings, key) != getattr(settings, key) for key in _BACKBONE_KEYS):
            # Downloads the weights, so that workers find them in the cache.
            create_backbone(boundary_config.settings, dataset)
        boundary_config.method.build(boundary_config.component_settings, task)


def _check_data(datasets: dict[Experiment, Dataset]) -> None:
    """Print the data notes and counts, and check the splits. The notes may explain an invalid split."""
    printed_datasets = set()
    for note in dict.fromkeys(note for dataset in datasets.values() for note in dataset.notes):
        console.print(note, style="yellow")
    for experiment, dataset in datasets.items():
        config = experiment.default
        split = create_split(dataset, config.settings, config.seed)
        if config.settings.data not in DATASET_NAMES and dataset not in printed_datasets:
            printed_datasets.add(dataset)
            console.print(build_count_table(dataset, split))
        get_training_splits(config, dataset, split, is_final=True)


def _check_objective(datasets: dict[Experiment, Dataset]) -> None:
    """Check that all validation scores are comparable, and that the objective can distinguish models."""
    objectives = {
        config.settings.objective
        for experiment in datasets
        for config in (experiment.default, *experiment.iter_boundary_configs())
    }
    if len(objectives) > 1:
        raise UserError(
            f"All arms and trials must have the same objective; got {', '.join(sorted(objectives))}. "
            "Set it under the study's settings."
        )
    num_classes = min(len(dataset.class_names) for dataset in datasets.values())
    if objectives == {"top5_accuracy"} and num_classes <= 5:
        raise UserError(f"objective=top5_accuracy is always 100 with {num_classes} classes. Choose another.")


def run_preflight(experiments: list[Experiment], hardware: Hardware) -> dict[Experiment, Dataset]:
    datasets = {experiment: load_dataset(experiment.default.settings) for experiment in experiments}
    _check_data(datasets)
    _check_objective(datasets)
    for num_classes in {len(dataset.class_names) for dataset in datasets.values()}:
        check_plugin_metrics(num_classes)
    for experiment in experiments:
        datasets[experiment] = load_training_inputs(
            datasets[experiment], experiment.default.settings, hardware
        )
        try:
            _check_experiment(experiment, datasets[experiment])
        except MethodConfigError as error:
            raise UserError(str(error)) from None
    return datasets
