"""The output writer is atomic, and replaces only unmodified files that it wrote."""

import json
import shutil
from pathlib import Path

import pytest

from platform.common.output_files import (
    INVENTORY_FILE_NAME,
    replace_directory,
    stage_directory,
    stage_file,
    write_files,
)
from search_spaces.errors import UserError


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != INVENTORY_FILE_NAME)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def write_staged_file(path, text):
    with stage_file(path) as staged:
        staged.write_text(text)


def test_stage_file_replaces_only_its_unmodified_output(tmp_path):
    write_staged_file(tmp_path / "a.csv", "first")
    path = (tmp_path / "a.csv").rename(tmp_path / "moved.csv")
    write_staged_file(path, "second")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "second"
    path.write_text("secone")
    with pytest.raises(UserError, match=r"moved\.csv was edited"):
        write_staged_file(path, "third")
    assert read_tree(tmp_path) == {"moved.csv": "secone"}


def test_stage_file_keeps_an_edit_made_while_it_runs(tmp_path):
    write_staged_file(path := tmp_path / "a.csv", "first")
    with pytest.raises(UserError), stage_file(path) as staged:
        staged.write_text("second")
        path.write_text("corrected")
    assert read_tree(tmp_path) == {"a.csv": "corrected"}


@pytest.mark.parametrize("exists", [False, True])
def test_stage_directory_publishes_all_files_or_none(tmp_path, exists):
    path = tmp_path if exists else tmp_path / "out"
    with pytest.raises(KeyboardInterrupt), stage_directory(path) as staged:
        (staged / "a").write_text("1")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    with stage_directory(path) as staged:
        (staged / "a").write_text("2")
    assert read_tree(path) == {"a": "2"}
    with pytest.raises(UserError, match="is not empty"), stage_directory(path):
        pass


def test_write_files_recognizes_its_outputs_in_a_copy_and_removes_unmodified_stale_files(tmp_path):
    write_files(tmp_path / "a", {"page": "1", "stale": "1", "edited": "1"})
    directory = shutil.copytree(tmp_path / "a", tmp_path / "b")
    for name in ("edited", "notes"):
        (directory / name).write_text("user")
    write_files(directory, {"page": "2"}, remove_stale=True)
    assert read_tree(directory) == {"page": "2", "edited": "user", "notes": "user"}


@pytest.mark.parametrize("name", ["edited", "unknown"])
def test_write_files_refuses_or_backs_up_a_conflict(tmp_path, name):
    write_files(tmp_path, {"page": "1", "edited": "1"})
    (tmp_path / name).write_text("user")
    before, files = read_tree(tmp_path), dict.fromkeys(["page", "edited", "unknown"], "2")
    with pytest.raises(UserError, match=f"{name} was edited.*--figures"):
        write_files(tmp_path, files, option="--figures")
    assert read_tree(tmp_path) == before
    write_files(tmp_path, files, on_conflict="back_up")
    assert read_tree(tmp_path) == files | {f"backup-1/{name}": "user"}


def test_write_files_backs_up_changed_outputs_of_release_0_1(tmp_path):
    (tmp_path / "outside").write_text("1")
    (directory := tmp_path / "report").mkdir()
    (directory / INVENTORY_FILE_NAME).write_text(json.dumps(["same", "changed", "stale", "../outside"]))
    for name in ("same", "changed", "stale"):
        (directory / name).write_text("1")
    write_files(directory, {"same": "1", "changed": "2"}, remove_stale=True)
    write_files(directory, {"same": "3", "changed": "3"}, remove_stale=True)
    assert read_tree(directory) == {
        "same": "3",
        "changed": "3",
        "backup-1/changed": "1",
        "backup-1/stale": "1",
    }
    assert (tmp_path / "outside").exists()


def interrupt_after_renames(monkeypatch, rename_count):
    """Raise KeyboardInterrupt in place of each rename after the first `rename_count`."""
    remaining = iter(range(rename_count))

    def rename(source, target):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return Path(shutil.move(source, target))

    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr(Path, "replace", rename)


@pytest.mark.parametrize("rename_count", range(4))
def test_write_files_leaves_no_apparent_edit_when_interrupted(tmp_path, monkeypatch, rename_count):
    write_files(tmp_path, {"a": "1", "b": "1"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_renames(patch, rename_count)
        write_files(tmp_path, {"new": "2", "a": "2", "b": "2"})
    write_files(tmp_path, files := dict.fromkeys(["new", "a", "b"], "3"))
    assert read_tree(tmp_path) == files


@pytest.mark.parametrize("rename_count", range(5))
def test_replace_directory_never_mixes_versions_when_interrupted(tmp_path, monkeypatch, rename_count):
    old, new = {"config": "1", "weights": "1"}, {"config": "2", "weights": "2"}
    replace_directory(model := tmp_path / "model", old)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_renames(patch, rename_count)
        replace_directory(model, new)
    assert old in (read_tree(model), read_tree(tmp_path / "backup-1/model"))
    replace_directory(model, new)
    assert read_tree(model) == new


def test_replace_directory_keeps_added_and_edited_files(tmp_path):
    replace_directory(model := tmp_path / "model", {"config": "1", "encoder": "1"})
    (model / "notes").write_text("user")
    replace_directory(model, {"config": "2"})
    assert read_tree(tmp_path) == {"model/config": "2", "model/notes": "user"}
    (model / "config").write_text("edited")
    replace_directory(model, {"config": "3"})
    assert read_tree(tmp_path) == {
        "model/config": "3",
        "model/notes": "user",
        "backup-1/model/config": "edited",
    }
