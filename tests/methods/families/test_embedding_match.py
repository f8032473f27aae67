"""The banks of CoMatch and SimMatch."""

import pytest
import torch
from torch.nn import functional as F

from tests.support.methods import build_method, create_batch


def create_random_batch(labelled_index=(0, 1)):
    views = {name: torch.randn(4, 3) for name in ("weak", "strong", "contrastive")}
    rows = len(labelled_index)
    return create_batch([0] * rows, labelled_index=labelled_index, labelled=torch.randn(rows, 3), **views)


def create_method(name):
    torch.manual_seed(0)
    return build_method(name, 3, {"labelled_batch": 2, "unlabelled_batch": 4, "prediction_share": 0.5})[0]


def test_comatch_smooths_from_its_seventh_step():
    method, is_smoothed = create_method("comatch"), []
    for step in range(8):
        target = method(create_random_batch()).targets.target
        unsmoothed = method.bank.probabilities[6 * step % 30 :][:4]
        is_smoothed.append(not torch.equal(target, unsmoothed))
    assert is_smoothed == [False] * 6 + [True] * 2


def test_simmatch_bank_averages_duplicates_and_ignores_pseudo_labeled_images():
    method, batch = create_method("simmatch"), create_random_batch(labelled_index=(2, 2, 7))
    expected = method.bank.clone()
    mean = method.projection(batch.views["labelled"][:2]).mean(0)
    expected[2] = F.normalize(0.7 * expected[2] + 0.3 * mean, dim=0)
    method(batch)
    torch.testing.assert_close(method.bank, expected)


@pytest.mark.parametrize("name", ["comatch", "simmatch"])
def test_restart_resets_all_state(name):
    method = create_method(name)
    method(create_random_batch())
    torch.manual_seed(0)
    method.restart()
    torch.testing.assert_close(method.state_dict(), create_method(name).state_dict())
