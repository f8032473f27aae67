"""One run over two ranks, against the same run in one process."""

import functools
import os
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn

from methods.core import registry
from platform.common.hardware import Hardware
from platform.data.dataset import load_dataset
from platform.models.backbones import BACKBONE_REGISTRY
from platform.training.execute import execute_run
from platform.training.run_result import OK
from tests.support.runs import create_config, create_trainer

pytestmark = pytest.mark.slow

WORLD_SIZE = 2
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
# Some methods magnify rounding: in one process, first weights changed by 1e-7 move CAFA's state by 1e-3.
TOLERANCE_FOR_ANY_METHOD = {"rtol": 1e-2, "atol": 1e-3}


class SmoothBody(nn.Sequential):
    """Has smooth activations, which do not amplify rounding, and records its training batch sizes."""

    num_features = 16

    def __init__(self, channels, layer):
        first, second = nn.Conv2d(channels, 8, 4, 4, bias=False), nn.Conv2d(8, 16, 3, bias=False)
        super().__init__(first, layer(8), nn.SiLU(), second, layer(16), nn.SiLU())
        self.sizes = set()

    def forward(self, inputs):
        if self.training:
            self.sizes.add(len(inputs))
        return super().forward(inputs)


LAYERS = {"plain": nn.Identity, "batch_norm": nn.BatchNorm2d, "dropout": lambda _: nn.Dropout()}
# Odd batches, which divide unevenly; and a threshold that accepts some pseudo-labels from the first step.
COMMON_SETTINGS = {
    "labelled_batch": 8,
    "unlabelled_batch": 11,
    "threshold": 0.12,
    "precision": "float32",
    "steps": 8,
}
METHODS_WITHOUT_BATCH_NORM = ["fixmatch", "flexmatch", "fixmatch+dst", "fixmatch+saw", "fixmatch+hypermatch"]
TIMM_SETTINGS = {"backbone": "test_efficientnet", "weights": "random", "steps": 2, "learning_rate": 1e-3}

SINGLE_PROCESS_CASES = {
    **{
        f"plain {name}": (name, {"backbone": "plain", "steps": 30, "evaluations": 3})
        for name in METHODS_WITHOUT_BATCH_NORM
    },
    **{name: (name, {"backbone": "batch_norm"}) for name in registry.list_minimal_specs()},
    "one image a rank": ("fixmatch", {"backbone": "batch_norm", "labelled_batch": 2, "unlabelled_batch": 2}),
    "neck and diagnostics": ("fixmatch", {"backbone": "batch_norm", "neck": 8, "diagnostics": "bound"}),
    "folds": ("fixmatch", {"backbone": "batch_norm", "folds": 2, "validation_per_class": 0, "steps": 3}),
    "timm": ("fixmatch+sa_cutout", TIMM_SETTINGS),
    "nothing to divide": ("fixmatch", {"data": "multiview", "backbone": "patch_network", "steps": 2}),
}
CASES = SINGLE_PROCESS_CASES | {
    "dropout": ("mixmatch", {"backbone": "dropout"}),
    "bfloat16": ("fixmatch+sa_cutout", {"backbone": "batch_norm", "precision": "bfloat16", "steps": 2}),
}


class TrainerRecorder:
    def on_train_start(self, trainer, fit_index, fit_count):
        self.trainer = trainer

    def on_step_end(self, trainer, has_new_score):
        return True


def run_case(case, hardware):
    method, values = CASES[case]
    config, recorder = create_config(method, COMMON_SETTINGS | values), TrainerRecorder()
    result = execute_run(config, load_dataset(config.settings), hardware, recorder, is_final=True)
    assert result.status == OK, result.traceback
    state = recorder.trainer.state_dict()
    return {
        "state": {name: state[name] for name in ("method", "optimisation", "random")},
        "curves": {(step, name, label): value for step, name, label, value in result.curves},
        "metrics": result.metrics,
        "sizes": getattr(recorder.trainer.method.classifier.backbone.body, "sizes", None),
    }


def run_probes(device):
    """Compute input gradients with fewer images than ranks, and outputs under dropout."""
    trainer = create_trainer("labels_only", COMMON_SETTINGS | {"backbone": "batch_norm"}, device=device)
    images = torch.rand(3, 1, 16, 16, device=device, requires_grad=True)
    gradients = [
        torch.autograd.grad(trainer.method.classifier(images[:count]).square().sum(), images)[0]
        for count in (1, 3)
    ]
    backbone = create_trainer(
        "labels_only", {"backbone": "dropout"}, device=device
    ).method.classifier.backbone
    same_image = images[:1].detach().expand(WORLD_SIZE, -1, -1, -1)
    return {"gradients": gradients, "dropped": torch.cat([backbone(same_image) for _ in range(2)]).detach()}


def run_rank(rank, directory, gpus):
    """Run every case distributed, then half of the cases in this process only."""
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    BACKBONE_REGISTRY.update(
        {name: functools.partial(SmoothBody, layer=layer) for name, layer in LAYERS.items()}
    )
    hardware = Hardware(cpus=1, gpus=gpus)
    if gpus:
        torch.cuda.set_device(rank)
    distributed.init_process_group(
        "nccl" if gpus else "gloo",
        (directory / "rendezvous").as_uri(),
        timedelta(minutes=3),
        WORLD_SIZE,
        rank,
    )
    distributed_results = {case: run_case(case, hardware) for case in CASES} | {
        "probes": run_probes(hardware.device)
    }
    distributed.destroy_process_group()
    single_process_results = {
        case: run_case(case, hardware) for case in list(SINGLE_PROCESS_CASES)[rank::WORLD_SIZE]
    }
    torch.save(
        (distributed_results, single_process_results | {"probes": run_probes(hardware.device)}),
        directory / f"{rank}.pt",
    )


NEEDS_GPUS = pytest.mark.skipif(torch.cuda.device_count() < WORLD_SIZE, reason="needs two CUDA GPUs")


@pytest.fixture(
    scope="module", params=[pytest.param(0, id="gloo"), pytest.param(WORLD_SIZE, id="gpus", marks=NEEDS_GPUS)]
)
def results(request, tmp_path_factory):
    """The results of rank 0, of rank 1, and of a single process."""
    directory = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(run_rank, (directory, request.param), WORLD_SIZE)
    (first, single_process_results), (second, rest) = (
        torch.load(directory / f"{rank}.pt", "cpu") for rank in range(WORLD_SIZE)
    )
    return first, second, single_process_results | rest


@pytest.mark.parametrize("case", CASES)
def test_ranks_end_with_the_same_state(results, case):
    first, second, _ = results
    torch.testing.assert_close(first[case]["state"], second[case]["state"], rtol=0, atol=0, equal_nan=True)
    for part in ("curves", "metrics"):  # a GPU's logged sums may differ in their last digit
        torch.testing.assert_close(
            first[case][part], second[case][part], rtol=1e-5, atol=1e-7, equal_nan=True
        )


@pytest.mark.parametrize("case", SINGLE_PROCESS_CASES)
def test_two_ranks_match_single_process(results, case):
    distributed_results, _, single_process_results = (result[case] for result in results)
    tolerance = TOLERANCE_FOR_ANY_METHOD
    if case.startswith("plain"):
        tolerance = TOLERANCE
        assert distributed_results["curves"][30, "pseudo.quantity", -1] > 0
    torch.testing.assert_close(
        distributed_results["state"], single_process_results["state"], equal_nan=True, **tolerance
    )
    # Not the accuracies: after so few steps, rounding may decide an image's class.
    losses = [
        {key: v for key, v in one["curves"].items() if "loss" in key[1]}
        for one in (distributed_results, single_process_results)
    ]
    torch.testing.assert_close(*losses, **tolerance)


def test_rank_forwards_only_its_shard(results):
    assert [result["plain fixmatch"]["sizes"] for result in results] == [{6, 10}, {5, 9}, {11, 19}]


def test_input_gradients_match_single_process(results):
    first, second, single_process_results = (result["probes"]["gradients"] for result in results)
    torch.testing.assert_close([first, second], [single_process_results, single_process_results], **TOLERANCE)


def test_dropout_differs_between_ranks_and_between_passes(results):
    assert len(results[0]["probes"]["dropped"].unique(dim=0)) == 2 * WORLD_SIZE
