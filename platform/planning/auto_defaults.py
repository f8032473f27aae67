"""Infers settings from the user's data and the hardware, with a note on each for the report."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from platform.common.hardware import Hardware
from platform.data.image_cache import find_cached_duplicates, load_duplicates
from platform.data.indexing.image_index import build_index
from platform.data.label_overlay import create_base_listing
from platform.data.listing import NO_LABEL, OUT_OF_DISTRIBUTION, Listing, count_groups_per_class
from platform.data.sources.registry import (
    EMBEDDED_SOURCES,
    SYNTHETIC_DATASET,
    find_configured_source,
)

_MIN_LABELS_FOR_HOLDOUT = 10


@dataclass
class InferredSettings:
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    may_tune: bool = True


def infer_frozen_setting(data: str, hardware: Hardware) -> InferredSettings:
    """Resolve `frozen: auto`: true for real images on a CPU, and false otherwise."""
    if data in (*EMBEDDED_SOURCES, SYNTHETIC_DATASET):
        return InferredSettings({"frozen": False})
    note = (
        "There is a GPU, so the whole network is fine-tuned. --set frozen=true is much faster."
        if hardware.gpus
        else "There is no GPU, so a head learns from frozen features. --set frozen=false fine-tunes instead."
    )
    return InferredSettings({"frozen": not hardware.gpus}, [note])


def is_enabled(value: object) -> bool:
    """Parse a boolean setting that has not been validated yet."""
    return str(value).lower() in ("true", "t", "yes", "y", "on", "1")


def _infer_validation_settings(listing: Listing, is_frozen: bool) -> InferredSettings:
    """Select holdout validation for fine-tuning if the labels suffice, and cross-validation otherwise."""
    min_group_count = int(count_groups_per_class(listing).min())
    if not is_frozen and min_group_count >= _MIN_LABELS_FOR_HOLDOUT:
        labels = np.array(listing.labels)[~np.array(listing.is_test)]
        held_out = int(np.bincount(labels[labels >= 0]).min()) // 5
        note = f"{held_out} labels per class are held out for tuning; the saved model is refitted with them."
        return InferredSettings({"validation_per_class": held_out}, [note])
    inferred = InferredSettings(
        {"validation_per_class": 0}, ["No label is held out: validation is by cross-validation."]
    )
    if not is_frozen:
        inferred.may_tune = False
        inferred.notes.append(
            f"A class has under {_MIN_LABELS_FOR_HOLDOUT} {'groups' if any(listing.groups) else 'labels'}, "
            "too few to tune a fine-tuned network: "
            "arms keep their defaults unless --trials is given."
        )
    return inferred


def _select_smallest_domain(listing: Listing) -> Listing:
    """Return `listing` with the labels of one domain: the smallest of those that have every class."""
    labels, domains = np.array(listing.labels), np.array(listing.domains)
    domain_listings = [
        replace(listing, labels=np.where(domains == name, labels, OUT_OF_DISTRIBUTION).tolist())
        for name in np.unique(domains)
    ]
    complete_listings = [
        candidate for candidate in domain_listings if count_groups_per_class(candidate).all()
    ]
    return min(
        complete_listings, key=lambda candidate: count_groups_per_class(candidate).min(), default=listing
    )


def infer_data_settings(
    data: str, user_settings: dict[str, Any], *, may_decode: bool = True
) -> InferredSettings:
    """Infer how the labels of `data` are divided between training and validation, and the unlabeled set.

    Duplicates count once. Unless `may_decode`, they are known only if they are cached.
    """
    source = find_configured_source(user_settings | {"data": data})
    duplicates = load_duplicates(source) if may_decode else find_cached_duplicates(source)
    index = build_index(source.read_listing(), duplicates)
    listing = create_base_listing(source.read_listing(), index, user_settings.get("label_files") or ())
    is_frozen = is_enabled(user_settings.get("frozen"))
    labels, is_test = np.array(listing.labels), np.array(listing.is_test)
    is_validation = np.array(listing.is_validation or [False] * len(labels))
    has_test, has_unlabeled = (
        (is_test & (labels >= 0)).any(),
        (~is_test & ~is_validation & (labels == NO_LABEL)).any(),
    )
    if user_settings.get("domain") is not None:
        listing = _select_smallest_domain(listing)
    has_label_counts = user_settings.get("labels") is not None or user_settings.get("imbalance", 1) != 1
    hides_labels = has_label_counts or user_settings.get("labels_per_class", "all") != "all"

    if "validation_per_class" in user_settings:
        inferred = InferredSettings()
    elif (is_validation & (labels >= 0)).any():
        inferred = InferredSettings({"validation_per_class": "all"})
    else:
        inferred = InferredSettings() if hides_labels else _infer_validation_settings(listing, is_frozen)
    if duplicates is None:
        inferred.notes.append("A dry run decodes no images, so it counts duplicates as distinct images.")
    if source.is_center_labeled:
        inferred.settings["crop"] = "none"
    if not has_label_counts:  # for any arm that does not set it
        inferred.settings["labels_per_class"] = "all"
    if not hides_labels:
        inferred.settings["unlabelled"] = "rest" if has_unlabeled else "all"
    if not hides_labels and not has_unlabeled and user_settings.get("unlabelled_domain") is None:
        inferred.notes.append(
            "Every training image has a label, so those images are also the unlabeled set. "
            "--set labels_per_class=N hides the other labels, as a benchmark does."
        )
    if not has_test:
        inferred.notes.append("There is no test set, so scores are cross-validated.")
    if (inferred.settings | user_settings).get("validation_per_class") == 0 or not has_test:
        sizes = count_groups_per_class(listing)
        inferred.settings["folds"] = max(2, min(int(np.median(sizes)), 5 if is_frozen else 3))
        if singleton_classes := [
            name for name, size in zip(listing.class_names, sizes, strict=True) if size == 1
        ]:
            inferred.notes.append(
                "Classes with a single labeled image or group, which cross-validated scores exclude: "
                f"{len(singleton_classes)} ({', '.join(singleton_classes[:10])})."
            )
    return inferred
