"""Pre-trained weights: checkpoint formats, the download cache, input normalization and digests."""

import argparse
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import yaml

from methods.core.network import Classifier
from platform.common.cache import compute_digest, get_cache_root
from platform.data.dataset import load_dataset
from platform.models import serialization
from platform.models.backbones import FeatureBackbone, create_image_backbone, get_weights_digest
from platform.models.small_cnn import SmallCNN
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

IMAGENET_MEAN, DATA_MEAN, DATA_STD = [0.485, 0.456, 0.406], [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]


def create_backbone(name, weights="random", mean=DATA_MEAN, **values):
    return create_image_backbone(RunSettings(backbone=name, weights=str(weights), **values), mean, DATA_STD)


def assert_same_tensors(actual, expected):
    assert actual and all(torch.equal(value, expected[key]) for key, value in actual.items())


def add_prefix(prefix, state_dict):
    return {prefix + key: value for key, value in state_dict.items()}


def get_mean(backbone):
    return pytest.approx(backbone.mean.flatten().tolist())


def write_version_1_entry(url, state_dict):
    key = ["small_cnn", url, None, [list(value.shape) for value in state_dict.values()]]
    directory = get_cache_root() / "weights" / compute_digest(key)
    directory.mkdir(parents=True)
    safetensors.torch.save_file(state_dict, directory / "body.safetensors")


def test_downloads_are_cached_by_url(server_url, tmp_path):
    digests = set()
    for name in "ab":
        url, path = f"{server_url}/{name}/checkpoint.pth", tmp_path / name / "checkpoint.pth"
        expected = torch.load(path)
        assert_same_tensors(create_backbone("small_cnn", url).body.state_dict(), expected)
        digests.add(get_weights_digest(RunSettings(backbone="small_cnn", weights=str(path))))
        path.unlink()
        digests.add(get_weights_digest(RunSettings(backbone="small_cnn", weights=url)))
    assert len(digests) == 2


def test_version_1_cache_entries_are_not_reused(server_url, tmp_path):
    url = f"{server_url}/b/checkpoint.pth"
    write_version_1_entry(url, torch.load(tmp_path / "a/checkpoint.pth"))
    (get_cache_root() / "downloads").mkdir()
    (tmp_path / "a/checkpoint.pth").rename(get_cache_root() / "downloads/checkpoint.pth")
    actual = create_backbone("small_cnn", url).body.state_dict()
    assert_same_tensors(actual, torch.load(tmp_path / "b/checkpoint.pth"))


def test_download_of_an_error_page_is_not_cached(server_url, tmp_path):
    url, expected = f"{server_url}/model.safetensors?download=true", SmallCNN(3).state_dict()
    (tmp_path / "model.safetensors").write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match="could not be loaded"):
        create_backbone("small_cnn", url)
    safetensors.torch.save_file(expected, tmp_path / "model.safetensors")
    assert_same_tensors(create_backbone("small_cnn", url).body.state_dict(), expected)


TRAINING_STATE = {
    "epoch": 3,
    "args": argparse.Namespace(mean=None, std=None),
    "optimizer": {"param_groups": [{"lr": np.float64(0.1)}]},
}
CHECKPOINT_FORMATS = {
    "mae": lambda state, other: {"model": state | {"mask_token": torch.zeros(1, 1, 4)}},
    "moco_v3": lambda state, other: {
        "state_dict": add_prefix("module.base_encoder.", state | {"head.0.weight": torch.zeros(2, 2)})
        | add_prefix("module.momentum_encoder.", other)
    },
    "timm_training": lambda state, other: TRAINING_STATE | {"state_dict": state, "state_dict_ema": other},
    "dino_training": lambda state, other: (
        TRAINING_STATE
        | {"teacher": add_prefix("backbone.", state), "student": add_prefix("module.backbone.", other)}
    ),
    "compiled": lambda state, other: add_prefix("_orig_mod.", state),
}


@pytest.mark.parametrize("image_size", [160, 32])
@pytest.mark.parametrize("checkpoint_format", CHECKPOINT_FORMATS)
def test_checkpoint_formats_load_as_in_timm(checkpoint_format, image_size, tmp_path):
    state, other = (timm.create_model("test_vit").state_dict() for _ in range(2))
    torch.save(CHECKPOINT_FORMATS[checkpoint_format](state, other), tmp_path / "checkpoint.pth")
    safetensors.torch.save_file(state, tmp_path / "plain.safetensors")
    overlay = {"file": str(tmp_path / "plain.safetensors")}
    reference = timm.create_model("test_vit", True, pretrained_cfg_overlay=overlay, img_size=image_size)
    backbone = create_backbone("test_vit", tmp_path / "checkpoint.pth", image_size=image_size)
    assert_same_tensors(backbone.body.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    "overrides", [{"depth": 2}, {"depth": 9}, {"patch_size": 8}, {"embed_dim": 32}, {"qkv_bias": False}]
)
def test_converted_checkpoint_of_another_architecture_is_refused(overrides, tmp_path):
    torch.save(timm.create_model("test_vit", **overrides).state_dict(), tmp_path / "checkpoint.pth")
    with pytest.raises(UserError, match="do not fit test_vit"):
        create_backbone("test_vit", tmp_path / "checkpoint.pth")


def test_normalization_requires_a_tag_if_tags_disagree(tmp_path):
    torch.save(create_backbone("test_efficientnet_gn").body.state_dict(), tmp_path / "single_tag.pth")
    expected = timm.get_pretrained_cfg("test_efficientnet_gn").mean
    assert expected == get_mean(create_backbone("test_efficientnet_gn", tmp_path / "single_tag.pth"))

    path = tmp_path / "checkpoint.pth"
    torch.save(create_backbone("tf_efficientnet_b0").body.state_dict(), path)
    with pytest.raises(UserError, match=r"backbone=tf_efficientnet_b0.ap_in1k \(mean 0.5, 0.5, 0.5\)"):
        create_backbone("tf_efficientnet_b0", path)
    assert get_mean(create_backbone("tf_efficientnet_b0.ap_in1k", path)) == [0.5] * 3
    assert get_mean(create_backbone("tf_efficientnet_b0.in1k", path)) == IMAGENET_MEAN
    assert get_mean(create_backbone("tf_efficientnet_b0", path, normalisation="data")) == DATA_MEAN


@pytest.mark.parametrize("name", ["small_cnn", "test_resnet"])
@pytest.mark.parametrize("is_encoder_file", [False, True])
def test_own_model_as_weights_keeps_its_normalization(name, is_encoder_file, tmp_path):
    original, path = create_backbone(name, mean=[0.7, 0.8, 0.9]), tmp_path / "model.safetensors"
    model = original if is_encoder_file else Classifier(original, 2)
    path.write_bytes(serialization.serialize_state_dict(model.state_dict()))
    assert_same_tensors(create_backbone(name, path).state_dict(), original.state_dict())
    assert get_mean(create_backbone(name, path, normalisation="data")) == DATA_MEAN


def test_timm_training_checkpoint_keeps_its_normalization(tmp_path):
    args = argparse.Namespace(mean=[0.25], std=[0.75])
    torch.save(
        {"state_dict": timm.create_model("test_resnet").state_dict(), "args": args}, tmp_path / "last.pth"
    )
    backbone = create_backbone("test_resnet", tmp_path / "last.pth")
    assert get_mean(backbone) == [0.25] * 3 and backbone.std.flatten().tolist() == [0.75] * 3


def write_frozen_run(directory, settings, is_version_1):
    directory.mkdir()
    width = create_backbone(settings.backbone).width
    head = Classifier(FeatureBackbone([0.0] * width, [1.0], 0), 10)
    (directory / serialization.MODEL_FILE).write_bytes(
        serialization.serialize_model(head, load_dataset(settings), None)
    )
    (directory / serialization.CONFIG_FILE).write_text(yaml.safe_dump({"settings": settings.model_dump()}))
    if is_version_1:
        metadata = {"classes": list("0123456789"), "stored_shape": [8, 8, 1], "temperature": None}
        contents = serialization.serialize_state_dict(head.state_dict(), {"semisweep": json.dumps(metadata)})
        (directory / serialization.MODEL_FILE).write_bytes(contents)


@pytest.mark.parametrize("is_version_1", [False, True])
def test_stored_frozen_run_rebuilds_the_normalization_it_was_trained_with(is_version_1, tmp_path):
    path = tmp_path / "own.safetensors"
    path.write_bytes(
        serialization.serialize_state_dict(Classifier(create_backbone("test_resnet"), 2).state_dict())
    )
    settings = RunSettings(backbone="test_resnet", weights=str(path), frozen=True)
    write_frozen_run(tmp_path / "run", settings, is_version_1)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    encoder = serialization.serialize_encoder(settings, tmp_path / "run")[serialization.ENCODER_FILE]
    (tmp_path / "copy" / serialization.ENCODER_FILE).write_bytes(encoder)
    expected = list(timm.get_pretrained_cfg("test_resnet").mean) if is_version_1 else DATA_MEAN
    for name in ("run", "copy"):
        assert get_mean(serialization.load_model(tmp_path / name).network[0]) == expected


def test_stored_frozen_run_keeps_its_version_1_cache_entry(server_url, tmp_path):
    url, training_weights = f"{server_url}/b/checkpoint.pth", SmallCNN(1).state_dict()
    write_version_1_entry(url, training_weights)
    write_frozen_run(tmp_path / "run", RunSettings(backbone="small_cnn", weights=url, frozen=True), True)
    assert_same_tensors(
        serialization.load_model(tmp_path / "run").network[0].body.state_dict(), training_weights
    )


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "levit_128s", "crossvit_tiny_240"])
def test_fixed_size_timm_models_take_image_size(name):
    backbone = create_backbone(name, image_size=128)
    assert backbone(torch.zeros(2, 3, 128, 128)).shape == (2, backbone.width)
