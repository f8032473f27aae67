"""Background sweeps, fault injection, and readers of study directories."""

import filecmp
import ipaddress
import itertools
import re
import shutil
import time
from collections import namedtuple
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
import yaml

from platform.models.serialization import MODEL_FILE
from platform.planning.run_config import RunConfig
from tests.support.commands import build_command_line, read_rows
from tests.support.runs import execute_config

PLUGIN_PATH = Path(__file__).parents[1] / "fixtures/failing_plugin.py"
LoggedStep = namedtuple("LoggedStep", ["pid", "seed", "step"])


def build_set_options(*settings):
    return [word for setting in settings for word in ("--set", setting)]


class MonitoredProcess:
    """A command in the background, with every process that it starts and every address that they use."""

    def __init__(self, command, cwd, name="sweep", **options):
        self.log = cwd / f"{name}.log"
        with self.log.open("w") as log:
            self.driver = psutil.Popen(command, cwd=cwd, stdout=log, stderr=log, process_group=0, **options)
        self.processes, self.addresses = {self.driver}, set()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill_all()

    @property
    def output(self):
        """Without the progress lines, which depend on timing."""
        return re.sub(r"(?m)^ *\d+% .*\n", "", self.log.read_text())

    def record_processes(self):
        with suppress(psutil.Error):
            self.processes |= set(self.driver.children(recursive=True))
        pids = {process.pid for process in self.processes}
        for connection in psutil.net_connections():
            if connection.pid in pids:
                self.addresses |= {address.ip for address in (connection.laddr, connection.raddr) if address}

    def poll_until(self, condition=lambda: False):
        deadline = time.monotonic() + 300
        for poll_index in itertools.count():
            if self.driver.poll() is not None or condition():
                return
            assert time.monotonic() < deadline, self.output
            if poll_index % 10 == 0:
                self.record_processes()
            time.sleep(0.05)

    def wait_until(self, condition):
        self.poll_until(condition)
        assert self.driver.poll() is None, self.output

    def wait_for_exit(self, code=0):
        self.poll_until()
        assert self.driver.returncode == code, self.output

    def kill_all(self):
        self.record_processes()
        for process in self.processes:
            with suppress(psutil.Error):
                process.kill()

    def find_surviving_processes(self):
        """Return the processes that are still alive after a timeout of 10 s."""
        deadline = time.monotonic() + 10
        while (alive := list(filter(_is_alive, self.processes))) and time.monotonic() < deadline:
            time.sleep(0.1)
        return alive

    def has_only_loopback_addresses(self):
        addresses = [ipaddress.ip_address(address) for address in self.addresses]
        return addresses and all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses)


def _is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def start_sweep(*arguments, cwd, **options):
    return MonitoredProcess(build_command_line("sweep", *arguments), cwd, **options)


class FaultInjector:
    """Controls the plug-in's method. A fault applies to all runs, or with `-SEED` to that seed's."""

    def __init__(self, directory):
        self.directory = directory / "faults"
        self.directory.mkdir()
        (self.directory / "steps.log").touch()
        self.arm = {"method": "failing", "settings": {"fault_directory": str(self.directory)}}

    def inject(self, *faults):
        """Replace the active faults."""
        for file in set(self.directory.iterdir()) - {self.directory / "steps.log"}:
            file.unlink()
        for fault in faults:
            (self.directory / fault).touch()

    def read_steps(self):
        lines = (self.directory / "steps.log").read_text().split("\n")[:-1]
        return [LoggedStep(*map(int, line.split())) for line in lines]

    def get_start_steps(self, seed):
        """Return the first step of that seed's run in each process."""
        first_steps = {}
        for logged in self.read_steps():
            if logged.seed == seed:
                first_steps.setdefault(logged.pid, logged.step)
        return list(first_steps.values())

    def get_delayed_pids(self):
        """Return the processes that have been delayed for long enough to have a checkpoint on disk."""
        counts = {}
        for logged in self.read_steps():
            counts[logged.pid] = counts.get(logged.pid, 0) + (logged.step >= 20)
        return [pid for pid, count in counts.items() if count >= 3]


def write_study(directory, **document):
    (directory / "mine.yaml").write_text(
        yaml.safe_dump({"plugins": [str(PLUGIN_PATH)], **document}, sort_keys=False)
    )
    return directory / "mine.yaml"


def read_rows_if_present(table):
    return read_rows(table) if table.exists() else []


def have_same_model(first, second):
    return filecmp.cmp(first / MODEL_FILE, second / MODEL_FILE, shallow=False)


def read_rows_without_seconds(path):
    return [{key: row[key] for key in row if key != "seconds"} for row in read_rows(path)]


def read_trial_states(directory, temporary_directory):
    """Return the states of each study's trials, as plain Optuna reads them."""
    storage = f"sqlite:///{shutil.copy(directory / 'optuna.db', temporary_directory / 'copy.db')}"
    return {
        name: [trial.state.name for trial in optuna.load_study(study_name=name, storage=storage).trials]
        for name in optuna.get_all_study_names(storage)
    }


def repeat_run(run):
    """Train that run again in this process. The plug-in's method is FixMatch."""
    document = yaml.safe_load((run / "config.yaml").read_text())
    method = document["method"].replace("failing", "fixmatch")
    return execute_config(RunConfig.build(method, document["settings"], document["seed"]))


def equals_uninterrupted_run(run):
    return (run / MODEL_FILE).read_bytes() == repeat_run(run).files[MODEL_FILE]
