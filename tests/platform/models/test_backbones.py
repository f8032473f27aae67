import pytest
import torch

from platform.data.dataset import load_dataset
from platform.models.backbones import create_backbone
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings
from tests.support.runs import create_trainer, train_to_end


def create_test_backbone(name, weights="random", **values):
    settings = RunSettings(backbone=name, weights=str(weights), **values)
    return create_backbone(settings, load_dataset(settings))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "has_feature_map"),
    [
        ("wrn_37_2", True),
        ("resnet18", True),
        ("mobilenetv3_small_050", True),
        ("test_convnext", True),
        ("test_vit", False),
    ],
)
def test_backbone_trains(name, has_feature_map):
    trainer = create_trainer(
        "fixmatch+dst", {"backbone": name, "weights": "random", "image_size": 32, "steps": 2}
    )
    before = next(trainer.method.classifier.parameters()).clone()
    assert not torch.equal(before, next(train_to_end(trainer).method.classifier.parameters()))
    assert trainer.method.classifier.backbone.has_feature_map == has_feature_map


def test_moco_checkpoint_loads_query_encoder(tmp_path):
    query, key = (
        create_test_backbone("small_cnn").body.state_dict(),
        create_test_backbone("small_cnn").body.state_dict(),
    )
    state = {f"module.encoder_q.{name}": value for name, value in query.items()}
    state |= {f"module.encoder_k.{name}": value for name, value in key.items()}
    state["module.encoder_q.fc.0.weight"] = torch.zeros(3, 3)
    torch.save({"epoch": 800, "state_dict": state}, tmp_path / "moco.pth.tar")
    loaded = create_test_backbone("small_cnn", tmp_path / "moco.pth.tar")
    assert loaded.pretrained and all(
        torch.equal(v, query[name]) for name, v in loaded.body.state_dict().items()
    )


@pytest.mark.parametrize(
    "corrupt_state",
    [
        lambda state: {name: value for name, value in state.items() if name != "3.weight"},
        lambda state: state | {"3.weight": torch.zeros(1)},
        lambda state: state | {"3.deeper.weight": torch.zeros(1)},
        lambda state: {f"other.{name}": value for name, value in state.items()},
    ],
)
def test_mismatched_weights_are_rejected(corrupt_state, tmp_path):
    torch.save(corrupt_state(create_test_backbone("small_cnn").body.state_dict()), tmp_path / "weights.pt")
    with pytest.raises(UserError, match="do not fit small_cnn"):
        create_test_backbone("small_cnn", tmp_path / "weights.pt")


def test_checkpoint_code_is_never_executed(tmp_path):
    class ExecutablePickle:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    torch.save({"0.weight": ExecutablePickle()}, tmp_path / "weights.pt")
    with pytest.raises(UserError, match="could not be loaded"):
        create_test_backbone("small_cnn", tmp_path / "weights.pt")
    assert not (tmp_path / "executed").exists()
