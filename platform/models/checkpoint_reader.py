"""Reads an encoder's tensors and input normalization from a checkpoint file, without running code."""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

# Where training scripts nest a state dict, by priority. `teacher` is DINO's.
_STATE_DICT_KEYS = ("state_dict", "model", "model_state_dict", "teacher")
# The encoder's key prefix in MoCo v1 and v2, MoCo v3, semisweep's model and encoder files, and DINO.
_ENCODER_PREFIXES = ("", "encoder_q.", "base_encoder.", "backbone.body.", "body.", "backbone.")
_NUMPY_SCALAR: Any = np.float64(0).__reduce__()[0]
# Plain data that training scripts pickle beside the tensors: their arguments, and NumPy learning rates.
_SAFE_GLOBALS: list[Any] = [
    argparse.Namespace,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
    np.dtypes.Int64DType,
]


class Normalization(NamedTuple):
    """Per-channel statistics of inputs in [0, 1]."""

    mean: list[float]
    std: list[float]


@dataclass(frozen=True)
class PretrainedCheckpoint:
    state_dict: dict[str, Tensor]
    training_args: dict[str, Any]
    """The training script's arguments, if it saved them."""

    def select_encoder(self, expected_keys: Collection[str]) -> dict[str, Tensor]:
        """Return the tensors under the prefix that matches most of `expected_keys`, without that prefix."""
        tensors = self.state_dict
        prefix = max(_ENCODER_PREFIXES, key=lambda prefix: sum(prefix + k in tensors for k in expected_keys))
        return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

    def get_normalization(self) -> Normalization | None:
        """Return the recorded statistics: a semisweep model's buffers, or timm's --mean and --std."""
        for prefix in ("backbone.", ""):
            if any(key.startswith(f"{prefix}body.") for key in self.state_dict):
                mean, std = self.state_dict.get(f"{prefix}mean"), self.state_dict.get(f"{prefix}std")
                if mean is not None and std is not None:
                    return Normalization(mean.flatten().tolist(), std.flatten().tolist())
        mean, std = self.training_args.get("mean"), self.training_args.get("std")
        if isinstance(mean, list | tuple) and isinstance(std, list | tuple):
            return Normalization(list(mean), list(std))
        return None


def _load_file(path: Path) -> Mapping[str, Any]:
    # The format is read from the header: downloads and files in Hugging Face's cache have no suffix.
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if is_safetensors:
        return safetensors.torch.load_file(path)
    with torch.serialization.safe_globals(_SAFE_GLOBALS):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path) -> PretrainedCheckpoint:
    """Read the file at `path`. Raise if unpickling would call anything outside `_SAFE_GLOBALS`."""
    from timm.models import clean_state_dict

    contents = _load_file(path)
    nested = (contents[key] for key in _STATE_DICT_KEYS if isinstance(contents.get(key), Mapping))
    state_dict = clean_state_dict(dict(next(nested, contents)))
    args = contents.get("args")
    return PretrainedCheckpoint(state_dict, vars(args) if isinstance(args, argparse.Namespace) else {})
