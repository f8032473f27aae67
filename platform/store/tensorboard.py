"""Writes training curves as TensorBoard events while a run trains."""

import itertools
import math
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from platform.training.metric_logger import NO_CLASS

ScalarPoint = tuple[int, str, float]
"""(step, curve, value)"""


def select_scalar_points(points: Iterable[tuple[int, str, int, float]]) -> list[ScalarPoint]:
    """Return the `MetricLogger.points` that are neither per class nor NaN."""
    return [
        (step, name, value)
        for step, name, class_index, value in points
        if class_index == NO_CLASS and not math.isnan(value)
    ]


def append_points(directory: Path, points: list[ScalarPoint]) -> None:
    """Write `points` as a new event file. They replace earlier points from their first step on.

    A SummaryWriter would keep a thread, a multiprocessing queue and an open file for each run.
    """
    if not points:
        return
    now = time.time()
    events = [
        Event(wall_time=now, file_version="brain.Event:2"),
        Event(wall_time=now, step=points[0][0], session_log=SessionLog(status=SessionLog.START)),
    ]
    for step, group in itertools.groupby(points, lambda point: point[0]):
        # TensorBoard groups charts by what comes before a slash.
        values = [
            Summary.Value(tag=name.replace(".", "/", 1), simple_value=value) for _, name, value in group
        ]
        events.append(Event(wall_time=now, step=step, summary=Summary(value=values)))
    directory.mkdir(parents=True, exist_ok=True)
    with closing(RecordWriter(str(directory / f"events.out.tfevents.{time.time_ns()}"))) as writer:
        for event in events:
            writer.write(event.SerializeToString())
