"""Lets the standard library's `platform` module double as our package.

In an install the standard module is found first. Giving it a search path makes `platform.sweep`
importable and changes nothing else. `zz_platform.pth` imports this file when Python starts.
"""

import os
import sys

_OUR_PACKAGE = [os.path.join(os.path.dirname(os.path.abspath(__file__)), "platform")]


class _PlatformFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name != "platform":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name)
        if spec and not spec.submodule_search_locations:
            spec.submodule_search_locations = _OUR_PACKAGE
        return spec


if "platform" in sys.modules:
    vars(sys.modules["platform"]).setdefault("__path__", _OUR_PACKAGE)
sys.meta_path.insert(0, _PlatformFinder)
