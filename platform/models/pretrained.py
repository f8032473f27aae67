"""Pre-trained weights, downloaded and validated once, then read from the cache by every run."""

import functools
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from platform.common.cache import compute_digest, compute_file_digest, get_cache_directory, get_cache_root
from platform.models.checkpoint_reader import Normalization, read_checkpoint
from search_spaces.errors import UserError

WEIGHTS_VERSION = 2
"""Part of cache keys and stored models. Version 1 cached downloads by file name, and normalized inputs
with the statistics of the backbone's default tag whatever the checkpoint."""

DRIVER_WEIGHT_DIGESTS: dict[str, str] = {}
"""Digests by path, with which a Ray worker that lacks the file finds the driver's cache entry."""

_TENSORS_FILE, _METADATA_FILE, _DOWNLOAD_FILE = "body.safetensors", "metadata.json", "checkpoint"


def is_url(weights: str) -> bool:
    return weights.startswith(("http://", "https://"))


def hash_weights_file(weights: str) -> dict[str, str]:
    """Return {weights: content digest} if `weights` is a path, else an empty dict."""
    if weights in ("default", "random") or is_url(weights):
        return {}
    if not Path(weights).is_file():
        raise UserError(f"There is no weights file {weights}. Give a path, a URL, default or random.")
    return {weights: compute_file_digest(Path(weights))}


@contextmanager
def _convert_load_errors(backbone: str, weights: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # hubs, pickles and archives each raise their own types
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"The weights {weights!r} for {backbone} could not be loaded ({reason}). "
            "Give a file with --set weights=PATH, or --set weights=random."
        ) from None


def _get_checkpoint_path(backbone: str, weights: str) -> Path:
    """Return the file for the path or URL `weights`. A URL is downloaded on first use."""
    if not is_url(weights):
        return Path(weights)

    def download_checkpoint(directory: Path) -> None:
        with _convert_load_errors(backbone, weights):
            torch.hub.download_url_to_file(weights, str(directory / _DOWNLOAD_FILE))
            read_checkpoint(
                directory / _DOWNLOAD_FILE
            )  # keeps error pages and partial files out of the cache

    return get_cache_directory("downloads", weights, download_checkpoint) / _DOWNLOAD_FILE


def _find_mismatched_keys(state_dict: dict[str, Tensor], body: nn.Module) -> list[str]:
    """Return the keys that are missing, have another shape, or are unexpected inside a layer of `body`."""
    expected = body.state_dict()
    mismatched = [
        key
        for key, value in expected.items()
        if not key.endswith("num_batches_tracked")
        and getattr(state_dict.get(key), "shape", None) != value.shape
    ]
    # Other extra keys are a head's. Those inside a layer of `body` come from a deeper network.
    layers = {name for name, _ in body.named_children()} & {key.partition(".")[0] for key in expected}
    return mismatched + [key for key in state_dict if key not in expected and key.partition(".")[0] in layers]


def _convert_for_timm(state_dict: dict[str, Tensor], backbone: str, body: Any) -> dict[str, Tensor]:
    """Apply timm's checkpoint filter, unless a layer's weight has another size than in `body`.

    The filter would resample a patch embedding, and so accept a checkpoint of another architecture.
    """
    from platform.models.timm_models import convert_state_dict

    shared = {key: value for key, value in body.state_dict().items() if key in state_dict}
    if any(key.endswith(".weight") and state_dict[key].numel() != shared[key].numel() for key in shared):
        return state_dict
    return convert_state_dict(backbone, body.options, state_dict)


def _read_published(backbone: str, body: Any) -> tuple[dict[str, Tensor], dict[str, Any]]:
    from platform.models.timm_models import load_published_state_dict

    # The digest is taken before resampling, whose result depends on image_size and on the processor.
    state_dict = load_published_state_dict(backbone, {"num_classes": 0})
    content = hashlib.sha256()
    for key in sorted(dict(body.named_parameters()).keys() & state_dict.keys()):
        content.update(state_dict[key].contiguous().numpy().tobytes())
    if "img_size" in body.options:
        state_dict = load_published_state_dict(backbone, body.options)
    return state_dict, {"digest": content.hexdigest()[:16], "normalization": None}


def _read_file(backbone: str, weights: str, body: nn.Module) -> tuple[dict[str, Tensor], dict[str, Any]]:
    checkpoint = read_checkpoint(_get_checkpoint_path(backbone, weights))
    state_dict = checkpoint.select_encoder(body.state_dict())
    if hasattr(body, "pretrained_cfg") and _find_mismatched_keys(state_dict, body):
        state_dict = _convert_for_timm(state_dict, backbone, body)
    return state_dict, {"normalization": checkpoint.get_normalization()}


def _write_entry(directory: Path, body: nn.Module, backbone: str, weights: str) -> None:
    # Building timm models draws random numbers, and a run must not depend on whether the cache is warm.
    with _convert_load_errors(backbone, weights), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        state_dict, metadata = (
            _read_published(backbone, body) if weights == "default" else _read_file(backbone, weights, body)
        )
    if mismatched := _find_mismatched_keys(state_dict, body):
        raise UserError(
            f"The weights {weights!r} do not fit {backbone}: {len(mismatched)} tensors are missing, "
            f"unexpected or of another shape, such as {mismatched[0]}."
        )
    tensors = {
        key: state_dict.get(key, value).contiguous().clone() for key, value in body.state_dict().items()
    }
    safetensors.torch.save_file(tensors, directory / _TENSORS_FILE)
    (directory / _METADATA_FILE).write_text(json.dumps(metadata))


def _get_cache_key(body: nn.Module, backbone: str, weights: str) -> list[Any]:
    weights_digest = (
        DRIVER_WEIGHT_DIGESTS[weights]
        if weights in DRIVER_WEIGHT_DIGESTS
        else hash_weights_file(weights).get(weights)
    )
    return [backbone, weights, weights_digest, [list(value.shape) for value in body.state_dict().values()]]


def _get_entry(body: nn.Module, backbone: str, weights: str) -> tuple[Path, dict[str, Any]]:
    """Return the path of the cached tensors, and their metadata."""
    key = [WEIGHTS_VERSION, *_get_cache_key(body, backbone, weights)]
    directory = get_cache_directory(
        "weights", key, lambda partial: _write_entry(partial, body, backbone, weights)
    )
    return directory / _TENSORS_FILE, json.loads((directory / _METADATA_FILE).read_text())


@functools.cache
def _get_published_digest(backbone: str, image_size: int) -> str:
    from platform.models.timm_models import create_timm_body

    with torch.random.fork_rng(devices=[]):
        return _get_entry(create_timm_body(backbone, image_size), backbone, "default")[1]["digest"]


def compute_weights_digest(backbone: str, weights: str, image_size: int) -> str:
    """Return the content digest of the checkpoint file or of timm's tensors, independent of `image_size`."""
    if weights == "default":
        return _get_published_digest(backbone, image_size)
    return hash_weights_file(weights).get(weights) or compute_file_digest(
        _get_checkpoint_path(backbone, weights)
    )


def load_weights(body: nn.Module, backbone: str, weights: str) -> Normalization | None:
    """Load `weights` into `body`. Return the normalization that the checkpoint records, if any."""
    path, metadata = _get_entry(body, backbone, weights)
    body.load_state_dict(safetensors.torch.load_file(path))
    return Normalization(*metadata["normalization"]) if metadata["normalization"] else None


def load_version_1_weights(body: nn.Module, backbone: str, weights: str) -> None:
    """Load the version 1 cache entry, which a stored head was trained on even if it is another URL's."""
    path = (
        get_cache_root() / "weights" / compute_digest(_get_cache_key(body, backbone, weights)) / _TENSORS_FILE
    )
    if path.is_file():
        body.load_state_dict(safetensors.torch.load_file(path))
    else:
        load_weights(body, backbone, weights)
