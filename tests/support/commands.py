"""Helpers that run the commands and write their input files."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from platform import cli
from platform.data.sources.builtin import digits


def build_command_line(name, *arguments):
    return [sys.executable, "-m", f"platform.{name}", *map(str, arguments)]


def run_command(name, *arguments, cwd, code=0):
    process = subprocess.run(
        build_command_line(name, *arguments), cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert process.returncode == code, process.stdout + process.stderr
    return process.stdout + process.stderr


def run_cli(*arguments):
    """Run a command in this process, which avoids importing torch again, and return its exit code."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "argv", ["semisweep", *map(str, arguments)])
        patch.setattr(sys, "path", list(sys.path))
        cli.main()
    return exit_info.value.code


def invoke_cli(capsys, *arguments, code=0):
    actual_code, output = run_cli(*arguments), "".join(capsys.readouterr())
    assert actual_code == code, output
    return output


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def write_digit_directory(root, classes=("0", "1", "2"), train=16, test=6):
    listing = digits.load_plain()
    for label, name in enumerate(classes):
        images = [
            image for image, digit in zip(listing.images, listing.labels, strict=True) if digit == label
        ]
        for index, image in enumerate(images[: train + test]):
            directory = root / ("train" if index < train else "test") / name
            directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).resize((16, 16)).save(directory / f"{label}-{index}.png")
    return root
