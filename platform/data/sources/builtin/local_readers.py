"""Readers of the public data sets that the user downloads, in their published layouts."""

from dataclasses import replace
from pathlib import Path

from platform.data.listing import Listing
from platform.data.sources.directory.layouts import list_domains, list_splits


def read_cub(root: Path) -> Listing:
    directory = root / "CUB_200_2011"

    def read_column(name: str) -> dict[str, str]:
        return dict(line.split() for line in (directory / f"{name}.txt").read_text().splitlines() if line)

    class_names, files, labels, is_train = map(
        read_column, ("classes", "images", "image_class_labels", "train_test_split")
    )
    return Listing(
        list(class_names.values()),
        [directory / "images" / file for file in files.values()],
        [int(labels[image]) - 1 for image in files],
        [is_train[image] == "0" for image in files],
    )


def read_visda2017(root: Path) -> Listing:
    directory = root / "visda2017"
    listing = list_domains({"real": directory / "validation", "synthetic": directory / "train"})
    note = "VisDA-2017 has no split within a domain: a fixed, random half of each class is for test."
    return replace(listing, notes=[note])


def read_semi_inat(root: Path) -> Listing:
    """List Semi-iNat with its validation split as the test set, as the papers that report on it do."""
    directory = root / "semi_inat"
    return list_splits(
        {"train": directory / "l_train", "unlabeled": directory / "u_train", "test": directory / "val"}
    )


def read_imagenet(root: Path) -> Listing:
    """List ImageNet with its validation split as the test set, since the test labels are not public."""
    return list_splits({"train": root / "imagenet/train", "test": root / "imagenet/val"})
