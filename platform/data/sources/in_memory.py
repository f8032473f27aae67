"""Stores arrays or torch data sets in the cache, by content, so that workers and later runs can read them."""

import hashlib
import io
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from platform.common.cache import compute_file_digest, create_cache_root, get_cache_directory
from platform.data.sources.containers.listing_builder import format_labels
from platform.data.sources.containers.npz import (
    CLASS_NAMES_KEY,
    check_image_shape,
    flatten_labels,
    is_channels_first,
)
from platform.data.sources.split_names import parse_split_name
from search_spaces.errors import UserError

_CACHE_KIND, _ROW_GROUP_SIZE = "arrays", 100
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _convert_array(value: Any, location: str) -> np.ndarray:
    try:
        array = np.asarray(value.numpy(force=True) if hasattr(value, "detach") else value)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{location} is not an array: {error} Pass images of several sizes as a Dataset."
        ) from None
    if array.dtype.hasobject and all(isinstance(item, str | None) for item in array.flat):
        return np.array([item or "" for item in array.flat]).reshape(array.shape)
    if array.dtype.hasobject:
        raise UserError(f"{location} holds Python objects. Pass numbers or strings, with -1 for no label.")
    return array


def _store_arrays(values: Mapping[str, Any]) -> Path:
    arrays = {str(key): _convert_array(value, f"data[{key!r}]") for key, value in values.items()}
    key = {
        name: [array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array)).hexdigest()]
        for name, array in arrays.items()
    }

    def write_entry(directory: Path) -> None:
        np.savez(directory / "data.npz", allow_pickle=False, **arrays)

    return get_cache_directory(_CACHE_KIND, key, write_entry) / "data.npz"


def convert_to_channels_last(image: Any, location: str) -> np.ndarray:
    """Return one image as an array of shape (H, W) or (H, W, C). `location` names it in errors."""
    array = _convert_array(image, location)
    check_image_shape(array.shape, array.dtype, location)
    return np.moveaxis(array, 0, 2) if is_channels_first(array.shape) else array


def convert_to_pil(image: Any, location: str) -> Image.Image:
    """Convert integers in [0, 255] or floats in [0, 1] to an image in a mode that PNG can store."""
    if not isinstance(image, Image.Image) or image.mode in ("I", "F"):
        array = convert_to_channels_last(image, location)
        levels = (array * 255.0).round() if array.dtype.kind in "fb" else array
        if not 0 <= levels.min() <= levels.max() <= 255:
            raise UserError(
                f"{location} has {array.dtype.name} values from {array.min():g} to {array.max():g}. Expected "
                "integers in [0, 255] or floats in [0, 1]: remove Normalize from the Dataset's transform."
            )
        image = Image.fromarray((levels[..., 0] if levels.shape[2:] == (1,) else levels).astype(np.uint8))
    return image if image.mode in _PNG_MODES else image.convert("RGB")


def _encode_png(image: Any, location: str) -> bytes:
    convert_to_pil(image, location).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def split_item(item: Any) -> tuple[Any, Any]:
    """Return the image and the label of an item that is an image, (image, label) or {"image", "label"}."""
    if _is_array(item):  # a sequence pattern would match its rows
        return item, None
    match item:
        case {"image": image} | {"img": image}:
            label = item.get("label")
        case [image, label, *_]:
            pass
        case [image] | image:
            label = None
    return image, label


def _parse_item(item: Any, location: str) -> tuple[bytes, object]:
    """Return the PNG and the label of `item`."""
    image, label = split_item(item)
    if label is not None:
        (label,) = flatten_labels(_convert_array(label, location)[None], f"The label of {location}").tolist()
    return _encode_png(image, location), label


def _iter_items(dataset: Any, location: str) -> Iterator[tuple[bytes, object]]:
    if isinstance(dataset, tuple):
        if len(dataset[0]) != len(dataset[1]):
            raise UserError(f"{location} has {len(dataset[0]):,} images and {len(dataset[1]):,} labels.")
        items: Iterator[Any] = zip(*dataset, strict=True)
    elif hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__"):
        if len(dataset) and len({_parse_item(dataset[0], f"{location}[0]")[0] for _ in range(8)}) > 1:
            raise UserError(
                f"{location}[0] differs between reads. Remove random augmentations from the Dataset's "
                "transform: methods apply their own."
            )
        items = map(dataset.__getitem__, range(len(dataset)))
    else:
        raise UserError(
            f"{location} is a {type(dataset).__name__}. Expected a path, a map-style Dataset, "
            "(images, labels), or a dictionary of those by split."
        )
    return (_parse_item(item, f"{location}[{index}]") for index, item in enumerate(items))


def _find_class_names(dataset: Any) -> list[str] | None:
    """Return torchvision's `classes`, also through a `Subset`."""
    if hasattr(dataset, "classes"):
        return list(map(str, dataset.classes))
    return _find_class_names(dataset.dataset) if hasattr(dataset, "dataset") else None


def _write_parquet(path: Path, splits: Mapping[str, Any], class_names: list[str] | None) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({"image": pa.binary(), "label": pa.string(), "split": pa.string()})
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for split, dataset in splits.items():
            location, names = f"data[{split!r}]", _find_class_names(dataset) or class_names
            for batch in itertools.batched(_iter_items(dataset, location), _ROW_GROUP_SIZE):
                images, labels = zip(*batch, strict=True)
                # The added 0 keeps a batch of only -1 and 1 from being read as two classes.
                columns = [images, format_labels([*labels, 0], names, location)[:-1], [split] * len(batch)]
                writer.write_table(pa.table(columns, schema=schema))


def _store_datasets(splits: Mapping[str, Any], class_names: list[str] | None) -> Path:
    with tempfile.TemporaryDirectory(dir=create_cache_root()) as staging_directory:
        _write_parquet(path := Path(staging_directory, "data.parquet"), splits, class_names)

        def write_entry(directory: Path) -> None:
            shutil.move(path, directory)

        return get_cache_directory(_CACHE_KIND, compute_file_digest(path), write_entry) / path.name


def store_data(data: Any) -> Path:
    """Return a path that `--data` accepts, with the images of `data`.

    `data` is a path, a map-style Dataset, `(images, labels)`, an array of unlabeled images, a dictionary of
    those by split name, or a dictionary of arrays with the keys of a `.npz` file.
    """
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser().resolve()
    splits = dict(data) if isinstance(data, Mapping) else {"train": data}
    class_names = splits.pop(CLASS_NAMES_KEY, None)
    if (
        not splits
        or not all(parse_split_name(str(name)) for name in splits)
        or any("images" in str(name) for name in splits)
    ):
        return _store_arrays(data)
    for name, value in splits.items():
        if isinstance(value, tuple) and len(value) != 2:
            raise UserError(f"data[{name!r}] is a tuple of {len(value)} items. Expected (images, labels).")
    columns = {name: value if isinstance(value, tuple) else (value,) for name, value in splits.items()}
    if all(_is_array(values[0]) for values in columns.values()):
        arrays = {
            f"{prefix}_{name}": value
            for name, values in columns.items()
            for prefix, value in zip("xy", values, strict=False)
        }
        return _store_arrays(arrays if class_names is None else arrays | {CLASS_NAMES_KEY: class_names})
    found_names = next(filter(None, map(_find_class_names, splits.values())), None)
    return _store_datasets(splits, found_names if class_names is None else list(map(str, class_names)))
