"""Importing torch creates half a million permanent objects, which the garbage collector would rescan."""

import gc
import importlib
import sys
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """Import `name`, and exempt all existing objects from collection. Only for semisweep's own processes."""
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
