import errno
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.support.commands import invoke_cli, read_rows
from tests.support.runs import create_trainer

DST_COMMAND = ["sweep", "ablation_dst"]


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["sweep", "ablation_dts"], "Did you mean 'ablation_dst'"),
        (["sweep", "mine.yaml"], "no study file mine.yaml"),
        (["train", "--method", "fixmach"], "Did you mean 'fixmatch'"),
        (["train", "--method", "fixmatch+dts"], "Did you mean 'dst'"),
        (["train", "--method", "dst"], "fixmatch+dst"),
        (["train", "--method", "labels_only+dst"], "which labels_only does not have"),
        (["train", "--method", "fixmatch+labels_only"], "two methods"),
        (["train", "--set", "dst.head_depth=3"], "no setting of fixmatch called 'dst.head_depth'"),
        ([*DST_COMMAND, "--set", "stpes=10"], "Did you mean 'steps'"),
        ([*DST_COMMAND, "--set", "head_depth=3"], "Did you mean 'dst.head_depth'"),
        ([*DST_COMMAND, "--set", "steps"], "KEY=VALUE"),
        ([*DST_COMMAND, "--set", "steps=0"], "steps cannot be 0"),
        ([*DST_COMMAND, "--set", "steps=true"], "steps cannot be True"),
        (
            [*DST_COMMAND, "--set", "threshold=1.5"],
            "threshold cannot be 1.5: input should be less than or equal to 1",
        ),
        ([*DST_COMMAND, "--set", "learning_rate=nan"], "finite"),
        ([*DST_COMMAND, "--set", "learning_rate=0,03"], "learning_rate cannot be '0,03'"),
        ([*DST_COMMAND, "--set", "labels_per_class=0"], "labels_per_class cannot be 0"),
        (
            [*DST_COMMAND, "--set", "labels_per_class=500"],
            "labels_per_class requires 500 images of class '0'",
        ),
        ([*DST_COMMAND, "--set", "schedule=cosin"], "'cosine'"),
        ([*DST_COMMAND, "--set", "dst.head_depth=1"], "takes dst.head_depth from [2, 3]"),
        ([*DST_COMMAND, "--arms", "linear_pseudo_head", "--set", "dst.head_depth=2"], "would change nothing"),
        ([*DST_COMMAND, "--set", "backbone=wrn28_2"], "Did you mean 'wrn_28_2'"),
        ([*DST_COMMAND, "--set", "weights=lost.pt"], "no weights file"),
        ([*DST_COMMAND, "--set", "gpus=999"], "gpus=999, but this machine has"),
        ([*DST_COMMAND, "--data", "nowhere/photos"], "photos does not exist"),
        ([*DST_COMMAND, "--data", "cifar1000"], "Did you mean 'cifar100'"),
        ([*DST_COMMAND, "--profile", "quik"], "Did you mean 'quick'"),
        ([*DST_COMMAND, "--arms", "fixmatch,dts"], "Did you mean 'dst'"),
        ([*DST_COMMAND, "--seeds", 0], "seeds cannot be 0"),
        ([*DST_COMMAND, "--trials", -1], "trials cannot be -1"),
        (["report", "nowhere"], "no such directory"),
    ],
)
def test_cli_exits_2_on_invalid_input_and_writes_nothing(arguments, expected, capsys, tmp_path):
    output = invoke_cli(capsys, *arguments, code=2)
    assert expected in output and len(output.splitlines()) == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("command", [DST_COMMAND, ["train"]])
def test_cli_refuses_a_nonempty_output_directory(command, capsys, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "Choose another --out" in invoke_cli(capsys, *command, "--out", tmp_path, code=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_train_saves_a_model_that_reproduces_its_accuracy(capsys, tmp_path):
    invoke_cli(capsys, "train", "--method", "fixmatch+dst", "--set", "steps=20", "--seed", 3, "--out", "run")
    (row,) = read_rows(tmp_path / "run/results.csv")
    assert (row["arm"], row["seed"], row["status"]) == ("fixmatch+dst", "3", "ok")
    trainer = create_trainer("labels_only")
    tensors = load_file(tmp_path / "run/model.safetensors")
    weights = {name: tensor for name, tensor in tensors.items() if not name.startswith("novelty.")}
    trainer.optimizer_state.model.load_state_dict(weights)
    assert trainer.predict_images(trainer.split.test).compute_metric("accuracy") == pytest.approx(
        float(row["accuracy"]), abs=1e-3
    )


@pytest.mark.parametrize(
    ("error_number", "checkpoint_seconds"),
    [(errno.ENOSPC, 120), (errno.EDQUOT, 1e-9)],
    ids=["writing the model", "writing a checkpoint"],
)
def test_train_exits_2_on_a_full_disk(error_number, checkpoint_seconds, capsys, tmp_path, monkeypatch):
    output_directory, sync_file = tmp_path / "run", os.fsync
    command = ["train", "--set=steps=3", f"--set=checkpoint_seconds={checkpoint_seconds}"]

    def fail_in_output_directory(descriptor):
        if any(os.path.samestat(os.fstat(descriptor), path.stat()) for path in tmp_path.rglob("*")):
            raise OSError(error_number, os.strerror(error_number))
        sync_file(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_in_output_directory)
        assert f"{output_directory} is full" in invoke_cli(
            capsys, *command, "--out", output_directory, code=2
        )
    assert not (output_directory / "model.safetensors").exists()
    invoke_cli(capsys, *command, "--out", output_directory)
    assert read_rows(output_directory / "results.csv")[0]["status"] == "ok"


def test_train_exits_1_on_divergence(capsys, tmp_path):
    invoke_cli(capsys, "train", "--set", "steps=5", "--set", "learning_rate=1e20", "--out", "run", code=1)
    assert read_rows(tmp_path / "run/results.csv")[0]["status"].startswith("diverged")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_train_uses_the_gpu(capsys):
    assert "cuda" in invoke_cli(capsys, "train", "--method", "fixmatch+dst", "--set", "backbone=wrn_28_2")


@pytest.mark.parametrize(
    ("study", "profile"), [("compare", "quick"), ("multiview", "quick"), ("ablation_dst", "paper")]
)
def test_dry_run_lists_runs_without_downloading_data(study, profile, capsys):
    assert "final runs in all" in invoke_cli(capsys, "sweep", study, "--profile", profile, "--dry-run")


@pytest.mark.parametrize("arguments", [["--help"], ["list"]])
def test_help_and_list_import_neither_torch_nor_ray(arguments):
    script = "from platform.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", script, *arguments]
    ascii_terminal = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = subprocess.run(command, capture_output=True, text=True, check=True, env=ascii_terminal)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "ray"}
    assert "ablation" in process.stdout
