"""Readers of the public data sets that torchvision downloads or parses."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from platform.data.listing import NO_LABEL, Listing, assign_folds
from platform.data.sources.traversal import iter_image_files, list_subdirectories

Rows = Iterable[tuple[Path | str | np.ndarray, int]]

_CALTECH_TRAINING_IMAGES = 30


def _import_datasets() -> Any:
    """Import torchvision on first use, so that listing the data sets' names does not load torch."""
    import torchvision

    return torchvision.datasets


def _create_listing(class_names: Iterable[str], train: list[Rows], test: Rows, *notes: str) -> Listing:
    rows = [(*row, split_data is test) for split_data in (*train, test) for row in split_data]
    images, labels, is_test = zip(*rows, strict=True)
    files_or_arrays = [Path(image) if isinstance(image, str) else image for image in images]
    return Listing(list(class_names), files_or_arrays, list(map(int, labels)), is_test, list(notes))


def _list_arrays(split_data: Any, labels: Iterable[int]) -> Rows:
    return zip(split_data.data.transpose(0, 2, 3, 1), labels, strict=True)


def _list_files(split_data: Any) -> Rows:
    # torchvision has no public way to list a set without decoding it.
    return zip(
        split_data._images if hasattr(split_data, "_images") else split_data._image_files,
        split_data._labels,
        strict=True,
    )


def create_cifar_reader(class_name: str) -> Callable[[Path], Listing]:
    def read_listing(root: Path) -> Listing:
        split_datasets = [
            getattr(_import_datasets(), class_name)(root, train, download=True) for train in (True, False)
        ]
        train, test = (zip(split_data.data, split_data.targets, strict=True) for split_data in split_datasets)
        return _create_listing(split_datasets[0].classes, [train], test)

    return read_listing


def create_split_reader(class_name: str, *training: str) -> Callable[[Path], Listing]:
    """Return a reader of a data set of files that concatenates the `training` splits."""

    def read_listing(root: Path) -> Listing:
        *train, test = (
            getattr(_import_datasets(), class_name)(root, split, download=True)
            for split in (*training, "test")
        )
        return _create_listing(test.classes, list(map(_list_files, train)), _list_files(test))

    return read_listing


def read_aircraft(root: Path) -> Listing:
    """List FGVC-Aircraft. It is downloaded to a temporary directory, so no truncated archive is reused."""
    directory = root / "fgvc-aircraft-2013b"
    if not directory.exists():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as staging:
            _import_datasets().FGVCAircraft(staging, download=True)
            Path(staging, directory.name).rename(directory)
    return create_split_reader("FGVCAircraft", "trainval")(root)


def _read_idx_files(class_name: str, root: Path) -> Listing:
    datasets = [
        getattr(_import_datasets(), class_name)(root, train, download=True) for train in (True, False)
    ]
    train, test = (zip(dataset.data.numpy(), dataset.targets.tolist(), strict=True) for dataset in datasets)
    return _create_listing(datasets[0].classes, [train], test)


def read_mnist(root: Path) -> Listing:
    return replace(_read_idx_files("MNIST", root), class_names=list(map(str, range(10))))


def read_fashion_mnist(root: Path) -> Listing:
    return _read_idx_files("FashionMNIST", root)


def read_eurosat(root: Path) -> Listing:
    dataset = _import_datasets().EuroSAT(root, download=True)
    labels = np.array(dataset.targets)
    is_test = assign_folds(labels, np.arange(len(labels)), 5, seed=0) == 0
    note = "EuroSAT has no official split: a fixed, random fifth of each class is the test set."
    paths = [Path(path) for path, _ in dataset.samples]
    return Listing(dataset.classes, paths, dataset.targets, is_test.tolist(), [note])


def read_svhn(root: Path) -> Listing:
    split_datasets = [
        _import_datasets().SVHN(root / "svhn", split, download=True) for split in ("train", "extra", "test")
    ]
    *train, test = (_list_arrays(split_data, split_data.labels) for split_data in split_datasets)
    return _create_listing(map(str, range(10)), train, test)


def read_stl10(root: Path) -> Listing:
    train, unlabeled, test = (
        _import_datasets().STL10(root, split, download=True) for split in ("train", "unlabeled", "test")
    )
    training = [_list_arrays(train, train.labels), _list_arrays(unlabeled, [NO_LABEL] * len(unlabeled))]
    return _create_listing(train.classes, training, _list_arrays(test, test.labels))


def read_caltech101(root: Path) -> Listing:
    """List Caltech101 with its background class, which DST keeps and torchvision drops."""
    directories = list_subdirectories(
        Path(_import_datasets().Caltech101(root, download=True).root) / "101_ObjectCategories"
    )
    generator = np.random.RandomState(0)
    train, test = [], []
    for label, directory in enumerate(directories.values()):
        files = list(iter_image_files(directory))
        rows = [(files[index], label) for index in generator.permutation(len(files))]
        train += rows[:_CALTECH_TRAINING_IMAGES]
        test += rows[_CALTECH_TRAINING_IMAGES:]
    note = (
        f"Caltech101 has no official split: a fixed, random {_CALTECH_TRAINING_IMAGES} images per class "
        "are for training, and the rest for test."
    )
    return _create_listing(directories, [train], test, note)


def read_sun397(root: Path) -> Listing:
    """List the first of the ten official partitions, which torchvision does not have.

    It is not downloaded, since the authors' addresses, which torchvision uses, are offline.
    """
    lists = [root / "SUN397_partitions" / f"{split_data}_01.txt" for split_data in ("Training", "Testing")]
    full_dataset = _import_datasets().SUN397(root)

    def iter_rows(path: Path) -> Rows:
        for line in path.read_text().split():  # /a/apartment_building/outdoor/sun_abc.jpg
            _, _, *scene, _ = line.split("/")
            yield root / "SUN397" / line.lstrip("/"), full_dataset.class_to_idx["/".join(scene)]

    return _create_listing(full_dataset.classes, [iter_rows(lists[0])], iter_rows(lists[1]))


def read_cars(root: Path) -> Listing:
    """List Stanford Cars, which cannot be downloaded since its authors' site is offline."""
    train, test = (_import_datasets().StanfordCars(root, split) for split in ("train", "test"))
    return _create_listing(train.classes, [train._samples], test._samples)
