import os
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from platform.data.dataset import clear_data_caches, load_dataset
from platform.data.decoding.decoder import decode_image
from platform.data.listing import NO_LABEL, OUT_OF_DISTRIBUTION
from platform.data.splits import count_per_class, create_split
from platform.training.batch_loader import get_batch_positions
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings
from tests.support.commands import write_digit_directory


def reload_dataset(directory, **values):
    """Load the data set with empty in-process caches."""
    clear_data_caches()
    return load_dataset(RunSettings(data=str(directory), **values))


def load_split(seed=0, **values):
    run_settings = RunSettings(**values)
    dataset = load_dataset(run_settings)
    return dataset, create_split(dataset, run_settings, seed)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    labels_per_class=st.integers(10, 20),
    imbalance=st.sampled_from([1, 5, -10]),
    unlabelled=st.sampled_from(["all", "rest", "labelled"]),
    known_classes=st.sampled_from([None, 6]),
)
def test_create_split_keeps_held_out_images_fixed_and_disjoint(seed, **values):
    _, split = load_split(seed, **values)
    _, other = load_split(seed + 1, known_classes=values["known_classes"])
    assert np.array_equal(split.validation, other.validation) and np.array_equal(split.test, other.test)
    row_sets = [np.union1d(split.labeled, split.unlabeled), split.validation, split.test]
    assert len(np.unique(np.concatenate(row_sets))) == sum(map(len, row_sets))
    assert set(np.isin(split.labeled, split.unlabeled)) == {values["unlabelled"] != "rest"}


def test_unlabeled_limit_keeps_nested_samples_and_enough_hidden_labels():
    values = {"labels_per_class": 3, "validation_per_class": 2, "unlabelled": "rest"}
    (small, split), (large, _) = (load_split(unlabelled_limit=limit, **values) for limit in (7, 100))
    assert (len(split.labeled), len(split.validation), len(split.unlabeled)) == (30, 20, 7)
    assert np.isin(small.train, large.train).all() and np.array_equal(small.test, large.test)
    assert load_split(unlabelled_limit=10**6, **values)[0] is load_split(**values)[0]


def test_unlabeled_limit_applies_to_the_unlabeled_domain():
    _, split = load_split(data="digits_shift", domain=0, unlabelled_domain=1, unlabelled_limit=9)
    assert (len(split.labeled), len(split.unlabeled)) == (40, 9)


def test_create_split_reverses_unlabeled_imbalance():
    values = {"labels_per_class": 20, "imbalance": 10, "unlabelled_per_class": 60, "unlabelled": "rest"}
    dataset, split = load_split(unlabelled_imbalance=-20, **values)
    assert count_per_class(dataset, split.labeled)[[0, -1]].tolist() == [20, 2]
    assert count_per_class(dataset, split.unlabeled)[[0, -1]].tolist() == [3, 60]
    assert count_per_class(dataset, split.test_subsets["reversed"])[[0, -1]].tolist() == [5, 50]


@pytest.mark.parametrize("ood_fraction", [0, 0.25, 1])
def test_create_split_keeps_unlabeled_size_at_any_ood_fraction(ood_fraction):
    dataset, split = load_split(known_classes=6, foreign_share=ood_fraction)
    assert (dataset.labels[split.unlabeled] == OUT_OF_DISTRIBUTION).mean() == pytest.approx(
        ood_fraction, abs=0.01
    )
    assert len(split.unlabeled) == len(load_split(known_classes=6, foreign_share=0.5)[1].unlabeled)
    assert set(dataset.labels[split.test]) == set(range(6))


def test_create_split_distributes_label_total_by_class_size():
    dataset, split = load_split(labels=25)
    assert len(split.labeled) == 25 and set(count_per_class(dataset, split.labeled)) == {2, 3}


def test_create_split_takes_unlabeled_set_from_another_domain(tmp_path):
    write_digit_directory(tmp_path / "source", train=12, test=8)
    for split_name, domain in (("train", "art"), ("test", "photo")):
        shutil.move(tmp_path / "source" / split_name, tmp_path / "domains" / domain)
    values = {"labels_per_class": 1, "validation_per_class": 1, "data": str(tmp_path / "domains")}
    _, art_split = load_split(domain="art", unlabelled_domain="photo", **values)
    _, photo_split = load_split(domain=1, unlabelled_domain=0, **values)
    assert [len(rows) for s in (art_split, photo_split) for rows in (s.test, s.unlabeled)] == [18, 24, 12, 36]
    assert set(art_split.test) < set(photo_split.unlabeled)
    with pytest.raises(UserError, match="Did you mean 'photo'"):
        load_split(domain="photos", **values)


@settings(max_examples=30, derandomize=True)
@given(batch=st.integers(1, 40), size=st.integers(1, 30))
def test_batch_positions_concatenate_shuffled_epochs(batch, size):
    positions = np.concatenate([get_batch_positions(step, batch, size, (0,)) for step in range(size)])
    assert (np.sort(positions.reshape(batch, size)) == np.arange(size)).all()


def test_load_dataset_ignores_system_files_and_unicode_form(tmp_path):
    clean = reload_dataset(write_digit_directory(tmp_path / "clean", classes=("café", "007")))
    modified = write_digit_directory(tmp_path / "messy", classes=("café", "007"))
    (modified / "test/café").rename(modified / "test" / unicodedata.normalize("NFD", "café"))
    for ignored_name in (".DS_Store", "007/Thumbs.db", "007/._1-0.png", "007/notes.txt"):
        (modified / "train" / ignored_name).write_text("x")
    (modified / "train/007/1-0.png").rename(modified / "train/007/1-0.PNG")
    (modified / "train").rename(modified / "Train")
    assert reload_dataset(modified).fingerprint == clean.fingerprint
    assert (
        "skipped: 3." in reload_dataset(modified).notes[0]
        and "Not images: 1 (Train/007/notes.txt)" in reload_dataset(modified).notes[0]
    )


def test_load_dataset_detects_changed_file(tmp_path):
    before = reload_dataset(write_digit_directory(tmp_path))
    file, stat = tmp_path / "train/0/0-0.png", (tmp_path / "train/0/0-0.png").stat()
    Image.new("L", (16, 16), 9).save(file)
    os.truncate(file, stat.st_size)  # padded to its old size, and with its old time
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert (reload_dataset(tmp_path).images[0] == 9).all() and not (before.images[0] == 9).all()


def test_load_dataset_excludes_copies_of_test_images(tmp_path):
    unlabeled_directory = write_digit_directory(tmp_path) / "unlabeled"
    unlabeled_directory.mkdir()
    Image.new("L", (20, 30), 9).save(unlabeled_directory / "new.jpg")
    shutil.copy(tmp_path / "test/0/0-16.png", unlabeled_directory)
    shutil.copy(tmp_path / "test/1/1-16.png", tmp_path / "train/1")
    dataset = reload_dataset(tmp_path)
    assert len(dataset.train) == 49 and (dataset.labels[dataset.train] == NO_LABEL).sum() == 1
    assert "copies of test images: 2, such as train/1/1-16.png" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("damage_directory", "message"),
    [
        (lambda root: shutil.rmtree(root / "train"), "no train/CLASS/"),
        (lambda root: (root / "train/3").mkdir(), "3 holds no images"),
        (lambda root: (root / "val").mkdir(), "val has no CLASS/"),
        (lambda root: (root / "Testing").mkdir(), "both name the test images"),
        (lambda root: (root / "test/2").rename(root / "test/two"), "two is a class that"),
        (
            lambda root: Image.new("1", (16000, 16000)).save(root / "test/1/big.png"),
            "more than 250,000,000 pixels",
        ),
    ],
)
def test_load_dataset_rejects_invalid_directory(damage_directory, message, tmp_path):
    damage_directory(write_digit_directory(tmp_path))
    with pytest.raises(UserError, match=message):
        reload_dataset(tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_decode_image_returns_pixels_or_user_error_for_damaged_file(tmp_path):
    exif, random, file, error_count = Image.Exif(), np.random.default_rng(0), tmp_path / "image.jpg", 0
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    Image.new("RGB", (8, 8)).save(file, exif=exif)
    original = np.fromfile(file, np.uint8)
    for _ in range(400):
        damaged = original.copy()
        damaged[random.integers(20, 100, 2)] = random.integers(12, size=2)
        damaged.tofile(file)
        try:
            assert decode_image(file, 8, 3).shape == (8, 8, 3)
        except UserError:
            error_count += 1
    assert 0 < error_count < 400


GRAY = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "CMYK", "16-bit", "rotated"])
def test_decode_image_converts_every_mode(mode, tmp_path):
    path, exif = tmp_path / ("image.tif" if mode == "CMYK" else "image.png"), Image.Exif()
    if mode == "16-bit":
        image = Image.fromarray(GRAY.astype(np.uint16) * 257)
    elif mode == "rotated":
        image, exif[0x0112] = Image.fromarray(np.rot90(GRAY)), 6
    else:
        image = Image.fromarray(GRAY).convert(mode)
    image.save(path, exif=exif)
    assert np.array_equal(decode_image(path, 8, 3), np.stack([GRAY] * 3, -1))
