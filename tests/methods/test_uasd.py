import pytest
import torch

from tests.support.methods import build_method, create_batch

LABELED, POOL = [[0.9, 0.1], [0.7, 0.3]], [[0.2, 0.8], [0.5, 0.5], [0.26, 0.74]]


def run_second_step(step, values=None):
    method, _ = build_method("uasd", 2, {"steps": 10} | (values or {}))
    first = method(create_batch([0, 0], labelled=torch.tensor(LABELED).log(), weak=torch.tensor(POOL).log()))
    assert first.losses["unlabelled"] == 0 and not first.targets.weight.any()
    method.clock.step.fill_(step)
    labeled, weak = (torch.tensor([[0.6, 0.4]] * rows).log() for rows in (2, 4))
    return method(create_batch([0, 0], labelled=labeled, weak=weak))


def test_uasd_loss_averages_kept_images_of_both_streams():
    outcome = run_second_step(4, {"threshold_from": "labelled"})
    assert outcome.logs["uasd.threshold"] == pytest.approx(0.8)

    outcome = run_second_step(4)
    assert outcome.logs["uasd.threshold"] == pytest.approx(0.68)
    assert outcome.targets.weight.tolist() == [1, 0, 1, 0]  # the last has not been seen
    kept = torch.tensor(LABELED + POOL[::2])
    expected = -(kept @ torch.tensor([0.6, 0.4]).log()).mean()
    assert outcome.losses["unlabelled"] == pytest.approx(expected)


def test_uasd_loss_ramps_up_after_start():
    before, during, after = (run_second_step(step).losses["unlabelled"] for step in (1, 3, 4))
    assert before == 0
    assert during / after == pytest.approx(torch.tensor(-5 * 0.25**2).exp())
