"""Adapters on timm's smallest transformers, with weights from a file."""

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from methods.core import registry
from platform import api
from platform.models.adapters import merge_adapters
from platform.models.backbones import create_image_backbone
from platform.models.serialization import load_model
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from search_spaces.errors import UserError
from search_spaces.library import find_study, read_study
from search_spaces.settings import RunSettings
from tests.support.commands import invoke_cli, read_rows
from tests.support.runs import create_config, create_trainer, execute_config, have_same_weights, train_to_end
from tests.support.trained_models import read_reported_results, train_on_digits

ADAPTERS = ["lora", "adaptformer"]


@pytest.fixture(scope="module")
def transformer_settings(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "vit.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", num_classes=0, img_size=32).state_dict(), path)
    return {"backbone": "test_vit.r160_in1k", "weights": str(path), "image_size": 32}


@pytest.mark.parametrize(
    ("backbone", "adapter"),
    [("test_vit", "lora"), ("test_vit", "adaptformer"), ("eva02_tiny_patch14_224", "lora")],
)
def test_insert_adapters_keeps_outputs_until_trained_and_merges_exactly(backbone, adapter):
    def create_backbone(**changes):
        torch.manual_seed(0)
        settings = RunSettings(
            backbone=backbone, weights="random", image_size=28 if "eva" in backbone else 32
        )
        return create_image_backbone(settings.model_copy(update=changes), [0.5] * 3, [0.25] * 3).eval()

    original, adapted = create_backbone(), create_backbone(adapter=adapter, adapter_rank=3)
    images = torch.rand(2, 3, *original.body.patch_embed.img_size)
    torch.testing.assert_close(adapted.feature_map(images), original.feature_map(images))
    assert all(name.split(".")[-1] in ("up", "down", "weight", "bias") for name in adapted.body.state_dict())
    assert all(3 in parameter.shape or parameter.ndim == 1 for parameter in adapted.parameters())

    adapted.feature_map(images)[..., 0].sum().backward()
    torch.optim.Adam(adapted.parameters(), 0.01).step()
    trained_features = adapted.feature_map(images)
    assert not torch.allclose(trained_features, original.feature_map(images), atol=1e-4)
    merge_adapters(adapted.body)
    torch.testing.assert_close(adapted.feature_map(images), trained_features)
    assert sum(map(torch.numel, adapted.state_dict().values())) >= sum(
        map(torch.numel, original.parameters())
    )


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_insert_adapters_rejects_a_convolutional_backbone(adapter):
    with pytest.raises(UserError, match=f"adapter={adapter} requires a timm transformer.*backbone=small_cnn"):
        create_trainer("fixmatch", {"adapter": adapter})


@pytest.mark.parametrize("changes", [{"frozen": True}, {"neck": 8}])
def test_adapter_setting_rejects_incompatible_settings(changes):
    with pytest.raises(UserError, match="adapter=lora requires"):
        create_config("fixmatch", {"adapter": "lora"} | changes)


def test_adapted_head_starts_as_the_nearest_class_mean(transformer_settings):
    trainer = create_trainer("fixmatch", transformer_settings | {"adapter": "lora"})
    backbone, split = trainer.method.classifier.backbone.eval(), trainer.split
    labeled, test = (
        trainer.loader.apply_to_images(backbone.compute_raw_features, rows)
        for rows in (split.labeled, split.test)
    )
    labels = trainer.method.task.labels
    means = torch.stack([labeled[labels == label].mean(0) for label in range(10)])
    similarity = torch.cosine_similarity(test[:, None] - means.mean(0), means - means.mean(0), dim=2)
    torch.testing.assert_close(trainer.compute_logits(split.test), 20 * similarity, atol=1e-2, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [name for name in registry.list_minimal_specs() if "sa_cutout" not in name]
)
def test_every_method_trains_only_adapters_and_heads(method, transformer_settings):
    values = transformer_settings | {"adapter": "lora", "steps": 8, "validation_per_class": 1, "threshold": 0}
    body = train_to_end(
        create_trainer(
            method, values | {"unlabelled_per_class": 4, "labelled_batch": 2, "unlabelled_batch": 4}
        )
    ).method.classifier.backbone.body
    pretrained, buffers = load_file(transformer_settings["weights"]), dict(body.named_buffers())
    assert all(parameter.any() for parameter in body.parameters())
    for name, expected in pretrained.items():
        assert torch.equal(
            buffers[name.replace("qkv.weight", "qkv.parametrizations.weight.original")], expected
        )


def test_adapted_run_resumes_from_a_checkpoint_without_frozen_weights(transformer_settings):
    values = transformer_settings | {"adapter": "adaptformer", "validation_per_class": 1}
    interrupted, resumed = create_trainer("vpet", values), create_trainer("vpet", values)
    for _ in zip(range(5), interrupted.train(), strict=False):
        pass
    state = interrupted.state_dict()
    assert not [name for name in state["method"] if "patch_embed" in name or "fc1" in name]
    resumed.load_state_dict(state)
    assert have_same_weights(train_to_end(resumed), train_to_end(create_trainer("vpet", values)))


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_adapted_model_predicts_and_exports_as_reported(adapter, transformer_settings, tmp_path, capsys):
    run, test_directory = train_on_digits(tmp_path, **transformer_settings, adapter=adapter, steps=3)
    assert not [name for name in load_file(run / "model.safetensors") if "patch_embed" in name]
    invoke_cli(capsys, "predict", run, test_directory, "--out", tmp_path / "predictions.csv")
    predicted = {
        row["path"].rpartition("/")[2]: row["label"].removeprefix("'")
        for row in read_rows(tmp_path / "predictions.csv")
    }
    assert predicted == read_reported_results(run)[1]
    invoke_cli(capsys, "export", run, "--out", tmp_path / "exported.safetensors")
    exported = load_file(tmp_path / "exported.safetensors")
    assert exported.keys() >= dict(load_model(run).network.named_buffers()).keys()
    assert "backbone.body.patch_embed.proj.weight" in exported


def test_adapter_rank_search_requires_a_first_value(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text(
        "settings: {adapter: lora}\nsearch: {adapter_rank: [4, 8]}\narms: {a: {method: fixmatch}}\n"
    )
    with pytest.raises(UserError, match="Set adapter_rank under settings"):
        api.sweep(path, dry_run=True)


@pytest.mark.slow
def test_benchmark_foundation_trains_every_arm_with_an_adapter(transformer_settings):
    settings = transformer_settings | {"steps": 5, "unlabelled_per_class": 8}
    overrides = Overrides.from_settings(settings, "digits", [])
    study = resolve_study(read_study(find_study("benchmark_foundation")), "quick", overrides, {})
    for experiment in plan_experiments(study):
        result = execute_config(experiment.default)
        assert (experiment.default.settings.adapter, result.status) == ("lora", "ok"), result.traceback


def test_vpet_with_a_second_backbone_has_a_dry_run_estimate(transformer_settings, tmp_path, capsys):
    path = tmp_path / "study.yaml"
    path.write_text("arms: {a: {method: vpet, settings: {second_backbone: test_vit2}}}")
    api.sweep(
        path, data="digits", settings=transformer_settings | {"adapter": "lora"}, trials=0, dry_run=True
    )
    assert "of the time above" in capsys.readouterr().out


def test_train_rejects_an_adapter_on_random_weights():
    settings = {"adapter": "lora", "backbone": "test_vit", "weights": "random", "image_size": 32}
    with pytest.raises(UserError, match="requires pre-trained weights"):
        api.train(data="digits", settings=settings)
