import numpy as np
import pytest
import torch

from platform.augment.augmenters import PatchAugmenter
from platform.data.sources.builtin import multiview
from platform.models.patch_network import PatchNetwork, _SmoothReLU
from search_spaces.library import load_recipe
from search_spaces.settings import ViewSettings
from tests.support.runs import create_trainer, train_to_end

LABELS, IS_SINGLE = np.arange(2000) % 10, np.arange(2000) >= 1000
IMAGES = multiview.generate_images(LABELS, IS_SINGLE, np.random.RandomState(0))


def count_strong_features(images):
    """Return per image the number of strong features of its own class, and of any class."""
    strength = np.einsum("npd,ild->npil", images[:, :, 0], multiview.create_features()).max(1)
    return (strength[np.arange(len(images)), LABELS] > 0.9).sum(1), (strength > 0.4).sum((1, 2))


def test_generate_images_has_two_features_or_one():
    own_class_counts, total_counts = count_strong_features(IMAGES)
    assert (own_class_counts == np.where(IS_SINGLE, 1, 2)).all() and (total_counts == own_class_counts).all()


def test_strong_view_removes_one_feature_at_cutout_rate():
    augmenter = PatchAugmenter(ViewSettings(cutout=0.3))
    view = augmenter.create_view("strong", torch.from_numpy(IMAGES), torch.Generator().manual_seed(0))
    own_class_counts, _ = count_strong_features(view.permute(0, 2, 3, 1).numpy())
    assert own_class_counts.min() == 1
    assert (own_class_counts[~IS_SINGLE] == 1).mean() == pytest.approx(0.3, abs=0.05)


def test_smooth_relu_values_and_gradient():
    inputs = torch.tensor([-1, 0.5, 2], dtype=torch.float64, requires_grad=True)
    assert _SmoothReLU.apply(inputs).tolist() == pytest.approx([0, 0.5**3 / 3, 2 - 2 / 3])
    assert torch.autograd.gradcheck(_SmoothReLU.apply, inputs)


def test_planted_initialization_favors_one_feature_per_class():
    torch.manual_seed(0)
    start = PatchNetwork(planted=True).measurements()
    assert start["features.stronger"].min() >= 0.1 and start["features.weaker"].max() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "min_accuracy", "max_accuracy"), [("labels_only", 45, 70), ("fixmatch", 90, 100)]
)
def test_second_feature_is_learned_only_by_self_training(method, min_accuracy, max_accuracy):
    values = load_recipe("multiview") | {
        "steps": 1200,
        "learning_rate": 12,
        "threshold": 0.95,
        "evaluations": 1,
    }
    run = train_to_end(create_trainer(method, values | {"labelled_batch": 32, "unlabelled_batch": 48}))
    logged = {name: value for _, name, _, value in run.logger.points}
    assert min_accuracy <= logged["validation.single_view.accuracy"] <= max_accuracy
    assert logged["validation.multi_view.accuracy"] > 99
