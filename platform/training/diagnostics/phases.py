"""The start of Phase II: the first evaluation at which over half of the pseudo-labels are accepted."""

from platform.training.run_result import RunResult
from platform.training.trainer import Trainer


def measure_phase_two_step(trainer: Trainer, result: RunResult) -> None:
    steps = [
        step for step, curve, _, value in trainer.logger.points if curve == "pseudo.quantity" and value > 50
    ]
    if steps:
        result.metrics["phase_two_step"] = min(steps)
