"""Helpers that create and train small runs on the digits."""

import torch

from platform.common.hardware import Hardware
from platform.data.dataset import load_dataset
from platform.data.splits import create_split
from platform.planning.run_config import RunConfig
from platform.training.execute import execute_run
from platform.training.trainer import Trainer
from search_spaces.library import load_recipe


def create_config(method, values=None, seed=0):
    overrides = {"steps": 12, "labelled_batch": 8, "unlabelled_batch": 12, "evaluations": 1}
    return RunConfig.build(method, load_recipe("digits") | overrides | (values or {}), seed)


def create_trainer(method, values=None, seed=0, device="cpu"):
    config = create_config(method, values, seed)
    dataset = load_dataset(config.settings)
    return Trainer(config, dataset, create_split(dataset, config.settings, seed), torch.device(device))


class NullCallback:
    def on_train_start(self, trainer, fit_index, fit_count):
        pass

    def on_step_end(self, trainer, has_new_score):
        return True


def execute_config(config, is_final=True):
    return execute_run(config, load_dataset(config.settings), Hardware(1, 0), NullCallback(), is_final)


def train_to_end(trainer):
    for _ in trainer.train():
        pass
    return trainer


def have_same_weights(first, second):
    first_state, second_state = (trainer.optimizer_state.model.state_dict() for trainer in (first, second))
    return all(torch.equal(first_state[name], second_state[name]) for name in first_state)


def get_curve(trainer, name):
    return [value for _, curve_name, _, value in trainer.logger.points if curve_name == name]
