import functools
import gc
import os
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch
from hypothesis import settings

from platform.models.small_cnn import SmallCNN

settings.register_profile("beside_ray", deadline=None)
settings.load_profile("beside_ray")

RAY_TEST_MODULES = {"test_sweep", "test_fault_tolerance", "test_cluster"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Schedule the Ray tests first, in one xdist group, and every other file as its own group."""
    items.sort(key=lambda item: item.path.stem not in RAY_TEST_MODULES)
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group("ray" if item.path.stem in RAY_TEST_MODULES else item.path.stem)
        )


def pytest_collection_finish():
    gc.freeze()  # later collections then skip the objects of the imported libraries


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SEMISWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def module_single_thread():
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def single_thread():
    torch.set_num_threads(1)


@pytest.fixture
def isolate_plugins():
    """Unregisters the test's plug-ins afterwards, and those of earlier tests before."""
    from tests.support.plugins import unload_plugins

    unload_plugins()
    yield
    unload_plugins()


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """Serves `tmp_path` on loopback, with a/checkpoint.pth and b/checkpoint.pth in it."""
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in "ab":
        (tmp_path / name).mkdir()
        torch.save(SmallCNN(3).state_dict(), tmp_path / name / "checkpoint.pth")
    with HTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
