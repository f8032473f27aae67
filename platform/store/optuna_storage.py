"""Optuna's storage in `optuna.db`.

SQLite's locks are unreliable on network file systems, where a reader can corrupt a database that is being
written. There the driver, which is the only writer, keeps the database in memory and writes snapshots.
"""

import functools
import itertools
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import psutil
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages import RDBStorage
from sqlalchemy.pool import StaticPool

from platform.common.atomic_io import write_file

_NETWORK_FILE_SYSTEMS = (
    "nfs",
    "cifs",
    "smb",
    "afs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "gluster",
    "panfs",
    "wekafs",
    "fuse.",
    "9p",
)


def is_on_network_file_system(path: Path) -> bool:
    path = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of several mounts at one point, such as autofs and the NFS that it mounted, the last is visible.
    visible = sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1:]
    return any(mount.fstype.startswith(_NETWORK_FILE_SYSTEMS) for mount in visible)


class _SnapshotConnection(sqlite3.Connection):
    """An in-memory database that atomically replaces the file `path` after each commit that changes it."""

    path: Path
    saved_changes = 0

    def commit(self) -> None:
        super().commit()
        if self.total_changes != self.saved_changes:
            write_file(self.path, self.serialize())
            self.saved_changes = self.total_changes


def _connect(database: Path, is_read_only: bool) -> sqlite3.Connection:
    is_remote = is_on_network_file_system(database)
    if not is_remote and not is_read_only:
        return sqlite3.connect(database, check_same_thread=False, timeout=60)
    factory = sqlite3.Connection if is_read_only else _SnapshotConnection
    connection = sqlite3.connect(":memory:", check_same_thread=False, factory=factory)
    if isinstance(connection, _SnapshotConnection):
        connection.path = database
    if database.exists():
        uri = f"{database.resolve().as_uri()}?nolock={int(is_remote)}"
        with closing(sqlite3.connect(uri, uri=True, timeout=60)) as source:
            source.backup(connection)
    return connection


def open_storage(database: Path, is_read_only: bool = False) -> RDBStorage:
    """With `is_read_only`, changes go to a copy in memory and are discarded."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # The path is not put in the URL, where `?` and `%` would have meanings.
    connect = functools.partial(_connect, database, is_read_only)
    return RDBStorage("sqlite://", engine_kwargs={"creator": connect, "poolclass": StaticPool})


def open_study(storage: RDBStorage, name: str, distributions: dict[str, BaseDistribution]) -> optuna.Study:
    """Load or create the study `name`, whose next trials are drawn from `distributions`.

    Optuna allows a numeric range to change, but not a list of choices. After choices are added, the trials
    are therefore copied to a study `NAME widened N`. An interrupted copy is completed by the next call.
    """
    names = itertools.chain([name], (f"{name} widened {number}" for number in itertools.count(1)))
    create_study = functools.partial(
        optuna.create_study, storage=storage, direction="maximize", load_if_exists=True
    )
    stored_names = optuna.get_all_study_names(storage)
    studies = [create_study(study_name=next(names))]
    while (next_name := next(names)) in stored_names:
        studies.append(create_study(study_name=next_name))
    choices = {
        key: value for key, value in distributions.items() if isinstance(value, CategoricalDistribution)
    }
    trials = studies[-1].get_trials(deepcopy=False)
    if any(
        trial.distributions.get(key, value) != value for trial in trials for key, value in choices.items()
    ):
        studies.append(create_study(study_name=next_name))
    study, source = studies[-1], max(reversed(studies), key=lambda s: len(s.get_trials(deepcopy=False)))
    if source is not study:
        for key, value in source.user_attrs.items():
            study.set_user_attr(key, value)
        for trial in source.trials[len(study.trials) :]:
            trial.distributions = {key: choices.get(key, value) for key, value in trial.distributions.items()}
            study.add_trial(trial)
    return study
