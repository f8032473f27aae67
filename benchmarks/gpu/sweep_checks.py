"""Sweeps whose runs share a GPU: `memory` over many pruned trials, and `resume` after SIGKILL."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from markdown_table import print_header, print_row

MIN_PRUNED_TRIALS = 20
MAX_GROWTH_MEGABYTES = 32


def start_sweep(directory: Path, output_name: str, study: dict[str, Any]) -> subprocess.Popen[bytes]:
    arm = {"method": "fixmatch+dst+probe", "settings": {"probe.log": str(directory / "probe.jsonl")}}
    document = {"plugins": [str(Path(__file__).with_name("probe_plugin.py"))], "arms": {"dst": arm}}
    (directory / "study.yaml").write_text(yaml.safe_dump(document | study))
    command = [sys.executable, "-m", "platform.sweep", "study.yaml", "--out", output_name]
    command += ["--set", "dashboard=false", "--set", "checkpoint_seconds=1"]
    return subprocess.Popen(command, cwd=directory, stdout=sys.stderr)


def read_results(sweep: subprocess.Popen[bytes], study_directory: Path) -> pd.DataFrame:
    assert sweep.wait() == 0, f"the sweep exited with {sweep.returncode}"
    results = pd.read_csv(study_directory / "results.csv")
    if torch.cuda.is_available():
        assert set(results.execution) == {"CUDA graph"}, set(results.execution)
    return results


def check_memory(directory: Path, is_tiny: bool) -> None:
    settings = {"steps": 10} if is_tiny else {"backbone": "wrn_28_2", "steps": 100}
    study = {"trials": 6 if is_tiny else 44, "seeds": 1, "settings": settings}
    read_results(start_sweep(directory, "out", study), directory / "out")
    statuses = pd.read_csv(directory / "out/trials.csv").status
    pruned_count = (statuses == "pruned").sum()
    columns = [
        "Worker",
        "Runs",
        "Allocated MB: second run",
        "last run",
        "Reserved MB: second run",
        "last run",
    ]
    print_header(f"GPU memory at each run's start; {pruned_count} of {len(statuses)} trials pruned", columns)
    growth = []
    samples = pd.read_json(directory / "probe.jsonl", lines=True)
    for index, (_, runs) in enumerate(samples.groupby("pid")):
        # The first run creates the libraries' workspaces.
        megabytes = runs[["allocated", "reserved"]].iloc[[min(1, len(runs) - 1), -1]] / 1e6
        print_row(index, len(runs), *(f"{value:.0f}" for value in megabytes.T.to_numpy().ravel()))
        growth.append(megabytes.diff().iloc[-1].max())
    assert max(growth) <= MAX_GROWTH_MEGABYTES, f"a worker's GPU memory grew by {max(growth):.0f} MB"
    assert is_tiny or pruned_count >= MIN_PRUNED_TRIALS, f"only {pruned_count} trials were pruned"


def check_resume(directory: Path, is_tiny: bool) -> None:
    settings = {"steps": 300 if is_tiny else 3000}
    study = {"trials": 0, "seeds": 1 if is_tiny else 4, "settings": settings}
    sweep = start_sweep(directory, "out", study)
    while len(list(directory.glob("out/checkpoints/*/*.pt"))) < study["seeds"]:
        assert sweep.poll() is None, "the sweep ended before every run had a checkpoint"
        time.sleep(0.1)
    sweep.kill()
    sweep.wait()
    (directory / "probe.jsonl").unlink()
    results = read_results(start_sweep(directory, "out", study), directory / "out")
    first_steps = pd.read_json(directory / "probe.jsonl", lines=True).step
    print_header(f"Runs of {settings['steps']} steps, killed and resumed", ["Resumed at steps", "Accuracies"])
    print_row(first_steps.tolist(), results.accuracy.tolist())
    assert len(first_steps) and first_steps.min() > 0, "a run restarted at step 0"
    assert results.accuracy.min() > 50, "a resumed run did not learn the digits"


if __name__ == "__main__":
    checks = {"memory": check_memory, "resume": check_resume}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checks[arguments.check](Path(scratch), arguments.tiny)
