"""A three-arm study whose third arm comes from a plug-in with a local module, and readers of its outputs."""

import json
from pathlib import Path

from tests.support.sweeps import build_set_options

PLUGIN = """
import os, signal
from methods.fixmatch import FixMatch
from helper import FACTOR

class Scaled(FixMatch, name="scaled"):
    def before_step(self, step, pool):
        if os.environ.get("INTERRUPTED_STEP") == str(step):
            signal.raise_signal(signal.SIGINT)

    def targets(self, probabilities, batch):
        return super().targets(FACTOR * probabilities, batch)
"""
SETTINGS = {"steps": 4, "labelled_batch": 4, "unlabelled_batch": 4, "evaluations": 1}
ARMS = {
    "baseline": {"method": "labels_only"},
    "fixmatch": {"method": "fixmatch"},
    "own": {"method": "scaled"},
}
SWEEP_COMMAND = ["sweep", "study.yaml", "--out", "out"]
TRAIN_COMMAND = [
    "train",
    "--method",
    "scaled",
    "--plugin",
    "plugin.py",
    *build_set_options(*(f"{k}={v}" for k, v in SETTINGS.items())),
]
OUTPUT_DIRECTORY = Path("out")


def read_lines(table, arm):
    return [
        line for line in (OUTPUT_DIRECTORY / table).read_text().splitlines() if line.startswith(f"{arm},")
    ]


def read_json(path):
    return json.loads(Path(path).read_text())


def read_files(directory):
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"
    }
