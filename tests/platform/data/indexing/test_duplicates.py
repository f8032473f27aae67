"""Duplicate detection, and that no copy or group is in two splits."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from platform.common.cache import compute_digest
from platform.data.dataset import clear_data_caches, load_dataset, load_stored_images
from platform.data.decoding.decoder import decode_image
from platform.data.indexing.duplicates import MAX_CLUSTER_SIZE, find_candidate_pairs, find_duplicates
from platform.data.sources.builtin import digits
from platform.data.splits import create_fold_splits, create_split
from platform.planning.overrides import Overrides
from platform.planning.resolve import resolve_study
from search_spaces.settings import RunSettings

CLASS_NAMES = ("cat", "dog")


@pytest.fixture
def create_image():
    """Return a function that draws a smooth RGB image, unlike the earlier ones."""
    generator = np.random.RandomState(0)
    return lambda size=32: Image.fromarray(generator.randint(0, 256, (6, 6, 3), np.uint8)).resize(
        (size, size)
    )


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def save_copy(original, path, scale=1.0, **options):
    with Image.open(original) as image:
        return save_image(image.resize([round(scale * length) for length in image.size]), path, **options)


def write_classes(root, create_image, count, size=32, suffix="png"):
    paths = [root / name / f"{index:02}.{suffix}" for name in CLASS_NAMES for index in range(count)]
    return [save_image(create_image(size), path) for path in paths]


def load_indexed_dataset(data, **values):
    """Return the data set, its settings and each image's path, as a new process would find them."""
    clear_data_caches()
    defaults = {"labels_per_class": "all", "validation_per_class": 0, "folds": 3}
    settings = RunSettings(data=str(data), **defaults | values)
    return load_dataset(settings), settings, np.array(load_stored_images(settings).paths)


def list_partitions(dataset, settings, seed=0):
    """Return (trained, validation, test) rows of the split and of each fold."""
    split = create_split(dataset, settings, seed)
    return [
        (np.union1d(fold_split.labeled, fold_split.unlabeled), fold_split.validation, fold_split.test)
        for fold_split in (split, *create_fold_splits(dataset, split, settings.folds, seed))
    ]


def assert_keys_stay_together(dataset, settings, keys):
    for partition in list_partitions(dataset, settings):
        key_sets = [set(keys[rows]) for rows in partition]
        assert sum(map(len, key_sets)) == len(set.union(*key_sets))


def cluster_images(images):
    thumbnails = np.stack([decode_image(np.asarray(image), min(image.width, 64), 3) for image in images])
    return find_duplicates(thumbnails, np.arange(len(images)), images[0].width)


@pytest.mark.parametrize(
    ("size", "suffix", "options"),
    [
        (32, "jpg", {"quality": 70}),
        (32, "webp", {"quality": 75}),
        (300, "png", {}),
        (130, "jpg", {"scale": 0.5}),
    ],
)
def test_load_dataset_excludes_and_names_copies_of_test_images(tmp_path, create_image, size, suffix, options):
    write_classes(tmp_path / "train", create_image, 4, size, "jpg")
    originals = write_classes(tmp_path / "test", create_image, 2, size, "jpg")
    targets = ["train/cat/copy", "unlabeled/copy1", "train/dog/copy", "unlabeled/copy2"]
    for original, target in zip(originals, targets, strict=True):
        save_copy(original, tmp_path / f"{target}.{suffix}", **options)
    dataset, _, paths = load_indexed_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.test)) == (8, 4)
    assert not any("copy" in path for path in paths[dataset.train])
    assert all(f"{target}.{suffix}" in dataset.notes[-1] for target in targets)


def test_load_dataset_excludes_copies_of_validation_images(tmp_path, create_image):
    write_classes(tmp_path / "train", create_image, 3)
    save_copy(write_classes(tmp_path / "val", create_image, 2)[0], tmp_path / "unlabeled/copy.jpg")
    dataset, _, _ = load_indexed_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.validation_candidates)) == (6, 4)


def write_resaved_classes(root, create_image, count, size=32):
    for path in write_classes(root, create_image, count, size):
        for quality in (70, 85):
            save_copy(path, path.with_name(f"{path.stem}-{quality}.jpg"), quality=quality)


def get_original_names(paths):
    return np.array([path.partition(".")[0].partition("-")[0] for path in paths])


@pytest.mark.parametrize(("count", "test_count"), [(20, 0), (25, 30)])
@pytest.mark.parametrize("validation_per_class", [0, 5])
def test_automatic_splits_keep_copies_together(
    tmp_path, create_image, count, test_count, validation_per_class
):
    write_resaved_classes(tmp_path, create_image, count)
    dataset, settings, paths = load_indexed_dataset(tmp_path, validation_per_class=validation_per_class)
    assert (len(dataset.test), len(dataset.train)) == (test_count, 6 * count - test_count)
    assert any("fifth" in note for note in dataset.notes) == bool(test_count)
    assert_keys_stay_together(dataset, settings, get_original_names(paths))


def test_domain_test_set_keeps_copies_together(tmp_path, create_image):
    for path in write_classes(tmp_path / "sharp", create_image, 8):
        save_copy(path, tmp_path / "lossy" / path.parent.name / f"{path.stem}.jpg")
    dataset, settings, paths = load_indexed_dataset(tmp_path, class_level=2)
    assert (len(dataset.train), len(dataset.test)) == (16, 16)
    assert_keys_stay_together(dataset, settings, get_original_names(path.partition("/")[2] for path in paths))


def test_splits_of_data_with_copies_do_not_depend_on_image_size(tmp_path, create_image):
    write_resaved_classes(tmp_path, create_image, 25, size=72)
    partitions = [
        [rows.tolist() for partition in list_partitions(*loaded[:2]) for rows in partition]
        for loaded in (
            load_indexed_dataset(tmp_path, image_size=size, validation_per_class=4) for size in (8, 72)
        )
    ]
    assert partitions[0] == partitions[1]


def resolve_settings(data, is_dry_run=False):
    clear_data_caches()
    overrides = replace(Overrides.parse(["backbone=small_cnn"], str(data)), is_dry_run=is_dry_run)
    return resolve_study(
        {"name": "test", "arms": {"run": {"method": "fixmatch"}}}, "quick", overrides, {}
    ).settings


def test_protocol_counts_copies_once(tmp_path, create_image):
    write_resaved_classes(
        tmp_path, create_image, 9
    )  # 27 files per class would allow test and validation sets
    settings = resolve_settings(tmp_path)
    assert (settings["validation_per_class"], settings["folds"]) == (0, 3)


def test_protocol_ignores_copies_of_test_images(tmp_path, create_image):
    write_classes(tmp_path / "train", create_image, 10)
    for path in write_classes(tmp_path / "test", create_image, 5):
        save_copy(path, tmp_path / "train" / path.parent.name / f"{path.stem}.jpg")
        save_copy(path, tmp_path / "unlabeled" / path.parent.name / f"{path.stem}.jpg")
    settings = resolve_settings(tmp_path)
    assert (settings["validation_per_class"], settings["unlabelled"]) == (2, "all")


@pytest.mark.parametrize("validation_per_class", [0, 4])
def test_splits_keep_class_subdirectories_together(tmp_path, create_image, validation_per_class):
    for name in CLASS_NAMES:
        for index in range(75):
            save_image(create_image(), tmp_path / name / f"{name}_patient{index // 3}" / f"{index}.png")
    dataset, settings, paths = load_indexed_dataset(tmp_path, validation_per_class=validation_per_class)
    assert (len(dataset.train), len(dataset.test)) == (120, 30)
    assert_keys_stay_together(dataset, settings, np.array([path.split("/")[1] for path in paths]))


@pytest.mark.parametrize("target", ["train/dog/same.png", "train/dog/same.jpg", "test/dog/same.webp"])
def test_load_dataset_excludes_and_names_label_conflict(tmp_path, create_image, target):
    original = write_classes(tmp_path / "train", create_image, 4)[0]
    write_classes(tmp_path / "test", create_image, 2)
    save_copy(original, tmp_path / target)
    dataset, _, paths = load_indexed_dataset(tmp_path)
    assert set(paths) - set(paths[np.r_[dataset.train, dataset.test]]) == {"train/cat/00.png", target}
    assert f"one image under two classes: 2, such as train/cat/00.png, {target}." in dataset.notes[-1]


def test_load_dataset_keeps_recurring_blank_under_each_label(tmp_path, create_image):
    write_classes(tmp_path, create_image, 4)
    for path in ("cat/blank1.png", "cat/blank2.png", "dog/blank.png"):
        save_image(Image.new("RGB", (32, 32), "white"), tmp_path / path)
    dataset, _, _ = load_indexed_dataset(tmp_path)
    assert len(dataset.train) == 11 and len(set(dataset.clusters)) == 9


def test_build_index_does_not_merge_groups_by_shared_image(tmp_path, create_image):
    logo = save_image(create_image(), tmp_path / "logo.png")
    for index in range(8):
        directory = tmp_path / "data" / CLASS_NAMES[index % 2] / f"patient{index}"
        save_image(create_image(), directory / "scan1.png")
        save_image(create_image(), directory / "scan2.png")
        if index % 2:
            shutil.copy(logo, directory)
    dataset, settings, paths = load_indexed_dataset(tmp_path / "data")
    assert len(set(dataset.groups)) == 8
    assert_keys_stay_together(dataset, settings, np.array(["logo" if "logo" in p else p for p in paths]))


def test_find_duplicates_separates_near_blank_images():
    generator = np.random.default_rng(0)
    noisy = [generator.normal(level, 3, (32, 32, 3)) for level in np.linspace(230, 240, 20)]
    specks = [Image.new("L", (32, 32)) for _ in range(20)]
    for index, image in enumerate(specks):
        ImageDraw.Draw(image).point((4 + index, 4 + 7 * index % 24), 255)
    duplicates = cluster_images([Image.fromarray(pixels.astype(np.uint8)) for pixels in noisy] + specks)
    assert duplicates.clusters.tolist() == list(range(40)) and duplicates.is_blank[:20].all()


def test_find_duplicates_separates_small_defects_and_colors(create_image):
    base = create_image(256).convert("L").point(lambda level: 96 + level // 4).convert("RGB")
    images = [base.copy() for _ in range(6)]
    for index, image in enumerate(images[1:]):
        ImageDraw.Draw(image).circle((30 + 40 * index, 100), 5, "black")
    tinted = np.array(base)
    tinted[64:88, 64:88] = tinted[64:88, 64:88] + np.array([80, -41, 0])  # of the same luma
    assert cluster_images([*images, Image.fromarray(tinted), base]).clusters.tolist() == [*range(7), 0]


@pytest.mark.parametrize(("count", "cluster_count"), [(MAX_CLUSTER_SIZE, 1), (100, 100)])
def test_find_duplicates_splits_oversized_cluster(create_image, count, cluster_count):
    scene = np.asarray(create_image().convert("L").point(lambda level: level // 2))
    duplicates = cluster_images([Image.fromarray(scene + np.uint8(level)) for level in range(count)])
    assert len(set(duplicates.clusters)) == cluster_count
    assert duplicates.is_crowded.all() == (cluster_count > 1)


def test_find_duplicates_separates_distinct_digits():
    clusters = cluster_images(
        [Image.fromarray(image).resize((16, 16)) for image in digits.load_plain().images]
    ).clusters
    assert np.mean(np.bincount(clusters)[clusters] > 1) < 0.005


def test_find_candidate_pairs_returns_exactly_the_planted_pairs():
    generator = np.random.default_rng(0)
    signatures = generator.normal(128, 40, (2000, 64)).astype(np.float32)
    signatures[1000:1100] = signatures[:100] + generator.normal(0, 3, (100, 64))
    assert sorted(find_candidate_pairs(signatures).tolist()) == [[row, 1000 + row] for row in range(100)]


def test_fingerprint_includes_clusters_that_change_the_split(tmp_path, create_image):
    """Release 0.1.0 gave this directory the fingerprint below, and trained on the copy."""
    write_classes(tmp_path / "train", create_image, 4)
    pixels = np.asarray(Image.open(write_classes(tmp_path / "test", create_image, 2)[0]))
    save_image(Image.fromarray(pixels | 1), tmp_path / "train/cat/copy.png")
    assert load_indexed_dataset(tmp_path)[0].fingerprint != "1dfa691f237b8f14"


@pytest.mark.parametrize(
    ("directories", "count", "image_size", "expected"),
    [
        ([""], 26, 32, "0cb7e9fa224df861"),
        ([""], 26, 16, "10fd50970fc9a095"),
        (["train", "test"], 6, 32, "d11e86873bf29e15"),
        (["art", "photo"], 12, 32, "3918ade446f6d5eb"),
    ],
)
def test_fingerprint_and_folds_match_release_without_copies(
    tmp_path, create_image, directories, count, image_size, expected
):
    """`expected` was computed by release 0.1.0. The identity of a fold includes the data's fingerprint."""
    for directory in directories:
        write_classes(tmp_path / directory, create_image, count)
    domain = "art" if "art" in directories else None
    dataset, settings, _ = load_indexed_dataset(
        tmp_path, image_size=image_size, validation_per_class=2, domain=domain
    )
    split = create_split(dataset, settings, 0)
    assert (
        compute_digest(
            [
                fold_split.compute_identity(dataset)
                for fold_split in (split, *create_fold_splits(dataset, split, 2, 0))
            ]
        )
        == expected
    )


def test_dry_run_decodes_nothing_and_uses_cached_duplicates(tmp_path, create_image, monkeypatch):
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "cache"))
    write_resaved_classes(tmp_path / "data", create_image, 9)
    assert resolve_settings(tmp_path / "data", is_dry_run=True)["folds"] == 0
    assert not list((tmp_path / "cache").rglob("*.np?"))
    assert resolve_settings(tmp_path / "data") == resolve_settings(tmp_path / "data", is_dry_run=True)
