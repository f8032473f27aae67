"""Trains the only arm of a resolved study in this process, and writes its run directory."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platform.common.atomic_io import convert_disk_full_error
from platform.common.console import console
from platform.common.hardware import Hardware
from platform.common.progress import ProgressDisplay
from platform.common.shutdown import ShutdownRequest, defer_shutdown
from platform.data.dataset import Dataset, load_dataset
from platform.estimation.activation_memory import check_activations_fit
from platform.metrics.registry import get_metric
from platform.models.serialization import serialize_encoder
from platform.planning.plan import check_backbone_names, plan_experiments
from platform.planning.run_config import RunConfig
from platform.provenance.versions import get_versions
from platform.store.label_files import store_label_files
from platform.store.run_directory import write_run
from platform.store.run_provenance import Provenance, hash_run
from platform.store.train_directory import (
    CHECKPOINT_DIRECTORY_NAME,
    back_up_earlier_model,
    check_train_directory,
)
from platform.training.checkpoint_callback import CheckpointCallback
from platform.training.execute import execute_run
from platform.training.run_result import RunResult
from platform.training.trainer import Trainer
from platform.workflows.preflight import run_preflight
from platform.workflows.report import print_run_warnings
from search_spaces.errors import UserError
from search_spaces.study import Study


class _TrainCallback(CheckpointCallback):
    """Shows progress, saves checkpoints to `directory`, and ends training on a signal."""

    def __init__(
        self, display: ProgressDisplay, shutdown: ShutdownRequest, directory: Path, period_seconds: float
    ) -> None:
        super().__init__(directory, period_seconds)
        self._display, self._shutdown = display, shutdown
        self.error: BaseException | None = None
        """Why training ended early. Raised inside the loop, it would be recorded as the run's failure."""

    def on_train_start(self, trainer: Trainer, fit_index: int, fit_count: int) -> None:
        super().on_train_start(trainer, fit_index, fit_count)
        self._activity = "training" if fit_index == fit_count - 1 else f"fold {fit_index + 1}"
        if trainer.step:
            console.print(f"Resuming {self._activity} from step {trainer.step:,}.")
        self._fit_start_time, self._initial_fraction = time.monotonic(), self.fraction

    def on_step_end(self, trainer: Trainer, has_new_score: bool) -> bool:
        if has_new_score:
            objective = get_metric(trainer.config.settings.objective)
            self._activity = f"validation {objective.format_score(trainer.validation_score)}"
        self.update_fraction(trainer)
        seconds_per_job = (time.monotonic() - self._fit_start_time) / (self.fraction - self._initial_fraction)
        self._display.update_progress(self.fraction, seconds_per_job * (1 - self.fraction), self._activity)
        try:
            if self._shutdown.is_requested:
                self.error = self._shutdown.create_exception()
                self.save_checkpoint(trainer)
            else:
                self.save_checkpoint_if_due(trainer)
        except OSError as error:
            self.error = error
        return self.error is None


def _execute_with_checkpoints(
    config: RunConfig, dataset: Dataset, hardware: Hardware, checkpoint_directory: Path
) -> RunResult:
    try:
        with defer_shutdown() as shutdown, ProgressDisplay() as display:
            callback = _TrainCallback(
                display, shutdown, checkpoint_directory, hardware.requested_resources.checkpoint_seconds
            )
            result = execute_run(config, dataset, hardware, callback, is_final=True)
            if callback.error:
                raise callback.error
    except (KeyboardInterrupt, SystemExit):
        console.print("Stopped. The same command continues from here.")
        raise
    result.seconds += callback.restored_seconds
    return result


def train_single_run(study: Study, output_directory: Path | None, hardware: Hardware) -> Path:
    """Train, print the scores, and return the run directory, which a failed run also has."""
    if hardware.requested_resources.workers > 1:
        raise UserError("train runs in one process. For workers above 1, use sweep with --trials 0.")
    experiment = replace(plan_experiments(study)[0], space={})
    check_backbone_names([experiment])
    check_activations_fit([experiment], hardware)
    for note in study.notes:
        console.print(note)
    config, versions = experiment.default.replace_settings({}, study.seed), get_versions()
    name, settings = config.method.name, config.settings
    # Before the preflight, which may embed every image.
    if output_directory and any(output_directory.glob("*")):
        check_train_directory(output_directory, config, load_dataset(settings))
    provenance = Provenance.collect([config])
    dataset = run_preflight([experiment], hardware)[experiment]
    document = provenance.to_document() | {"data": dataset.fingerprint}
    run_hash = hash_run(config, dataset.fingerprint, document)
    output_directory = output_directory or Path("results", f"{name}-seed{config.seed}-{run_hash}")
    check_train_directory(output_directory, config, dataset)
    # Before training, so that a weights file that is replaced meanwhile cannot reach the model.
    encoder_files = serialize_encoder(settings)
    provenance.check_weights_file(settings)

    checkpoint_directory = output_directory / CHECKPOINT_DIRECTORY_NAME / run_hash
    for path in set(output_directory.glob(f"{CHECKPOINT_DIRECTORY_NAME}/*/")) - {checkpoint_directory}:
        console.print(f"Not resuming from {path}, which other settings, data, code or weights made.")
    console.print(
        f"{name} on {settings.data}: {settings.backbone}, {settings.steps:,} steps, {hardware.device}."
    )
    with convert_disk_full_error(output_directory):
        result = _execute_with_checkpoints(config, dataset, hardware, checkpoint_directory)
        result.versions = versions
        result.files |= {} if result.has_failed else encoder_files
        check_train_directory(output_directory, config, dataset)  # another `train` may have ended
        back_up_earlier_model(output_directory, provenance, result.has_failed)
        write_run(output_directory, name, {}, config, result, document)
        store_label_files(output_directory, settings.label_files or ())
    if not result.traceback:  # a crashed run is retried from its checkpoint
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
        with suppress(OSError):
            checkpoint_directory.parent.rmdir()
    if result.has_failed:
        console.print(f"{result.traceback}The run {result.status}.", style="red")
    else:
        score_source = "Test" if result.metadata["scored_on"] == "test" else "Cross-validated"
        console.print(
            f"{score_source} accuracy {result.metrics['accuracy']:.1f}%, "
            f"worst class {result.metrics['worst_class_accuracy']:.1f}%, "
            f"{settings.objective.replace('_', ' ')} in validation "
            f"{get_metric(settings.objective).format_score(result.validation_score or 0)}, "
            f"in {result.seconds:.1f} s."
        )
        print_run_warnings(
            output_directory,
            settings,
            int(result.metadata["unlabelled_images"]) if config.method.base.uses_unlabeled_images() else 0,
        )
    console.print(f"Run: {output_directory}")
    return output_directory
