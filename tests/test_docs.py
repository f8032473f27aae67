"""The manual's examples work, and its lists are complete."""

import re
from pathlib import Path

import pytest

from docs import generate_settings
from methods.core import registry
from platform.data.sources.registry import DATASET_NAMES
from platform.workflows import catalog
from search_spaces.library import list_shipped_studies
from tests.support.commands import invoke_cli

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def read_page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def read_code_example(name, language, index=0):
    return re.findall(f"```{language}\n(.*?)```", read_page(name), re.DOTALL)[index]


def test_studies_page_example_resolves(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text(read_code_example("docs/studies.md", "yaml"))
    assert "36 trials and 30 final runs" in invoke_cli(capsys, "sweep", tmp_path / "mine.yaml", "--dry-run")


@pytest.mark.parametrize(
    ("name", "expected_names"),
    [
        ("docs/methods.md", registry.list_component_names()),
        ("docs/studies.md", list_shipped_studies()),
        ("docs/data.md", DATASET_NAMES),
    ],
)
def test_manual_lists_every_shipped_name(name, expected_names):
    assert not [item for item in expected_names if f"`{item}`" not in read_page(name)]


@pytest.mark.parametrize("name", PAGES)
def test_manual_links_resolve(name):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", read_page(name)):
        if not target.startswith("http"):
            file = (ROOT / name).parent / target if target else ROOT / name
            assert file.exists(), target
            headings = re.findall(r"(?m)^#+ (.*)", read_page(file)) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = (line for line in read_page("README.md").splitlines() if line.endswith("bin/pytest"))
    assert command in read_page(".ci/run")


def test_settings_page_is_current():
    assert read_page("docs/settings.md") == generate_settings.format_page(), (
        "Run python -m docs.generate_settings"
    )


def test_external_setting_names_belong_to_existing_settings():
    keys = {setting.name for setting in catalog.list_general_settings()}
    keys |= {
        f"{component.name}.{setting.name}"
        for component in catalog.list_components()
        for setting in component.settings
    }
    for names in generate_settings.load_external_names().values():
        assert names.keys() <= keys


def test_readme_links_every_page():
    assert not [name for name in PAGES[1:] if f"]({name})" not in read_page("README.md")]


def test_architecture_page_names_existing_files():
    packages = [ROOT / name for name in ("platform", "methods", "search_spaces", "analysis", "tests", "docs")]
    paths = [*ROOT.glob("*"), *(path for package in packages for path in package.rglob("*"))]
    layout_tables, _ = read_page("docs/architecture.md").split("## A step")
    names = re.findall(r"`([a-z_/]+)(\.py|/)`", layout_tables)
    suffixes = {f"/{stem}{ending}".rstrip("/") for stem, ending in names}
    assert suffixes and not [s for s in suffixes if not any(path.as_posix().endswith(s) for path in paths)]
