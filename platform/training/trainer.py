"""The training loop."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from methods.core.method import MethodConfigError
from methods.core.network import Backbone, use_eval_mode
from methods.core.task import StageResult, View
from platform.data.dataset import Dataset
from platform.data.splits import Split
from platform.planning.run_config import RunConfig
from platform.training.acceleration.step_executor import execute_steps
from platform.training.batch_loader import BatchLoader
from platform.training.evaluation import Predictions
from platform.training.method_factory import create_method
from platform.training.metric_logger import MetricLogger
from platform.training.optimizer import OptimizerState


class DivergedError(ArithmeticError):
    pass


def get_evaluation_steps(steps: int, evaluations: int) -> list[int]:
    return sorted({math.ceil(steps * (index + 1) / evaluations) for index in range(evaluations)})


class Trainer:
    """Trains one method on one split."""

    def __init__(self, config: RunConfig, dataset: Dataset, split: Split, device: torch.device) -> None:
        self.config, self.dataset, self.split, self.device = config, dataset, split, device
        torch.manual_seed(config.seed)
        self.method = create_method(config, dataset, split, device)
        self.loader = BatchLoader(dataset, split, config.settings, config.seed, device)
        self.logger = MetricLogger(dataset.labels[split.unlabeled], len(dataset.class_names), device)
        self.step = 0
        self.validation_score = math.nan
        self._executions: dict[int, str] = {}
        fractions = itertools.accumulate(self.method.stages, initial=0.0)
        self._stage_starts = [round(fraction * config.settings.steps) for fraction in fractions]
        if len(set(self._stage_starts)) < len(self._stage_starts):
            raise MethodConfigError(
                f"steps={config.settings.steps} leaves a stage of {config.method.name} empty."
            )
        self._set_clock(0)
        self.optimizer_state = OptimizerState(self.method, config.settings)

    @property
    def execution(self) -> str:
        """The execution mode of each stage, with the reason if it is not a graph."""
        return "; ".join(dict.fromkeys(self._executions.values()))

    def train(self) -> Iterator[bool]:
        """Train to the last step. After each step, yield whether `validation_score` was updated."""
        settings = self.config.settings
        evaluation_steps = set(get_evaluation_steps(settings.steps, settings.evaluations))
        prepared_key = None
        while self.step < settings.steps:
            stage = bisect.bisect_right(self._stage_starts, self.step) - 1
            if stage > self.method.clock.stage:
                self._start_stage(stage)
            self.method.before_step(self.step - self._stage_starts[stage], self.loader)
            views = self.method.views
            if prepared_key != (self.optimizer_state, views):
                prepared_key, steps = (self.optimizer_state, views), self._iterate_steps(views)
            next(steps)
            self.step += 1
            if self.step in evaluation_steps and not math.isfinite(self.logger.flush_metrics(self.step)):
                raise DivergedError(f"diverged by step {self.step}")
            has_new_score = self.step in evaluation_steps and len(self.split.validation) > 0
            if has_new_score:
                self._run_validation()
            yield has_new_score

    def compute_outputs(self, function: Callable[[Tensor], Tensor], image_indices: np.ndarray) -> Tensor:
        """Apply `function` to the plain views of the images, with the evaluated model in evaluation mode."""
        with use_eval_mode(self.optimizer_state.model):
            outputs = self.loader.apply_to_images(function, image_indices)
        if not outputs.isfinite().all():
            raise DivergedError(f"diverged by step {self.step}")
        return outputs

    def compute_logits(self, image_indices: np.ndarray) -> Tensor:
        return self.compute_outputs(self.optimizer_state.model, image_indices)

    def predict_images(self, image_indices: np.ndarray) -> Predictions:
        labels = self.dataset.labels[image_indices]
        return Predictions(image_indices, labels, self.compute_logits(image_indices).cpu())

    def _iterate_steps(self, views: dict[str, View]) -> Iterator[None]:
        """Take one step for each item consumed. Valid until the stage or the views change."""
        first_step, samples = self.step, self.loader.sample_batch(self.step, views)

        def run_step() -> None:
            batch = self.loader.augment_batch(samples, views)
            self.logger.log_step(self.optimizer_state.train_step(batch), batch.unlabelled_index)

        backbones = [module for module in self.method.modules() if isinstance(module, Backbone)]
        generators = [self.loader.get_generator(name) for name in views]
        for execution in execute_steps(run_step, backbones, generators, self.config, self.device):
            self._executions[first_step] = execution
            yield
            self.loader.sample_batch(self.step, views, out=samples)  # a graph reads from fixed addresses

    def _run_validation(self) -> None:
        predictions = self.predict_images(self.split.validation)
        objective = self.config.settings.objective
        for name in dict.fromkeys(["accuracy", "balanced_accuracy", objective]):
            self.logger.log_value(self.step, f"validation.{name}", predictions.compute_metric(name))
        self.logger.log_value(self.step, "validation.recall", predictions.compute_class_scores().recall)
        for subset_name, image_indices in self.dataset.subsets.items():
            accuracy = predictions.select_images(image_indices).compute_metric("accuracy")
            self.logger.log_value(self.step, f"validation.{subset_name}.accuracy", accuracy)
        for name, value in self.optimizer_state.model.backbone.measurements().items():
            self.logger.log_value(self.step, name, value.cpu().numpy())
        self.validation_score = predictions.compute_score(objective)

    def _set_clock(self, stage: int) -> None:
        self.method.clock.start_stage(stage, self._stage_starts[stage + 1] - self._stage_starts[stage])

    def _start_stage(self, stage: int) -> None:
        self._set_clock(stage)
        with use_eval_mode(self.optimizer_state.model):
            self.method.start_stage(StageResult(self.loader, self.optimizer_state.model))
        self.method.to(self.device)  # a stage may create networks
        self.optimizer_state = OptimizerState(self.method, self.config.settings)

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "stage": self.method.clock.stage,
            "validation_score": self.validation_score,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if self.device.type == "cuda" else None,
            **{key: component.state_dict() for key, component in self._get_stateful_components().items()},
        }

    def _get_stateful_components(self) -> dict[str, Any]:
        """By their keys in stored checkpoints."""
        return {
            "method": self.method,
            "optimisation": self.optimizer_state,
            "feed": self.loader,
            "curves": self.logger,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.validation_score = state["step"], state["validation_score"]
        self._set_clock(state["stage"])
        self.optimizer_state = OptimizerState(
            self.method, self.config.settings
        )  # also discards a captured graph
        for key, component in self._get_stateful_components().items():
            component.load_state_dict(state[key])
        torch.set_rng_state(state["random"])
        if self.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"])
