import pytest
import torch

from methods.crest import compute_selection_rates, select_pseudo_labels
from tests.support.methods import build_method, create_batch
from tests.support.runs import create_trainer, have_same_weights, train_to_end


def test_selection_rates_depend_on_class_size_not_index():
    assert compute_selection_rates(torch.tensor([2, 8, 1, 4]), 1).tolist() == [0.5, 0.125, 1, 0.25]
    assert compute_selection_rates(torch.tensor([1, 4, 1]), 1).tolist() == [0.625, 0.25, 0.625]
    assert compute_selection_rates(torch.full((3,), 1 / 3), 1 / 3).tolist() == [1, 1, 1]


def test_select_pseudo_labels_takes_most_confident_and_allows_empty_class():
    probabilities = torch.tensor([[0.6, 0, 0.4], [0.9, 0, 0.1], [0.3, 0.3, 0.4], [0.7, 0, 0.3]])
    index, labels = select_pseudo_labels(probabilities, torch.tensor([0.7, 1, 1]))
    assert (index.tolist(), labels.tolist()) == ([1, 3, 2], [0, 0, 2])


@pytest.mark.parametrize(("steps", "generations"), [(100, 2), (1000, 3), (250_000, 6)])
def test_crest_has_fewer_generations_in_short_runs(steps, generations):
    assert build_method("fixmatch+crest", 2, {"steps": steps})[0].stages == [1 / generations] * generations


def test_crest_alignment_uses_unaligned_mean_of_earlier_steps():
    method, _ = build_method("fixmatch+crest", 2, {"crest.align": True})
    logits = torch.tensor([[0.9, 0.1]]).log()
    batch = create_batch([0], labelled=logits, weak=logits, strong=logits)
    assert method(batch).targets.probabilities[0].tolist() == pytest.approx([0.9, 0.1])
    assert method(batch).targets.probabilities[0, 0] < 0.9
    assert method.attached["crest"].mean_prediction.value[0] == pytest.approx(0.5 + 2 * 0.4 / 128)


@pytest.mark.parametrize("base", ["fixmatch", "remixmatch", "remixmatch_star"])
def test_crest_generation_has_new_network_and_selection(base):
    values = {"crest.generations": 3, "steps": 7, "validation_per_class": 1, "labels_per_class": 8}
    run = create_trainer(f"{base}+crest+saw", values | {"imbalance": 8, "unlabelled_per_class": 16})
    crest, adopt, seen = run.method.attached["crest"], run.loader.adopt, []

    def record_selection(index, labels):
        adopt(index, labels)
        seen.append((run.method.classifier, run.method.attached["saw"], index))

    run.loader.adopt = record_selection
    train_to_end(run)
    networks, saws, selections = zip(*seen, strict=True)
    assert len({*networks, run.method.classifier}) == len({*saws, run.method.attached["saw"]}) == 3
    assert run.method.attached["crest"] is crest
    assert len(selections[-1]) and torch.equal(run.loader.state_dict()["adopted"][0], selections[-1])
    assert torch.allclose(crest.aligned_to, crest.prior.sqrt() / crest.prior.sqrt().sum())


def test_crest_with_one_generation_equals_base():
    values = {"crest.generations": 1, "steps": 3, "validation_per_class": 1}
    assert have_same_weights(
        train_to_end(create_trainer("fixmatch+crest", values)),
        train_to_end(create_trainer("fixmatch", values)),
    )
