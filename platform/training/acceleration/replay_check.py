"""Compare a replay of a captured step with the same step run eagerly, from the same state."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# As a fraction of the step's own update to a tensor.
RELATIVE_TOLERANCE = 0.02
# As a multiple of the distance between two eager steps, which atomic additions make nonzero on a GPU.
NOISE_TOLERANCE = 4


class Snapshot:
    """A copy of the tensors and generator states that a step reads and writes."""

    def __init__(self, tensors: Sequence[Tensor], generators: Sequence[torch.Generator]) -> None:
        self._tensors, self._generators = tensors, generators
        self.values = [tensor.clone() for tensor in tensors]
        self.generator_states = [generator.get_state() for generator in generators]

    def restore(self) -> None:
        for tensor, value in zip(self._tensors, self.values, strict=True):
            tensor.copy_(value)
        for generator, state in zip(self._generators, self.generator_states, strict=True):
            generator.set_state(state)


def _exceeds_tolerance(*tensors: Tensor) -> bool:
    """Compare one tensor's values before the step, after each of two eager steps, and after replay."""
    if torch.equal(tensors[1], tensors[3]):
        return False
    dtype = tensors[0].dtype
    initial, expected, repeated, actual = (x.double().nan_to_num(0, 1e30, -1e30) for x in tensors)
    rounding = torch.finfo(dtype).eps * expected.norm() if dtype.is_floating_point else 0
    tolerance = RELATIVE_TOLERANCE * expected.dist(initial) + NOISE_TOLERANCE * expected.dist(repeated)
    return bool(actual.dist(expected) > tolerance + rounding)


class ReplayCheck:
    """Runs `step` twice as a reference, then restores the initial state."""

    def __init__(
        self, step: Callable[[], None], tensors: Sequence[Tensor], generators: Sequence[torch.Generator]
    ) -> None:
        self._tensors, self._generators = tensors, generators
        self._initial = Snapshot(tensors, generators)
        self._expected, self._repeated = self._run_and_restore(step), self._run_and_restore(step)

    def _run_and_restore(self, step: Callable[[], None]) -> Snapshot:
        try:
            step()
            return Snapshot(self._tensors, self._generators)
        finally:
            self._initial.restore()

    def find_mismatch(self, replay: Callable[[], None]) -> str | None:
        """Describe how `replay` differs from the eager step, if it does. The state is restored either way."""
        actual = self._run_and_restore(replay)
        if not all(map(torch.equal, actual.generator_states, self._expected.generator_states)):
            return "replay differs from an eager step in a random generator's state"
        snapshots = self._initial, self._expected, self._repeated, actual
        mismatch_count = sum(map(_exceeds_tolerance, *(snapshot.values for snapshot in snapshots)))
        if mismatch_count:
            return f"replay differs from an eager step in {mismatch_count} of {len(actual.values)} tensors"
        return None
