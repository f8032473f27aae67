"""The number of classes in a data set, without downloading or decoding it."""

import functools
from collections.abc import Mapping
from typing import Any

from platform.data.indexing.image_index import build_index
from platform.data.label_overlay import create_label_overlay
from platform.data.listing import DataSource
from platform.data.sources.builtin import multiview
from platform.data.sources.registry import EMBEDDED_SOURCES, SYNTHETIC_DATASET, find_configured_source

NUM_CLASSES = {
    SYNTHETIC_DATASET: multiview.NUM_CLASSES,
    **dict.fromkeys((*EMBEDDED_SOURCES, "cifar10", "svhn", "stl10", "mnist", "fashion_mnist", "eurosat"), 10),
    "visda2017": 12,
    "digits_styles": 20,
    "pets": 37,
    "dtd": 47,
    "cifar100": 100,
    "aircraft": 100,
    "food101": 101,
    "caltech101": 102,  # with the background class
    "flowers": 102,
    "cars": 196,
    "cub": 200,
    "sun397": 397,
    "semi_inat": 810,
    "imagenet": 1000,
}


@functools.lru_cache(maxsize=4)
def _count_user_classes(source: DataSource, label_files: tuple[str, ...]) -> int:
    listing = source.read_listing()
    if not label_files:
        return len(listing.class_names)
    return len(create_label_overlay(listing, build_index(listing), label_files).class_names)


def count_classes(settings: Mapping[str, Any]) -> int:
    """Return the number of classes in `settings["data"]`. A user's data is listed once per process."""
    if settings["data"] in NUM_CLASSES:
        return NUM_CLASSES[settings["data"]]
    return _count_user_classes(find_configured_source(settings), tuple(settings.get("label_files") or ()))
