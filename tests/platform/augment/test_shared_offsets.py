"""Augmented views of frozen features that have only a plain one."""

import numpy as np
import pytest
import torch

from platform.augment.augmenters import create_augmenter
from platform.augment.shared_offsets import fill_missing_views
from platform.data.dataset import Dataset
from search_spaces.settings import RunSettings

FEATURES = torch.tensor([[10.0, 10], [20, 21], [30, 30], [40, 40], [50, 47], [60, 60]])[:, :, None]


def test_fill_missing_views_adds_offset_of_previous_augmented_row():
    filled = fill_missing_views(FEATURES)[:, :, 0]
    assert filled.T.tolist() == [[10, 20, 30, 40, 50, 60], [7, 21, 31, 41, 47, 57]]


def test_fill_missing_views_keeps_batch_without_augmented_row():
    assert torch.equal(fill_missing_views(FEATURES[[0, 2, 3]]), FEATURES[[0, 2, 3]])


@pytest.mark.parametrize(("fraction", "expected_strong"), [(1, 30), (0.33, 31)])
def test_create_augmenter_shares_offsets_only_below_full_fraction(fraction, expected_strong):
    rows = np.arange(len(FEATURES))
    dataset = Dataset(["a"], FEATURES.numpy(), 0 * rows, rows, rows[:0], [0.0], [1.0], "")
    augmenter = create_augmenter(dataset, RunSettings(augmented_fraction=fraction), torch.device("cpu"))
    views = [augmenter.create_view(kind, FEATURES, torch.Generator()) for kind in ("plain", "weak", "strong")]
    assert [view[2].item() for view in views] == [30, 30, expected_strong]
