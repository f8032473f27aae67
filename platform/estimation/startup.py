"""Estimates a sweep's fixed time: the checks, the start and end of Ray and its workers, and the report."""

import functools
import timeit

_REFERENCE_SOURCE = "def f(x):\n    return [x.y + i for i in range(3) if i]\n" * 100
_STARTUP_TO_COMPILE_RATIO = 750
"""Measured by benchmarks/budget.py with two slots on two cores."""


@functools.cache
def estimate_startup_seconds() -> float:
    """Most of that time goes to imports, so it is assumed proportional to the time to compile Python."""
    compile_source = functools.partial(compile, _REFERENCE_SOURCE, "", "exec")
    return _STARTUP_TO_COMPILE_RATIO * min(timeit.repeat(compile_source, number=20, repeat=3))
