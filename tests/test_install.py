"""The package as users install it. Its dependencies are borrowed from this environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from platform.models.small_cnn import SmallCNN
from tests.support.commands import read_rows

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SHIPPED = "platform methods search_spaces analysis _platform_hook.py zz_platform.pth pyproject.toml README.md"


def run_command(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_commands_run_from_another_directory(route, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    source, environment, working_directory = (
        tmp_path / name for name in ("source", "environment", "working_directory")
    )
    source.mkdir()
    working_directory.mkdir()
    for name in SHIPPED.split():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    venv.create(environment)
    python, packages = environment / "bin/python", next(environment.glob("lib/*/site-packages"))
    # A directory named in a .pth file is searched, but its own .pth files, and so our hook, are not run.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    if route == "wheel":
        run_command(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=source)
        target = next(source.glob("dist/*.whl"))
    else:
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            run_command("git", *step, cwd=source)
        target = f"git+{source.as_uri()}"
    options = "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"
    run_command(python, "-m", "pip", "install", *options, target, cwd=working_directory)
    shutil.rmtree(source)

    script = "import platform, platform.sweep as s; print(platform.python_version(), s.__file__)"
    version, location = run_command(python, "-c", script, cwd=working_directory).split()
    assert sys.version.startswith(version) and location.startswith(str(packages))
    assert run_command(python, "-m", "platform", cwd=working_directory) == run_command(
        python, "-S", "-m", "platform", cwd=working_directory
    )

    if route == "git":
        output = run_command(
            python, "-m", "platform.sweep", "ablation_dst", "--dry-run", cwd=working_directory
        )
        assert "18 trials and 84 final runs" in output
    else:
        # On frozen features, which reach Ray's workers through the cache.
        torch.save(SmallCNN(1).state_dict(), working_directory / "body.pt")
        settings = "frozen=true backbone=small_cnn weights=body.pt image_size=16 steps=5 dashboard=false"
        options = "--arms=dst", "--trials=0", "--seeds=1", *(f"--set={item}" for item in settings.split())
        run_command(environment / "bin/semisweep", "sweep", "ablation_dst", *options, cwd=working_directory)
        assert read_rows(working_directory / "results/ablation_dst/results.csv")[0]["status"] == "ok"
