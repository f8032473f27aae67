"""Which edits change the recorded code of which methods."""

import pytest

from platform.planning.plugins import load_plugins
from platform.provenance import snapshot
from platform.provenance.syntax import hash_statements, parse_statements
from platform.store.run_provenance import Provenance
from search_spaces.errors import UserError
from tests.support.plugins import replace_text
from tests.support.runs import create_config

pytestmark = pytest.mark.usefixtures("isolate_plugins")

SOURCE = """
import os, sys
from . import a as b

class Scale[T](Base, name="scale"):
    factor: float = 0x10

    async def apply(self, x, /, *rest, by=None, **options) -> "T":
        match x:
            case [1, *others] | {"key": others} if others:
                return f"{x!r:>{by}} é\\N{SNOWMAN} {x=}"
        with open(x) as file:
            yield [y async for y in file if not y], lambda: x[1:, ...], b"", 1e3, 2j
"""
PLUGIN = """
from methods.fixmatch import FixMatch
from platform.models.backbones import register_backbone
from platform.models.small_cnn import SmallCNN

from scaling import scale

OFFSET = 1

class First(FixMatch, name="first"):
    def refine(self, probabilities, batch):
        return scale(probabilities) + OFFSET

class Second(FixMatch, name="second"):
    def refine(self, probabilities, batch):
        from package.lazy import POWER
        return probabilities**POWER

class Child(First, name="child"):
    capturable = True

@register_backbone
def own_cnn(channels):
    return SmallCNN(channels)
"""
FILES = {
    "plugin.py": PLUGIN,
    "scaling.py": "from constants import FACTOR\ndef scale(x):\n    return FACTOR * x\n",
    "constants.py": "FACTOR = 1\n",
    "package/lazy.py": "from .sibling import POWER\n",
    "package/sibling.py": "POWER = 1\n",
    "unused.py": "UNUSED = 1\n",
}
ALL_METHODS = {"first", "second", "child", "backbone", "fixmatch"}


def hash_source(source):
    return hash_statements(parse_statements(source.encode()))


def test_hash_statements_is_the_same_in_every_python():
    """The value was computed under Python 3.12 to 3.15. Changing it makes every stored study out of date."""
    assert hash_source(SOURCE) == "fb92fcee357d6770"


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        ("\nimport os", '# comment\n"""Docstring."""\nimport os', False),
        ("0x10\n", '16  # comment\n    """Attribute docstring."""\n', False),
        ('name="scale"', "\n    name = u'scale',\n", False),
        ("\n", "\r\n\r\n", False),
        ("    ", "\t", False),
        ("\nimport os", "\ufeffimport os", False),
        pytest.param("0x10", "0x10" + " + 0" * 1000, True, id="deeply_nested"),
        ("import os, sys\nfrom . import a as b", "import sys\nfrom . import (a as b)\nimport os", False),
        ("0x10", "16.0", True),
        ("by=None", "by=False", True),
        ("x[1:, ...]", "x[:1, ...]", True),
        ('b""', '""', True),
        ("{x!r", "{x!s", True),
        ("from . import", "from .. import", True),
    ],
)
def test_hash_statements_changes_only_with_the_code(old, new, is_change):
    assert old in SOURCE and (hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)) == is_change


def hash_methods(methods):
    configs = {method: create_config(method) for method in methods}
    configs["backbone"] = create_config("labels_only", {"backbone": "own_cnn"})
    return {name: Provenance.collect([config]).code_digest for name, config in configs.items()}


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "package").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    load_plugins([tmp_path / "plugin.py"])
    return tmp_path / "plugin.py"


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("plugin.py", "OFFSET = 1", "OFFSET = 1  # comment", set()),
        (
            "plugin.py",
            "@register",
            "import math\nclass Third(FixMatch, name='third'):\n    x = math.e\n@register",
            set(),
        ),
        ("unused.py", "1", "2", set()),
        ("plugin.py", "OFFSET = 1", "OFFSET = 2", {"first", "child"}),
        ("plugin.py", "= True", "= False", {"child"}),
        ("plugin.py", "SmallCNN(channels)", "SmallCNN(3)", {"backbone"}),
        ("plugin.py", "OFFSET = 1", "OFFSET = 1\nprint()", {"first", "second", "child", "backbone"}),
        ("constants.py", "1", "2", {"first", "child"}),
        ("plugin.py", "OFFSET = 1", "OFFSET = 1\nFixMatch.capturable = True", ALL_METHODS),
        ("constants.py", "FACTOR", "import math\nsetattr(math, 'pi', math.pi)\nFACTOR", ALL_METHODS),
        ("package/sibling.py", "1", "2", {"second"}),
    ],
)
def test_plugin_edit_changes_only_its_dependents(plugin_path, name, old, new, expected):
    methods = ["first", "second", "child", "fixmatch"]
    before = hash_methods(methods)
    replace_text(plugin_path.parent / name, old, new)
    load_plugins([plugin_path])
    assert {name for name, digest in hash_methods(methods).items() if digest != before[name]} == expected


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("methods.fixmatch", {"fixmatch", "fixmatch+dst", "first"}),
        ("methods.dst", {"fixmatch+dst"}),
        ("methods.core.weak_strong", {"fixmatch", "fixmatch+dst", "first"}),
        ("methods.core.average", {"fixmatch", "fixmatch+dst", "first", "labels_only", "backbone"}),
        ("methods.uda", set()),
    ],
)
def test_shipped_module_edit_changes_only_its_dependents(plugin_path, monkeypatch, module, expected):
    methods = ["labels_only", "fixmatch", "fixmatch+dst", "first"]
    before, source = hash_methods(methods), snapshot.SNAPSHOT[module]
    monkeypatch.setitem(snapshot.SNAPSHOT, module, source._replace(content=source.content + b"EDITED = 1\n"))
    assert {name for name, digest in hash_methods(methods).items() if digest != before[name]} == expected


def test_plugin_runs_its_local_modules_as_they_were_when_loaded(plugin_path):
    def refine(method):
        return create_config(method).method.base.refine(None, 3, None)

    replace_text(plugin_path.parent / "package/sibling.py", "1", "2")
    replace_text(plugin_path.parent / "constants.py", "1", "2")
    assert (refine("first"), refine("second")) == (4, 3)
    load_plugins([plugin_path])
    assert (refine("first"), refine("second")) == (7, 9)


@pytest.mark.parametrize(
    "statement",
    [
        "import importlib\nimportlib.import_module('un' + 'used')",
        "import sys\nsys.path.append(DIRECTORY)\nimport unused",
    ],
)
def test_plugin_without_definitions_counts_for_every_method(plugin_path, monkeypatch, statement):
    monkeypatch.syspath_prepend(plugin_path.parent / "package")  # restores sys.path afterwards
    patch_path = plugin_path.parent / ("package/patch.py" if "sys" in statement else "patch.py")
    patch_path.write_text(statement.replace("DIRECTORY", repr(str(plugin_path.parent))))
    load_plugins([patch_path])
    assert {"patch.py", "unused.py"} < Provenance.collect([create_config("labels_only")]).code.keys()


def test_load_plugins_refuses_two_local_modules_of_one_name(plugin_path):
    (plugin_path.parent / "package/constants.py").write_text("FACTOR = 2")
    (other_path := plugin_path.parent / "package/other.py").write_text("import constants")
    with pytest.raises(UserError, match="as 'constants'"):
        load_plugins([plugin_path, other_path])
