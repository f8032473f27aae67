"""Capture and replay of a function as a CUDA graph."""

import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch


@functools.cache  # cuBLAS allocates a workspace for each stream
def _get_side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class CudaGraph:
    name = "CUDA graph"

    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        self._generators = generators
        self.generators = [torch.cuda.default_generators[torch.cuda.current_device()], *generators]
        """The generators whose state a replay advances."""
        gc.collect()  # destroying an earlier graph during a capture would invalidate the capture

    @contextmanager
    def use_capture_stream(self) -> Iterator[None]:
        """Run the block on the capture stream, where cuBLAS and autograd must be warmed up first."""
        main_stream, side_stream = torch.cuda.current_stream(), _get_side_stream()
        side_stream.wait_stream(main_stream)
        try:
            with torch.cuda.stream(side_stream):
                yield
        finally:
            main_stream.wait_stream(side_stream)

    def capture_step(self, function: Callable[[], object]) -> None:
        """Capture `function`. No kernel runs, so tensors and generators are unchanged even if this raises."""
        memory_pool = torch.cuda.graph_pool_handle()
        try:
            self._record_graph(function, memory_pool)
        except Exception:
            # A capture that CUDA rejects can leave the allocator and the generators in capturing mode.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), memory_pool)
            self._record_graph(lambda: torch.zeros(1, device="cuda"), None)
            raise

    def replay(self) -> None:
        # The generators' counters may have been allocated in an augmenter's inference mode.
        with torch.inference_mode():
            self._graph.replay()

    def _record_graph(
        self, function: Callable[[], object], memory_pool: "torch.cuda._POOL_HANDLE | None"
    ) -> None:
        self._graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14":  # later versions register generators automatically
            for generator in self._generators:
                self._graph.register_generator_state(generator)
        # The outer context restores the stream, which the inner does not when a capture fails.
        with (
            self.use_capture_stream(),
            torch.cuda.graph(self._graph, memory_pool, _get_side_stream(), "thread_local"),
        ):
            function()
