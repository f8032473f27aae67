"""A small model whose class names have special characters, for the commands that load one."""

import pandas as pd

from platform.models.serialization import load_model
from tests.support.commands import read_rows, run_cli, write_digit_directory

CLASS_NAMES = ("007", "=1+1", "NA", "café; <b>")
SMALL_SETTINGS = {
    "backbone": "small_cnn",
    "steps": 30,
    "labelled_batch": 8,
    "image_size": 16,
    "flip": "false",
}


def train_model(data, out, **settings):
    assignments = [f"--set={key}={value}" for key, value in (SMALL_SETTINGS | settings).items()]
    assert run_cli("train", "--method=labels_only", f"--data={data}", f"--out={out}", *assignments) == 0
    return out


def train_on_digits(root, **settings):
    """Train so briefly that the model makes errors, on which predictions can be compared."""
    data = write_digit_directory(root / "digits", CLASS_NAMES, train=14, test=20)
    return train_model(data, root / "run", **{"validation_per_class": 10} | settings), data / "test"


def read_reported_results(run):
    """Return the run's accuracy, and its predicted class by the file name of each test image."""
    table = pd.read_parquet(run / "predictions.parquet")
    class_names = load_model(run).class_names
    names = [path.rpartition("/")[2] for path in table["path"]]
    return float(read_rows(run / "results.csv")[0]["accuracy"]), dict(
        zip(names, [class_names[class_index] for class_index in table["predicted"]], strict=True)
    )
