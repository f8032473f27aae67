"""A CPU graph against eager execution, bit for bit. test_step_executor.py has every method on the digits."""

import copy
import itertools
import warnings

import numpy as np
import pytest
import torch

from platform.data.dataset import Dataset
from platform.data.splits import create_split
from platform.planning.run_config import RunConfig
from platform.training import batch_loader
from platform.training.acceleration.cpu_graph import CpuGraph
from platform.training.trainer import Trainer
from search_spaces.library import load_recipe
from tests.platform.training.acceleration.test_step_executor import assert_same_state
from tests.support.runs import train_to_end

EXPRESSIONS = {
    "inexact scalars": lambda x, n: (x * 0.1 - 1 / 3) / 7,
    "comparison with a rounded scalar": lambda x, n: (x * 0 + 0.7) >= 0.7,
    "broadcasting and strides": lambda x, n: x.T[::2] / x[:, 0] + x[0, 0],
    "division by zero": lambda x, n: x / (x * 0),
    "overflow": lambda x, n: x * 1e30 * 1e30,
    "alpha": lambda x, n: x.add(x.T, alpha=0.3),
    "integer division": lambda x, n: n / 7 + n.div(7, rounding_mode="floor"),
    "type promotion": lambda x, n: x * n + n * 0.1 + x * (n > 3),
    "integers that float32 rounds": lambda x, n: (n + 2**24) > 2.0**24,
    "rounding": lambda x, n: (n / 2).round() + x.floor() + x.round(decimals=1) + -x.abs(),
    "casts": lambda x, n: (10 * x).long() + n.to(torch.uint8).float() + x.bfloat16().float(),
    "concatenation": lambda x, n: torch.stack([torch.cat([x, n], 1), torch.cat([x, x.T], -1)], -1),
    "empty tensor": lambda x, n: torch.cat([x, x[:0], x.new_zeros(0)]),
    "several outputs": lambda x, n: sum(x.max(1)) + sum(x.sort(0)),
    "modified constant": lambda x, n: torch.ones(6).add_(x[0]) + torch.zeros(6, 6)[2].add_(1),
    "constant of a variable's shape": lambda x, n: torch.ones_like(x) + x.new_zeros(6).add_(x[0]),
    "comparison in place": lambda x, n: x.clone().ge_(x.T) + (n < x * 100),
    "modified literal": lambda x, n: torch.tensor(1.0).add_(x.sum()),
    "copying reshape": lambda x, n: torch.inference_mode()(x.T.reshape)(-1),
    "random numbers": lambda x, n: torch.rand(6) + torch.empty(6).normal_() + torch.dropout(x, 0.5, True),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_cpu_graph_replays_expression_on_new_inputs(name):
    floats, integers, outputs = torch.zeros(6, 6), torch.zeros(6, 6, dtype=torch.long), []
    graph = CpuGraph([])
    graph.capture_step(lambda: outputs.append(EXPRESSIONS[name](floats, integers)))
    for _ in range(2):
        floats.normal_(), integers.random_(100)
        with torch.random.fork_rng([]):
            expected = EXPRESSIONS[name](floats, integers)
        with warnings.catch_warnings(action="error"):
            graph.replay()
        torch.testing.assert_close(outputs[0], expected, rtol=0, atol=0, equal_nan=True)


def create_frozen_trainer(method, values):
    features, rows = np.random.default_rng(0).normal(size=(100, 4, 24)).astype(np.float32), np.arange(100)
    dataset = Dataset(list("01234"), features, rows % 5, rows[:80], rows[80:], [0.1] * 24, [1], "")
    overrides = {"steps": 12, "threshold": 0.3, "validation_per_class": 2, "evaluations": 2}
    config = RunConfig.build(method, load_recipe("frozen_linear") | overrides | values, 0)
    return Trainer(config, dataset, create_split(dataset, config.settings, 0), torch.device("cpu"))


@pytest.mark.parametrize(
    ("method", "values"),
    [
        ("labels_only", {}),
        ("freematch", {}),
        ("fixmatch+align", {}),
        ("fixmatch+dst", {"neck": 8}),
        ("fixmatch", {"augmented_fraction": 0.5}),
    ],
)
def test_cpu_graph_on_frozen_features_equals_eager_run(monkeypatch, method, values):
    replayed = train_to_end(create_frozen_trainer(method, values | {"execution": "graph"}))
    monkeypatch.setattr(batch_loader, "_MAX_IN_MEMORY_FEATURE_BYTES", 0)
    eager = train_to_end(create_frozen_trainer(method, values | {"execution": "eager"}))
    assert replayed.execution == "CPU graph"
    assert_same_state(replayed, eager)


def test_cpu_graph_run_resumes_to_the_state_of_an_uninterrupted_one():
    values = {"neck": 8, "steps": 16, "execution": "graph"}
    uninterrupted = create_frozen_trainer("freematch", values)
    steps = uninterrupted.train()
    list(itertools.islice(steps, 7))
    checkpoint = copy.deepcopy(uninterrupted.state_dict())
    list(steps)
    resumed = create_frozen_trainer("freematch", values)
    resumed.load_state_dict(checkpoint)
    assert train_to_end(resumed).execution == "CPU graph"
    assert_same_state(resumed, uninterrupted)
