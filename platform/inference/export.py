"""Export a model as one ONNX or safetensors file, with its class names and preprocessing as metadata."""

import json
import logging
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

from platform.common.hardware import Hardware
from platform.common.output_files import stage_file
from platform.data.decoding.intensity import FULL_16_BIT_RANGE
from platform.inference.predictor import InferencePipeline
from platform.models.serialization import StoredModel, serialize_state_dict
from search_spaces.errors import UserError
from search_spaces.resources import Resources

_PRODUCER = "semisweep export"
_MAX_ONNX_BYTES = 2_000_000_000  # protobuf's limit, minus a margin for the graph
_OUTPUT_TOLERANCE = 1e-3
_CPU_ONLY = Hardware(cpus=1, gpus=0, requested_resources=Resources(gpus=0))
_DECODING_DESCRIPTION = (
    "With Pillow: draft(None, (2 * side, 2 * side)); apply the EXIF rotation; if the samples are not 8-bit, "
    "map `intensity_range` linearly to 0..255, clip and round; "
    "put transparent images on white; convert to `mode`; resize to side × side, bilinearly."
)


def _build_metadata(model: StoredModel) -> dict[str, str]:
    """Return the file's metadata, with JSON values. It includes no path from the training machine."""
    metadata = {
        "producer": _PRODUCER,
        "classes": model.class_names,
        "side": model.decode_size,
        "mode": "RGB" if model.channels == 3 else "L",
        "decoding": _DECODING_DESCRIPTION,
        "intensity_range": model.intensity_range or FULL_16_BIT_RANGE,
        "centre_crop": model.settings.has_center_crop,
        "image_size": model.settings.image_size,
        "backbone": model.settings.backbone,
        "temperature": model.temperature,
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()}


def write_safetensors(model: StoredModel, output_path: Path) -> None:
    with stage_file(output_path) as staged_path:
        if model.settings.frozen:
            encoder, classifier = model.network.children()
            state = encoder.state_dict(prefix="encoder.") | classifier.state_dict()
        else:
            state = model.network.state_dict()
        staged_path.write_bytes(serialize_state_dict(state, _build_metadata(model)))


def _trace_pipeline(pipeline: InferencePipeline, images: torch.Tensor) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # deprecation warnings internal to torch
        program = torch.onnx.export(
            pipeline,
            (images,),
            input_names=["images"],
            output_names=pipeline.output_names,
            dynamic_shapes=({0: "batch"},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # removes stack traces, which hold local paths
    return program.model_proto


def _measure_max_difference(path: Path, pipeline: InferencePipeline, images: torch.Tensor) -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # official builds send telemetry on import
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        pairs = zip(session.run(None, {"images": images.numpy()}), pipeline(images), strict=True)
    return float(np.max([np.abs(actual - expected.numpy()).max() for actual, expected in pairs]))


def write_onnx(model: StoredModel, output_path: Path) -> float:
    """Write the ONNX file, and return the maximum difference of its outputs from torch's.

    The check runs under onnxruntime, with other images and another batch size than the trace.
    """
    if sum(tensor.nbytes for tensor in model.network.state_dict().values()) > _MAX_ONNX_BYTES:
        raise UserError("One ONNX file holds at most 2 GB. Export this model to a .safetensors file.")
    pipeline, backbone_name = InferencePipeline(model, _CPU_ONLY), model.settings.backbone
    shape = 5, model.decode_size, model.decode_size, model.channels
    images = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    with stage_file(output_path) as staged_path:
        try:
            graph = _trace_pipeline(pipeline, images[:2])
        except torch.onnx.OnnxExporterError as error:
            reason = str(error.__cause__ or error).strip().splitlines()[0]
            raise UserError(
                f"ONNX export of backbone={backbone_name} failed: {reason}\nExport it as .safetensors."
            ) from None
        graph.producer_name, graph.producer_version = _PRODUCER, ""
        metadata = _build_metadata(model)
        if threshold := model.novelty_threshold:
            metadata["novelty_threshold"], metadata["false_alarm_rate"] = map(json.dumps, threshold)
        onnx.helper.set_model_props(graph, metadata)
        onnx.save(graph, staged_path)
        difference = _measure_max_difference(staged_path, pipeline, images[2:])
        if not difference < _OUTPUT_TOLERANCE:
            raise UserError(
                f"The ONNX outputs of backbone={backbone_name} differ from torch's by "
                f"{difference:.2g}; the tolerance is {_OUTPUT_TOLERANCE}. Export it as .safetensors."
            )
    return difference
