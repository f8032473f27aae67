"""The format and randomness of views, and the absence of host-device transfers."""

from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import chisquare
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.transforms.v2 import functional as tv

from platform.augment.augmenters import ImageAugmenter
from platform.augment.randaugment import POLICIES, RandAugment
from search_spaces.settings import ViewSettings
from tests.support.runs import create_trainer

CPU = torch.device("cpu")
RANDOM_KINDS = ["weak", "strong_uncut", "strong", "contrastive"]
KINDS = ["plain", "weak_center", *RANDOM_KINDS]
CROPS = ["shift", "resized", "original", "none"]


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def create_noise_images(count, image_size=16, channels=3):
    return torch.randint(
        256, (count, image_size, image_size, channels), dtype=torch.uint8, generator=create_generator()
    )


def create_view(kind, images, seed=0, **changes):
    return ImageAugmenter(ViewSettings(**{"image_size": 16} | changes), CPU).create_view(
        kind, images, create_generator(seed)
    )


def compute_fraction(flags):
    return flags.float().mean().item()


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    count=st.integers(1, 35),
    input_size=st.integers(4, 24),
    channels=st.sampled_from([1, 3]),
    level=st.sampled_from([None, 0, 255]),
    changes=st.fixed_dictionaries(
        {
            "image_size": st.integers(8, 20),
            "crop": st.sampled_from(CROPS),
            "flip": st.booleans(),
            "randaugment": st.sampled_from(list(POLICIES)),
            "operations": st.integers(0, 3),
            "cutout": st.floats(0, 1),
        }
    ),
)
def test_view_has_expected_format(kind, count, input_size, channels, level, changes):
    images = create_noise_images(count, input_size, channels)
    if level is not None:
        images.fill_(level)
    original = images.clone()
    result = create_view(kind, images, **changes)
    assert result.shape == (count, channels, changes["image_size"], changes["image_size"])
    assert result.dtype == torch.float32
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert 0 <= result.min() <= result.max() <= 1
    assert not result.is_inference()
    assert torch.equal(images, original)


def test_unknown_view_kind_is_rejected_with_choices():
    with pytest.raises(ValueError, match=r"'medium'.*weak"):
        create_view("medium", create_noise_images(1))


@pytest.mark.parametrize(("kind", "policy"), list(product(RANDOM_KINDS, POLICIES)))
def test_view_depends_only_on_generator(kind, policy):
    images, global_state = create_noise_images(20), torch.get_rng_state()
    first = create_view(kind, images, randaugment=policy)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(create_view(kind, images, randaugment=policy), first)
    assert not torch.equal(create_view(kind, images, seed=1, randaugment=policy), first)
    assert torch.equal(torch.get_rng_state(), global_state)


class OnlyMetaTensors(TorchDispatchMode):
    """Rejects host tensors. Meta tensors have no values, so reading one back also fails."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        leaves = tree_leaves((args, kwargs, result))
        assert all(leaf.is_meta for leaf in leaves if isinstance(leaf, torch.Tensor)), function
        return result


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("crop", "policy", "channels"),
    [("shift", "fixmatch", 3), ("resized", "timm", 3), ("none", "fixmatch", 1)],
)
def test_view_needs_no_host_transfer(kind, crop, policy, channels, monkeypatch):
    images = create_noise_images(5, 20, channels).to("meta")
    augmenter = ImageAugmenter(
        ViewSettings(image_size=16, crop=crop, randaugment=policy, operations=1), images.device
    )
    for upload in ("tensor", "as_tensor"):  # these copy from the host without passing the dispatcher
        monkeypatch.delattr(torch, upload)
    with OnlyMetaTensors():
        assert augmenter.create_view(kind, images, create_generator()).shape == (5, channels, 16, 16)


@pytest.mark.parametrize(("policy", "count"), list(product(POLICIES, [3, 48])))
def test_operation_assignment_is_uniform_and_independent_between_rounds(policy, count):
    groups, _ = RandAugment(POLICIES[policy], 12_000, CPU).sample_params(count, create_generator())
    operations = groups.shape[1]
    probabilities = torch.ones(operations, dtype=torch.float64)
    if POLICIES[policy].skips_half:
        probabilities = torch.cat([probabilities, probabilities.sum(0, keepdim=True)])
    pair_probabilities = probabilities.outer(probabilities).flatten() / probabilities.sum() ** 2
    for image in (0, count - 1):
        is_assigned = (groups == image).sum(2)  # (rounds, operations)
        assert is_assigned.sum(1).max() == 1
        assigned = torch.where(is_assigned.any(1), is_assigned.argmax(1), operations)
        pairs = torch.bincount(
            assigned[::2] * len(probabilities) + assigned[1::2], minlength=len(pair_probabilities)
        )
        assert chisquare(pairs, pair_probabilities * pairs.sum()).pvalue > 0.001


@pytest.mark.parametrize("kind", ["strong_uncut", "contrastive"])
def test_views_of_identical_images_differ(kind):
    result = create_view(kind, create_noise_images(1).expand(48, -1, -1, -1), crop="none", flip=False)
    assert len(result.unique(dim=0)) > 32


@pytest.mark.parametrize(
    ("crop", "image_size", "size", "border"),
    [("shift", 16, 16, 0), ("shift", 8, 28, 0), ("none", 40, 16, 0), ("resized", 32, 28, 2)],
)
def test_plain_view_matches_pillow(crop, image_size, size, border):
    images = create_noise_images(1, image_size)
    cropped = Image.fromarray(images[0].numpy()).crop(
        (border, border, image_size - border, image_size - border)
    )
    expected = tv.pil_to_tensor(cropped.resize((size, size), Image.Resampling.BILINEAR))
    assert (255 * create_view("plain", images, crop=crop, image_size=size) - expected).abs().max() <= 1.01


def test_weak_view_shifts_by_up_to_an_eighth():
    images = torch.zeros(500, 16, 16, 1, dtype=torch.uint8)
    images[:, 8, 8] = 255
    positions = create_view("weak", images, flip=False).nonzero()[:, 2:].tolist()
    assert set(map(tuple, positions)) == set(product(range(6, 11), repeat=2))


@pytest.mark.parametrize(("crop", "flip"), list(product(CROPS, [False, True])))
def test_flip_mirrors_half_of_images(crop, flip):
    brighter_to_the_right = (16 * torch.arange(16)).byte()[:, None].expand(1000, 16, 16, 1)
    row = create_view("weak", brighter_to_the_right, crop=crop, flip=flip)[:, 0, 0]
    assert compute_fraction(row[:, 0] > row[:, -1]) == (pytest.approx(0.5, abs=0.05) if flip else 0)


def test_cutout_size_is_uniform_up_to_max_fraction():
    black = torch.zeros(4000, 16, 16, 1, dtype=torch.uint8)
    covered = create_view("strong", black, operations=0, cutout=0.25)[:, 0] > 0
    # A square is seldom cut off both at the bottom and at the right.
    sizes = torch.maximum(covered.any(1).sum(1), covered.any(2).sum(1))
    assert (sizes.bincount() / len(sizes)).tolist() == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=0.03)


@pytest.mark.parametrize(("size", "cutout"), [(32, 0.5), (96, 0.167)])
def test_hypermatch_cutout_is_16_gray_pixels(size, cutout):
    black = torch.zeros(100, size, size, 3, dtype=torch.uint8)
    result = create_view(
        "strong", black, randaugment="hypermatch", operations=0, cutout=cutout, image_size=size
    )
    covered = result[:, 0] > 0
    assert (255 * result).round().unique().tolist() == [0, 127]
    assert covered.any(1).sum(1).median() == 16 == covered.any(2).sum(1).max()


def test_hypermatch_applies_half_of_the_operations_at_integer_magnitudes():
    policy = POLICIES["hypermatch"]
    groups, _ = RandAugment(policy, 2, CPU).sample_params(2800, create_generator())
    assert groups[0].unique().numel() == groups[1].unique().numel() == 1400
    assert (10 * policy.sample_levels(torch.empty(500), create_generator())).round(
        decimals=4
    ).unique().tolist() == [*range(1, 10)]


@pytest.mark.parametrize("crop", CROPS)
def test_center_weak_view_is_the_evaluation_view_or_its_mirror_image(crop):
    images = create_noise_images(200)
    actual, plain = create_view("weak_center", images, crop=crop), create_view("plain", images, crop=crop)
    errors = torch.stack([(actual - expected).abs().amax((1, 2, 3)) for expected in (plain, plain.flip(3))])
    assert errors.amin(0).max() < 1e-5 and compute_fraction(errors[0] < 1e-5) == pytest.approx(0.5, abs=0.1)


def test_unlabeled_weak_crop_changes_only_unlabeled_weak_view():
    trainers = [create_trainer("fixmatch", {"unlabelled_weak_crop": crop}) for crop in ("random", "center")]
    random, center = (trainer.loader.load_batch(0, trainer.method.views).views for trainer in trainers)
    assert [name for name in random if not torch.equal(random[name], center[name])] == ["weak"]


def test_cutout_of_zero_is_identity():
    images = create_noise_images(50)
    assert torch.equal(create_view("strong", images, cutout=0), create_view("strong_uncut", images))


def test_contrastive_view_has_expected_jitter_and_grayscale_rates():
    images = create_noise_images(2000, 8)
    result = create_view("contrastive", images, crop="none", flip=False, image_size=8)
    is_gray = (result == result[:, :1]).flatten(1).all(1)
    unchanged = (result == create_view("plain", images, image_size=8)).flatten(1).all(1)
    assert compute_fraction(is_gray) == pytest.approx(0.2, abs=0.03)
    assert compute_fraction(unchanged[~is_gray]) == pytest.approx(0.2, abs=0.03)
