"""Training curves. No other part of the training loop reads the hidden labels of the unlabeled set."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from methods.core.outcome import Guesses, Outcome

NO_CLASS = -1  # the class index of a curve that is not per class


def _compute_percentage(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return 100 * numerator / np.where(denominator > 0, denominator, np.nan)


class MetricLogger:
    """Accumulates in place on the device, so that a graph can replay it; `flush_metrics` reads back."""

    def __init__(self, hidden_labels: np.ndarray, num_classes: int, device: torch.device) -> None:
        # Images with a negative label share an extra bin, which counts in quantity but not in quality.
        self._hidden_labels = torch.from_numpy(np.where(hidden_labels < 0, num_classes, hidden_labels)).to(
            device
        )
        self._num_classes = num_classes
        self._sums: dict[str, Tensor] = {}
        self._step_counts: dict[str, Tensor] = {}
        self._pseudo_label_counts: dict[str, Tensor] = {}
        self.points: list[tuple[int, str, int, float]] = []
        """(step, curve, class, value)"""

    @torch.no_grad()
    def log_step(self, outcome: Outcome, unlabeled_index: Tensor) -> None:
        values = {f"loss.{name}": loss for name, loss in outcome.losses.items()} | outcome.logs
        values["loss.total"] = torch.stack(list(outcome.losses.values())).sum()
        for name, value in values.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros_like(value, dtype=torch.float32)
                self._step_counts[name] = value.new_zeros((), dtype=torch.long)
        torch._foreach_add_([self._sums[name] for name in values], list(values.values()))
        torch._foreach_add_([self._step_counts[name] for name in values], 1)
        pseudo_labels_by_name = dict(outcome.guesses)
        if outcome.targets is not None:
            pseudo_labels_by_name["pseudo"] = Guesses(outcome.targets.classes, outcome.targets.weight)
        for name, pseudo_labels in pseudo_labels_by_name.items():
            true_labels = self._hidden_labels.index_select(0, unlabeled_index)
            self._accumulate_pseudo_label_counts(name, pseudo_labels, true_labels)

    def _accumulate_pseudo_label_counts(self, name: str, pseudo_labels: Guesses, true_labels: Tensor) -> None:
        if name not in self._pseudo_label_counts:
            self._pseudo_label_counts[name] = torch.zeros(4, self._num_classes + 1, device=true_labels.device)
        predicted, weight = pseudo_labels.classes.reshape(len(true_labels), -1), pseudo_labels.weight.float()
        is_correct = (predicted == true_labels[:, None]).any(1)
        # Rows: total, accepted and correct by true class; accepted by predicted class.
        bins = torch.stack([true_labels, true_labels, true_labels, predicted[:, 0]])
        self._pseudo_label_counts[name].scatter_add_(
            1, bins, torch.stack([torch.ones_like(weight), weight, weight * is_correct, weight])
        )

    def log_value(self, step: int, name: str, value: np.ndarray | float) -> None:
        by_class = enumerate(value) if isinstance(value, np.ndarray) and value.ndim else [(NO_CLASS, value)]
        self.points += [
            (step, name, class_index, float(class_value)) for class_index, class_value in by_class
        ]

    def flush_metrics(self, step: int) -> float:
        """Append the means since the last flush to `points`, and return the mean total loss."""
        counts = {name: int(count) for name, count in self._step_counts.items() if count}
        means = {name: self._sums[name].cpu().numpy() / count for name, count in counts.items()}
        for name, mean in means.items():
            self.log_value(step, name, mean)
        for name, pseudo_label_counts in self._pseudo_label_counts.items():
            total, accepted, correct, accepted_by_prediction = pseudo_label_counts.cpu().numpy()
            if not total.any():  # logged only in an earlier stage
                continue
            self.log_value(step, f"{name}.quantity", _compute_percentage(accepted.sum(), total.sum()))
            self.log_value(
                step,
                f"{name}.class_share",
                _compute_percentage(accepted_by_prediction[:-1], accepted_by_prediction.sum()),
            )
            if total[-1]:
                self.log_value(step, f"{name}.unknown_quantity", _compute_percentage(accepted[-1], total[-1]))
            if total[:-1].any():
                self.log_value(
                    step, f"{name}.quality", _compute_percentage(correct.sum(), accepted[:-1].sum())
                )
                self.log_value(step, f"{name}.class_quantity", _compute_percentage(accepted, total)[:-1])
                self.log_value(step, f"{name}.class_quality", _compute_percentage(correct, accepted)[:-1])
        torch._foreach_zero_(
            [*self._sums.values(), *self._step_counts.values(), *self._pseudo_label_counts.values()]
        )
        return float(means["loss.total"])

    def state_dict(self) -> dict[str, Any]:
        return {
            "sums": self._sums,
            "counts": self._step_counts,
            "tallies": self._pseudo_label_counts,
            "points": self.points,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums, self._step_counts, self._pseudo_label_counts = (
            {name: value.to(self._hidden_labels.device, copy=True) for name, value in state[key].items()}
            for key in ("sums", "counts", "tallies")
        )
        self.points = state["points"]
