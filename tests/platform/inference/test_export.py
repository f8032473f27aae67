import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

from platform.inference import export
from platform.models.serialization import load_model
from tests.support.commands import invoke_cli, read_rows
from tests.support.trained_models import CLASS_NAMES, read_reported_results, train_model, train_on_digits
from tests.test_docs import read_code_example

pytestmark = pytest.mark.slow

RELEASED_SCRIPT = Path(__file__).parents[2] / "fixtures/release_0_1_0/classify.py"


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """A run with a center crop and upsampling, which the exported graph must include."""
    return train_on_digits(tmp_path_factory.mktemp("trained"), crop="resized", image_size=20)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_classify_script(source, paths):
    """Run `source` in a process that cannot import torch or this project, and return its rows of output."""
    import_blocker = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'methods', 'search_spaces']))\n"
    )
    command = [sys.executable, "-I", "-c", import_blocker + source, "model.onnx", *paths]
    lines = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.splitlines()
    return [line.split("\t") for line in lines]


def classify_with_docs_example(paths):
    rows = run_classify_script(read_code_example("docs/models.md", "python"), paths)
    return {
        Path(path): (label, float(p), float(novelty), flag.lower()) for path, label, p, novelty, flag in rows
    }


def write_edge_case_images(directory):
    directory.mkdir()
    noise = np.random.default_rng(0).integers(256, size=(9, 13, 4), dtype=np.uint8)
    image, exif = Image.fromarray(noise).resize((260, 180)), Image.Exif()
    exif[0x0112] = 6
    image.save(directory / "transparent.png")
    image.convert("RGB").save(directory / "turned.jpg", exif=exif)
    image.convert("CMYK").save(directory / "cmyk.tif")
    Image.fromarray(noise[..., 0].astype(np.uint16) * 257).save(directory / "deep.png")
    return sorted(directory.iterdir())


def assert_agrees_with_predict(run_directory, results, capsys):
    invoke_cli(capsys, "predict", run_directory, "awkward")
    rows = read_rows("predictions.csv")
    assert len(rows) == 4
    for row in rows:
        numbers = (pytest.approx(float(row[name]), abs=2e-4) for name in ("confidence", "novelty"))
        expected = row["label"].removeprefix("'"), *numbers, row["unknown"]
        assert results[Path(row["path"])] == expected


def test_export_onnx_docs_example_reproduces_reported_accuracy(trained_run, capsys):
    run_directory, test_directory = trained_run
    invoke_cli(capsys, "export", run_directory)
    images = sorted(test_directory.glob("*/*"))
    results = classify_with_docs_example([*images, *write_edge_case_images(Path("awkward"))])
    accuracy, expected = read_reported_results(run_directory)
    assert {path.name: results[path][0] for path in images} == expected
    released_rows = run_classify_script(RELEASED_SCRIPT.read_text(encoding="utf-8"), images)
    assert {Path(path).name: label for path, label, _ in released_rows} == expected
    assert 100 * np.mean([results[path][0] == path.parent.name for path in images]) == pytest.approx(accuracy)
    assert_agrees_with_predict(run_directory, results, capsys)

    graph = onnx.load("model.onnx").graph
    assert [v.type.tensor_type.shape.dim[0].dim_param for v in (*graph.input, *graph.output)] == ["batch"] * 3
    content = Path("model.onnx").read_bytes()
    assert not [
        original_trace
        for original_trace in (str(run_directory.parent), "site-packages", "predictor.py")
        if original_trace.encode() in content
    ]


def test_export_includes_frozen_encoder(trained_run, capsys):
    body = timm.create_model("test_vit", img_size=32, num_classes=0).eval()
    torch.save(body.state_dict(), "weights.pt")
    settings = {
        "backbone": "test_vit",
        "weights": "weights.pt",
        "image_size": 32,
        "frozen": "true",
        "neck": 0,
    }
    run_directory = train_model(trained_run[1].parent, Path("run"), **settings)
    Path("weights.pt").unlink()
    invoke_cli(capsys, "export", run_directory)
    images = sorted(trained_run[1].glob("*/*"))
    results = classify_with_docs_example([*images, *write_edge_case_images(Path("awkward"))])
    assert {path.name: results[path][0] for path in images} == read_reported_results(run_directory)[1]
    assert_agrees_with_predict(run_directory, results, capsys)

    # Apply the manual's table of tensors, using only timm.
    invoke_cli(capsys, "export", run_directory, "--out", "model.safetensors")
    state, inputs = load_file("model.safetensors"), torch.rand(2, 3, 32, 32)
    body.load_state_dict({key[13:]: value for key, value in state.items() if key.startswith("encoder.body.")})
    features = body((inputs - state["encoder.mean"]) / state["encoder.std"]) - state["backbone.centre"]
    logits = F.linear(10 * F.normalize(features), state["head.weight"], state["head.bias"])
    torch.testing.assert_close(logits, load_model(run_directory).network(inputs), atol=1e-3, rtol=0)


def test_export_rejects_graph_that_differs_from_torch(trained_run, capsys, monkeypatch):
    original_trace = export._trace_pipeline

    def trace_then_change_temperature(pipeline, images):
        graph = original_trace(pipeline, images)
        pipeline.temperature *= 10
        return graph

    monkeypatch.setattr(export, "_trace_pipeline", trace_then_change_temperature)
    assert "differ from torch's by" in invoke_cli(capsys, "export", trained_run[0], code=2)
    assert not any(Path().iterdir())


def test_export_safetensors_writes_weights_and_metadata(trained_run, capsys):
    for _ in range(2):  # the second replaces the first
        invoke_cli(capsys, "export", trained_run[0], "--out", "mine.safetensors")
    model, tensors = load_model(trained_run[0]), load_file("mine.safetensors")
    torch.testing.assert_close(tensors, dict(model.network.state_dict()), check_stride=False)
    with safe_open("mine.safetensors", "pt") as file:
        metadata = {key: json.loads(value) for key, value in file.metadata().items()}
    expected = {"classes": sorted(CLASS_NAMES), "side": 16, "centre_crop": True, "image_size": 20}
    assert metadata.items() >= (expected | {"temperature": model.temperature}).items()


def test_export_overwrites_only_own_output(trained_run, capsys):
    onnx.save(onnx.ModelProto(producer_name="pytorch"), "theirs.onnx")
    for name in ("notes.onnx", "notes.safetensors"):
        Path(name).write_text("mine")
    for path in [*Path().iterdir(), trained_run[0] / "model.safetensors"]:
        hash_before = hash(path.read_bytes())
        assert "Choose another --out" in invoke_cli(capsys, "export", trained_run[0], "--out", path, code=2)
        assert hash(path.read_bytes()) == hash_before
    assert "must end in" in invoke_cli(capsys, "export", trained_run[0], "--out", "model.pt", code=2)
