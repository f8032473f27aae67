"""`optuna.db` on a network file system, and its read-only copy."""

import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
from optuna.distributions import CategoricalDistribution

from platform.store.optuna_storage import is_on_network_file_system, open_storage, open_study


def set_mounts(monkeypatch, *mounts):
    table = [SimpleNamespace(mountpoint=str(point), fstype=kind) for point, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)  # noqa: A006


def run_trial(database, value, **options):
    storage = open_storage(database, **options)
    study = optuna.create_study(storage=storage, study_name="arm", load_if_exists=True)
    study.tell(study.ask(), value)
    return [trial.value for trial in study.trials]


def read_values(database):
    return [
        trial.value for trial in optuna.load_study(study_name="arm", storage=f"sqlite:///{database}").trials
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/users/me/a", True), ("/users/me/local/a", False), ("/users2/a", False), ("/scratch/a", True)],
)
def test_is_on_network_file_system_uses_the_innermost_mount(path, expected, monkeypatch):
    mounts = {"/users": "nfs4", "/users/me/local": "xfs", "/scratch": "lustre", "/": "ext4"}
    set_mounts(monkeypatch, ("/users", "autofs"), *mounts.items())
    assert is_on_network_file_system(Path(path)) == expected


def test_open_storage_on_nfs_takes_no_lock_and_saves_every_trial(tmp_path, monkeypatch):
    database = tmp_path / "optuna.db"
    run_trial(database, 1.0)
    set_mounts(monkeypatch, (tmp_path, "nfs"))
    with closing(sqlite3.connect(database)) as stale_lock:
        stale_lock.execute("BEGIN EXCLUSIVE")
        assert run_trial(database, 2.0) == [1.0, 2.0]
    assert read_values(database) == [1.0, 2.0]

    run_trial(tmp_path / "new.db", 3.0)
    assert read_values(tmp_path / "new.db") == [3.0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.db", "optuna.db"]


def test_open_storage_read_only_leaves_the_file_unchanged(tmp_path):
    database = tmp_path / "100% sure?.db"
    run_trial(database, 1.0)
    content = database.read_bytes()
    assert run_trial(database, 2.0, is_read_only=True) == [1.0, 2.0]
    assert database.read_bytes() == content


def test_open_study_completes_an_interrupted_copy(tmp_path):
    storage = open_storage(tmp_path / "optuna.db")
    narrow, wide = ({"depth": CategoricalDistribution(choices)} for choices in ([2, 3], [1, 2, 3]))
    study = open_study(storage, "arm", narrow)
    for value in range(3):
        study.tell(study.ask(narrow), value)
    partial_copy = optuna.create_study(storage=storage, study_name="arm widened 1", direction="maximize")
    partial_copy.add_trial(optuna.create_trial(params=study.trials[0].params, distributions=wide, value=0))
    widened = open_study(storage, "arm", wide)
    assert widened.study_name == "arm widened 1"
    assert [(t.params, t.value) for t in widened.trials] == [(t.params, t.value) for t in study.trials]
