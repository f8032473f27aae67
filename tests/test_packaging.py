"""The declared Python version and dependencies, the lock file, and the standard `platform` module."""

import runpy
import subprocess
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import platform

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OPTIONAL = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
DECLARED = [Requirement(line) for line in PROJECT["dependencies"] + OPTIONAL]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def read_lock():
    """Parsing fails on an option such as --index-url."""
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def test_lock_holds_only_exact_versions():
    assert "/" not in (ROOT / "constraints.txt").read_text()  # neither a URL nor a path
    for pin in read_lock():
        assert [specifier.operator for specifier in pin.specifier] == ["=="] and not pin.extras, pin


def test_each_dependency_requires_its_locked_version():
    locked = {pin.name: next(iter(pin.specifier)).version for pin in read_lock()}
    for requirement in DECLARED:
        version = locked[canonicalize_name(requirement.name)]
        assert version in requirement.specifier, requirement
        assert f">={version}" in map(str, requirement.specifier), f"{requirement} is locked at {version}"


def test_lock_covers_every_indirect_dependency():
    locked = {pin.name for pin in read_lock() if not pin.marker or pin.marker.evaluate()}
    pending, visited = list(DECLARED), set()
    while pending:
        requirement = pending.pop()
        assert canonicalize_name(requirement.name) in locked, requirement
        for extra in {"", *requirement.extras}:
            if (requirement.name, extra) not in visited:
                visited.add((requirement.name, extra))
                indirect = map(Requirement, metadata.requires(requirement.name) or [])
                pending += [r for r in indirect if not r.marker or r.marker.evaluate({"extra": extra})]


def test_requires_python_admits_only_the_pinned_minor_version():
    versions = [f"3.{minor}.1" for minor in range(10, 20)]
    assert list(SpecifierSet(PROJECT["requires-python"]).filter(versions)) == [f"{PYTHON_VERSION}.1"]


@pytest.mark.parametrize("name", ["README.md", ".ci/run"])
def test_install_commands_use_the_pinned_python_and_the_lock(name):
    commands = [line for line in (ROOT / name).read_text().splitlines() if "-m venv" in line]
    assert commands
    for command in commands:
        assert command.startswith(f"python{PYTHON_VERSION} -m venv ") and " -c constraints.txt " in command


def test_platform_package_has_every_name_of_the_standard_module():
    standard = runpy.run_path(str(Path(sysconfig.get_path("stdlib"), "platform.py")))
    assert not [name for name in standard if not name.startswith("__") and not hasattr(platform, name)]
    assert platform.python_version() == standard["python_version"]()
    submodules = {path.stem for path in (ROOT / "platform").iterdir() if not path.name.startswith("__")}
    assert not submodules & standard.keys()  # importing it would replace the standard attribute


@pytest.mark.parametrize("arguments", [[], ["--terse"], ["nonaliased"]])
def test_python_m_platform_prints_what_the_standard_module_does(arguments):
    actual, expected = (
        subprocess.check_output([sys.executable, *options, "-m", "platform", *arguments], cwd=ROOT)
        for options in ([], ["-I", "-S"])
    )
    assert actual == expected
