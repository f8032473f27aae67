"""Frozen features, from a small CNN that the test pre-trains, and the study `compare`."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from methods.core.network import Backbone
from platform.augment.augmenters import FeatureAugmenter
from platform.common.hardware import Hardware
from platform.data import pixel_cache
from platform.data.dataset import clear_data_caches, load_dataset, load_stored_images
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from platform.training.execute import execute_run
from platform.training.feature_cache import iter_slot_batches, load_plain_features, load_training_inputs
from search_spaces.library import find_study, read_study
from search_spaces.settings import RunSettings
from tests.methods.test_every_method import MINIMAL_SPECS
from tests.platform.data.sources.test_user_files import write_partly_labeled_digits
from tests.support.browser import assert_report_renders
from tests.support.commands import invoke_cli, read_rows
from tests.support.runs import NullCallback, create_trainer, train_to_end
from tests.support.serial_executor import use_serial_executor


@pytest.fixture(scope="module")
def user_directory(tmp_path_factory):
    home = tmp_path_factory.mktemp("frozen")
    write_partly_labeled_digits(home / "photos", labels=4, unlabeled_count=20, test=12)
    body = train_to_end(create_trainer("labels_only", {"steps": 40})).optimizer_state.model.backbone.body
    weights = {name: value.contiguous() for name, value in body.state_dict().items()}
    first = next(iter(weights))
    save_file(weights | {first: weights[first].repeat(1, 3, 1, 1) / 3}, home / "body.safetensors")
    return home


def list_assignments(home, *extra_assignments):
    return [
        "backbone=small_cnn",
        f"weights={home / 'body.safetensors'}",
        "image_size=16",
        "flip=false",
        *extra_assignments,
    ]


def list_options(home, *extra_assignments):
    return [
        "--data",
        home / "photos",
        *(f"--set={text}" for text in list_assignments(home, *extra_assignments)),
    ]


def resolve_compare_study(data, gpus):
    overrides = Overrides({"data": str(data)}, None, Hardware(2, gpus))
    study = resolve_study(read_study(find_study("compare")), "quick", overrides, {})
    return study, {entry.arm: entry.default.settings for entry in plan_experiments(study)}


def test_compare_selects_frozen_by_hardware(user_directory):
    study, arms = resolve_compare_study(user_directory / "photos", gpus=0)
    assert "probe" not in arms and all(settings.frozen and settings.folds == 4 for settings in arms.values())
    assert "frozen features" in study.notes[0] and study.trials > 0
    study, arms = resolve_compare_study(user_directory / "photos", gpus=1)
    assert [name for name, settings in arms.items() if settings.frozen] == ["probe"]
    assert "dinov2" in arms["probe"].backbone and "fine-tuned" in study.notes[0] and study.trials == 0
    assert not any(settings.frozen for settings in resolve_compare_study("digits", gpus=0)[1].values())


@pytest.fixture
def load_features(tmp_path, monkeypatch):
    """A function that returns the features by file name, and the numbers of decoded and embedded images."""
    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "cache"))
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pt")
    counts, decode_image = Counter(), pixel_cache.decode_image

    def count_decoded(*arguments):
        counts["decoded"] += 1
        return decode_image(*arguments)

    def count_embedded(module, inputs):
        counts["embedded"] += len(inputs[0]) * isinstance(module, Backbone)

    def load_by_name(data, load=None, **values):
        clear_data_caches()
        counts.clear()
        values |= {"backbone": "test_resnet", "weights": str(tmp_path / "weights.pt"), "precision": "float32"}
        settings, hardware = RunSettings(data=str(data), frozen=True, image_size=16, **values), Hardware(1, 0)
        with torch.nn.modules.module.register_module_forward_pre_hook(count_embedded):
            features = (
                load(settings, hardware)
                if load
                else load_training_inputs(load_dataset(settings), settings, hardware).images
            )
        names = [path.rpartition("/")[2] for path in load_stored_images(settings).paths]
        return dict(zip(names, features, strict=True)), counts["decoded"], counts["embedded"]

    monkeypatch.setattr(pixel_cache, "decode_image", count_decoded)
    return load_by_name


def test_later_rounds_decode_and_embed_only_new_images(load_features, tmp_path, monkeypatch):
    data = write_partly_labeled_digits(tmp_path / "data", labels=2, unlabeled_count=3, test=1)
    (data / "unlabeled/2-4.png").rename(tmp_path / "2-4.png")
    plain, *counts = load_features(data / "unlabeled", load_plain_features)
    assert counts == [8, 8]
    first, *counts = load_features(data)
    assert counts == [9, 9 + 3 * 14]  # the 3 test images need only their plain view
    assert all(np.array_equal(features, first[name][0]) for name, features in plain.items())
    assert all(not np.allclose(first["0-0.png"][0], view) for view in first["0-0.png"][2:])

    (tmp_path / "labels.csv").write_text("path,label\nunlabeled/0-2.png,0")
    assert load_features(data, label_files=[str(tmp_path / "labels.csv")])[1:] == (0, 0)
    (data / "unlabeled/1-2.png").rename(data / "train/1/1-2.png")
    assert load_features(data)[1:] == (0, 0)
    (tmp_path / "2-4.png").rename(data / "train/2/2-4.png")
    incremental, *counts = load_features(data)
    assert counts == [1, 4]

    monkeypatch.setenv("SEMISWEEP_CACHE", str(tmp_path / "empty cache"))
    for name, features in load_features(data)[0].items():
        np.testing.assert_allclose(incremental[name], features, atol=1e-4)


def test_unlabeled_limit_embeds_only_the_kept_images(load_features, tmp_path):
    data = write_partly_labeled_digits(tmp_path / "data", labels=2, unlabeled_count=3, test=1)
    limited, _, embedded_count = load_features(data, unlabelled_limit=4, frozen_views=1)
    assert embedded_count == 3 + 2 * (6 + 4)
    assert load_features(data, load_plain_features, unlabelled_limit=4)[2] == 0
    complete, _, embedded_count = load_features(data, frozen_views=1)
    assert embedded_count == 2 * 5
    omitted_rows = load_dataset(
        RunSettings(data=str(data), image_size=16, unlabelled_limit=4, labels_per_class="all")
    ).omitted
    is_equal = [np.array_equal(limited[name], complete[name]) for name in complete]
    assert np.flatnonzero(~np.array(is_equal)).tolist() == sorted(omitted_rows)


def test_augmented_fraction_embeds_views_of_a_stable_sample(load_features, tmp_path):
    def find_augmented(features_by_name):
        return {name for name, features in features_by_name.items() if (features != features[0]).any()}

    data = write_partly_labeled_digits(tmp_path / "data", labels=2, unlabeled_count=8, test=1)
    fewest, _, embedded_count = load_features(data, augmented_fraction=1e-9)
    assert len(find_augmented(fewest)) == 1 and embedded_count == 33 + 3
    sampled, _, embedded_count = load_features(data, augmented_fraction=0.33)
    names = find_augmented(sampled)
    assert 5 <= len(names) <= 15 and embedded_count == 3 * (len(names) - 1)
    complete, _, embedded_count = load_features(data)
    assert embedded_count == 3 * (30 - len(names))
    assert all(np.array_equal(sampled[name], complete[name]) for name in names)
    for path in (data / "unlabeled").glob("0-*"):
        path.unlink()
    remaining, _, embedded_count = load_features(data, augmented_fraction=0.33)
    assert find_augmented(remaining) == names & remaining.keys() and embedded_count == 0


@pytest.mark.parametrize("batch_size", [8, 20, 256])
def test_iter_slot_batches_gives_each_key_its_own_seed_and_slot(batch_size):
    def assign_slots(keys, view=1):
        batches = iter_slot_batches(keys, view, batch_size)
        rows = [
            (keys[index], (seed, slot))
            for seed, batch in batches
            for slot, index in enumerate(batch)
            if index >= 0
        ]
        assert len(rows) == len(keys)
        return dict(rows)

    keys = np.arange(2000).astype(bytes)
    slots = assign_slots(keys)
    assert assign_slots(keys[::-7]).items() <= slots.items() and len(set(slots.values())) >= 250
    assert not set(slots.values()) & set(assign_slots(keys, view=2).values())


def test_feature_augmenter_samples_views_of_requested_kind():
    stored, generator = torch.arange(6.0).view(1, 6, 1).expand(200, 6, 2), torch.Generator().manual_seed(0)
    sampled = {
        kind: set(FeatureAugmenter().create_view(kind, stored, generator).flatten().tolist())
        for kind in ("plain", "weak", "strong")
    }
    assert sampled == {"plain": {0}, "weak": {0, 1, 2}, "strong": {3, 4, 5}}


@pytest.mark.slow
@pytest.mark.parametrize("method", MINIMAL_SPECS)
def test_method_learns_from_features_or_requires_pixels(user_directory, method):
    overrides = Overrides.parse(
        list_assignments(user_directory, "frozen=true", "steps=40", "validation_per_class=1"),
        str(user_directory / "photos"),
    )
    config = plan_experiments(
        resolve_study({"name": "test", "arms": {"run": {"method": method}}}, "quick", overrides, {})
    )[0].default
    dataset = load_training_inputs(load_dataset(config.settings), config.settings, Hardware(1, 0))
    record = execute_run(config, dataset, Hardware(1, 0), NullCallback(), is_final=True)
    if incompatible := [
        component.name
        for component in config.method.components
        if component.needs_pixels or component.needs_feature_map
    ]:
        assert f"{incompatible[0]} needs" in record.status
    else:
        assert record.status == "ok", record.traceback
        assert record.metrics["accuracy"] > 60


def test_train_rejects_frozen_random_weights(capsys, tmp_path):
    output = invoke_cli(
        capsys, "train", "--set=frozen=true", "--set=backbone=small_cnn", "--out", tmp_path, code=2
    )
    assert "pre-trained weights" in output


@pytest.mark.slow
def test_compare_writes_report_and_self_contained_model(user_directory, tmp_path, capsys, monkeypatch):
    home = shutil.copytree(user_directory, tmp_path / "home")
    budget = ["--trials", 2, "--seeds", 2, "--out", "study"]
    monkeypatch.chdir(home)
    use_serial_executor(monkeypatch)
    options = list_options(home, "steps=30", "gpus=0")
    output = invoke_cli(capsys, "sweep", "compare", *options, *budget, "--arms", "labels_only,fixmatch")
    assert "frozen features" in output and "unlabeled images" in output
    assert_report_renders(home / "study/report/index.html")
    assert {row["status"] for row in read_rows(home / "study/trials.csv")} == {"ok"}

    chosen = json.loads((home / "study/manifest.json").read_text())["model"]["run"]
    (home / "body.safetensors").unlink()
    invoke_cli(capsys, "predict", home / "study", home / "photos/test", "--out", home / "answers.csv")
    is_correct = [row["path"].split("/")[-2] == row["label"] for row in read_rows(home / "answers.csv")]
    reported = float(read_rows(home / "study" / chosen / "results.csv")[0]["accuracy"])
    assert 100 * sum(is_correct) / 36 == pytest.approx(reported, abs=1e-3) and reported > 70
