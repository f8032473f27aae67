import torch
from torch import nn
from torch.nn import functional as F

from methods.laplacenet import align_classes
from methods.ops import mixup
from methods.ops.label_propagation import NeighborGraph
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import StubBackbone, build_method, create_batch


def select_unlabeled_rows(rows, labelled_index):
    return [row for row in range(len(rows)) if row not in labelled_index]


@parametrize_cases("laplacenet_propagation")
def test_propagation(case):
    inputs, params, expected = case["inputs"], case["params"], case["outputs"]
    features, propagated = F.normalize(to_tensor(inputs["features"])), to_tensor(expected["propagated"])
    graph = NeighborGraph(features, params["k"])
    assert_close(graph @ torch.eye(len(features)), expected["normalised_graph"], case)

    labeled, pool = inputs["labelled_index"], select_unlabeled_rows(features, inputs["labelled_index"])
    values = {"neighbours": params["k"], "diffusion": params["gamma"]}
    method, _ = build_method("laplacenet", propagated.shape[1], values)
    spread = method.diffuse_labels(features[labeled], to_tensor(inputs["labels"]), features[pool])
    assert_close(spread, propagated[pool].tolist(), case)


@parametrize_cases("laplacenet_alignment")
def test_alignment(case):
    inputs, expected, rounds = case["inputs"], case["outputs"], case["params"]["rounds"]
    probabilities, labels = to_tensor(inputs["probs"]), to_tensor(inputs["labels"])
    pool, classes = select_unlabeled_rows(probabilities, inputs["labelled_index"]), probabilities.shape[1]
    aligned = align_classes(probabilities[pool], labels.bincount(minlength=classes) / len(labels), rounds)
    assert_close(aligned, to_tensor(expected["aligned"])[pool].tolist(), case)

    method, _ = build_method("laplacenet", classes, {"alignment_rounds": rounds})
    method.diffuse_labels = lambda *_: probabilities[pool]
    assert method.label_pool(None, labels, None).tolist() == [expected["pseudo_labels"][row] for row in pool]


class ConstantOutput(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, inputs):
        self.inputs = inputs
        return self.output.repeat(len(inputs) // len(self.output), 1)


@parametrize_cases("laplacenet_mixup")
def test_mixup_loss(case, monkeypatch):
    logits, labels, partner = (
        to_tensor(case["inputs"][name]) for name in ("logits", "labels", "permutation")
    )
    fraction, (rows, classes), body = case["params"]["mix"], logits.shape, ConstantOutput(logits)
    monkeypatch.setattr(mixup, "sample_beta", lambda *_: torch.tensor(fraction))
    monkeypatch.setattr(mixup, "sample_permutation", lambda *_: partner)
    method, _ = build_method("laplacenet", classes, {"augmentations": 2}, lambda: StubBackbone(classes, body))
    method.clock.start_stage(1, 10)
    method.pool_labels[: rows - 2] = labels[2:]
    first, second = torch.arange(2.0 * rows).view(2, rows, 1)
    views = {
        "labelled": first[:2],
        "unlabelled": first[2:],
        "labelled_1": second[:2],
        "unlabelled_1": second[2:],
    }
    assert_close(
        sum(method(create_batch(labels[:2], **views)).losses.values()), case["outputs"]["loss"], case
    )
    mixed = [fraction * view + (1 - fraction) * view[partner] for view in (first, second)]
    torch.testing.assert_close(body.inputs, torch.cat(mixed))
