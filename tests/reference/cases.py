"""Reference vectors: outputs of the authors' code, picked by kind.

They are read from `vectors/`, or from the directory in REFERENCE_VECTORS when that is set.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

VECTOR_DIRECTORY = Path(os.environ.get("REFERENCE_VECTORS") or Path(__file__).with_name("vectors"))
CASES = [
    {"tolerance": document.get("tolerance", {})} | case
    for document in (json.loads(path.read_text()) for path in sorted(VECTOR_DIRECTORY.glob("*.json")))
    for case in document["cases"]
]
COVERED_KINDS = set()


def parametrize_cases(*kinds):
    """Runs a test once for each case of these kinds."""
    COVERED_KINDS.update(kinds)
    selected = [case for case in CASES if case["kind"] in kinds]
    return pytest.mark.parametrize(
        "case", selected, ids=[case.get("name", case["kind"]) for case in selected]
    )


def to_tensor(values, grad=False):
    """Float32, as in training; whole numbers stay integers."""
    return torch.tensor(values).requires_grad_(grad)


def assert_close(actual, expected, case):
    actual = actual.detach().numpy() if isinstance(actual, torch.Tensor) else np.asarray(actual)
    tolerance = case["tolerance"]
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, tolerance.get("rtol", 1e-4), tolerance.get("atol", 1e-5))
