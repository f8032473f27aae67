"""Writes and reads a trained model: `model.safetensors` and the `config.yaml` of its run."""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from methods.core.network import Backbone, Classifier
from platform.data.dataset import Dataset, load_dataset, load_stored_images
from platform.data.decoding.decoder import DECODER_VERSION
from platform.data.decoding.intensity import IntensityRange
from platform.data.sources.registry import SYNTHETIC_DATASET
from platform.models.adapters import merge_adapters
from platform.models.backbones import (
    BACKBONE_REGISTRY,
    AdaptedBackbone,
    FeatureBackbone,
    ImageBackbone,
    check_backbone_name,
    create_image_backbone,
    get_weights_digest,
)
from platform.models.novelty import DEFAULT_FALSE_ALARM_RATE, NoveltyDetector, NoveltyThreshold
from platform.models.pretrained import WEIGHTS_VERSION
from search_spaces.documents import read_mapping
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

MODEL_FILE, ENCODER_FILE, CONFIG_FILE = "model.safetensors", "encoder.safetensors", "config.yaml"
PROVENANCE_FILE = "provenance.json"
_NOVELTY_PREFIX = "novelty."


@dataclass(frozen=True)
class StoredModel:
    network: nn.Module
    """Maps (B, channels, image_size, image_size) in [0, 1] to logits."""
    class_names: list[str]
    settings: RunSettings
    decode_size: int
    """The width and height that images are decoded to."""
    channels: int
    temperature: float | None
    """Dividing the logits by it calibrates them. None if it could not be fitted."""
    intensity_range: IntensityRange | None = None
    """The range of the training images; None if they were 8-bit."""
    decoder_version: int = DECODER_VERSION
    novelty_detector: NoveltyDetector | None = None
    """None for a model of an earlier release."""
    requested_false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE

    @functools.cached_property
    def novelty_threshold(self) -> NoveltyThreshold | None:
        detector = self.novelty_detector
        return None if detector is None else detector.compute_threshold(self.requested_false_alarm_rate)


def serialize_state_dict(state: dict[str, torch.Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # Copied, since safetensors rejects tied weights and channels-last strides.
    contiguous = {
        name: value.cpu().clone(memory_format=torch.contiguous_format) for name, value in state.items()
    }
    return safetensors.torch.save(contiguous, metadata)


def serialize_model(
    classifier: Classifier,
    dataset: Dataset,
    temperature: float | None,
    detector: NoveltyDetector | None = None,
) -> bytes:
    shape = dataset.pixel_shape or dataset.images.shape[1:]
    metadata: dict[str, Any] = {
        "classes": dataset.class_names,
        "stored_shape": shape,
        "temperature": temperature,
    }
    metadata["weights_version"] = WEIGHTS_VERSION
    metadata |= {"intensity_range": dataset.intensity_range, "decoder_version": DECODER_VERSION}
    state = classifier.state_dict() | (
        {} if detector is None else detector.state_dict(prefix=_NOVELTY_PREFIX)
    )
    return serialize_state_dict(state, {"semisweep": json.dumps(metadata)})


def create_encoder(
    settings: RunSettings, mean: list[float], std: list[float], is_version_1: bool = False
) -> ImageBackbone:
    """Create the network that computes frozen features."""
    encoder_settings = settings.model_copy(update={"neck": 0, "adapter": "none"})
    return create_image_backbone(encoder_settings, mean, std, is_version_1).eval()


def _read_settings(directory: Path) -> RunSettings:
    stored = read_mapping(directory / CONFIG_FILE)["settings"]
    return RunSettings.model_validate({key: stored[key] for key in RunSettings.model_fields.keys() & stored})


def _read_metadata(run_directory: Path) -> dict[str, Any]:
    with safetensors.safe_open(run_directory / MODEL_FILE, "pt") as file:
        return json.loads(file.metadata()["semisweep"])


def _check_recorded_inputs(settings: RunSettings, run_directory: Path, uses_data: bool) -> None:
    """Raise if the weights, or the data if `uses_data`, differ from those recorded in `run_directory`."""
    if not (run_directory / PROVENANCE_FILE).is_file():
        return
    recorded = json.loads((run_directory / PROVENANCE_FILE).read_bytes())
    has_other_weights = get_weights_digest(settings) not in recorded["weights"].values()
    if has_other_weights or (uses_data and load_dataset(settings).fingerprint != recorded["data"]):
        changed = f"weights={settings.weights}" if has_other_weights else f"data={settings.data}"
        raise UserError(
            f"{run_directory} holds a model without its frozen encoder, and {changed} has changed since "
            "it was trained. Restore that, or use the study's model/, which includes the encoder."
        )


def _load_original_encoder(settings: RunSettings, run_directory: Path | None) -> ImageBackbone:
    """Load the encoder that the head in `run_directory` was trained on; with None, that of a new run."""
    is_version_1 = run_directory is not None and "weights_version" not in _read_metadata(run_directory)
    uses_data = settings.normalisation != "weights" or settings.backbone in BACKBONE_REGISTRY
    if run_directory:
        _check_recorded_inputs(settings, run_directory, uses_data)
    if not uses_data:
        return create_encoder(settings, [0.0], [1.0], is_version_1)
    pixels = load_stored_images(settings)
    return create_encoder(settings, pixels.mean, pixels.std, is_version_1)


def serialize_encoder(settings: RunSettings, run_directory: Path | None = None) -> dict[str, bytes]:
    """Return the encoder file of a model on frozen features, by file name; empty for other models."""
    return (
        {ENCODER_FILE: serialize_state_dict(_load_original_encoder(settings, run_directory).state_dict())}
        if settings.has_frozen_weights
        else {}
    )


def _get_uninitialized_arguments(
    settings: RunSettings, channels: int
) -> tuple[RunSettings, list[float], list[float]]:
    return settings.model_copy(update={"weights": "random"}), [0.0] * channels, [1.0] * channels


def _load_encoder(settings: RunSettings, directory: Path, channels: int) -> ImageBackbone:
    """Load the frozen weights from the model's directory, or else from their source."""
    if not (directory / ENCODER_FILE).exists():
        return _load_original_encoder(settings, directory)
    encoder = create_encoder(*_get_uninitialized_arguments(settings, channels))
    encoder.load_state_dict(safetensors.torch.load_file(directory / ENCODER_FILE))
    return encoder


def pop_novelty_detector(tensors: dict[str, torch.Tensor]) -> NoveltyDetector | None:
    """Remove the detector's entries from the tensors of a model file, and return it if there is one."""
    keys = [key for key in tensors if key.startswith(_NOVELTY_PREFIX)]
    state = {key.removeprefix(_NOVELTY_PREFIX): tensors.pop(key) for key in keys}
    return NoveltyDetector(**state) if state else None


def _read_model(directory: Path) -> StoredModel:
    settings = _read_settings(directory)
    metadata = _read_metadata(directory)
    weights = safetensors.torch.load_file(directory / MODEL_FILE)
    novelty_detector = pop_novelty_detector(weights)
    if settings.data == SYNTHETIC_DATASET:
        raise UserError(f"{directory} holds a model of the synthetic multiview data, which takes no images.")
    try:
        check_backbone_name(settings.backbone)
    except UserError:
        raise UserError(
            f"The backbone {settings.backbone!r} is unknown. Name its file with --plugin."
        ) from None
    class_names, (decode_size, _, channels) = metadata["classes"], metadata["stored_shape"]
    backbone: Backbone
    if settings.frozen:
        backbone = FeatureBackbone(weights["backbone.centre"].tolist(), [1.0], settings.neck)
    elif settings.adapter != "none":
        backbone = AdaptedBackbone(_load_encoder(settings, directory, channels), settings)
    else:
        backbone = create_image_backbone(*_get_uninitialized_arguments(settings, channels))
    network: nn.Module = Classifier(backbone, len(class_names))
    network.load_state_dict(weights)
    if settings.frozen:
        network = nn.Sequential(_load_encoder(settings, directory, channels), network)
    elif settings.adapter != "none":
        merge_adapters(backbone.body)
    return StoredModel(
        network.eval().requires_grad_(False),
        class_names,
        settings,
        decode_size,
        channels,
        metadata["temperature"],
        metadata.get("intensity_range"),
        metadata.get("decoder_version", 1),
        novelty_detector,
    )


def load_model(directory: Path) -> StoredModel:
    """Load the model of a run directory or a study directory. No code in the files is executed."""
    if (directory / "model" / MODEL_FILE).is_file():
        directory = directory / "model"
    if not (directory / MODEL_FILE).is_file():
        raise UserError(f"{directory} holds no model. Give the directory of a finished study or run.")
    try:
        return _read_model(directory)
    except (KeyError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(
            f"The model in {directory} is damaged, or does not fit its {CONFIG_FILE}: {reason}"
        ) from None


def set_false_alarm_rate(model: StoredModel, false_alarm_rate: float | None) -> StoredModel:
    """Return `model` with its novelty threshold at `false_alarm_rate` percent; None keeps the default."""
    if false_alarm_rate is None:
        return model
    if not 0 < false_alarm_rate < 100:
        raise UserError(
            f"--false-alarm-rate is a percentage above 0 and below 100; got {false_alarm_rate:g}."
        )
    if model.novelty_detector is None:
        raise UserError(
            "--false-alarm-rate needs a novelty score, which this model predates. Train it again."
        )
    return replace(model, requested_false_alarm_rate=false_alarm_rate)
