"""Event files, read back by TensorBoard's own reader."""

import math

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from platform.store.tensorboard import append_points, select_scalar_points
from platform.training.metric_logger import NO_CLASS
from tests.support.runs import create_trainer


def read_curve(reader, run, tag):
    return [(event.step, event.value) for event in reader.Reload().Scalars(run, tag)]


def test_open_reader_follows_events_during_training(tmp_path):
    trainer, reader, written_count = create_trainer("fixmatch", {"evaluations": 3}), EventMultiplexer(), 0
    scores = []
    for _ in filter(None, trainer.train()):
        append_points(
            tmp_path / "an arm" / "seed 0", select_scalar_points(trainer.logger.points[written_count:])
        )
        written_count = len(trainer.logger.points)
        scores.append((trainer.step, pytest.approx(trainer.validation_score)))
        reader.AddRunsFromDirectory(str(tmp_path))
        assert read_curve(reader, "an arm/seed 0", "validation/balanced_accuracy") == scores
    assert [step for step, _ in read_curve(reader, "an arm/seed 0", "loss/total")] == [4, 8, 12]


def test_append_points_replaces_repeated_steps(tmp_path):
    append_points(tmp_path, [(10, "loss.total", 4.0), (20, "loss.total", 3.0), (30, "loss.total", 2.0)])
    append_points(tmp_path, [(20, "loss.total", 1.0)])
    reader = EventMultiplexer({"run": str(tmp_path)})
    assert read_curve(reader, "run", "loss/total") == [(10, 4.0), (20, 1.0)]


def test_select_scalar_points_omits_per_class_values_and_nan(tmp_path):
    points = [(1, "validation.recall", 0, 50.0), (1, "pseudo.quality", NO_CLASS, math.nan)]
    append_points(tmp_path / "run", select_scalar_points(points))
    assert not any(tmp_path.iterdir())
