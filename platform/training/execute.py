"""Trains and evaluates one run, in a Ray worker or in the calling process."""

import textwrap
import time
import traceback
from typing import Protocol

import torch

from platform.common.hardware import Hardware
from platform.data.dataset import Dataset
from platform.data.splits import (
    Split,
    create_fold_splits,
    create_split,
    merge_validation_labels,
)
from platform.planning.run_config import RunConfig
from platform.training.diagnostics.bound import measure_bound_terms
from platform.training.diagnostics.grad_cam import render_grad_cam
from platform.training.diagnostics.phases import measure_phase_two_step
from platform.training.evaluation import Predictions
from platform.training.final_evaluation import evaluate_final_run, tabulate_predictions
from platform.training.novelty_calibration import NoveltyCalibration
from platform.training.run_result import OK, PRUNED, RunResult
from platform.training.trainer import DivergedError, Trainer

_DIAGNOSTICS = {"grad_cam": render_grad_cam, "bound": measure_bound_terms, "phases": measure_phase_two_step}


class TrainingCallback(Protocol):
    def on_train_start(self, trainer: Trainer, fit_index: int, fit_count: int) -> None:
        """Prepare one fit of the run, such as a fold, for example by loading a checkpoint."""

    def on_step_end(self, trainer: Trainer, has_new_score: bool) -> bool:
        """Return whether to continue. `has_new_score` is always false without a validation split."""


def get_training_splits(
    config: RunConfig, dataset: Dataset, split: Split, is_final: bool
) -> tuple[list[Split], list[Split]]:
    """Return the folds that replace a missing validation or test split, and the full and refit splits."""
    settings, has_validation = config.settings, len(split.validation) > 0
    needs_folds = not has_validation or (is_final and not len(split.test))
    folds = create_fold_splits(dataset, split, settings.folds, config.seed) if needs_folds else []
    full_splits = [split] if has_validation or is_final else []
    refit_splits = [merge_validation_labels(split)] if has_validation and is_final and settings.refit else []
    return folds, full_splits + refit_splits


def _train_and_evaluate(
    result: RunResult,
    config: RunConfig,
    dataset: Dataset,
    device: torch.device,
    callback: TrainingCallback,
    is_final: bool,
) -> Trainer:
    split = create_split(dataset, config.settings, config.seed)
    result.split_id = split.compute_identity(dataset)
    folds, full_splits = get_training_splits(config, dataset, split, is_final)
    fold_predictions, validation, novelty = [], None, NoveltyCalibration()
    for fit_index, fit_split in enumerate(folds + full_splits):
        trainer = Trainer(config, dataset, fit_split, device)
        callback.on_train_start(trainer, fit_index, len(folds + full_splits))
        result.steps, result.curves = trainer.step, trainer.logger.points if is_final else []
        for has_new_score in trainer.train():
            result.steps = trainer.step
            if not callback.on_step_end(trainer, has_new_score):
                result.status, result.validation_score = PRUNED, trainer.validation_score
                return trainer
        trainer.optimizer_state.model.backbone.mixed_precision = False  # as `predict` will run it
        if fit_split in folds:
            fold_predictions.append(trainer.predict_images(fit_split.test))
        elif len(fit_split.validation):
            validation = trainer.predict_images(fit_split.validation)
        if is_final:
            novelty.add_fit(trainer, fit_split.test if fit_split in folds else fit_split.validation)

    out_of_fold = Predictions.concatenate(fold_predictions) if folds else None
    validation = validation or out_of_fold
    assert validation is not None
    result.validation_score = validation.compute_score(config.settings.objective)
    if is_final:
        evaluate_final_run(result, trainer, validation, out_of_fold, novelty.detector)
    elif out_of_fold and not len(split.test):
        # Final runs score these same images, so the report needs them to estimate the bias of tuning.
        result.predictions = tabulate_predictions(out_of_fold, dataset)
    return trainer


def execute_run(
    config: RunConfig, dataset: Dataset, hardware: Hardware, callback: TrainingCallback, is_final: bool
) -> RunResult:
    """Train and evaluate `config`. An error is returned in the result, so that other runs can finish."""
    torch.set_num_threads(hardware.get_thread_count(config.settings))
    torch.backends.cudnn.benchmark = True
    # cuDNN would otherwise round float32 convolutions to TF32.
    requires_float32 = config.settings.precision == "float32" or config.method.base.full_precision
    torch.backends.cudnn.allow_tf32 = not requires_float32
    result, start_time = RunResult(OK), time.perf_counter()
    try:
        trainer = _train_and_evaluate(result, config, dataset, hardware.device, callback, is_final)
        result.seconds = time.perf_counter() - start_time
        if is_final and config.settings.diagnostics != "none":
            _DIAGNOSTICS[config.settings.diagnostics](trainer, result)
    except DivergedError as error:
        result.status = str(error)
    except Exception as error:
        result.status = textwrap.shorten(f"failed: {type(error).__name__}: {error}", 200)
        result.metrics = {}
        result.traceback = traceback.format_exc()
    result.seconds = result.seconds or time.perf_counter() - start_time
    return result
