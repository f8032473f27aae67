"""Classifies files, arrays or a torch Dataset with a trained model, and returns a data frame."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from platform.common.console import console
from platform.data.sources.in_memory import convert_to_channels_last, convert_to_pil, split_item
from platform.data.sources.traversal import iter_image_files
from platform.inference.batch_prediction import iter_predictions
from platform.inference.predictor import Predictor
from platform.models.serialization import StoredModel
from search_spaces.errors import UserError


def _list_items(images: Any) -> Any:
    """Return `images` as a sequence of paths, images or Dataset items."""
    if isinstance(images, str | os.PathLike):
        if not (path := Path(images).expanduser()).exists():
            raise UserError(f"There is no file or directory {path}.")
        return list(iter_image_files(path)) if path.is_dir() else [path]
    shape = tuple(getattr(images, "shape", ()))
    is_one_image = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if is_one_image or not (hasattr(images, "__len__") and hasattr(images, "__getitem__")):
        raise UserError(
            f"images is a {type(images).__name__}{f' of shape {shape}' if shape else ''}. Expected a path, "
            "a list, an array of N images, or a map-style Dataset. For one image, pass [image]."
        )
    return images.tolist() if isinstance(images, pd.Series) else images


def _iter_sources(model: StoredModel, items: Any) -> Iterator[tuple[dict[str, Any], Path | np.ndarray]]:
    """Yield each item's identifying columns, and its file or its pixels as the model's training read them."""
    for index in range(len(items)):
        image, location = split_item(items[index])[0], f"images[{index}]"
        if isinstance(image, str | os.PathLike):
            yield {"path": os.fspath(image)}, Path(image)
        elif model.intensity_range is None:
            yield {"image": index}, np.asarray(convert_to_pil(image, location).convert("RGBA"))
        else:
            yield {"image": index}, convert_to_channels_last(image, location)


def predict_images(model: StoredModel, images: Any) -> pd.DataFrame:
    """Return a row per image, in order. An unreadable file is named, and its row has missing values."""
    rows = []
    for key, prediction in iter_predictions(Predictor(model), _iter_sources(model, _list_items(images))):
        if isinstance(prediction, UserError):
            console.print(str(prediction), style="yellow")
        rows.append(key if isinstance(prediction, UserError) else key | prediction)
    if "label" not in (frame := pd.DataFrame(rows)):
        raise UserError("images holds no image that can be read.")
    frame.attrs["class_names"] = model.class_names
    return frame
