"""Training on a simulated device, which enforces CUDA's placement rules but runs CPU kernels."""

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from platform.training.batch_loader import BatchLoader
from platform.training.diagnostics import bound, grad_cam
from platform.training.run_result import OK, RunResult
from tests.methods.test_every_method import MINIMAL_SPECS
from tests.support.runs import create_trainer, train_to_end

DEVICE = torch.device("cpu", 1)
MIXED_DEVICE_FUNCTIONS = {
    "copy_",
    "__set__",
    "_has_compatible_shallow_copy_type",
}  # the last two are in `Module.to`

EXTRA_CASES = [
    ("bda+dst+saw", {"bda.discrepancy": "adversarial"}),
    ("bda", {"bda.discrepancy": "lmmd", "bda.separate_labeller": False}),
    ("comatch+crest+hypermatch+saw", {"crest.align": True, "saw.estimate": "labelled"}),
    ("dividemix+dst", {}),
    ("noisy_student+dst", {"ema": 0}),
    ("pseudo_label+darp", {"darp.prior": "estimated", "steps": 26}),
    ("remixmatch_star+crest", {"remixmatch_star.running_mean": "window"}),
    ("simmatch+ccssl+crest", {"randaugment": "timm"}),
    ("uda+sa_cutout", {"uda.annealing": "exp", "precision": "bfloat16"}),
]


class WrongDeviceError(RuntimeError):
    pass


class Generator(torch.Generator):
    def __init__(self, device="cpu"):
        self.is_moved = device == DEVICE


def is_moved(value):
    return getattr(value.untyped_storage() if isinstance(value, Tensor) else value, "is_moved", False)


class SimulatedDeviceMode(TorchFunctionMode):
    """Marks the storages on DEVICE. Stricter than CUDA, which accepts host scalars and indices."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        leaves = args[:1] if name == "__deepcopy__" else tree_leaves((args, kwargs))
        placements = {is_moved(leaf) for leaf in leaves if isinstance(leaf, Tensor)}
        if function == Tensor.device.__get__ and True in placements:
            return DEVICE
        if name in ("numpy", "__array__") and True in placements:
            raise WrongDeviceError(f"{name} reads a tensor on the device")
        if len(placements) > 1 and name not in MIXED_DEVICE_FUNCTIONS:
            raise WrongDeviceError(f"{name} mixes the host and the device")

        moved = is_moved(args[0]) if name in MIXED_DEVICE_FUNCTIONS else True in placements
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        if devices or name == "cpu":
            moved = DEVICE in devices
        if (generator := kwargs.get("generator")) and is_moved(generator) != moved:
            raise WrongDeviceError(f"{name} has a generator of the other device")
        result = function(*args, **kwargs)
        if name in ("to", "cpu") and moved != is_moved(args[0]):
            result = result.clone()
        for leaf in tree_leaves(result):
            if moved and isinstance(leaf, Tensor):
                leaf.untyped_storage().is_moved = True
        return result


@pytest.fixture(autouse=True)
def simulated_device(monkeypatch):
    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(BatchLoader, "_copy_to_device", lambda _, array: torch.from_numpy(array).to(DEVICE))
    with SimulatedDeviceMode():
        yield


@pytest.mark.slow
@pytest.mark.parametrize(("method", "values"), [(name, {}) for name in MINIMAL_SPECS] + EXTRA_CASES)
def test_training_keeps_tensors_on_device(method, values):
    trainer = train_to_end(create_trainer(method, {"steps": 8} | values, device=DEVICE))
    assert all(map(is_moved, [*trainer.method.parameters(), *trainer.method.buffers()]))


@pytest.mark.slow
@pytest.mark.parametrize("diagnostic", [bound.measure_bound_terms, grad_cam.render_grad_cam])
def test_diagnostics_copy_results_to_host(diagnostic):
    trainer = train_to_end(
        create_trainer("fixmatch+saw", {"steps": 2, "unlabelled_batch": 256}, device=DEVICE)
    )
    diagnostic(trainer, result := RunResult(OK))
    assert result.metrics or result.files
