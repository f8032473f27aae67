"""What a sweep costs beyond training: `python benchmarks/sweeps.py [overhead] [flat]`, on two CPU cores."""

import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml
from commands import measure_total_memory
from markdown_table import print_header, print_row
from timing import create_trainer, measure_step_seconds

from platform.common.atomic_io import read_csv
from search_spaces.library import load_recipe

SLOTS, RUNS, SECONDS_PER_RUN = 2, 8, 5
MANY_TRIALS, SAMPLES = 500, 5


def start_sweep(directory: Path, steps: int, arms: int, trials: int, prune_after: float) -> psutil.Popen:
    study = {
        "settings": {"steps": steps},
        "arms": {f"arm{number}": {"method": "fixmatch"} for number in range(arms)},
        "trials": trials,
        "seeds": 1,
        "prune_after": prune_after,
    }
    (directory / "study.yaml").write_text(yaml.safe_dump(study))
    command = [sys.executable, "-m", "platform.sweep", "study.yaml", "--out", "out"]
    command += ["--set", f"slots={SLOTS}", "--set", "gpus=0"]
    return psutil.Popen(command, cwd=directory, stdout=sys.stderr)


def find_workers(sweep: psutil.Popen) -> Iterator[psutil.Process]:
    """A worker's title names its run from the end of its first step."""
    for process in sweep.children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(("ray::study ", "ray::RayTrainWorker")):
                yield process


def has_stepped(sweep: psutil.Popen) -> bool:
    assert sweep.poll() is None, "the sweep has ended"
    return any("%" in " ".join(worker.cmdline()) for worker in find_workers(sweep))


def run_trainer_per_trial(steps: int, log: Path) -> None:
    """Ray's own pattern, with actors reused and its two-second poll cut short. It writes no report."""
    import os

    from ray import train, tune
    from ray.train.torch import TorchTrainer

    from platform.common.hardware import Hardware
    from platform.tuning.cluster import connect_cluster
    from platform.tuning.trainable import SingleNodeConfig

    def train_model(values: dict[str, Any]) -> None:
        import torch

        from platform.data.dataset import load_dataset
        from platform.data.splits import create_split
        from platform.planning.run_config import RunConfig
        from platform.training.trainer import Trainer

        torch.set_num_threads(1)
        start_time = time.perf_counter()
        config = RunConfig.build("fixmatch", load_recipe("digits") | values, 0)
        dataset = load_dataset(config.settings)
        run = Trainer(config, dataset, create_split(dataset, config.settings, 0), torch.device("cpu"))
        list(run.train())
        with log.open("a") as file:
            print(time.perf_counter() - start_time, file=file)
        train.report({"score": run.validation_score})

    with connect_cluster(Hardware(SLOTS, 0), address=None) as cluster:
        scratch_directory = cluster.scratch_directory

        def run_trial(values: dict[str, Any]) -> None:
            os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.05"
            name = tune.get_context().get_trial_id()
            TorchTrainer(
                train_model,
                train_loop_config=values,
                torch_config=SingleNodeConfig(),  # on loopback
                scaling_config=train.ScalingConfig(num_workers=1, resources_per_worker={"CPU": 0.9}),
                run_config=train.RunConfig(name=name, storage_path=str(scratch_directory)),
            ).fit()

        results = tune.Tuner(
            tune.with_resources(run_trial, {"cpu": 0.01}),
            param_space={"steps": steps, "learning_rate": tune.loguniform(0.01, 0.09)},
            tune_config=tune.TuneConfig(num_samples=RUNS, max_concurrent_trials=SLOTS, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=str(scratch_directory),
                verbose=0,
                failure_config=tune.FailureConfig(fail_fast=True),
            ),
        ).fit()
        assert len(results) == RUNS and not results.errors


def measure_overhead(directory: Path) -> None:
    step_seconds = measure_step_seconds(
        create_trainer("fixmatch", load_recipe("digits")).train(), warm_up=20, timed=200
    )
    steps, start_time = round(SECONDS_PER_RUN / step_seconds), time.perf_counter()
    sweep = start_sweep(directory, steps, SLOTS, RUNS // SLOTS - 1, prune_after=1)
    while not has_stepped(sweep):
        time.sleep(0.25)
    first_step = time.perf_counter() - start_time
    assert sweep.wait() == 0
    sweep_seconds = time.perf_counter() - start_time
    timing = json.loads((directory / "out/manifest.json").read_text())["timing"]
    utilization = timing["training_seconds"] / (SLOTS * (timing["wall_seconds"] - timing["start_up_seconds"]))

    print_header(f"{RUNS} runs of {steps} steps, {SLOTS} at a time", ["Figure", "Value"])
    print_row("First step", f"{first_step:.1f} s")
    print_row("Slot time after start-up spent in runs", f"{utilization:.1%}")
    print_row("A run, on average", f"{timing['training_seconds'] / RUNS:.1f} s")
    print_row("The whole command, with its report", f"{sweep_seconds:.0f} s")
    start_time = time.perf_counter()
    peer = [sys.executable, __file__, "--peer", str(steps), directory / "seconds"]
    assert psutil.Popen(peer, stdout=sys.stderr).wait() == 0
    reference_seconds = time.perf_counter() - start_time
    print_row(
        "Ray Tune with a TorchTrainer for each run",
        f"{reference_seconds:.0f} s ({reference_seconds / sweep_seconds:.1f}×)",
    )
    mean_run_seconds = statistics.fmean(map(float, (directory / "seconds").read_text().split()))
    print_row("A run there, on average", f"{mean_run_seconds:.1f} s")


def measure_scaling(directory: Path) -> None:
    sweep = start_sweep(directory, steps=20, arms=1, trials=MANY_TRIALS + 10, prune_after=0.3)
    samples = []
    for mark in [10, *range(MANY_TRIALS // SAMPLES, MANY_TRIALS + 1, MANY_TRIALS // SAMPLES)]:
        while len(trials := read_csv(directory / "out/trials.csv")) < mark:
            assert sweep.poll() is None, "the sweep has ended"
            time.sleep(0.25)
        workers = list(find_workers(sweep))
        others = [process for process in sweep.children(recursive=True) if process not in workers]
        megabytes = [round(measure_total_memory(group) / 1e6) for group in ([sweep], workers, others)]
        samples.append((len(trials), time.perf_counter(), *megabytes))
    assert sweep.wait() == 0
    columns = ["Trials", "Seconds a trial", "Of which training", "Driver MB", "Workers MB", "Rest of Ray MB"]
    print_header(f"One search of 20-step trials, {SLOTS} at a time", columns)
    for (before, then, *_), (done, now, *memory) in itertools.pairwise(samples):
        mean_run_seconds = statistics.fmean(float(row["seconds"]) for row in trials[before:done])
        print_row(done, f"{SLOTS * (now - then) / (done - before):.2f}", f"{mean_run_seconds:.2f}", *memory)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        run_trainer_per_trial(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        for name in sys.argv[1:] or ["overhead", "flat"]:
            with tempfile.TemporaryDirectory() as scratch_directory:
                {"overhead": measure_overhead, "flat": measure_scaling}[name](Path(scratch_directory))
