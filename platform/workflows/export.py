"""Exports a trained model, and prints what the file holds."""

from pathlib import Path

from platform.common.console import console
from platform.inference.batch_prediction import describe_novelty_threshold
from platform.inference.export import write_onnx, write_safetensors
from platform.models.serialization import StoredModel


def export_model(model: StoredModel, output_path: Path) -> None:
    """Write `model` in the format that the suffix of `output_path` selects."""
    if output_path.suffix.lower() == ".onnx":
        max_difference = write_onnx(model, output_path)
        console.print(f"Under onnxruntime, outputs are within {max_difference:.0e} of torch's.")
        console.print(describe_novelty_threshold(model))
    else:
        write_safetensors(model, output_path)
    size, calibration = (
        model.decode_size,
        "uncalibrated" if model.temperature is None else "calibrated for those classes",
    )
    console.print(f"{len(model.class_names)} classes, images of {size} × {size}, {calibration}.")
    console.print(f"Model: {output_path} ({output_path.stat().st_size / 1e6:.1f} MB)")
