"""The Python API, through the examples of its page and the commands of release 0.1.0's manual."""

import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from platform import api
from tests.support.commands import invoke_cli
from tests.support.serial_executor import use_serial_executor
from tests.test_docs import read_code_example

RELEASED_EXAMPLES = Path(__file__).parents[1] / "fixtures/release_0_1_0"


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The variables that the examples of docs/api.md define. Their directory stays the working directory."""
    variables = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("api"))
        use_serial_executor(patch)
        for index in range(2):
            exec(read_code_example("docs/api.md", "python", index), variables)
        yield SimpleNamespace(**variables)


def test_predict_reproduces_the_stored_predictions_of_train(examples):
    run, answers = examples.run, examples.answers
    is_correct = answers["label"] == examples.digits.target[400:600].astype(str)
    assert run.status == "ok" and 100 * is_correct.mean() == pytest.approx(run.metrics["accuracy"], abs=1e-3)
    stored = run.predictions.set_index(
        run.predictions["path"].str.removeprefix("x_test/").astype(int)
    ).sort_index()
    assert list(stored["predicted"]) == list(answers["label"][stored.index])
    assert list(stored["confidence"]) == pytest.approx(list(answers["confidence"][stored.index]), abs=1e-4)


def test_predict_gives_the_same_probabilities_for_every_kind_of_input(examples, tmp_path):
    images, expected = examples.images[400:405], np.stack(examples.answers["probabilities"][:5])
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    tensors = torch.from_numpy(images)[:, None] / 255
    dataset = torch.utils.data.TensorDataset(tensors, torch.zeros(5))
    for source in (
        tmp_path,
        sorted(tmp_path.iterdir()),
        tensors,
        dataset,
        list(map(Image.fromarray, images)),
    ):
        assert np.stack(api.predict(examples.run.directory, source)["probabilities"]) == pytest.approx(
            expected, abs=1e-5
        )
    (tmp_path / "2.png").write_text("not an image")
    assert list(api.predict(examples.run.directory, tmp_path)["label"].isna()) == [
        False,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((8, 8, 3), np.uint8), r"pass \[image\]"),
        (iter([]), "Expected a path"),
        (np.full((2, 8, 8), -1.5), r"images\[0\] has float64 values from -1.5"),
        ([], "no image that can be read"),
        ("missing", "no file or directory"),
    ],
)
def test_predict_rejects_invalid_images(examples, images, message):
    with pytest.raises(api.UserError, match=message):
        api.predict(examples.run.directory, images)


def test_results_agree_with_the_rows_of_the_study(examples):
    results = examples.results
    expected = results.runs.set_index(["arm", "seed"]).sort_index()
    predictions = results.predictions
    accuracy = (
        100
        * (predictions["label"] == predictions["predicted"])
        .groupby([predictions["arm"], predictions["seed"]])
        .mean()
    )
    assert list(accuracy) == pytest.approx(list(expected["accuracy"]), abs=1e-3)
    recall = results.classes.groupby(["arm", "seed"])["accuracy"].mean()
    assert list(recall) == pytest.approx(list(expected["balanced_accuracy"]), abs=1e-3)
    run = results.get_run("fixmatch")
    assert [run.class_names[index] for index in examples.probabilities.argmax(1)] == list(
        run.predictions["predicted"]
    )
    assert set(run.curves["class"].dropna()) == set(run.class_names) and examples.loss.notna().all(axis=None)
    (trial,) = results.trials.query("arm == 'fixmatch' and chosen").to_dict("records")
    chosen = results.chosen_settings["fixmatch"]
    assert chosen == pytest.approx(
        {key: trial[key] for key in ("learning_rate", "threshold", "unlabelled_weight")}
    )
    with pytest.raises(api.UserError, match=r"no run with seed=7; it has \['0', '1'\]"):
        results.get_run("fixmatch", 7)


def test_results_figures_name_each_arm_once_in_the_legend(examples):
    legends = [
        [trace.name for trace in figure.data if trace.showlegend]
        for figure in examples.results.figures.values()
    ]
    assert ["Labels only", "FixMatch"] in legends and all(len(set(names)) == len(names) for names in legends)


def test_sweep_resumes_with_the_same_arrays_and_typed_settings(examples, capsys):
    settings = {"recipe": "digits", "frozen": "false", "steps": np.int64(20), "validation_per_class": "2"}
    options = {"data": examples.data, "settings": settings, "arms": "fixmatch", "trials": 2}
    assert api.sweep("compare", "results/compare", seeds=2, dry_run=True, address="auto", **options) is None
    assert "\n0 runs to do" in capsys.readouterr().out


def test_released_commands_and_study_file_work_unchanged(tmp_path, monkeypatch, capsys):
    """The commands are those of the released README and models.md, shortened by further options."""
    monkeypatch.chdir(tmp_path)
    use_serial_executor(monkeypatch)
    shutil.copy(RELEASED_EXAMPLES / "deeper_head.yaml", "mine.yaml")
    Path("new-photos").mkdir()
    Image.new("L", (8, 8)).save("new-photos/1.png")
    for command in [
        "train --method flexmatch+dst --set steps=2 --out run",
        "sweep mine.yaml --set steps=2 --seeds 1 --trials 0 --arms labels_only,deep --profile quick",
        "predict results/mine new-photos --out answers.csv",
        "export run --out model.safetensors",
    ]:
        invoke_cli(capsys, *shlex.split(command))
    assert list(pd.read_csv("answers.csv"))[:3] == ["path", "label", "confidence"]
    results = api.load(folder="results/mine")
    assert results.folder == Path("results/mine") and list(results.runs["status"]) == ["ok"] * 4
    assert results.get_run("deep", labels="more").settings["labels_per_class"] == 8
