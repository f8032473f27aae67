"""A plug-in for `sweep_checks.py`: an add-on that logs its worker's step and GPU memory."""

import json
import os
from pathlib import Path

import torch

from methods.core.method import AddOn, Method
from methods.core.settings import PartSettings
from methods.core.task import Pool


class Probe(AddOn, name="probe"):
    """Appends a line of JSON at the first step that this process takes of each run."""

    class Settings(PartSettings):
        log: str = ""
        """The file to append to."""

    needs = frozenset()
    capturable = True
    has_logged = False

    def before_step(self, base: Method, step: int, pool: Pool) -> None:
        if not self.has_logged:
            self.has_logged = True
            memory = {"allocated": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved()}
            with Path(self.settings.log).open("a") as file:
                print(json.dumps({"pid": os.getpid(), "step": step} | memory), file=file)
