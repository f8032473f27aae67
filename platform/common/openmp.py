"""The wait policy of torch's OpenMP threads."""

import os

# By default a thread spins for milliseconds at each barrier. On a busy machine it spends its time slice
# waiting for a thread that is not running, and a step takes several times as long as with one thread.
_WAIT_VARIABLES = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "3000"}


def get_openmp_environment() -> dict[str, str]:
    """Return the variables to set before torch is imported: the user's, if they have set either."""
    return {name: os.environ[name] for name in _WAIT_VARIABLES if name in os.environ} or _WAIT_VARIABLES
