"""The architecture's rules: the import contracts in pyproject.toml, and no branch on a name."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from methods.core import registry

ROOT = Path(__file__).parents[1]


def test_import_contracts_hold():
    # With -c the checkout precedes the standard library on the path, so the linter analyzes our `platform`.
    script = "from importlinter.cli import lint_imports; raise SystemExit(lint_imports(no_cache=True))"
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "directory", ["platform/training", "platform/tuning", "platform/workflows", "analysis"]
)
def test_source_never_branches_on_method_or_study_name(directory):
    names = {
        *registry.list_component_names(),
        *(path.stem for path in (ROOT / "search_spaces/studies").glob("*.yaml")),
    }
    tests = [
        n
        for path in (ROOT / directory).rglob("*.py")
        for n in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(n, ast.Compare | ast.MatchValue)
    ]
    compared = {node.value for test in tests for node in ast.walk(test) if isinstance(node, ast.Constant)}
    assert compared and not names & compared
