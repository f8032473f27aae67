"""A tuning trial whose objective is the mean validation score over several draws of the labels."""

import statistics
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from platform.common.hardware import Hardware
from platform.data.dataset import Dataset
from platform.planning.run_config import RunConfig
from platform.training.execute import TrainingCallback, execute_run
from platform.training.run_result import OK, PRUNED, RunResult
from platform.training.trainer import Trainer


class TrialCallback(TrainingCallback, Protocol):
    def should_prune(self, step: int, score: float) -> bool:
        """Return whether to stop a trial that has `score` after `step` steps, summed over its draws."""


@dataclass(frozen=True)
class _DrawCallback:
    """Offsets the fit indices of one draw, so that each draw has its own checkpoints and curves."""

    callback: TrainingCallback
    draw_index: int
    draw_count: int

    def on_train_start(self, trainer: Trainer, fit_index: int, fit_count: int) -> None:
        self.callback.on_train_start(
            trainer, self.draw_index * fit_count + fit_index, self.draw_count * fit_count
        )

    def on_step_end(self, trainer: Trainer, has_new_score: bool) -> bool:
        # An intermediate score of one draw must not reach the pruner, which compares means over draws.
        return self.callback.on_step_end(trainer, False)


def execute_draws(
    config: RunConfig, dataset: Dataset, hardware: Hardware, callback: TrialCallback, draw_count: int
) -> RunResult:
    """Train `config` with the seeds `config.seed` to `config.seed + draw_count - 1`, and merge the results.

    The first draw that diverges or crashes ends the trial with that status and no score.
    """
    trial_result = RunResult(OK)
    scores: list[float] = []
    for draw_index in range(draw_count):
        draw_config = config.replace_settings({}, config.seed + draw_index)
        draw_callback = _DrawCallback(callback, draw_index, draw_count)
        draw_result = execute_run(draw_config, dataset, hardware, draw_callback, is_final=False)
        trial_result.steps += draw_result.steps
        trial_result.seconds += draw_result.seconds
        if draw_result.status != OK or draw_result.validation_score is None:
            return RunResult(
                draw_result.status, trial_result.steps, trial_result.seconds, traceback=draw_result.traceback
            )
        scores.append(draw_result.validation_score)
        trial_result.validation_score = statistics.fmean(scores)
        for name, column in draw_result.predictions.items():
            trial_result.predictions[name] = np.concatenate(
                [trial_result.predictions.get(name, column[:0]), column]
            )
        if callback.should_prune(trial_result.steps, trial_result.validation_score):
            trial_result.status = PRUNED
            break
    return trial_result
