"""Stores the images that a study's report shows, so that the report needs only the study directory."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from analysis.report.error_analysis import THUMBNAILS_FILE_NAME, ErrorAnalysis
from analysis.results.loading import load_study
from analysis.results.selected_model import find_selected_model
from platform.common.output_files import write_files
from platform.data.dataset import load_stored_images
from platform.planning.plan import Experiment

_MAX_SIZE = 128


def write_thumbnails(directory: Path, experiments: list[Experiment]) -> None:
    """Store the suspect and unknown images of the saved model, if it is of one of `experiments`."""
    if (model := find_selected_model(load_study(directory))) is None:
        return
    key = model.arm.name, model.cell.name
    experiment = next((each for each in experiments if (each.arm, each.cell_name) == key), None)
    if experiment is None or not (paths := ErrorAnalysis(model).thumbnail_paths):
        return
    stored = load_stored_images(experiment.default.settings)
    # As in a run's tables, since Parquet holds only valid Unicode.
    indices = {path.encode(errors="replace").decode(): index for index, path in enumerate(stored.paths)}
    rows = [(path, _encode_jpeg(stored.images[indices[path]])) for path in paths if path in indices]
    content = pd.DataFrame(rows, columns=["path", "picture"]).to_parquet(index=False)
    write_files(directory, {THUMBNAILS_FILE_NAME: content}, on_conflict="back_up")


def _encode_jpeg(pixels: np.ndarray) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_MAX_SIZE, _MAX_SIZE))
    image.save(file, "JPEG", quality=90)
    return file.getvalue()
