from dataclasses import replace

import numpy as np
import pytest
import torch

from methods.core.average import WeightAverage
from methods.core.outcome import Guesses, Outcome, Targets
from platform.training.metric_logger import MetricLogger
from platform.training.parameter_group import ParameterGroup
from platform.training.trainer import Trainer
from search_spaces.settings import TrainingSettings
from tests.support.runs import create_config, create_trainer, execute_config, have_same_weights, train_to_end


def test_seed_determines_weights():
    first, again, other = (train_to_end(create_trainer("fixmatch+dst", seed=seed)) for seed in (0, 0, 1))
    assert have_same_weights(first, again) and not have_same_weights(first, other)


@pytest.mark.parametrize(
    "method", ["fixmatch+dst", "mutual_learning", "fixmatch+dst+saw+hypermatch+sa_cutout"]
)
def test_hidden_labels_do_not_affect_weights(method):
    original = train_to_end(create_trainer(method, {"threshold": 0.1}))
    labels, hidden = (
        original.dataset.labels.copy(),
        np.setdiff1d(original.split.unlabeled, original.split.labeled),
    )
    labels[hidden] = np.random.default_rng(0).permutation(labels[hidden])
    shuffled = train_to_end(
        Trainer(original.config, replace(original.dataset, labels=labels), original.split, original.device)
    )
    assert have_same_weights(original, shuffled)
    qualities = [
        [p for p in trainer.logger.points if p[1] == "pseudo.quality"] for trainer in (original, shuffled)
    ]
    assert qualities[0] != qualities[1]


def test_trial_never_scores_test_split(monkeypatch):
    scored, logits = [], Trainer.compute_logits
    monkeypatch.setattr(
        Trainer,
        "compute_logits",
        lambda trainer, rows: scored.append(np.isin(rows, trainer.split.test).any()) or logits(trainer, rows),
    )
    for is_final in (False, True):
        scored.clear()
        result = execute_config(create_config("fixmatch"), is_final)
        assert (result.status, sum(scored), bool(result.metrics)) == ("ok", is_final, is_final)


def test_trainer_without_validation_split_has_same_weights_and_no_score():
    reference_trainer = train_to_end(create_trainer("fixmatch", {"evaluations": 2}))
    split = replace(reference_trainer.split, validation=reference_trainer.split.validation[:0])
    trainer = Trainer(reference_trainer.config, reference_trainer.dataset, split, reference_trainer.device)
    assert (
        not any(list(trainer.train()))
        and np.isnan(trainer.validation_score)
        and have_same_weights(trainer, reference_trainer)
    )
    names = [name for _, name, _, _ in trainer.logger.points]
    assert names.count("loss.total") == 2 and not any(name.startswith("validation") for name in names)


def test_seed_gives_all_methods_same_initial_weights_and_views():
    trainers = [create_trainer(method) for method in ("labels_only", "fixmatch", "fixmatch+dst")]
    batches = [trainer.loader.load_batch(0, trainer.method.views) for trainer in trainers]
    assert have_same_weights(trainers[0], trainers[2])
    assert torch.equal(batches[0].views["labelled"], batches[2].views["labelled"])
    assert torch.equal(batches[1].views["strong"], batches[2].views["strong"])


def test_dst_losses_train_separate_heads():
    trainer = create_trainer("fixmatch+dst", {"threshold": 0})
    method, dst = trainer.method, trainer.method.attached["dst"]
    modules = {"backbone": method.classifier.backbone, "main": method.classifier.head}
    modules |= {"pseudo": dst.pseudo_head, "worst": dst.worst_head}

    def get_trained_modules(loss):
        method.zero_grad()
        method(trainer.loader.load_batch(0, method.views)).losses[loss].backward()
        return {
            name
            for name, module in modules.items()
            if any(w.grad is not None and w.grad.any() for w in module.parameters())
        }

    assert get_trained_modules("labelled") == {"backbone", "main"}
    assert get_trained_modules("unlabelled") == {"backbone", "pseudo"}
    assert get_trained_modules("worst_case") == {"worst"}  # the reversal starts at 0
    method.clock.tick()
    assert get_trained_modules("worst_case") == {"backbone", "worst"}


def test_dst_with_both_components_disabled_equals_base_method():
    disabled = {"dst.pseudo_head": False, "dst.worst_case": False, "threshold": 0}
    assert have_same_weights(
        train_to_end(create_trainer("fixmatch+dst", disabled)),
        train_to_end(create_trainer("fixmatch", disabled)),
    )


def test_mutual_learning_trains_each_head_on_the_other_heads_labels():
    trainer = create_trainer("mutual_learning", {"threshold": 0.99})
    first, second = trainer.method.classifier.head, trainer.method.peer_head
    with torch.no_grad():
        second.bias[7] = 100  # only the second head is confident
    trainer.method(trainer.loader.load_batch(0, trainer.method.views)).losses["unlabelled"].backward()
    assert first.bias.grad.argmin() == 7 and not second.bias.grad.any()


@pytest.mark.parametrize("kind", ["nesterov", "sgd", "adam"])
def test_optimizer_matches_torch_with_missing_gradients(kind):
    actual, expected = ([torch.nn.Parameter(torch.arange(3.0)) for _ in range(2)] for _ in range(2))
    group = ParameterGroup(actual, 0.2, 0.1, TrainingSettings(optimiser=kind, momentum=0.8))
    reference = torch.optim.SGD(expected, 0.1, 0.8, weight_decay=0.1, nesterov=kind == "nesterov")
    if kind == "adam":
        reference = torch.optim.AdamW(expected, 0.1, (0.8, 0.999), weight_decay=0.1)
    for used in (1, 1, 2, 2, 1):
        group.zero_grad()
        reference.zero_grad()
        sum(weight.sin().sum() for weight in actual[:used] + expected[:used]).backward()
        group.step(torch.tensor(0.5))
        reference.step()
    torch.testing.assert_close(actual, expected)


def test_ema_decay_scales_with_step_count():
    for steps, decay in ((200, 0.9), (2**20, 0.999)):
        trainer = create_trainer("fixmatch", {"steps": steps, "backbone": "wrn_28_2"})
        assert trainer.optimizer_state.ema.decay == pytest.approx(decay)
        assert trainer.method.classifier.backbone.body[-1][0].momentum == pytest.approx(1 - decay)


def test_bfloat16_applies_to_backbone_only():
    trainer = create_trainer("fixmatch+dst", {"precision": "bfloat16"})
    batch = trainer.loader.load_batch(0, trainer.method.views)
    assert trainer.method.classifier.backbone.feature_map(batch.views["weak"]).dtype == torch.bfloat16
    assert {loss.dtype for loss in trainer.optimizer_state.train_step(batch).losses.values()} == {
        torch.float32
    }


def test_metric_logger_sums_counts_and_excludes_ood_images_from_quality():
    logger = MetricLogger(np.array([0, 0, 1, -1]), 2, torch.device("cpu"))
    for predicted, accepted in (([0, 1, 1, 1], [1, 1, 0, 1]), ([0, 0, 0, 0], [1, 0, 0, 0])):
        targets = Targets(torch.zeros(4, 2), torch.tensor(predicted), torch.tensor(accepted))
        both = Guesses(torch.tensor([[0, 1]] * 4), torch.ones(4))
        logger.log_step(
            Outcome({"x": torch.ones(())}, targets=targets, guesses={"top2": both}), torch.arange(4)
        )
    logger.flush_metrics(2)
    values = {(name, label): value for _, name, label, value in logger.points}
    assert (
        values["pseudo.quantity", -1],
        values["pseudo.class_quantity", 0],
        values["top2.quality", -1],
    ) == (
        50,
        75,
        100,
    )
    assert values["pseudo.quality", -1] == pytest.approx(200 / 3) and np.isnan(
        values["pseudo.class_quality", 1]
    )
    assert values["pseudo.unknown_quantity", -1] == values["pseudo.class_share", 1] == 50


def test_ema_updates_buffers_after_module_conversion():
    live = torch.nn.BatchNorm1d(2)
    average = WeightAverage(live, 0.5)
    torch.nn.ModuleList([live, average]).double()  # replaces buffers, as a move to a GPU does
    live.running_mean.fill_(3)
    average.update()
    assert average.model.running_mean.tolist() == [3, 3]
