"""Keeps `python -m platform` doing what the standard library's does."""

import runpy
import sysconfig
from pathlib import Path

runpy.run_path(str(Path(sysconfig.get_path("stdlib"), "platform.py")), run_name="__main__")
