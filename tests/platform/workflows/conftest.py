import importlib
from pathlib import Path

import pytest
import yaml

from analysis.results.loading import load_study
from analysis.text.provenance import describe_provenance, describe_provenance_cautions
from platform.provenance import snapshot
from tests.support.projects import ARMS, PLUGIN, SETTINGS
from tests.support.serial_executor import use_serial_executor


def print_provenance_warnings(directory):
    """Replace the report, which takes longer to render than these studies take to train."""
    print(*describe_provenance_cautions(study := load_study(directory)), describe_provenance(study))


@pytest.fixture
def project(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    importlib.import_module("methods.fixmatch")  # so that no edited copy is left imported
    request.addfinalizer(snapshot.snapshot_methods)
    Path("plugin.py").write_text(PLUGIN)
    Path("helper.py").write_text("FACTOR = 1\n")
    study = {"plugins": ["plugin.py"], "settings": SETTINGS, "arms": ARMS, "seeds": 1, "trials": 0}
    Path("study.yaml").write_text(yaml.safe_dump(study))


@pytest.fixture
def serial_sweep(project, monkeypatch):
    use_serial_executor(monkeypatch)
    monkeypatch.setattr("platform.workflows.sweep.show_report", print_provenance_warnings)
