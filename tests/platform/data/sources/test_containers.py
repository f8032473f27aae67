"""`.npz`, parquet, arrays and torch data sets give the data set that a directory of their images gives."""

import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torchvision
from PIL import Image

from platform.data.sources.builtin import digits
from platform.data.sources.in_memory import store_data
from search_spaces.errors import UserError
from tests.platform.data.sources.test_user_files import SMALL_RUN_ASSIGNMENTS, prepare_run
from tests.platform.data.test_dataset import reload_dataset
from tests.support.commands import invoke_cli, read_rows

CLASS_NAMES = ["two", "10", "9"]
_DIGITS = digits.load_plain()
_ROWS = np.flatnonzero(np.array(_DIGITS.labels) < 3)[:105]
IMAGES, LABELS = np.array(_DIGITS.images)[_ROWS].repeat(2, 1).repeat(2, 2), np.array(_DIGITS.labels)[_ROWS]
SPLITS = {"test": np.arange(15), "unlabeled": np.arange(15, 24), "train": np.arange(24, 105)}


def encode_image(pixels, file_format="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), file_format)
    return file.getvalue()


def get_labels(split, rows):
    return np.full(len(rows), -1) if split == "unlabeled" else LABELS[rows]


def write_directory(root, splits):
    for split, rows in splits.items():
        for row in rows:
            class_name = "" if split == "unlabeled" else CLASS_NAMES[LABELS[row]]
            directory = root / (split if len(splits) > 1 else "") / class_name
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{row:03}.png").write_bytes(encode_image(IMAGES[row]))
    return root


def write_npz(root, **arrays):
    np.savez_compressed(root / "data.npz", **arrays)
    return root / "data.npz"


def write_keras(root, splits):
    images = {f"x_{split}": np.asfortranarray(IMAGES[rows]) for split, rows in splits.items()}
    labels = {f"y_{split}": np.eye(3)[LABELS[rows]] for split, rows in splits.items() if split != "unlabeled"}
    return write_npz(root, **images, **labels, class_names=CLASS_NAMES)


def write_medmnist(root, splits):
    images = {f"{split}_images": IMAGES[rows, ..., None].repeat(3, 3) for split, rows in splits.items()}
    labels = {f"{split}_labels": get_labels(split, rows)[:, None] for split, rows in splits.items()}
    return write_npz(root, **images, **labels, class_names=CLASS_NAMES)


def write_shard(path, contents, labels, names=None, **columns):
    features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": CLASS_NAMES}}
    images = [
        {"bytes": content, "path": name}
        for content, name in zip(contents, names or [None] * len(contents), strict=True)
    ]
    image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"img": pa.array(images, image_type), "label": labels, **columns})
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=7)
    return path


def write_shuffled_shards(root, splits):
    for split, rows in splits.items():
        for number, shard in enumerate(np.array_split(np.random.default_rng(0).permutation(rows), 2)):
            contents, names = list(map(encode_image, IMAGES[shard])), [f"{row:03}.png" for row in shard]
            write_shard(
                root / f"data/{split}-0000{number}-of-00002.parquet",
                contents,
                get_labels(split, shard),
                names,
            )
    (root / "README.md").touch()
    return root


def store_float_tensors(root, splits):
    tensors = {
        split: (torch.tensor(IMAGES[rows, None] / 255), get_labels(split, rows))
        for split, rows in splits.items()
    }
    return store_data(tensors | {"class_names": CLASS_NAMES})


def store_torch_datasets(root, splits):
    datasets = {}
    for split, rows in splits.items():
        directory, transform = (
            write_directory(root / split, {"train": rows}),
            torchvision.transforms.ToTensor(),
        )
        datasets[split] = torchvision.datasets.ImageFolder(directory, transform)
    unlabeled = (
        {"unlabeled": list(map(Image.fromarray, IMAGES[splits["unlabeled"]]))} if len(splits) > 1 else {}
    )
    return store_data(datasets | unlabeled)


@pytest.mark.parametrize("splits", [SPLITS, {"train": np.arange(105)}], ids=["split", "unsplit"])
@pytest.mark.parametrize(
    "write_data",
    [write_keras, write_medmnist, write_shuffled_shards, store_float_tensors, store_torch_datasets],
)
def test_container_gives_the_pixels_and_splits_of_a_directory(tmp_path, write_data, splits):
    (tmp_path / "container").mkdir()
    _, expected, expected_split = prepare_run(write_directory(tmp_path / "directory", splits))
    _, dataset, split = prepare_run(write_data(tmp_path / "container", splits))
    assert dataset.class_names == sorted(CLASS_NAMES) and len(split.test) >= 15
    assert np.array_equal(dataset.images, expected.images) and dataset.mean == expected.mean
    assert split.compute_identity(dataset) == expected_split.compute_identity(expected)


def test_train_scores_a_plugin_source_as_its_directory(tmp_path, capsys, isolate_plugins):
    (tmp_path / "plugin.py").write_text(
        "import numpy as np\nfrom platform.data.sources.registry import register_data_source\n\n"
        "@register_data_source('mine')\ndef load_mine():\n"
        f"    return np.load({str(write_keras(tmp_path, SPLITS))!r})\n"
    )
    options = ["--plugin", tmp_path / "plugin.py", *(f"--set={text}" for text in SMALL_RUN_ASSIGNMENTS)]
    results = []
    for name, data in {"a": write_directory(tmp_path / "directory", SPLITS), "b": "plugin:mine"}.items():
        invoke_cli(capsys, "train", "--data", data, *options, "--out", tmp_path / name)
        results.append(read_rows(tmp_path / name / "results.csv")[0] | {"seconds": None})
    assert results[0] == results[1]
    assert "Did you mean 'plugin:mine'" in invoke_cli(
        capsys, "train", "--data", "plugin:min", *options, code=2
    )


def test_parquet_reads_groups_splits_and_12_bit_tiff_and_names_unreadable_rows(tmp_path):
    contents = [encode_image((image / 255 * 4095).round().astype(np.uint16), "TIFF") for image in IMAGES[:12]]
    contents[9:11] = None, b"text"
    columns = {"patient_id": np.arange(12) // 2, "split": ["test"] * 3 + ["train"] * 9, "note": np.arange(12)}
    dataset = reload_dataset(write_shard(tmp_path / "t.parquet", contents, LABELS[:12], **columns))
    assert {dataset.images[row, :, :, 0].tobytes() for row in dataset.train} == {
        IMAGES[row].tobytes() for row in (4, 5, 6, 7, 8, 11)
    }
    notes = " ".join(dataset.notes)
    assert all(
        text in notes
        for text in ("t.parquet/9 cannot", "t.parquet/10 cannot", "Ignored: note", "groups of test")
    )


class FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("key", ["x_train", "y_train", "class_names", None])
def test_npz_never_unpickles(tmp_path, key):
    payload = FileCreator(tmp_path / "created")
    path = write_npz(tmp_path, **{"x_train": IMAGES, "y_train": LABELS, str(key): np.array([payload] * 105)})
    if key is None:
        path.write_bytes(pickle.dumps(payload))
    with pytest.raises(UserError, match=r"array of Python objects|not a valid \.npz"):
        reload_dataset(path)
    assert not payload.path.exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IMAGES}, "needs the arrays x_train and y_train.*It has: arr_0"),
        ({"x_train": IMAGES.reshape(105, -1)}, r"images of shape \(256,\)"),
        ({"x_train": np.zeros((2, 8, 8, 8))}, r"images of shape \(8, 8, 8\)"),
        ({"x_train": IMAGES[:0]}, "has no training images"),
        ({"x_train": IMAGES, "y_train": LABELS[1:]}, "has 104 labels, but x_train has 105 images"),
        ({"x_train": IMAGES, "y_train": np.ones((105, 3))}, "multi-label"),
        ({"x_train": IMAGES, "y_train": LABELS / 4}, "Labels must be integers or strings"),
        (
            {"x_train": IMAGES, "y_train": LABELS, "class_names": ["a", "b"]},
            "label 2, but only 2 class names",
        ),
        ({"x_train": IMAGES, "y_train": LABELS, "y_test": LABELS}, "no array of their images"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, "'3', which no training image"),
    ],
)
def test_npz_is_rejected_with_its_cause(tmp_path, arrays, message):
    with pytest.raises(UserError, match=message):
        reload_dataset(write_npz(tmp_path, **arrays))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a"]}, "needs an image column.*: text"),
        ({"image": [b""], "label": [[1, 2]]}, "Give each image one value"),
        ({"image": [b""], "split": ["tset"]}, "has the split 'tset'"),
        ({"image": [b""], "class": [1], "category": [2]}, "both 'class' and 'category'"),
        ({"image": [{"bytes": None, "path": "a.png"}], "label": [0]}, "holds no readable image"),
    ],
)
def test_parquet_is_rejected_with_its_cause(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    with pytest.raises(UserError, match=message):
        reload_dataset(tmp_path)


@pytest.mark.parametrize("suffix", ["npz", "parquet"])
def test_damaged_container_gives_a_data_set_or_a_user_error(tmp_path, suffix):
    images, labels, generator, error_count = IMAGES[:6], LABELS[:6], np.random.default_rng(0), 0
    path = write_shard(tmp_path / "t.parquet", list(map(encode_image, images)), labels)
    content = np.fromfile(write_npz(tmp_path, x=images, y=labels) if suffix == "npz" else path, np.uint8)
    for number in range(40):
        damaged = content[: generator.integers(len(content)) if number < 5 else None].copy()
        damaged[generator.integers(len(damaged), size=2)] ^= 0x55
        damaged.tofile(path := tmp_path / f"{number}.{suffix}")
        try:
            assert len(reload_dataset(path).labels) <= 6
        except UserError:
            error_count += 1
    assert error_count >= 5


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            torchvision.datasets.FakeData(2, (3, 8, 8), transform=lambda _: torch.rand(3, 8, 8)),
            "differs between reads",
        ),
        (torch.utils.data.TensorDataset(-torch.ones(2, 3, 8, 8), torch.arange(2)), "remove Normalize"),
        (([IMAGES[0]], [0, 1]), "1 images and 2 labels"),
        ((IMAGES[:2], [None, 1]), "holds Python objects"),
        (iter([]), "is a list_iterator"),
    ],
)
def test_store_data_is_rejected_with_its_cause(data, message):
    with pytest.raises(UserError, match=message):
        store_data(data)
