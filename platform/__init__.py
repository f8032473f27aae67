# This package shadows the standard library's `platform` whenever a checkout is on the path, so it
# runs that module's code as its own. Import nothing else here. Installs use `_platform_hook`.
import os
from importlib.machinery import SourceFileLoader
from typing import TYPE_CHECKING, Any

_standard = os.path.join(os.path.dirname(os.__file__), "platform.py")
exec(SourceFileLoader("platform", _standard).get_code("platform") or "")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
