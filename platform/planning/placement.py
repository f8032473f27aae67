"""Computes the number of concurrent runs and the resources that Ray reserves for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rich.filesize import decimal

from platform.common.hardware import Hardware
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

_MIN_WORKER_BYTES = 400 * 10**6  # after importing torch and Ray


@dataclass(frozen=True)
class Placement:
    slots: int
    resources: dict[str, float]
    """The Ray resources of each worker."""
    node: Hardware
    """The smallest node. Every run assumes it, so that results do not depend on scheduling."""


def compute_placement(
    runs: Sequence[RunSettings], nodes: Sequence[Hardware], max_slots: int | None = None
) -> Placement:
    """Distribute `runs` over `nodes`, of which either all or none have GPUs."""
    smallest_node = min(nodes, key=lambda node: node.cpus)
    requested, capacities = (
        smallest_node.requested_resources,
        [node.get_worker_capacity(runs) for node in nodes],
    )
    slots = requested.slots or max(1, sum(capacities) // requested.workers)
    slots = min(slots, max_slots or slots)
    workers, gpus = slots * requested.workers, sum(node.gpus for node in nodes)
    if requested.workers > 1 and 0 < gpus < workers:
        raise UserError(
            f"workers={requested.workers} needs a GPU for each of {workers} workers, and there are {gpus}. "
            "Lower workers or slots, or use --set gpus=0."
        )
    if requested.workers > (cpus := sum(node.cpus for node in nodes)):
        raise UserError(
            f"workers={requested.workers} needs a CPU core for each worker, and there are {cpus}. "
            f"Use --set workers={cpus} or fewer."
        )
    memory = sum(node.memory for node in nodes)
    if workers > 1 and workers * _MIN_WORKER_BYTES > memory:
        raise UserError(
            f"slots={slots} with workers={requested.workers} starts {workers} processes of at least "
            f"{decimal(_MIN_WORKER_BYTES)} each, and the memory limit is {decimal(memory)}. "
            "Lower slots or workers."
        )
    cores, gpu_fractions = [], []
    for node, capacity in zip(nodes, capacities, strict=True):
        worker_count = math.ceil(workers * capacity / sum(capacities))
        cores.append(node.cpus // max(capacity, worker_count) or node.cpus / worker_count)
        gpu_fractions.append(
            1 / math.ceil(worker_count / node.gpus) if gpus and requested.workers == 1 else 1
        )
    return Placement(
        slots, {"CPU": min(cores)} | ({"GPU": min(gpu_fractions)} if gpus else {}), smallest_node
    )


def count_slots(placement: Placement, runs: Sequence[RunSettings], nodes: Sequence[Hardware]) -> int:
    """Return the number of slots, at least 1, after nodes have joined or left since `placement`."""
    requested, worker_count = placement.node.requested_resources, 0
    for node in nodes:
        available = {"CPU": node.cpus, "GPU": node.gpus}
        # Ray truncates a fractional request to four decimal places.
        capacity = min(int(available[name] / amount + 1e-4) for name, amount in placement.resources.items())
        worker_count += capacity if requested.slots else min(capacity, node.get_worker_capacity(runs))
    return max(1, min(worker_count // requested.workers, requested.slots or worker_count))
