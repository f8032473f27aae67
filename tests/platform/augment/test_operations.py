"""Each batched operation against Pillow's, timm's or torchvision's, on the same parameters."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from timm.data import auto_augment
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

from platform.augment import color_jitter, crops
from platform.augment.cutout import Cutout
from platform.augment.geometric import GEOMETRIC_OPERATIONS
from platform.augment.randaugment import POLICIES, RandAugment

CPU = torch.device("cpu")
IMAGE_SIZE = 32
IMAGE_COUNT = 420  # divisible by the number of operations of every policy, so no batch is padded
gray_and_rgb = pytest.mark.parametrize("channels", [1, 3])

# timm's functions are thin calls to Pillow. Our name -> timm's name, and the tolerance in levels of 255:
# Pillow truncates where we round, and also rounds the gray or smoothed image that it blends with.
REFERENCES = {
    "invert": ("Invert", 0),
    "autocontrast": ("AutoContrast", 1),
    "equalize": ("Equalize", 0),
    "posterize": ("Posterize", 0),
    "solarize": ("Solarize", 0),
    "solarize_add": ("SolarizeAdd", 0),
    "adjust_brightness": ("Brightness", 1),
    "adjust_saturation": ("Color", 1),
    "adjust_contrast": ("Contrast", 1),
    "adjust_sharpness": ("Sharpness", 1),
    "rotate": ("Rotate", 1),
    "shear_x": ("ShearX", 1),
    "shear_y": ("ShearY", 1),
    "translate_x": ("TranslateXRel", 1),
    "translate_y": ("TranslateYRel", 1),
}
INTEGER_OPERATIONS = {"posterize", "solarize", "solarize_add"}
PARAMETERLESS_OPERATIONS = {"invert", "autocontrast", "equalize"}


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def create_noise_images(count, channels, image_size=IMAGE_SIZE):
    """Return noise, which exposes misplaced pixels, with a different value range in each channel."""
    generator = create_generator()
    minimum, value_range = 127 * torch.rand(2, count, channels, 1, 1, generator=generator)
    return (
        minimum + (value_range + 1) * torch.rand(count, channels, image_size, image_size, generator=generator)
    ).round()


def to_pillow(image):
    return tv.to_pil_image(image.byte())


def from_pillow(image):
    return tv.pil_to_tensor(image).float()


def get_operation_names(policy):
    return [operation.__name__ for operation in policy.photometric_ranges] + list(GEOMETRIC_OPERATIONS)


def apply_reference(name, image, magnitude, policy):
    if name == "identity":
        return image
    arguments = (
        []
        if name in PARAMETERLESS_OPERATIONS
        else [int(magnitude) if name in INTEGER_OPERATIONS else magnitude]
    )
    style = {
        "resample": Image.Resampling[policy.interpolation.upper()],
        "fillcolor": (policy.fill,) * len(image),
    }
    return from_pillow(auto_augment.NAME_TO_OP[REFERENCES[name][0]](to_pillow(image), *arguments, **style))


def get_interior_mask(name, magnitude, policy):
    """Return the output pixels that touch neither fill nor border, where our edge is softer than Pillow's."""
    inside = apply_reference(name, torch.full((1, IMAGE_SIZE, IMAGE_SIZE), 255), magnitude, policy) > 250
    return tv.pad(inside.float(), [1]).unfold(1, 3, 1).unfold(2, 3, 1).amin((3, 4))


@gray_and_rgb
@pytest.mark.parametrize(
    ("policy_name", "name"),
    [(key, name) for key, policy in POLICIES.items() for name in get_operation_names(policy)],
)
def test_randaugment_operation_matches_pillow(policy_name, name, channels):
    policy = POLICIES[policy_name]
    randaugment = RandAugment(policy, 1, CPU)
    images = create_noise_images(IMAGE_COUNT, channels)
    groups, magnitudes = randaugment.sample_params(len(images), create_generator())
    result = randaugment.apply_params(images, groups, magnitudes)

    group = get_operation_names(policy).index(name)
    for index, magnitude in zip(groups[0, group], magnitudes[0, group].tolist(), strict=True):
        error = (result[index] - apply_reference(name, images[index], magnitude, policy)).abs()
        if name not in GEOMETRIC_OPERATIONS:
            assert error.max() <= (0 if name == "identity" else REFERENCES[name][1])
        elif policy.interpolation == "nearest":
            # Pillow's fixed-point coordinates can round a near tie the other way, along one whole line.
            assert (error > 0).float().mean() <= 1 / IMAGE_SIZE
        else:
            assert (error * get_interior_mask(name, magnitude, policy)).max() <= REFERENCES[name][1]


@pytest.mark.parametrize("policy_name", POLICIES)
def test_randaugment_fills_uncovered_pixels(policy_name):
    randaugment = RandAugment(POLICIES[policy_name], 1, CPU)
    groups, magnitudes = randaugment.sample_params(IMAGE_COUNT, create_generator())
    magnitudes[0, -1] = 0.25
    moved_up = randaugment.apply_params(create_noise_images(IMAGE_COUNT, 3), groups, magnitudes)[
        groups[0, -1]
    ]
    assert (
        moved_up[:, :, -IMAGE_SIZE // 4 :] == {"fixmatch": 0, "hypermatch": 0, "timm": 128}[policy_name]
    ).all()


@pytest.mark.parametrize("name", ["autocontrast", "equalize"])
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    levels=st.lists(st.integers(0, 255), min_size=1, max_size=4), input_size=st.sampled_from([8, 16, 17, 32])
)
def test_histogram_operations_match_pillow_on_small_and_flat_images(name, levels, input_size):
    policy = POLICIES["fixmatch"]
    randaugment = RandAugment(policy, 1, CPU)
    images = torch.tensor(levels)[
        torch.randint(len(levels), (14, 1, input_size, input_size), generator=create_generator())
    ].float()
    groups, magnitudes = randaugment.sample_params(len(images), create_generator())
    index = groups[0, get_operation_names(policy).index(name), 0]
    error = randaugment.apply_params(images, groups, magnitudes)[index] - apply_reference(
        name, images[index], 0, policy
    )
    assert error.abs().max() <= REFERENCES[name][1]


@pytest.mark.parametrize(("policy_name", "count"), list(product(POLICIES, [1, 33])))
def test_randaugment_rounds_compose_and_skip_unassigned_images(policy_name, count):
    randaugment = RandAugment(POLICIES[policy_name], 3, CPU)
    images = create_noise_images(count, 3)
    groups, magnitudes = randaugment.sample_params(count, create_generator())
    stepwise = images
    for round_groups, round_magnitudes in zip(groups.split(1), magnitudes.split(1), strict=True):
        before, stepwise = stepwise, randaugment.apply_params(stepwise, round_groups, round_magnitudes)
        is_skipped = ~torch.isin(torch.arange(count), round_groups)
        assert torch.equal(stepwise[is_skipped], before[is_skipped])
    assert torch.equal(randaugment.apply_params(images, groups, magnitudes), stepwise)


def test_fixmatch_magnitudes_are_uniform_over_the_published_ranges():
    ranges = {"posterize": (4, 8), "solarize": (0, 256), "rotate": (-30, 30)}
    ranges |= dict.fromkeys(
        ["adjust_brightness", "adjust_saturation", "adjust_contrast", "adjust_sharpness"], (0.05, 0.95)
    )
    ranges |= dict.fromkeys(["shear_x", "shear_y", "translate_x", "translate_y"], (-0.3, 0.3))
    names = get_operation_names(POLICIES["fixmatch"])
    assert set(names) == {*ranges, "identity", "autocontrast", "equalize"}
    _, magnitudes = RandAugment(POLICIES["fixmatch"], 1, CPU).sample_params(100_000, create_generator())
    quantiles = torch.linspace(0, 1, 11)
    for name, (low, high) in ranges.items():
        levels = (magnitudes[0, names.index(name)] - low) / (high - low)
        assert (levels.quantile(quantiles) - quantiles).abs().max() < 0.03, name


def test_timm_magnitudes_follow_timm():
    names = get_operation_names(POLICIES["timm"])
    reference_values = {op.name: op for op in auto_augment.rand_augment_transform("rand-m10-mstd2").ops}
    assert {REFERENCES[name][0] for name in names} == set(reference_values)
    _, magnitudes = RandAugment(POLICIES["timm"], 1, CPU).sample_params(200_000, create_generator())
    for name in set(names) - PARAMETERLESS_OPERATIONS:
        op, actual = reference_values[REFERENCES[name][0]], magnitudes[0, names.index(name)]
        assert (actual < 0).float().mean() == pytest.approx(
            0.5 if name in GEOMETRIC_OPERATIONS else 0, abs=0.03
        )
        actual = actual.floor() if name in INTEGER_OPERATIONS else actual.abs()
        for quantile, deviations in [(0.1587, -1), (0.75, 0)]:  # half of the levels are clipped to the top
            (expected,) = op.level_fn(op.magnitude + deviations * op.magnitude_std, op.hparams)
            assert actual.quantile(quantile) == pytest.approx(abs(expected), rel=0.02), name


@gray_and_rgb
def test_color_jitter_matches_torchvision_in_all_orders(channels):
    adjust = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]
    color_jitter_transform = color_jitter.ColorJitter(CPU)
    images = create_noise_images(30, channels)
    groups, magnitudes = color_jitter_transform.sample_params(len(images), create_generator())
    expected, orders = images / 255, {}
    for step, operation, position in np.ndindex(groups.shape):
        index = groups[step, operation, position].item()
        expected[index] = adjust[operation](expected[index], magnitudes[step, operation, position].item())
        orders[index] = (*orders.get(index, ()), operation)
    assert sorted(orders.values()) == sorted(
        color_jitter.ORDERS
    )  # and the other fifth of the batch is skipped
    assert (
        color_jitter_transform.apply_params(images, groups, magnitudes) - 255 * expected
    ).abs().max() < 0.05


@gray_and_rgb
def test_shift_matches_reflect_padding_then_crop_then_flip(channels):
    max_shift = IMAGE_SIZE // 8
    cases = list(product(range(-max_shift, max_shift + 1), range(-max_shift, max_shift + 1), [0, 1]))
    images, table = create_noise_images(len(cases), channels).byte(), torch.tensor(cases).T
    result = crops.shift_images(images, table[:2], table[2].bool())
    for image, shifted, (x, y, is_flipped) in zip(images, result, cases, strict=True):
        expected = tv.crop(
            tv.pad(image, [max_shift], padding_mode="reflect"),
            max_shift + y,
            max_shift + x,
            IMAGE_SIZE,
            IMAGE_SIZE,
        )
        assert torch.equal(shifted, tv.horizontal_flip(expected) if is_flipped else expected)


@gray_and_rgb
@pytest.mark.parametrize(
    ("crop", "size"),
    [(crops.crop_and_resize, 40), (crops.crop_with_antialiasing, 40), (crops.crop_with_antialiasing, 9)],
)
def test_resized_crops_match_pillow(channels, crop, size):
    images = create_noise_images(20, channels).byte()
    centers, half_sizes = crops.sample_crop_boxes(len(images), create_generator(), CPU)
    is_flipped = torch.arange(len(images)) % 2 == 1
    result = crop(images, centers, half_sizes, is_flipped, size)
    boxes = (torch.cat([centers - half_sizes, centers + half_sizes]).T + 1) * IMAGE_SIZE / 2
    for image, cropped, box, flip in zip(images, result, boxes.tolist(), is_flipped, strict=True):
        expected = from_pillow(to_pillow(image).resize((size, size), Image.Resampling.BILINEAR, tuple(box)))
        assert (cropped - (expected.flip(2) if flip else expected)).abs().max() <= 1.01  # Pillow rounds twice


@pytest.mark.parametrize("aspect_ratio", [None, 1.5, 0.4, 8])  # at 8 no attempt fits
def test_crop_boxes_match_torchvision_distribution(aspect_ratio):
    height, width, count = 1000, round(1000 * (aspect_ratio or 1)), 2000
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        image = torch.empty(1, height, width)
        reference_boxes = [
            RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(count)
        ]
    top, left, height, width = (torch.tensor(reference_boxes) / torch.tensor([height, width] * 2)).T
    aspect_ratios = torch.full((10 * count,), float(aspect_ratio)) if aspect_ratio else None
    centers, half_sizes = crops.sample_crop_boxes(10 * count, create_generator(), CPU, aspect_ratios)
    assert (centers.abs() + half_sizes).max() <= 1 + 1e-6
    actual = torch.cat([(centers - half_sizes + 1) / 2, half_sizes])
    quantiles = torch.linspace(0.05, 0.95, 7)
    reference_values = torch.stack([left, top, width, height])
    assert (
        actual.quantile(quantiles, dim=1) - reference_values.quantile(quantiles, dim=1)
    ).abs().max() < 0.025


@gray_and_rgb
def test_cutout_matches_pillow_rectangle(channels):
    images = create_noise_images(200, channels)
    draws = IMAGE_SIZE * torch.rand(3, len(images), generator=create_generator())
    draws[2] /= 2
    result = Cutout(0.5, CPU).apply_params(images, draws[:2], draws[2])
    for image, cut, (x, y, size) in zip(images, result, draws.T.tolist(), strict=True):
        left, top = int(max(0, x - size / 2)), int(max(0, y - size / 2))
        expected = to_pillow(image).convert("RGB")
        ImageDraw.Draw(expected).rectangle((left, top, left + size, top + size), (125, 123, 114))
        assert torch.equal(cut, from_pillow(expected.convert("L") if channels == 1 else expected))
