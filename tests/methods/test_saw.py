import pytest
import torch

from methods.core.method import MethodConfigError
from methods.core.outcome import Outcome, Targets
from methods.saw import SAW
from tests.support.methods import build_method, create_batch
from tests.support.runs import create_trainer, have_same_weights, train_to_end

SCHEMES = ["effective", "power", "total", "minority", "intercept", "log"]
LONG_TAIL = {"labels_per_class": 20, "imbalance": 20, "unlabelled_per_class": 80}


def run_step(method, weak, index=None, strong=None):
    """One step in which the views are predicted, unconfidently, as these classes."""
    logits = torch.eye(method.task.classes)
    return method(
        create_batch([0], index, labelled=logits[:1], weak=logits[weak], strong=logits[strong or weak])
    )


def refresh_weights(method):
    method.before_step(method.attached["saw"].interval, pool=None)
    return method.class_weights("unlabelled").tolist()


@pytest.mark.parametrize("base", ["fixmatch", "remixmatch"])
def test_saw_at_zero_smoothing_equals_base(base):
    values = LONG_TAIL | {"threshold": 0.1, "steps": 6, "validation_per_class": 1}
    plain = train_to_end(create_trainer(base, values))
    assert have_same_weights(
        train_to_end(create_trainer(f"{base}+saw", values | {"saw.smoothing": 0})), plain
    )
    assert not have_same_weights(train_to_end(create_trainer(f"{base}+saw", values)), plain)


@pytest.mark.parametrize("scheme", ["effective", "power"])
def test_saw_smoothing_interpolates_uniform_and_inverse_frequency(scheme):
    counts = torch.tensor([40, 1500, 15, 300])
    weights = [
        SAW.Settings(scheme=scheme, smoothing=s).compute_weights(counts) for s in (0, 0.1, 0.5, 1 - 1e-9, 1)
    ]
    ratios = [float(w[2] / w[1]) for w in weights]
    assert ratios == sorted(ratios) and ratios[0] == 1
    assert ratios[-2:] == pytest.approx([100, 100])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("normalise", ["classes", "images", "none"])
def test_saw_schemes_handle_empty_classes_and_zero_smoothing(scheme, normalise):
    for counts in map(torch.tensor, ([0, 9, 0], [1, 1, 1], [0, 1, 0], [0, 0, 0])):
        weights = SAW.Settings(scheme=scheme, normalise=normalise).compute_weights(counts)
        assert weights.isfinite().all() and (weights >= 0).all()
        neutral = SAW.Settings(scheme=scheme, normalise=normalise, smoothing=0)
        assert neutral.compute_weights(counts).tolist() == [1, 1, 1]


def test_saw_normalization_over_images_preserves_loss_scale():
    counts = torch.tensor([90.0, 0, 10])
    assert counts @ SAW.Settings(normalise="images").compute_weights(counts) == pytest.approx(100)


def test_saw_estimate_counts_latest_label_per_image():
    method, _ = build_method("fixmatch+saw", 3, {"saw.smoothing": 1})
    assert refresh_weights(method) == [1, 1, 1]
    run_step(method, [0, 0, 1, 2], index=[5, 6, 7, 8])
    run_step(method, [2], index=[6])
    method.before_step(1, pool=None)
    assert method.class_weights("unlabelled").tolist() == [1, 1, 1]
    assert refresh_weights(method) == pytest.approx([1.2, 1.2, 0.6])
    logs = run_step(method, [0]).logs
    assert logs["saw.pool_share"].tolist() == [0.25, 0.25, 0.5]
    assert logs["saw.loss_scale"] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [("weak", [0.5, 1.5]), ("strong", [1.5, 0.5]), ("labelled", [1.6, 0.4]), ("uniform", [1, 1])],
)
def test_saw_weights_for_each_estimate(estimate, expected):
    values = {"saw.smoothing": 1, "saw.estimate": estimate}
    method, _ = build_method("fixmatch+saw", 2, values, labels=torch.tensor([0, 1, 1, 1, 1]))
    run_step(method, [1, 1, 1], strong=[0, 0, 0])
    refresh_weights(method)
    run_step(method, [0, 0], strong=[1, 1])
    run_step(method, [0, 1], strong=[0, 1])
    assert refresh_weights(method) == pytest.approx(expected)


@pytest.mark.parametrize(("estimate", "expected"), [("soft", [0.995, 1.005]), ("latest", [0.02, 1.98])])
def test_soft_estimate_does_not_magnify_flat_targets(estimate, expected):
    method, _ = build_method("remixmatch+saw", 2, {"saw.smoothing": 1, "saw.estimate": estimate})
    target = torch.tensor([0.51, 0.49]).expand(99, 2)
    outcome = Outcome({}, targets=Targets(target, target, torch.ones(99)))
    method.attached["saw"].extend(method, create_batch([0], weak=target), outcome)
    assert refresh_weights(method) == pytest.approx(expected, abs=1e-4)


def test_soft_estimate_approaches_the_counts_gradually():
    method, _ = build_method("fixmatch+saw", 2, {"saw.smoothing": 1, "saw.estimate": "soft"})
    run_step(method, [0] * 90 + [1] * 10)
    weights = [refresh_weights(method) for _ in range(30)]
    assert weights[0] == pytest.approx([0.8, 1.2]) and weights[-1] == pytest.approx([0.2, 1.8], abs=1e-3)


def test_soft_estimate_counts_hard_targets_as_they_are():
    method, _ = build_method("fixmatch+saw", 3, {"saw.estimate": "soft"})
    run_step(method, [0, 0, 2])
    assert method.attached["saw"].get_pool_counts().tolist() == [2, 0, 1]


def test_saw_labeled_weights_can_be_disabled():
    method, _ = build_method("fixmatch+saw", 2, {"saw.labelled": False}, labels=torch.tensor([0, 1, 1, 1, 1]))
    assert method.class_weights("labelled").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("steps", "pool", "interval"), [(250_000, 11_163, 500), (600, 640, 10), (80, 10**5, 8)]
)
def test_saw_refresh_interval_depends_on_steps_and_pool_size(steps, pool, interval):
    method, _ = build_method(
        "fixmatch+saw", 2, {"steps": steps, "unlabelled_batch": 64}, unlabelled_size=pool
    )
    assert method.attached["saw"].interval == interval


def test_saw_counts_labels_refined_by_darp():
    method, _ = build_method("fixmatch+darp+saw", 2)
    method.attached["darp"].refined[:2] = torch.tensor([0.0, 1.0])
    run_step(method, [0, 0, 0])
    assert method.attached["saw"].get_pool_counts().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("method", "values", "setting_name"),
    [
        ("fixmatch+saw", {"saw.constant": 1}, "saw.constant"),
        ("fixmatch+saw", {"saw.scheme": "minority", "saw.constant": 0}, "saw.constant"),
        ("remixmatch+saw", {"saw.estimate": "strong"}, "saw.estimate"),
    ],
)
def test_saw_rejects_invalid_settings(method, values, setting_name):
    with pytest.raises(MethodConfigError, match=setting_name):
        build_method(method, 3, values)


@pytest.mark.slow
def test_saw_outperforms_fixmatch_on_reversed_imbalance():
    sizes = {"steps": 400, "labelled_batch": 16, "unlabelled_batch": 48, "unlabelled_imbalance": -20}
    plain, weighted = (
        train_to_end(create_trainer(method, LONG_TAIL | sizes, seed=10**6)).validation_score
        for method in ("fixmatch", "fixmatch+saw")
    )
    assert weighted > plain + 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4711, 0])
def test_saw_on_remixmatch_keeps_every_digit(seed):
    """With `saw.estimate=latest`, seed 4711 loses two classes."""
    values = {"steps": 160, "labelled_batch": 16, "unlabelled_batch": 24, "labels_per_class": 4}
    run = train_to_end(create_trainer("remixmatch+saw", values, seed))
    assert run.validation_score > 70
    assert run.predict_images(run.split.validation).compute_metric("worst_class_accuracy") > 0
