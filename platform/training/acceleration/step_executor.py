"""Runs a training step eagerly, compiled or as a graph. The step function is the same in all modes."""

import textwrap
from collections.abc import Callable, Generator, Iterator

import torch

from methods.core.network import Backbone
from platform.planning.run_config import RunConfig
from platform.training.acceleration.allocator import retain_freed_memory
from platform.training.acceleration.compilation import CompiledStep
from platform.training.acceleration.cpu_graph import CpuGraph
from platform.training.acceleration.cuda_graph import CudaGraph
from platform.training.acceleration.replay_check import ReplayCheck
from platform.training.acceleration.trace import Trace, find_capture_blocker
from platform.training.distributed import get_world_size
from search_spaces.settings import RunSettings

Graph = CudaGraph | CpuGraph

GRAPH_CLASSES: dict[str, type[Graph]] = {"cuda": CudaGraph, "cpu": CpuGraph}
# A CPU graph keeps all of a step's intermediate tensors, and saves only the overhead of each call.
MAX_CPU_GRAPH_PARAMETERS = 500_000
MAX_CPU_GRAPH_PIXELS = 2**17
MIN_CPU_GRAPH_STEPS = 200  # fewer hardly repay the capture and its checks
MIN_PIXELS_TO_COMPILE = {"cuda": 3e10}
MAX_REASON_LENGTH = 120

Step = Callable[[], None]


def is_cpu_graph_requested(settings: RunSettings) -> bool:
    is_long = settings.steps >= MIN_CPU_GRAPH_STEPS
    return settings.execution == "graph" or (settings.execution == "auto" and is_long)


def _should_capture_on_cpu(settings: RunSettings, backbones: list[Backbone]) -> bool:
    if not is_cpu_graph_requested(settings):
        return False
    if not any(backbone.takes_pixels for backbone in backbones):
        return True
    pixel_count = (settings.labelled_batch + settings.unlabelled_batch) * settings.image_size**2
    parameter_count = sum(weight.numel() for backbone in backbones for weight in backbone.parameters())
    return pixel_count <= MAX_CPU_GRAPH_PIXELS and parameter_count <= MAX_CPU_GRAPH_PARAMETERS


def _find_eager_reason(config: RunConfig, backbones: list[Backbone], device: torch.device) -> str | None:
    """Return why the configuration rules out graph capture, or None if it does not."""
    if config.settings.execution == "eager":
        return "as set"
    if device.type not in GRAPH_CLASSES or (
        device.type == "cpu" and not _should_capture_on_cpu(config.settings, backbones)
    ):
        return "no GPU"
    if get_world_size() > 1:
        return "several workers"
    names = [component.name for component in config.method.components if not component.capturable]
    names += [config.settings.backbone for backbone in backbones if not backbone.capturable]
    return f"{names[0]} does not set capturable = True" if names else None


def _should_compile(config: RunConfig, device: torch.device) -> bool:
    """Decide from the settings, never from a timing, so that a resumed run decides the same."""
    settings = config.settings
    image_count = settings.steps * (settings.labelled_batch + 2 * settings.unlabelled_batch)
    is_long = image_count * settings.image_size**2 >= MIN_PIXELS_TO_COMPILE.get(device.type, float("inf"))
    is_requested = settings.execution == "compiled" or (settings.execution == "auto" and is_long)
    return is_requested and not settings.frozen and get_world_size() == 1


def _describe_execution(mode: str, step: Step, eager_reason: str | None = None) -> str:
    """Return the value of the `execution` column."""
    reasons = [eager_reason] if eager_reason else []
    if isinstance(step, CompiledStep):
        if step.error is None:
            mode += ", compiled"
        else:
            reasons.append(f"compilation failed: {step.error}")
    return mode + "".join(f" ({textwrap.shorten(reason, MAX_REASON_LENGTH)})" for reason in reasons)


def _capture_step(graph: Graph, step: Step, fast_step: Step) -> Generator[str, None, str | None]:
    """Take four eager steps, then capture `fast_step` and verify it. Return why the graph is unusable."""
    traces: list[Trace] = []
    # The first step creates state, the next two must match, and the last compiles and tunes kernels.
    for warmup_step in (step, *2 * [lambda: traces.append(Trace.record_step(step))], fast_step):
        with graph.use_capture_stream():
            warmup_step()
        yield "eager (too few steps to capture)"
        if len(traces) == 2 and (blocker := find_capture_blocker(*traces)):
            return blocker
    try:
        with graph.use_capture_stream():
            check = ReplayCheck(fast_step, traces[-1].get_state_tensors(), graph.generators)
        graph.capture_step(fast_step)
        return check.find_mismatch(graph.replay)
    except Exception as error:  # an error of the step itself is raised again by the next eager step
        return f"capture failed: {error}"


def execute_steps(
    step: Step,
    backbones: list[Backbone],
    generators: list[torch.Generator],
    config: RunConfig,
    device: torch.device,
) -> Iterator[str]:
    """Run exactly one `step()` for each item consumed, and yield a description of the execution mode."""
    if device.type == "cpu":
        retain_freed_memory()
    fast_step = CompiledStep(step, backbones) if _should_compile(config, device) else step
    eager_reason = _find_eager_reason(config, backbones, device)
    if eager_reason is None:
        graph = GRAPH_CLASSES[device.type](generators)
        eager_reason = yield from _capture_step(graph, step, fast_step)
        execution = _describe_execution(graph.name, fast_step)
        while eager_reason is None:
            graph.replay()
            yield execution
        del graph  # frees its memory pool
        fast_step = step  # compiled kernels may be what failed
    execution = _describe_execution("eager", step, eager_reason)
    while True:
        fast_step()
        # Only a compiled step can change its mode, when compilation fails.
        yield execution if fast_step is step else _describe_execution("eager", fast_step, eager_reason)
