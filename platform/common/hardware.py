"""A machine's CPUs, GPUs and memory, and the threads and workers that they support."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import joblib
import torch

import platform
from platform.common.memory_limit import get_memory_limit
from search_spaces.errors import UserError
from search_spaces.resources import Resources
from search_spaces.settings import RunSettings

_SMALL_BACKBONES = {"small_cnn", "patch_network", "patch_network_planted"}
_BYTES_PER_WORKER = 2 * 2**30


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (
        torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    )


def is_small_network(settings: RunSettings) -> bool:
    return settings.frozen or settings.backbone in _SMALL_BACKBONES


@dataclass(frozen=True)
class Hardware:
    """The resources of one machine."""

    cpus: int
    gpus: int
    requested_resources: Resources = field(default_factory=Resources)
    memory: int = field(default_factory=get_memory_limit)
    gpu_memory: int = 0
    """Bytes of the smallest GPU; 0 without one, and on other machines of a cluster."""

    @classmethod
    def detect_local(cls, requested_resources: Resources) -> "Hardware":
        """Return this machine's resources, limited to the requested `cpus` and `gpus`."""
        available_counts = {"cpus": joblib.cpu_count(), "gpus": torch.cuda.device_count()}
        for name, count in available_counts.items():
            if (requested := getattr(requested_resources, name) or 0) > count:
                raise UserError(
                    f"{name}={requested}, but this machine has {count} {name[:3].upper()}s. "
                    f"Use --set {name}={count}, or leave it out."
                )
        gpus = available_counts["gpus"] if requested_resources.gpus is None else requested_resources.gpus
        gpu_memory = min((torch.cuda.get_device_properties(i).total_memory for i in range(gpus)), default=0)
        return cls(
            requested_resources.cpus or available_counts["cpus"],
            gpus,
            requested_resources,
            gpu_memory=gpu_memory,
        )

    @property
    def device(self) -> torch.device:
        """The device to compute on. In a Ray worker, the current GPU is the one assigned to it."""
        return torch.device("cuda" if self.gpus else "cpu")

    @property
    def inference_device(self) -> torch.device:
        """The device of a network that embeds or predicts: Apple's GPU if there is one, or else `device`.

        MPS has no float64, which some methods need, so training and augmentation stay on `device`.
        """
        may_use_mps = self.requested_resources.gpus != 0 and not os.environ.get("SEMISWEEP_DISABLE_MPS")
        return torch.device("mps") if may_use_mps and torch.backends.mps.is_available() else self.device

    def get_inference_batch_size(self, image_size: int) -> int:
        return max(8, (2**22 if self.gpus else 2**18) // image_size**2)

    def get_thread_count(self, settings: RunSettings) -> int:
        """Return a run's torch threads. `train` and `sweep` must agree, since the count affects rounding."""
        if self.gpus or is_small_network(settings):
            return 1
        return max(1, min(self.cpus // self.requested_resources.workers, 8))

    def get_worker_capacity(self, runs: Sequence[RunSettings]) -> int:
        """Return how many workers for `runs` this machine's cores, memory and GPUs support."""
        capacity = min(self.cpus // max(map(self.get_thread_count, runs)), self.memory // _BYTES_PER_WORKER)
        if self.gpus:
            can_share_gpu = self.requested_resources.workers == 1 and all(
                is_small_network(r) or r.backbone == "wrn_28_2" for r in runs
            )
            capacity = min(capacity, self.gpus * (4 if can_share_gpu else 1))
            if capacity > self.gpus:  # Ray fills one GPU before the next
                capacity -= capacity % self.gpus
        return max(1, capacity)

    def describe_machine(self) -> dict[str, Any]:
        return {
            "processor": f"{platform.machine()} ({torch.backends.cpu.get_cpu_capability()})",
            "cpus": self.cpus,
            "gpus": [torch.cuda.get_device_name(index) for index in range(self.gpus)],
        }


def describe_nodes(nodes: Sequence[Hardware]) -> dict[str, Any]:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return {"processor": "Ray cluster", "nodes": len(nodes), "cpus": cpus, "gpus": ["GPU"] * gpus}
