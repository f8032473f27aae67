"""`crop=original`: DST's random resized crop, drawn on each image's own shape."""

import numpy as np
import pytest
import torch
from PIL import Image

from methods.core.task import View
from platform.augment.augmenters import ImageAugmenter
from platform.data.dataset import load_dataset
from platform.data.splits import create_split
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from platform.training.batch_loader import BatchLoader
from search_spaces.library import find_study, read_study
from search_spaces.settings import RunSettings, ViewSettings

CPU = torch.device("cpu")


def write_ramps(root, width, height):
    """Write images whose red and green levels are the x and y coordinates, so that a view shows its box."""
    y, x = np.indices((height, width))
    for index, split in enumerate(["train"] * 4 + ["test"] * 2):
        path = root / split / "ab"[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.stack([x, y, np.full_like(x, 50 * index)], -1).astype(np.uint8)).save(path)
    return str(root)


@pytest.mark.parametrize(("width", "height"), [(240, 120), (150, 225)])
def test_crop_boxes_have_torchvision_aspect_ratios_in_original_image(tmp_path, width, height):
    data, ratios = write_ramps(tmp_path, width, height), {}
    for crop in ("original", "resized"):
        settings = RunSettings(
            data=data, crop=crop, image_size=28, labels_per_class=1, validation_per_class=1
        )
        dataset = load_dataset(settings)
        assert dataset.images.shape[1] == (64 if crop == "original" else 32)
        loader = BatchLoader(dataset, create_split(dataset, settings, 0), settings, 0, CPU)
        views = loader.apply_to_images(lambda view: view, np.zeros(100, dtype=int), "weak")
        batch = loader.load_batch(0, {"weak": View("labelled", "weak")})
        extents = torch.cat([views, batch.views["weak"]])[:, :2].flatten(2).std(2)
        ratios[crop] = extents[:, 0] / extents[:, 1]
    assert 0.73 < ratios["original"].min() < 0.85 and 1.2 < ratios["original"].max() < 1.36
    assert ratios["resized"].median() == pytest.approx(width / height, rel=0.1)


def test_evaluation_view_is_center_crop():
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    view = ImageAugmenter(ViewSettings(crop="original", image_size=28), CPU).create_view(
        "plain", images, torch.Generator()
    )
    assert torch.allclose(view, images[:, 2:30, 2:30].permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize(
    ("study", "data", "expected"),
    [
        ("benchmark_pretrained", None, {"aircraft": "original", "cub": "original", "cifar10": "shift"}),
        ("ablation_dst", "cars", {"cars": "original"}),
        ("ablation_dst", None, {"cifar100": "shift"}),
    ],
)
def test_dst_paper_profiles_use_original_crop(study, data, expected):
    resolved = resolve_study(read_study(find_study(study)), "paper", Overrides.parse([], data), {})
    crops = {entry.default.settings.data: entry.default.settings.crop for entry in plan_experiments(resolved)}
    assert expected.items() <= crops.items()
