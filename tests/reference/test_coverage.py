"""Every kind of vector has a test, or its reason for having none is in a module's NOT_COVERED."""

import importlib
from pathlib import Path

from tests.reference.cases import CASES, COVERED_KINDS


def test_reference_vectors_all_have_a_test():
    modules = [
        importlib.import_module(f"{__package__}.{p.stem}") for p in Path(__file__).parent.glob("test_*.py")
    ]
    excused = {kind for module in modules for kind in getattr(module, "NOT_COVERED", {})}
    kinds = {case["kind"] for case in CASES}
    assert kinds - COVERED_KINDS == excused & kinds
    assert kinds >= COVERED_KINDS
