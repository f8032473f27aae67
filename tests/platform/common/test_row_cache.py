"""The cache of rows by key, under repeated, killed and concurrent writers, and its `cache` command."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platform.common import cache
from platform.common.row_cache import RowCache, SegmentedArray, compute_row_keys
from tests.support.commands import invoke_cli

WRITER_SCRIPT = """
import sys
import numpy as np
from platform.common.row_cache import RowCache, SegmentedArray, compute_row_keys

numbers = np.arange(int(sys.argv[1]), int(sys.argv[2]))
def write_rows(rows, directory):
    np.save(directory / "values.npy", numbers[rows, None] * [1, 2, 3])
    print("writing", flush=True)
    sys.stdin.read()
locations = RowCache("images", 0).get_rows(compute_row_keys(b"%d" % n for n in numbers), write_rows)
sys.exit(SegmentedArray(locations, "values.npy")[:, 0].tolist() != numbers.tolist())
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load_multiples(numbers, parameters=0):
    """Return the rows (n, 2n, 3n), and the numbers whose rows had to be computed."""
    numbers, computed = np.array(numbers), []

    def write_rows(rows, directory):
        computed.extend(numbers[rows].tolist())
        np.save(directory / "values.npy", numbers[rows, None] * [1, 2, 3])

    keys = compute_row_keys(b"%d" % number for number in numbers)
    return SegmentedArray(RowCache("images", parameters).get_rows(keys, write_rows), "values.npy"), computed


def start_writer(start, stop):
    """Return a process that is inside `write_rows` until its standard input is closed."""
    command = [sys.executable, "-c", WRITER_SCRIPT, str(start), str(stop)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "writing\n"
    return process


@settings(max_examples=20, derandomize=True)
@given(st.lists(st.lists(st.integers(0, 20), min_size=1), min_size=1, max_size=4))
def test_get_rows_computes_each_key_once_and_indexes_as_numpy(requests):
    with tempfile.TemporaryDirectory() as unique_parameter:
        all_computed = []
        for numbers in requests:
            array, computed = load_multiples(numbers, unique_parameter)
            expected, all_computed = np.outer(numbers, [1, 2, 3]), all_computed + computed
            rows = np.arange(len(numbers))[::-1]
            for index in (0, -1, rows, rows % 2 == 0, rows[:0], slice(1, None), (rows, 1), (0, slice(2))):
                np.testing.assert_array_equal(array[index], expected[index], strict=True)
            assert (array.shape, array.nbytes) == (expected.shape, expected.nbytes)
        assert sorted(all_computed) == sorted(set().union(*requests))


@pytest.mark.parametrize("name", ["values.npy", "keys.npy"])
def test_get_rows_recomputes_only_a_damaged_segment(cache_directory, name):
    load_multiples([1, 2])
    (path,) = cache_directory.glob(f"images/*/{name}")
    load_multiples([1, 2, 3])
    path.write_bytes(path.read_bytes()[:-8])
    array, computed = load_multiples([3, 2, 1])
    assert computed == [2, 1] and array[:, 2].tolist() == [9, 6, 3]


def test_get_rows_records_the_use_of_matching_segments_only(cache_directory):
    entries = [load_multiples([number])[0].locations.entries[0] for number in range(4)]
    for entry in entries:
        os.utime(cache_directory / entry, (0, 0))
    load_multiples([2, 9])
    assert [(cache_directory / entry).stat().st_mtime > 0 for entry in entries] == [False, False, True, False]


def test_segmented_array_unpickles_from_another_machine(cache_directory, tmp_path, monkeypatch):
    load_multiples(range(5000))
    pickled = pickle.dumps(load_multiples([7, 9000])[0])
    assert len(pickled) < 1000
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "node"))
    fetchers = [lambda entry, target: shutil.copytree(cache_directory / entry, target, dirs_exist_ok=True)]
    monkeypatch.setattr(cache, "REMOTE_FETCHERS", fetchers)
    assert np.asarray(pickle.loads(pickled)).tolist() == [[7, 14, 21], [9000, 18000, 27000]]


def test_get_rows_and_prune_are_safe_beside_killed_and_running_writers(cache_directory, capsys):
    with start_writer(0, 4) as killed, start_writer(2, 8) as running:
        killed.send_signal(signal.SIGKILL)
        killed.wait()
        assert "Deleted 1 of 2 entries" in invoke_cli(capsys, "cache", "prune")
        assert load_multiples([3, 4])[1] == [3, 4]
    assert running.returncode == 0
    array, computed = load_multiples(range(8))
    assert computed == [0, 1] and array[:, 0].tolist() == list(range(8))


def test_prune_deletes_unused_entries_and_no_other_file(cache_directory, tmp_path, capsys):
    old, reused = (
        cache.get_cache_directory("features", key, lambda path: (path / "a").touch()) for key in "ab"
    )
    linked = shutil.copytree(old, tmp_path / "elsewhere" / old.name)
    (cache_directory / "weights").symlink_to(linked.parent)
    other_names = ["downloads/cub/1.jpg", "images/0123456789abcdef/x", "images/0123456789abcdef.partial/x"]
    other_files = [old / "notes.txt", linked / "a", *(cache_directory / name for name in other_names)]
    for path in other_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for directory in (old, reused):
        os.utime(directory, (0, 0))
    cache.get_cache_directory("features", "b", print)

    assert "2 entries" in invoke_cli(capsys, "cache", "list")
    assert "Would delete 1 of 2" in invoke_cli(capsys, "cache", "prune", "--dry-run") and (old / "a").exists()
    assert "Did you mean 'features'" in invoke_cli(capsys, "cache", "prune", "--kind", "feature", code=2)
    invoke_cli(capsys, "cache", "prune")
    assert not (old / "a").exists() and (reused / "a").exists()
    invoke_cli(capsys, "cache", "prune", "--unused-days", "0")
    assert not reused.exists() and all(path.exists() for path in other_files)
