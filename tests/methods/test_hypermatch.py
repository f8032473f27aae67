import math

import pytest
import torch
from torch.nn import functional as F

from methods.core.method import MethodConfigError
from methods.core.outcome import Outcome
from tests.support.methods import build_method, create_batch
from tests.support.runs import create_trainer, have_same_weights, train_to_end

NUM_CLASSES, IMAGE_COUNT = 5, 12


def create_method(name="fixmatch+hypermatch", **settings):
    torch.manual_seed(0)
    values = {f"hypermatch.{key}": value for key, value in settings.items()}
    return build_method(name, NUM_CLASSES, values | {"threshold": 0.7, "unlabelled_batch": IMAGE_COUNT})[0]


def create_random_batch(rows=slice(None)):
    random = torch.Generator().manual_seed(1)
    labeled, *views = (3 * torch.randn(IMAGE_COUNT, NUM_CLASSES, generator=random) for _ in range(4))
    unlabeled = zip(("weak", "strong", "contrastive"), views, strict=True)
    views = {name: view[rows].requires_grad_() for name, view in unlabeled}
    return create_batch(range(NUM_CLASSES), labelled=labeled[:NUM_CLASSES], **views)


@pytest.mark.parametrize(
    ("base", "passes"), [("fixmatch", "fast"), ("fixmatch+dst", "joint"), ("comatch", "three")]
)
def test_hypermatch_at_zero_weight_equals_base(base, passes):
    values = {"passes": passes, "threshold": 0.15, "steps": 4, "hypermatch.weight": 0}
    alone, with_add_on = (train_to_end(create_trainer(name, values)) for name in (base, f"{base}+hypermatch"))
    assert have_same_weights(alone, with_add_on)


def test_hypermatch_trains_with_dst_saw_and_sa_cutout():
    run = train_to_end(
        create_trainer("fixmatch+dst+saw+hypermatch+sa_cutout", {"threshold": 0.15, "steps": 8})
    )
    losses = {name: value for _, name, _, value in run.logger.points if name.startswith("loss.")}
    assert {"loss.unlabelled", "loss.worst_case", "loss.hypermatch"} <= losses.keys()
    assert all(0 < loss < math.inf for loss in losses.values())


@pytest.mark.parametrize(("setting", "value"), [("top_k", NUM_CLASSES + 1), ("group_size", 5)])
def test_hypermatch_rejects_invalid_setting(setting, value):
    with pytest.raises(MethodConfigError, match=f"hypermatch.{setting}={value}"):
        create_method(**{setting: value})


def test_hypermatch_groups_are_independent():
    grouped = create_method(group_size=IMAGE_COUNT // 2)(create_random_batch()).losses["hypermatch"]
    halves = [
        create_method()(create_random_batch(rows)).losses["hypermatch"] for rows in (slice(6), slice(6, None))
    ]
    torch.testing.assert_close(grouped, sum(halves) / 2)
    assert not torch.isclose(grouped, create_method()(create_random_batch()).losses["hypermatch"])


def test_detach_scores_changes_gradient_but_not_loss():
    losses, gradients = [], []
    for detach in (False, True):
        method, batch = create_method(detach_scores=detach), create_random_batch()
        losses.append(method(batch).losses["hypermatch"])
        gradients += torch.autograd.grad(losses[-1], batch.views["weak"], materialize_grads=True)
        assert method.views["weak"].gradient != detach
    assert losses[0] == losses[1]
    assert gradients[0].any() and not gradients[1].any()


def test_clamp_similarity_preserves_ranking():
    probabilities, embedding = torch.tensor([[0.6, 0.4, 0, 0, 0]]), torch.tensor([[-0.8, 0.6]])
    calibrated = {}
    for clamp in (False, True):
        hypermatch = create_method(clamp_similarity=clamp, embedding_size=2).attached["hypermatch"]
        hypermatch.centroids[:2] = torch.eye(2)
        calibrated[clamp] = hypermatch.calibrate_probabilities(probabilities, embedding)
    assert calibrated[False].argmax() == 0  # the negative sum puts the farthest class first
    assert calibrated[True].argmax() == 1 and calibrated[True].min() >= 0


def test_hypermatch_matrix_pairs_match_paper():
    hypermatch = create_method(pairs="matrix").attached["hypermatch"]
    embeddings = F.normalize(torch.randn(IMAGE_COUNT, 2, 4), dim=2)
    p, clean = torch.randn(IMAGE_COUNT, NUM_CLASSES).softmax(1), torch.arange(IMAGE_COUNT) % 3 == 0
    scores, labels = p.topk(2)
    weights = torch.eye(IMAGE_COUNT)
    for i, j in (1 - weights).nonzero():
        if (c := labels[j, 0]) in labels[i, : 1 if clean[i] else 2]:
            weights[i, j] = p[i, c] * p[j, c]
    stacked, is_self = torch.cat(embeddings.unbind(1)), torch.eye(2 * IMAGE_COUNT, dtype=torch.bool)
    log_p = (stacked @ stacked.T / 0.07).masked_fill(is_self, -1e9).log_softmax(1)
    weights = weights.repeat(2, 2).masked_fill(is_self, 0)
    expected = -((weights * log_p).sum(1) / weights.sum(1)).mean()
    actual = hypermatch.compute_relaxed_loss(embeddings[None], labels[None], scores[None], clean[None])
    torch.testing.assert_close(actual, expected)


def test_hypermatch_guesses_partition_batch():
    batch = create_random_batch()
    outcome = create_method(partition="accepted", calibration=False, top_k=3)(batch)
    accepted, ranked = outcome.targets.weight.bool(), batch.views["weak"].topk(3).indices
    assert 0 < accepted.sum() < IMAGE_COUNT
    for name, members in {"clean": accepted, "noisy": ~accepted}.items():
        first, top_k = (outcome.guesses[f"hypermatch.{name}{ending}"] for ending in ("", "_top_k"))
        assert torch.equal(first.classes, ranked[:, 0]) and torch.equal(top_k.classes, ranked)
        assert torch.equal(first.weight, members) and torch.equal(top_k.weight, members)


def test_select_clean_images_selects_all_after_failed_fit():
    logs, calibrated = {}, torch.full((1, IMAGE_COUNT, NUM_CLASSES), math.nan)
    assert (
        create_method().attached["hypermatch"].select_clean_images(calibrated, calibrated[..., 0], logs).all()
    )
    assert logs["hypermatch.failed_fits"] == 1


def test_hypermatch_encodes_missing_contrastive_view():
    method, batch = create_method(calibration=False), create_random_batch()
    whole = method(batch)
    partial = Outcome({}, {"strong": whole.features["strong"]}, whole.targets)
    method.attached["hypermatch"].extend(method, batch, partial)
    assert partial.losses["hypermatch"] == whole.losses["hypermatch"]


def test_hypermatch_reuses_projection_head_of_base():
    method = create_method("comatch+hypermatch")
    assert not list(method.attached.parameters())
    method(create_random_batch()).losses["hypermatch"].backward()
    assert all(weight.grad.any() for weight in method.projection.parameters())
