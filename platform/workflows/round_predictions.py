"""Applies one round's saved model to test images that only another round's data has."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from analysis.statistics.round_difference import Round
from platform.common.console import console
from platform.data.dataset import clear_data_caches, load_stored_images
from platform.data.decoding.containers import iter_image_data
from platform.data.sources.registry import find_configured_source
from platform.inference.batch_prediction import iter_predictions
from platform.inference.predictor import Predictor
from platform.models.serialization import load_model
from platform.planning.plugins import load_plugins
from search_spaces.errors import UserError


def classify_round_images(
    trained: Round, scored: Round, rows: pd.Index, plugins: Sequence[Path]
) -> pd.Series:
    """Return the class name that the saved model of `trained` predicts for `rows` of `scored`'s data.

    The images are found by content, so the data may have changed since. Any that it lacks are omitted.
    """
    assert scored.images is not None
    load_plugins(plugins)
    clear_data_caches()
    model = load_model(trained.model.cell.study.directory)
    settings = load_model(scored.model.cell.study.directory).settings.model_copy(update={"label_files": None})
    current_ids = load_stored_images(settings).image_ids
    row_by_id = dict(zip(scored.images["image_id"][rows], rows, strict=True))
    stored_rows = {
        row: row_by_id.pop(image_id) for row, image_id in enumerate(current_ids) if image_id in row_by_id
    }
    console.print(
        f"Scoring the model of {trained.name} on {len(stored_rows):,} test images of {scored.name}."
    )
    images: Iterable[tuple[int, Any]] = iter_image_data(
        find_configured_source(dict(settings)).read_listing().images, stored_rows
    )
    predictions = iter_predictions(Predictor(model), images)
    return pd.Series(
        {
            stored_rows[row]: result["label"]
            for row, result in predictions
            if not isinstance(result, UserError)
        },
        dtype=object,
    )
