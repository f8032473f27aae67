"""Parquet files in Hugging Face's image layout: a column of `{bytes, path}` structs and a label column."""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from platform.data.decoding.image_files import EncodedImage
from platform.data.listing import TRAIN, Listing
from platform.data.sources.containers.listing_builder import (
    ContainerRow,
    create_container_listing,
    format_labels,
    scan_container,
)
from platform.data.sources.split_names import find_mentioned_split, parse_split_name
from platform.data.sources.table.labels_csv import GROUP_HEADERS, LABEL_HEADERS, match_headers
from platform.data.sources.traversal import format_names, iter_image_files, normalize_name
from search_spaces.errors import UserError

_IMAGE_COLUMN_NAMES = ("image", "img")
_BATCH_SIZE, _READ_BUFFER_BYTES = 32, 2**20


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Open `path` for reading page by page. By default a whole row group would be read at once."""
    try:
        with pq.ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{path} cannot be read as a parquet file: {str(error).strip().rstrip('.')}."
        ) from None


def _list_image_columns(schema: pa.Schema) -> list[str]:
    names = [
        field.name
        for field in schema
        if (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
        or (field.name in _IMAGE_COLUMN_NAMES and field.type in (pa.binary(), pa.large_binary()))
    ]
    return [name for name in names if name in _IMAGE_COLUMN_NAMES] or names


def _read_class_labels(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the class names of each column that Hugging Face's metadata declares as a ClassLabel."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: list(map(str, feature["names"]))
            for column, feature in features.items()
            if column in schema.names and isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


class _ParquetShard:
    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with _open_parquet(path) as file:
            self._schema, metadata = file.schema_arrow, file.metadata
        row_counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        self._group_starts = np.cumsum([0, *row_counts])
        self._class_labels, names = _read_class_labels(self._schema), self._schema.names
        if not (image_column := self._select_column("image", _list_image_columns(self._schema))):
            raise UserError(
                f"{path} needs an image column of encoded bytes or of {{bytes, path}} structs. Its columns "
                f"are: {format_names(names, 10)}."
            )
        self._image_column, self._image_type = image_column, self._schema.field(image_column).type
        label_names = [names[index] for index in match_headers(names, [*LABEL_HEADERS, "finelabel"])]
        self._label_column = self._select_column("label", label_names or list(self._class_labels))
        self._group_column, self._split_column = (
            self._select_column(role, [names[index] for index in match_headers(names, patterns)])
            for role, patterns in {"group": GROUP_HEADERS, "split": ["split"]}.items()
        )

    def _select_column(self, role: str, candidates: Sequence[str]) -> str | None:
        if len(candidates) > 1:
            raise UserError(
                f"In {self.path}, both {candidates[0]!r} and {candidates[1]!r} can be the {role} column. "
                f"Rename one to {role}."
            )
        return candidates[0] if candidates else None

    def __len__(self) -> int:
        return int(self._group_starts[-1])

    def _iter_group_contents(self, file: pq.ParquetFile, group: int) -> Iterator[bytes | None]:
        is_struct = pa.types.is_struct(self._image_type)
        columns = [f"{self._image_column}.bytes" if is_struct else self._image_column]
        for batch in file.iter_batches(_BATCH_SIZE, [group], columns, use_threads=False):
            yield from (batch.column(0).flatten()[0] if is_struct else batch.column(0)).to_pylist()

    def iter_images(self, indices: Sequence[int]) -> Iterator[EncodedImage]:
        groups = (np.searchsorted(self._group_starts, indices, side="right") - 1).tolist()
        with _open_parquet(self.path) as file:
            for group, pairs in itertools.groupby(zip(groups, indices, strict=True), lambda pair: pair[0]):
                contents = enumerate(self._iter_group_contents(file, group), int(self._group_starts[group]))
                for _, index in pairs:
                    content = next(content for position, content in contents if position == index)
                    yield EncodedImage(f"{self.name}/{index}", content or b"")

    def _read_column(self, column: str | None) -> list[object]:
        if column is None:
            return [None] * len(self)
        with _open_parquet(self.path) as file:
            values = file.read([column]).flatten().column(0)
        if pa.types.is_nested(values.type):
            raise UserError(
                f"The column {column!r} of {self.path} has the type {values.type}. Give each image one value."
            )
        return values.to_pylist()

    def _read_file_names(self) -> list[str]:
        has_paths = pa.types.is_struct(self._image_type) and self._image_type.get_field_index("path") >= 0
        paths = self._read_column(f"{self._image_column}.path" if has_paths else None)
        return [normalize_name(PurePosixPath(str(path or "")).name) for path in paths]

    def _read_splits(self, default_split: str) -> list[str]:
        values = self._read_column(self._split_column)
        splits = {value: parse_split_name(str(value)) if value else default_split for value in set(values)}
        if invalid := [str(value) for value, split in splits.items() if split is None]:
            raise UserError(
                f"{self.path} has the split {min(invalid)!r}. Expected train, val, test or unlabeled."
            )
        return [str(splits[value]) for value in values]

    def list_rows(self, default_split: str) -> list[ContainerRow]:
        class_names = self._class_labels.get(self._label_column or "")
        location = f"The column {self._label_column!r} of {self.path}"
        labels = format_labels(self._read_column(self._label_column), class_names, location)
        groups = ["" if value is None else str(value) for value in self._read_column(self._group_column)]
        splits, file_names, images = (
            self._read_splits(default_split),
            self._read_file_names(),
            scan_container(self),
        )
        if images and not any(any(image.size) for image in images):
            raise UserError(
                f"The column {self._image_column!r} of {self.path} holds no readable image. If it holds only "
                "paths, embed the files in it, or list them in a CSV file."
            )
        return list(map(ContainerRow, images, splits, labels, groups, file_names))

    def describe_columns(self) -> str:
        columns = {"image": self._image_column, "label": self._label_column}
        columns |= {"split": self._split_column, "group": self._group_column}
        ignored = [name for name in self._schema.names if name not in columns.values()]
        read = ", ".join(f"{name!r} as {role}" for role, name in columns.items() if name)
        return f"Columns read: {read}." + f" Ignored: {format_names(ignored)}." * bool(ignored)


def _has_image_column(path: Path) -> bool:
    with suppress(UserError), _open_parquet(path) as file:
        return bool(_list_image_columns(file.schema_arrow))
    return False


def find_shards(root: Path) -> list[Path]:
    """Return the shards of a parquet file or directory, or nothing if the data has another format."""
    if not root.is_dir():
        return [root] if root.suffix.lower() == ".parquet" else []
    paths = [path for depth in range(3) for path in root.glob("*/" * depth + "*.parquet")]
    paths = sorted(path for path in paths if "/." not in f"/{path.relative_to(root).as_posix()}")
    if shard_directories := {path.parent for path in paths if _has_image_column(path)}:
        return [path for path in paths if path.parent in shard_directories]
    return [] if any(iter_image_files(root)) else paths


def _find_shard_split(name: str) -> str | None:
    """Return the split that the file name, or else the nearest directory, of the relative path mentions."""
    return next(filter(None, map(find_mentioned_split, reversed(name.split("/")))), None)


def list_parquet_files(path: Path, shard_paths: Sequence[Path]) -> tuple[Listing, list[str]]:
    """Return the listing of the file or directory `path`, and notes on the columns and shards it read."""
    names = {
        shard: shard.relative_to(path if path.is_dir() else path.parent).as_posix() for shard in shard_paths
    }
    splits = {shard: _find_shard_split(name) for shard, name in names.items()}
    if len(names) == 1 or not any(splits.values()):
        splits = dict.fromkeys(names, TRAIN)
    training_directories = sorted({shard.parent for shard, split in splits.items() if split == TRAIN})
    if len(training_directories) > 1:
        raise UserError(
            f"Both {training_directories[0]} and {training_directories[1]} hold training shards. Give the "
            "directory of one configuration as --data."
        )
    shards = {_ParquetShard(shard, names[shard]): split for shard, split in splits.items() if split}
    rows = [row for shard, split in shards.items() for row in shard.list_rows(split)]
    notes = list(dict.fromkeys(shard.describe_columns() for shard in shards))
    if ignored := [names[shard] for shard, split in splits.items() if not split]:
        notes.append(f"Shards ignored, since their names mention no split: {format_names(ignored)}.")
    return create_container_listing(path, rows), notes
