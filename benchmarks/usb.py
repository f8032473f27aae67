"""Time USB's training loop for `peer.py`: `usb.py USB_DIRECTORY DATA.npz`.

Each line of stdin is a JSON request. This process imports no semisweep module.
"""

import contextlib
import io
import itertools
import json
import multiprocessing
import statistics
import sys
import time
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
import torchvision

# USB imports these for text, audio, logging services and other data sets. No timed step uses them.
UNUSED_MODULES = """aim wandb torchaudio progress progress.bar ruamel ruamel.yaml skimage skimage.util
transformers transformers.data transformers.file_utils transformers.tokenization_utils_base
torch.utils.tensorboard"""
ON_GPU = torch.cuda.is_available()


class TimingCompleteError(Exception):
    pass


def install_stubs(directory: str, data: str) -> None:
    multiprocessing.set_start_method("fork")  # USB's loader processes must inherit the stubs below
    sys.path.insert(0, directory)
    sys.modules.update({name: MagicMock() for name in UNUSED_MODULES.split()})
    arrays = np.load(data)
    torchvision.datasets.CIFAR10 = lambda *_, train, download: SimpleNamespace(
        data=arrays["train" if train else "test"], targets=arrays["train_labels" if train else "test_labels"]
    )
    torch.backends.cudnn.benchmark = True
    if not ON_GPU:
        torch.Tensor.cuda = lambda tensor, *_: tensor


def create_algorithm(settings: dict[str, Any]) -> Any:
    import semilearn
    from semilearn.imb_algorithms import get_imb_algorithm

    device = 0 if ON_GPU else "cpu"
    length = {"epoch": 1024, "num_train_iter": 2**20, "num_eval_iter": 5120, "num_log_iter": 256}
    config = semilearn.get_config(length | {"gpu": device, "distributed": False} | settings)
    create = get_imb_algorithm if config.imb_algorithm else semilearn.get_algorithm
    algorithm = create(config, semilearn.get_net_builder(config.net, False), None, None)
    algorithm.model.to(device)
    algorithm.ema_model.to(device)
    algorithm.rho_init = 2.3  # what Dash's warm-up would measure
    if not ON_GPU:
        del algorithm.hooks_dict["TimerHook"]  # it uses CUDA's events
    return algorithm


def measure_step_seconds(settings: dict[str, Any], warmup_steps: int, timed_steps: int) -> float:
    algorithm, timestamps = create_algorithm(settings), []

    def record_timestamp(_: object) -> None:  # on a GPU, USB has just synchronized
        timestamps.append(time.perf_counter())
        if len(timestamps) == warmup_steps + timed_steps:
            raise TimingCompleteError

    algorithm.hooks_dict["Benchmark"] = SimpleNamespace(after_train_step=record_timestamp)
    with contextlib.suppress(TimingCompleteError):
        algorithm.train()
    durations = [end - start for start, end in itertools.pairwise(timestamps[warmup_steps - 1 :])]
    # Loader-bound steps arrive in bursts, and a median would exclude the stalls between them.
    return statistics.fmean(durations) if ON_GPU else statistics.median(durations)


if __name__ == "__main__":
    install_stubs(*sys.argv[1:])
    for line in sys.stdin:
        with contextlib.redirect_stdout(io.StringIO()):
            seconds = measure_step_seconds(**json.loads(line))
        print(seconds, torch.cuda.max_memory_reserved() if ON_GPU else 0, flush=True)
