import pytest
import torch

from tests.support.runs import create_trainer


@pytest.mark.parametrize(("prior", "expected"), [("uniform", [0.5, 0.5]), ("labelled", [0.8, 0.2])])
def test_align_moves_biased_prediction_to_prior(prior, expected):
    values = {"known_classes": 2, "labels_per_class": 8, "imbalance": 4, "align.prior": prior}
    run = create_trainer("fixmatch+align", values)
    biased = torch.tensor([[0.1, 0.9]]).expand(4, 2)
    assert run.method.refine(biased, run.loader.load_batch(0, {}))[0].tolist() == pytest.approx(
        expected, abs=1e-4
    )
