"""Damaged, copied and unwritable caches."""

import os
import shutil
import stat

import numpy as np
import pytest
import torch

from platform.common import cache
from platform.data.image_cache import load_cached_images
from platform.data.sources.registry import EMBEDDED_SOURCES
from platform.models.pretrained import load_weights
from platform.models.small_cnn import SmallCNN
from search_spaces.errors import UserError
from tests.support.commands import invoke_cli


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def invert_last_byte(path):
    content, modified_ns = path.read_bytes(), path.stat().st_mtime_ns
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 0xFF]))
    os.utime(path, ns=(modified_ns + 10**9,) * 2)  # the clock may not have advanced since the first write


@pytest.mark.parametrize("damage_file", [truncate_file, invert_last_byte, os.remove])
def test_load_cached_images_rebuilds_damaged_entry(damage_file, cache_directory):
    original = load_cached_images(EMBEDDED_SOURCES["digits"], 8)
    expected_pixels, paths = np.array(original.images), list(cache_directory.glob("datasets/*/*"))
    assert len(paths) >= 4
    for path in paths:
        damage_file(path)
        rebuilt = load_cached_images(EMBEDDED_SOURCES["digits"], 8)
        assert rebuilt.fingerprint == original.fingerprint
        assert np.array_equal(rebuilt.images, expected_pixels) and np.array_equal(
            rebuilt.labels, original.labels
        )


@pytest.mark.parametrize("damage_file", [truncate_file, invert_last_byte])
def test_load_weights_rebuilds_damaged_entry(damage_file, cache_directory, tmp_path):
    original, backbone = SmallCNN(1), SmallCNN(1)
    torch.save(original.state_dict(), tmp_path / "start.pt")
    load_weights(SmallCNN(1), "small_cnn", str(tmp_path / "start.pt"))
    damage_file(next(cache_directory.glob("weights/*/*.safetensors")))
    load_weights(backbone, "small_cnn", str(tmp_path / "start.pt"))
    assert all(map(torch.equal, backbone.state_dict().values(), original.state_dict().values()))


def test_get_cache_entry_reuses_copy_with_new_modification_times(cache_directory, tmp_path, monkeypatch):
    cache.get_cache_entry("features/a", lambda directory: (directory / "values").write_text("first"))
    shutil.copytree(cache_directory, tmp_path / "copy")
    os.utime(tmp_path / "copy/features/a/values", (1, 1))
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "copy"))
    entry = cache.get_cache_entry("features/a", lambda directory: (directory / "values").write_text("second"))
    assert (entry / "values").read_text() == "first"


def test_get_cache_entry_ignores_interrupted_build(cache_directory):
    (cache_directory / "features/a.partial").mkdir(parents=True)
    (cache_directory / "features/a.partial/stale").touch()
    entry = cache.get_cache_entry("features/a", lambda directory: (directory / "values").touch())
    assert (entry / "values").exists() and not (entry / "stale").exists()


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME", "SEMISWEEP_CACHE"])
def test_unwritable_cache_exits_2(variable, tmp_path, monkeypatch, capsys):
    for name in ("SEMISWEEP_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "file").touch()
    monkeypatch.setenv(variable, str(tmp_path / "file/home"))  # unwritable for root too
    with pytest.raises(UserError, match="Set SEMISWEEP_CACHE to a writable directory"):
        cache.get_cache_entry("features/a", print)
    arguments = "--set", "image_size=9", "--out", tmp_path / "run"
    assert "Cannot write to the cache" in invoke_cli(capsys, "train", *arguments, code=2)


def test_create_cache_root_restricts_the_default_but_not_a_shared_directory(
    cache_directory, tmp_path, monkeypatch
):
    assert stat.S_IMODE(cache.create_cache_root().stat().st_mode) == 0o700
    cache_directory.chmod(0o770)
    assert stat.S_IMODE(cache.create_cache_root().stat().st_mode) == 0o770
    monkeypatch.delenv("SEMISWEEP_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "semisweep").mkdir(0o755)
    assert stat.S_IMODE(cache.create_cache_root().stat().st_mode) == 0o700
