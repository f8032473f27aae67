import functools
import http.server
import re
import shutil
import socket
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torchvision
import yaml

from platform.data.dataset import clear_data_caches, load_dataset
from platform.data.listing import NO_LABEL
from platform.data.sources.builtin.public_datasets import PUBLIC_SOURCES
from platform.data.splits import create_split
from platform.planning.overrides import Overrides
from platform.planning.resolve import resolve_study
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings
from tests.support import public_layouts
from tests.support.commands import invoke_cli, read_rows
from tests.support.public_layouts import CLASS_NAMES, COLOR_STEP, EXTRA, ROWS, TEST, TRAIN, UNLABELED
from tests.support.serial_executor import use_serial_executor

# Name -> its first classes, and the splits that are trained on.
OFFICIAL_SPLITS = {
    "cifar10": (CLASS_NAMES, [TRAIN]),
    "cifar100": (CLASS_NAMES, [TRAIN]),
    "svhn": (list("0123456789"), [TRAIN, EXTRA]),
    "stl10": (CLASS_NAMES, [TRAIN, UNLABELED]),
    "sun397": (["abbey", "bakery/shop", "canyon"], [TRAIN]),
    "dtd": (CLASS_NAMES, [TRAIN, EXTRA]),
    "aircraft": (["707-320", "Cessna 172", "F/A-18"], [TRAIN]),
    "cub": (CLASS_NAMES, [TRAIN]),
    "flowers": (["pink primrose"], [TRAIN, EXTRA]),
    "pets": (["Ant", "Bee", "Cat"], [TRAIN]),
    "cars": (CLASS_NAMES, [TRAIN]),
    "food101": (CLASS_NAMES, [TRAIN]),
    "semi_inat": (["0", "1", "2"], [TRAIN, UNLABELED]),
    "imagenet": (["n01", "n02", "n03"], [TRAIN]),
}


class LoopbackUrlOpener:
    """Replaces `urlopen`: requests each URL's file name from one loopback port."""

    def __init__(self, port):
        self.port, self.requested_files = port, []

    def __call__(self, request):
        self.requested_files.append(request.full_url.rpartition("/")[2])
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return without_proxy.open(f"http://127.0.0.1:{self.port}/{self.requested_files[-1]}")


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    with socket.socket() as closed:  # bound, so that the port is reserved, but not listening
        closed.bind(("127.0.0.1", 0))
        downloads = LoopbackUrlOpener(closed.getsockname()[1])
        monkeypatch.setattr(urllib.request, "urlopen", downloads)
        yield downloads


@pytest.fixture
def served_directory(tmp_path, downloads):
    """A directory that is served on loopback."""
    directory = tmp_path / "served"
    directory.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        downloads.port = server.server_port
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield directory
        server.shutdown()


@pytest.fixture(autouse=True)
def downloads_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "cache"))
    clear_data_caches()
    yield tmp_path / "cache/downloads"
    clear_data_caches()


@pytest.fixture
def disabled_checksums(monkeypatch):
    monkeypatch.setattr(torchvision.datasets.utils, "check_md5", lambda *_: True)


def write_layout(name, downloads_directory):
    getattr(public_layouts, f"write_{name}")(downloads_directory)


def load_named_dataset(name, **settings):
    return load_dataset(RunSettings(data=name, **settings))


def decode_color_codes(dataset, rows):
    """Return the labels and the splits that the colors of `rows` encode."""
    return (dataset.images[rows, 4, 4, :2] / COLOR_STEP).round().astype(int).T


@pytest.mark.parametrize("name", OFFICIAL_SPLITS)
def test_load_dataset_keeps_official_labels_and_splits(
    name, downloads_directory, downloads, disabled_checksums
):
    classes, training = OFFICIAL_SPLITS[name]
    write_layout(name, downloads_directory)
    dataset = load_named_dataset(name)
    assert dataset.class_names[: len(classes)] == classes
    for rows, expected in ((dataset.train, training), (dataset.test, [TEST])):
        labels, splits = decode_color_codes(dataset, rows)
        assert sorted(splits) == sorted(expected * len(ROWS))
        assert dataset.labels[rows].tolist() == np.where(splits == UNLABELED, NO_LABEL, labels).tolist()
    assert not downloads.requested_files


@pytest.mark.parametrize(
    ("name", "image_size"), [("cifar10", 32), ("cifar100", 32), ("svhn", 32), ("stl10", 96)]
)
def test_load_dataset_keeps_array_orientation_and_size(
    name, image_size, downloads_directory, disabled_checksums
):
    write_layout(name, downloads_directory)
    images = load_named_dataset(name, image_size=224).images
    assert images.shape[1:] == (image_size, image_size, 3)
    assert (images[:, 0, -1] == 255).all()


def test_stl10_unlabeled_split_is_never_labeled(downloads_directory, disabled_checksums):
    write_layout("stl10", downloads_directory)
    dataset = load_named_dataset("stl10")
    split = create_split(dataset, RunSettings(labels_per_class=1, validation_per_class=1), seed=0)
    assert (decode_color_codes(dataset, split.unlabeled)[1] == UNLABELED).sum() == len(ROWS)
    assert set(decode_color_codes(dataset, np.r_[split.labeled, split.validation])[1]) == {TRAIN}


def test_caltech101_has_background_class_and_fixed_split(downloads_directory):
    write_layout("caltech101", downloads_directory)
    dataset = load_named_dataset("caltech101")
    assert dataset.class_names == ["BACKGROUND_Google", "Faces", "ant"]
    assert np.bincount(dataset.labels[dataset.train]).tolist() == [30, 30, 30]
    assert decode_color_codes(dataset, dataset.test)[0].tolist() == dataset.labels[dataset.test].tolist()
    assert len(dataset.test) == 6
    assert "no official split" in dataset.notes[0]
    assert PUBLIC_SOURCES["caltech101"].read_listing() == PUBLIC_SOURCES["caltech101"].read_listing()


@pytest.mark.parametrize(("name", "second_class"), [("mnist", "1"), ("fashion_mnist", "Trouser")])
def test_load_dataset_reads_idx_files_as_grayscale(name, second_class, downloads_directory):
    write_layout(name, downloads_directory)
    dataset = load_named_dataset(name)
    assert dataset.class_names[1] == second_class and dataset.images.shape == (12, 28, 28, 1)
    assert (dataset.images[:, 0, -1] == 255).all()
    for rows, split in ((dataset.train, TRAIN), (dataset.test, TEST)):
        assert np.array_equal(dataset.images[rows, 4, 4, 0], (dataset.labels[rows] + split) * COLOR_STEP // 2)


def test_mnist_is_not_mirrored_by_default():
    document = {"name": "test", "arms": {"run": {"method": "fixmatch"}}}
    for name, expected in {"mnist": False, "fashion_mnist": True}.items():
        assert resolve_study(document, "quick", Overrides.parse([], name), {}).settings["flip"] is expected


def test_eurosat_holds_out_a_fifth_of_each_class(downloads_directory):
    write_layout("eurosat", downloads_directory)
    dataset = load_named_dataset("eurosat")
    assert np.bincount(dataset.labels[dataset.test]).tolist() == [2, 2, 2] and len(dataset.train) == 24
    assert decode_color_codes(dataset, dataset.test)[0].tolist() == dataset.labels[dataset.test].tolist()


def test_visda2017_maps_directories_to_domains(downloads_directory):
    write_layout("visda2017", downloads_directory)
    dataset = load_named_dataset("visda2017", domain="synthetic", unlabelled_domain="real")
    for rows in (dataset.train, dataset.test):
        labels, splits = decode_color_codes(dataset, rows)
        assert labels.tolist() == dataset.labels[rows].tolist() == [0, 1, 2]
        assert set(splits) == {TRAIN}
    assert decode_color_codes(dataset, dataset.unlabeled_candidates)[1].tolist() == [EXTRA] * len(ROWS)
    assert "fixed, random half" in dataset.notes[0]


@pytest.mark.parametrize("name", PUBLIC_SOURCES)
def test_load_dataset_names_missing_files_and_follows_symlinks(
    name, downloads_directory, tmp_path, disabled_checksums
):
    with pytest.raises(UserError, match=f"^{name} could not be loaded") as error:
        load_named_dataset(name)
    link_target = tmp_path / "elsewhere"
    write_layout(name, link_target)
    for files in re.search(f"{re.escape(str(downloads_directory))} holds (.*)\\. A sym", str(error.value))[
        1
    ].split(" and "):
        directory, _, inside = re.sub("CLASS|LETTER", "*", files).rstrip("}").partition("{")
        for pattern in inside.split(","):
            assert list(link_target.glob(directory + pattern))
        top = Path(directory).parts[0]
        shutil.rmtree(downloads_directory / top, ignore_errors=True)
        downloads_directory.mkdir(parents=True, exist_ok=True)
        (downloads_directory / top).symlink_to(link_target / top)
    assert len(load_named_dataset(name).test)


def test_load_dataset_downloads_once(
    downloads_directory, tmp_path, served_directory, downloads, disabled_checksums
):
    write_layout("cifar100", tmp_path / "source")
    shutil.make_archive(served_directory / "cifar-100-python", "gztar", tmp_path / "source")
    assert load_named_dataset("cifar100").class_names == CLASS_NAMES
    downloads.requested_files.clear()
    assert load_named_dataset("cifar100", image_size=16).class_names == CLASS_NAMES
    assert not downloads.requested_files


@pytest.mark.parametrize("name", ["sun397", "cars"])
def test_load_dataset_requests_no_dead_address(name, downloads):
    with pytest.raises(UserError, match="Get it from a mirror"):
        load_named_dataset(name)
    assert not downloads.requested_files


@pytest.mark.parametrize(
    ("name", "file", "reason"),
    [
        ("cifar10", "another-file", "404"),
        ("cifar10", "cifar-10-python.tar.gz", "corrupted"),
        ("aircraft", "fgvc-aircraft-2013b.tar.gz", "not a gzip file"),  # it has no checksum
    ],
)
def test_load_dataset_reports_failed_download(name, file, reason, served_directory):
    (served_directory / file).write_text("<html>Moved</html>")
    with pytest.raises(UserError, match=f"{reason}.*Get it from https://"):
        load_named_dataset(name)


@pytest.mark.parametrize(
    ("name", "stem"), [("aircraft", "fgvc-aircraft-2013b"), ("cifar100", "cifar-100-python")]
)
def test_load_dataset_downloads_a_truncated_archive_again(
    name, stem, tmp_path, served_directory, monkeypatch
):
    write_layout(name, tmp_path / "source")
    archive = Path(shutil.make_archive(served_directory / stem, "gztar", tmp_path / "source"))
    content = archive.read_bytes()

    def check_md5(path, *_):
        return not str(path).endswith(".gz") or Path(path).read_bytes() == content

    monkeypatch.setattr(torchvision.datasets.utils, "check_md5", check_md5)
    archive.write_bytes(content[: len(content) // 2])
    with pytest.raises(UserError, match="could not be loaded"):
        load_named_dataset(name)
    archive.write_bytes(content)
    assert len(load_named_dataset(name).test) == len(ROWS)


def test_load_dataset_names_missing_image(downloads_directory):
    write_layout("cub", downloads_directory)
    (downloads_directory / "CUB_200_2011/images/bee/010.jpg").unlink()
    with pytest.raises(UserError, match=r"010\.jpg is missing.*CUB_200_2011/"):
        load_named_dataset("cub")


def test_imagenet_rejects_unsorted_validation_images(downloads_directory):
    write_layout("imagenet", downloads_directory)
    for directory in list((downloads_directory / "imagenet/val").iterdir()):
        for file in list(directory.iterdir()):
            file.rename(directory.parent / file.name)
        directory.rmdir()
    with pytest.raises(UserError, match=r"val has no CLASS/ directories. Sort.*val/CLASS/"):
        load_named_dataset("imagenet")


def test_public_datasets_module_does_not_import_torch():
    code = "import sys, platform.data.sources.builtin.public_datasets; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[4]).returncode == 0


@pytest.mark.slow
def test_sweep_runs_the_other_cells_while_a_data_set_is_missing(
    downloads_directory, tmp_path, capsys, monkeypatch
):
    use_serial_executor(monkeypatch)
    settings = {"steps": 2, "labels_per_class": 1, "validation_per_class": 1, "labelled_batch": 2}
    axes = {"dataset": {name: {"data": name} for name in ("cub", "digits")}}
    study = {"settings": settings, "axes": axes, "arms": {"plain": {"method": "labels_only"}}}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(study | {"seeds": 1, "trials": 0}))
    command = ["sweep", tmp_path / "mine.yaml", "--out", tmp_path / "out", "--set", "dashboard=false"]

    assert "Skipping the runs on cub: cub could not be loaded" in invoke_cli(capsys, *command, code=1)
    (first_row,) = read_rows(tmp_path / "out/results.csv")
    assert (first_row["dataset"], first_row["status"]) == ("digits", "ok")
    assert (tmp_path / "out/report/index.html").exists()

    write_layout("cub", downloads_directory)
    remaining = invoke_cli(capsys, *command, "--dry-run").partition("Left to run")[2]
    assert "plain/dataset=cub: 0 trials and 1 final runs" in remaining and "1 runs to do" in remaining
