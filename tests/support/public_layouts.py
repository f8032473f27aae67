"""Tiny copies of the public data sets, in their published layouts.

Every image has one color. Red encodes its class, green its split and blue its number, so that a test can
read from the pixels whether an image came back with the right label and in the right split.
"""

import json
import pickle

import numpy as np
from PIL import Image
from scipy.io import savemat

COLOR_STEP = 60
TRAIN, EXTRA, UNLABELED, TEST = range(4)
ROWS = [(2, 0), (0, 0), (1, 0), (0, 1), (2, 1), (1, 1)]
"""The (label, number) of each image of a split, unsorted."""
LABELS = [label for label, _ in ROWS]
CLASS_NAMES = ["ant", "bee", "cat"]


def create_pixels(label, split, number, image_size=8):
    return np.full(
        (image_size, image_size, 3), (COLOR_STEP * label, COLOR_STEP * split, 7 * number), dtype=np.uint8
    )


def _create_array(split, image_size):
    """(N, size, size, 3), white in the top right corner to show a transposition."""
    images = np.stack([create_pixels(label, split, number, image_size) for label, number in ROWS])
    images[:, 0, -1] = 255
    return images


def _create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _write_lines(path, lines):
    _create_parent(path).write_text("".join(f"{line}\n" for line in lines))


def _write_images(directory, split, pattern, names=CLASS_NAMES, rows=ROWS):
    """Write a split, and return each image's path from `directory`, without its suffix."""
    stems = [pattern.format(name=names[label], id=f"{split}{label}{number}") for label, number in rows]
    for stem, (label, number) in zip(stems, rows, strict=True):
        Image.fromarray(create_pixels(label, split, number)).save(
            _create_parent(directory / f"{stem}.jpg"), quality=100
        )
    return stems


def _write_cifar_batch(path, split, key, rows=slice(None)):
    flat = _create_array(split, 32).transpose(0, 3, 1, 2).reshape(len(ROWS), -1)
    _create_parent(path).write_bytes(pickle.dumps({"data": flat[rows], key: LABELS[rows]}))


def write_cifar10(root):
    directory = root / "cifar-10-batches-py"
    for batch in range(5):
        _write_cifar_batch(directory / f"data_batch_{batch + 1}", TRAIN, "labels", slice(batch, None, 5))
    _write_cifar_batch(directory / "test_batch", TEST, "labels")
    (directory / "batches.meta").write_bytes(pickle.dumps({"label_names": CLASS_NAMES}))


def write_cifar100(root):
    directory = root / "cifar-100-python"
    _write_cifar_batch(directory / "train", TRAIN, "fine_labels")
    _write_cifar_batch(directory / "test", TEST, "fine_labels")
    (directory / "meta").write_bytes(pickle.dumps({"fine_label_names": CLASS_NAMES}))


def write_svhn(root):
    for name, split in {"train": TRAIN, "extra": EXTRA, "test": TEST}.items():
        contents = {
            "X": _create_array(split, 32).transpose(1, 2, 3, 0),
            "y": [[label or 10] for label in LABELS],
        }
        savemat(_create_parent(root / f"svhn/{name}_32x32.mat"), contents)


def write_stl10(root):
    directory = root / "stl10_binary"
    _write_lines(directory / "class_names.txt", CLASS_NAMES)
    for name, split in {"train": TRAIN, "unlabeled": UNLABELED, "test": TEST}.items():
        _create_array(split, 96).transpose(0, 3, 2, 1).tofile(directory / f"{name}_X.bin")
        if split != UNLABELED:
            (np.uint8(LABELS) + 1).tofile(directory / f"{name}_y.bin")


def write_caltech101(root):
    directory, rows = root / "caltech101/101_ObjectCategories", list(np.ndindex(3, 32))
    _write_images(directory, TRAIN, "{name}/image_{id}", ["BACKGROUND_Google", "Faces", "ant"], rows)
    _write_lines(directory / "BACKGROUND_Google/tmp", ["not an image"])


def write_sun397(root):
    scenes = ["a/abbey", "b/bakery/shop", "c/canyon"]
    _write_lines(root / "SUN397/ClassName.txt", [f"/{scene}" for scene in scenes])
    for name, split in {"Training_01": TRAIN, "Training_02": EXTRA, "Testing_01": TEST}.items():
        stems = _write_images(root / "SUN397", split, "{name}/sun_{id}", scenes)
        _write_lines(root / f"SUN397_partitions/{name}.txt", [f"/{stem}.jpg" for stem in stems])


def write_dtd(root):
    for name, split in {"train": TRAIN, "val": EXTRA, "test": TEST}.items():
        stems = _write_images(root / "dtd/dtd/images", split, "{name}/{name}_{id}")
        _write_lines(root / f"dtd/dtd/labels/{name}1.txt", [f"{stem}.jpg" for stem in stems])


def write_aircraft(root):
    directory, variants = root / "fgvc-aircraft-2013b/data", ["707-320", "Cessna 172", "F/A-18"]
    _write_lines(directory / "variants.txt", variants)
    for name, split in {"trainval": TRAIN, "test": TEST}.items():
        rows = zip(_write_images(directory / "images", split, "{id}"), LABELS, strict=True)
        _write_lines(
            directory / f"images_variant_{name}.txt", [f"{stem} {variants[label]}" for stem, label in rows]
        )


def write_cub(root):
    directory = root / "CUB_200_2011"
    stems = [
        stem for split in (TEST, TRAIN) for stem in _write_images(directory / "images", split, "{name}/{id}")
    ]
    columns = {
        "classes": CLASS_NAMES,
        "images": [f"{stem}.jpg" for stem in stems],
        "image_class_labels": [label + 1 for label in 2 * LABELS],
        "train_test_split": [0] * len(ROWS) + [1] * len(ROWS),
    }
    for name, values in columns.items():
        _write_lines(directory / f"{name}.txt", [f"{row} {value}" for row, value in enumerate(values, 1)])


def write_flowers(root):
    directory, labels, ids = root / "flowers-102", [], {}
    for name, split in {"tstid": TEST, "trnid": TRAIN, "valid": EXTRA}.items():
        for row in ROWS:
            labels.append(row[0] + 1)
            ids.setdefault(name, []).append(len(labels))
            _write_images(directory / "jpg", split, f"image_{len(labels):05d}", rows=[row])
    savemat(directory / "imagelabels.mat", {"labels": np.uint8(labels)})
    savemat(directory / "setid.mat", ids)


def write_pets(root):
    directory = root / "oxford-iiit-pet"
    for name, split in {"trainval": TRAIN, "test": TEST}.items():
        rows = zip(_write_images(directory / "images", split, "{name}_{id}"), LABELS, strict=True)
        _write_lines(
            directory / f"annotations/{name}.txt", [f"{stem} {label + 1} 1 1" for stem, label in rows]
        )


def write_cars(root):
    directory = root / "stanford_cars"
    savemat(
        _create_parent(directory / "devkit/cars_meta.mat"),
        {"class_names": np.array(CLASS_NAMES, dtype=object)},
    )
    for name, split, file in [
        ("train", TRAIN, "devkit/cars_train_annos.mat"),
        ("test", TEST, "cars_test_annos_withlabels.mat"),
    ]:
        rows = zip(_write_images(directory / f"cars_{name}", split, "{id}"), LABELS, strict=True)
        records = [(label + 1, f"{stem}.jpg") for stem, label in rows]
        savemat(directory / file, {"annotations": np.array(records, dtype=[("class", "O"), ("fname", "O")])})


def write_food101(root):
    for name, split in {"train": TRAIN, "test": TEST}.items():
        stems = _write_images(root / "food-101/images", split, "{name}/{id}")
        by_class = {dish: [stem for stem in stems if stem.startswith(dish)] for dish in reversed(CLASS_NAMES)}
        _write_lines(root / f"food-101/meta/{name}.json", [json.dumps(by_class)])


def write_visda2017(root):
    for name, split in {"train": TRAIN, "validation": EXTRA}.items():
        _write_lines(
            root / f"visda2017/{name}/image_list.txt",
            _write_images(root / "visda2017" / name, split, "{name}/{id}"),
        )


def write_semi_inat(root):
    _write_images(root / "semi_inat/l_train", TRAIN, "{name}/{id}", "012")
    _write_images(root / "semi_inat/u_train", UNLABELED, "{id}")
    _write_images(root / "semi_inat/val", TEST, "{name}/{id}", "012")


def write_imagenet(root):
    for name, split in {"train": TRAIN, "val": TEST}.items():
        _write_images(root / "imagenet" / name, split, "{name}/{id}", ["n01", "n02", "n03"])


def write_mnist(root, name="MNIST"):
    for prefix, split in {"train": TRAIN, "t10k": TEST}.items():
        images = _create_array(split, 28)[..., :2].sum(3, dtype=np.uint16) // 2  # the mean of red and green
        for kind, array in {"images": images, "labels": np.array(LABELS)}.items():
            header = np.array([0x800 + array.ndim, *array.shape], ">i4").tobytes()
            path = _create_parent(root / f"{name}/raw/{prefix}-{kind}-idx{array.ndim}-ubyte")
            path.write_bytes(header + array.astype(np.uint8).tobytes())


def write_fashion_mnist(root):
    write_mnist(root, "FashionMNIST")


def write_eurosat(root):
    _write_images(root / "eurosat/2750", TRAIN, "{name}/{name}_{id}", rows=list(np.ndindex(3, 10)))
