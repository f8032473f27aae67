"""A run's predictions with the images' paths, and thumbnails of its most confident errors."""

import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from platform.data.dataset import load_stored_images
from platform.data.sources.registry import DATASET_NAMES
from platform.training.run_result import RunResult
from search_spaces.settings import RunSettings

_MAX_MISTAKE_COUNT = 12
_MAX_THUMBNAIL_SIZE = 128


def _encode_thumbnail(pixels: np.ndarray) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_MAX_THUMBNAIL_SIZE, _MAX_THUMBNAIL_SIZE))
    image.save(file, "PNG")
    return file.getvalue()


def create_prediction_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Return `columns` as a data frame, in which a cell of `probabilities` holds one row of that matrix."""
    return pd.DataFrame(
        {name: list(array) if np.ndim(array) == 2 else array for name, array in columns.items()}
    )


def serialize_table(table: pd.DataFrame) -> bytes:
    """Return `table` as parquet. Splitting floats into byte streams lets their zero bits compress."""
    if "probabilities" not in table:
        return table.to_parquet(index=False)
    encoding = {"probabilities.list.element": "BYTE_STREAM_SPLIT"}
    return table.to_parquet(index=False, compression="zstd", use_dictionary=False, column_encoding=encoding)


def create_prediction_tables(result: RunResult, settings: RunSettings) -> dict[str, pd.DataFrame]:
    """Return the tables by name. Only a user's own data has paths, and tables besides `predictions`."""
    if settings.data in DATASET_NAMES:
        return {"predictions": create_prediction_frame(result.predictions).assign(path="")}
    stored = load_stored_images(settings)
    columns_by_table = {
        "predictions": result.predictions,
        "validation": result.validation_predictions,
        "unlabeled": result.unlabeled_predictions,
    }
    tables = {name: create_prediction_frame(columns) for name, columns in columns_by_table.items() if columns}
    for rows in tables.values():
        # Parquet holds only valid Unicode, which a file name may not be.
        rows["path"] = [stored.paths[image].encode(errors="replace").decode() for image in rows["image"]]
    rows = tables["predictions"].drop(columns="probabilities")
    mistakes = rows[rows["label"] != rows["predicted"]].nlargest(_MAX_MISTAKE_COUNT, "confidence")
    thumbnails = [_encode_thumbnail(stored.images[image]) for image in mistakes["image"]]
    return tables | {"mistakes": mistakes.assign(picture=thumbnails)}
