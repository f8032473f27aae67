"""A directory of images: `CLASS/`, `SPLIT/CLASS/` or `DOMAIN/CLASS/`. One with two readings is refused."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from platform.data.listing import (
    NO_LABEL,
    OUT_OF_DISTRIBUTION,
    TEST,
    TRAIN,
    UNLABELED,
    VALIDATION,
    Listing,
    add_test_set,
)
from platform.data.sources.directory.groups import Subpath, assign_directory_groups
from platform.data.sources.directory.split_directories import (
    AmbiguousLayoutError,
    find_split_directories,
    list_data_directories,
    skip_wrappers,
)
from platform.data.sources.split_names import (
    HELD_OUT,
    find_mentioned_split,
    list_other_words,
    may_mean_unlabeled,
    parse_split_name,
)
from platform.data.sources.traversal import (
    escape_name,
    format_names,
    iter_image_files,
    list_subdirectories,
    normalize_name,
)
from search_spaces.errors import UserError

_DATE = re.compile(r"(19|20)\d\d")
_INVALID = re.compile(r"(in|not|non)[\W_]?valid.*", re.IGNORECASE)


@dataclass(frozen=True)
class _ImageDirectory:
    """A directory whose images, at any depth, have one label, split and domain."""

    path: Path
    label: int
    split: str = TRAIN
    domain: str = ""


def _check_names_are_utf8(directories: Mapping[str, Path]) -> None:
    """Class and domain names go into models and reports as text."""
    for name, path in directories.items():
        if re.search("[\ud800-\udfff]", name):
            raise UserError(
                f"The name of {escape_name(path)} is not UTF-8, so it cannot be stored. Rename the directory."
            )


def _list_images(classes: list[str], directories: Sequence[_ImageDirectory]) -> tuple[Listing, list[Subpath]]:
    """Return the listing, and each image's subdirectories within its entry of `directories`."""
    rows = [(path, directory) for directory in directories for path in iter_image_files(directory.path)]
    found = {(directory.split, directory.domain, directory.label) for _, directory in rows}
    for directory in (directory for directory in directories if directory.label >= 0):
        # A class may be empty in a held-out split or in a domain, but not all classes.
        is_required = directory.split == TRAIN and not directory.domain
        labels = [directory.label] if is_required else range(len(classes))
        if not any((directory.split, directory.domain, label) in found for label in labels):
            raise UserError(f"{directory.path} holds no images.")
    listing = Listing(
        classes,
        [path for path, _ in rows],
        [directory.label for _, directory in rows],
        is_test=[directory.split == TEST for _, directory in rows],
        is_validation=[directory.split == VALIDATION for _, directory in rows],
        domains=[directory.domain for _, directory in rows] if directories[0].domain else (),
    )
    subpaths = [
        tuple(map(normalize_name, str(path)[len(str(directory.path)) + 1 :].split(os.sep)[:-1]))  # noqa: PTH206
        for path, directory in rows
    ]
    return listing, subpaths


def _partition_unlabeled_directories(directories: Mapping[str, Path]) -> tuple[dict[str, Path], list[Path]]:
    """Return the class directories, and those named as unlabeled."""
    unlabeled_directories = [
        path for name, path in directories.items() if parse_split_name(name) == UNLABELED
    ]
    return {
        name: path for name, path in directories.items() if path not in unlabeled_directories
    }, unlabeled_directories


def _list_split_images(
    splits: Mapping[str, Path], unlabeled_directories: Sequence[Path]
) -> tuple[Listing, list[Subpath]]:
    training = splits[TRAIN]
    children = {
        name: path for name, path in list_data_directories(training).items() if path not in splits.values()
    }
    class_directories, nested_unlabeled_directories = _partition_unlabeled_directories(children)
    if len(class_directories) < (1 if nested_unlabeled_directories or unlabeled_directories else 2):
        raise AmbiguousLayoutError(
            f"{training} needs a directory of images for each of at least two classes. If the images have no "
            "labels yet, set class_level=0."
        )
    _check_names_are_utf8(class_directories)
    labels = {name: label for label, name in enumerate(class_directories)}
    directories = [_ImageDirectory(path, labels[name]) for name, path in class_directories.items()]
    directories += [
        _ImageDirectory(path, NO_LABEL, UNLABELED)
        for path in dict.fromkeys([*nested_unlabeled_directories, *unlabeled_directories])
    ]
    for split in (split for split in HELD_OUT if split in splits):
        if not (held_out := list_subdirectories(skip_wrappers(splits[split], labels))):
            raise UserError(
                f"{splits[split]} has no CLASS/ directories. Sort its images by class or, if they have no "
                "labels, rename it unlabeled."
            )
        for name, path in held_out.items():
            if name not in labels:
                raise UserError(f"{path} is a class that {training} does not have.")
            directories.append(_ImageDirectory(path, labels[name], split))
    return _list_images(list(labels), directories)


def list_splits(splits: Mapping[str, Path]) -> Listing:
    """List a published data set from the directories of TRAIN and of any other splits."""
    return _list_split_images(splits, [splits[UNLABELED]] if UNLABELED in splits else [])[0]


def _list_shared_subdirectories(directories: Iterable[Path]) -> list[str]:
    names = [_partition_unlabeled_directories(list_subdirectories(path))[0].keys() for path in directories]
    return sorted(set(names[0]).intersection(*names[1:]))


def _list_domain_images(domains: Mapping[str, Path]) -> tuple[Listing, list[Subpath]]:
    labels = {name: label for label, name in enumerate(_list_shared_subdirectories(domains.values()))}
    _check_names_are_utf8({**domains, **{name: next(iter(domains.values())) / name for name in labels}})
    directories = [
        _ImageDirectory(
            path,
            NO_LABEL if parse_split_name(name) == UNLABELED else labels.get(name, OUT_OF_DISTRIBUTION),
            TRAIN,
            domain,
        )
        for domain, domain_path in domains.items()
        for name, path in list_subdirectories(domain_path).items()
    ]
    listing, subpaths = _list_images(list(labels), directories)
    return replace(listing, is_validation=()), subpaths


def list_domains(domains: Mapping[str, Path]) -> Listing:
    """List a public data set. A class that some domain lacks is out-of-distribution."""
    return add_test_set(_list_domain_images(domains)[0], "half")


def _add_groups(listing: Listing, subpaths: list[Subpath], class_level: int | None) -> Listing:
    groups = assign_directory_groups(listing.class_names, subpaths, listing.labels)
    if not any(groups):
        return listing
    is_validation = listing.is_validation or [False] * len(groups)
    splits = [
        TEST if test else VALIDATION if val else TRAIN
        for test, val in zip(listing.is_test, is_validation, strict=True)
    ]
    rows = [
        (group, split)
        for group, split, label in zip(groups, splits, listing.labels, strict=True)
        if group and label >= 0
    ]
    training_groups = {group for group, split in rows if split == TRAIN}
    recurring = sorted(training_groups & {group for group, split in rows if split != TRAIN})
    if 2 * len(recurring) > len(training_groups):
        if class_level is None:
            raise AmbiguousLayoutError(
                f"The subdirectories {format_names(recurring)} are in both the training and the held-out "
                "classes. If they are groups, such as patients, keep each in one split. If equal names in "
                "different splits are unrelated, set class_level=1."
            )
        groups = [group and f"{split}/{group}" for group, split in zip(groups, splits, strict=True)]
    names = sorted(set(groups) - {""})
    note = (
        f"Subdirectories read as groups, which no split divides: {len(names):,} ({format_names(names, 3)})."
    )
    return replace(listing, groups=groups, notes=[note])


def _check_class_names(listing: Listing, directory: Path, class_level: int | None) -> None:
    """Refuse a class that may be the unlabeled set, unless it is one of two or has held-out images."""
    if class_level is not None or len(listing.class_names) == 2:
        return
    rows = zip(listing.labels, listing.is_test, listing.is_validation, strict=True)
    scored_labels = {label for label, is_test, is_validation in rows if is_test or is_validation}
    for label, name in enumerate(listing.class_names):
        if may_mean_unlabeled(name) and label not in scored_labels:
            raise AmbiguousLayoutError(
                f"{directory / name} can be a class, or images without a label. For the first, set "
                "class_level=1. For the second, rename it unlabeled."
            )


def _is_adjective(name: str, sibling_names: Iterable[str]) -> bool:
    return name.lower() == "valid" and any(map(_INVALID.fullmatch, sibling_names))


def _check_no_class_is_a_split(root: Path, directories: Mapping[str, Path]) -> None:
    """Refuse `cat/ dog/ test/` and `cat_train/ cat_test/`, but not `valid/ invalid/` or `test_tube/`."""
    names = list(directories)
    training_words = [list_other_words(name) for name in names if find_mentioned_split(name) == TRAIN]
    for name in (name for name in names if find_mentioned_split(name) in HELD_OUT):
        is_split_name = parse_split_name(name) and not _is_adjective(name, names)
        # With two flat directories, such as `control/ test/`, a split would leave one class.
        can_be_split = is_split_name and (len(names) > 2 or list_subdirectories(directories[name]))
        if can_be_split or list_other_words(name) in training_words:
            raise AmbiguousLayoutError(
                f"{root / name} can be a class, or held-out images, for which {root} has no train/CLASS/ "
                "directories. For the first, set class_level=1. For the second, arrange the images as "
                "train/CLASS/ and test/CLASS/, or list them in a CSV file."
            )


def _check_no_splits_below(directories: Iterable[Path], are_classes: bool) -> None:
    """Refuse `CLASS/test/` and `DOMAIN/test/CLASS/`, whose held-out images would be trained on."""
    for directory in directories:
        names = list(list_subdirectories(directory))
        has_training = TRAIN in map(parse_split_name, names)
        # Without `train`, `test1/` and `test2/` are experiments, and `valid/` beside `invalid/` is a quality.
        held_out = [
            name
            for name in names
            if parse_split_name(name) in HELD_OUT
            and (
                has_training
                or (are_classes and not re.search(r"\d", name) and not _is_adjective(name, names))
            )
        ]
        if held_out:
            raise UserError(
                f"{directory / held_out[0]} looks like a split within a class or a domain, so it is unclear "
                "which level holds the classes. Arrange the images as train/CLASS/ and test/CLASS/, list "
                "them in a CSV file, or rename that directory."
            )


def _list_classes(
    splits: Mapping[str, Path], unlabeled_directories: Sequence[Path], class_level: int | None
) -> Listing:
    listing, subpaths = _list_split_images(splits, unlabeled_directories)
    directories = list_subdirectories(splits[TRAIN])
    _check_no_splits_below((directories[name] for name in listing.class_names), are_classes=True)
    _check_class_names(listing, splits[TRAIN], class_level)
    return _add_groups(listing, subpaths, class_level)


def _list_unsplit_directory(root: Path, class_level: int | None) -> Listing:
    directories, unlabeled_directories = _partition_unlabeled_directories(list_data_directories(root))
    shared = _list_shared_subdirectories(directories.values()) if len(directories) > 1 else []
    if class_level is None:
        _check_no_class_is_a_split(root, directories)
    _check_no_splits_below(directories.values(), are_classes=False)
    if class_level is None and sum(not _DATE.match(name) for name in shared) >= 2:
        raise AmbiguousLayoutError(
            f"Every directory in {root} has the subdirectories {format_names(shared)}, so it is unclear "
            f"which level holds the classes. If {format_names(directories)} are the classes, set "
            f"class_level=1. If they are domains, and {format_names(shared)} the classes, set "
            "class_level=2."
        )
    if class_level != 2:
        return add_test_set(_list_classes({TRAIN: root}, [], class_level))
    if len(shared) < 2:
        raise UserError(
            f"class_level=2, and choosing domains, need DOMAIN/CLASS/, but the directories in {root} have "
            "fewer than two subdirectories in common."
        )
    if unlabeled_directories:
        raise UserError(
            f"{unlabeled_directories[0]} is in no domain. Move its images into DOMAIN/unlabeled/."
        )
    return add_test_set(_add_groups(*_list_domain_images(directories), class_level), "half")


def _list_unlabeled_directory(root: Path) -> Listing:
    output_directories = list_subdirectories(root).keys() - list_data_directories(root).keys()
    paths = [
        path
        for path in iter_image_files(root)
        if normalize_name(path.relative_to(root).parts[0]) not in output_directories
    ]
    if not paths:
        raise UserError(f"{root} holds no images.")
    return Listing(
        [], paths, [NO_LABEL] * len(paths), [False] * len(paths), is_validation=[False] * len(paths)
    )


def list_directory(root: Path, class_level: int | None = None) -> Listing:
    """List a user's directory. `class_level` selects among its readings, if it has several."""
    if class_level == 0 or not _partition_unlabeled_directories(list_data_directories(root))[0]:
        return _list_unlabeled_directory(root)
    if (splits := find_split_directories(root, class_level)) is None:
        children = list(list_data_directories(root).values())
        if (
            len(children) == 1
            and list_subdirectories(children[0])
            and find_mentioned_split(children[0].name) not in HELD_OUT
        ):
            return list_directory(children[0], class_level)
        return _list_unsplit_directory(root, class_level)
    unlabeled_directories: list[Path] = []
    if splits[TRAIN] != root:
        unlabeled_directories = [
            path
            for name, path in list_data_directories(root).items()
            if find_mentioned_split(name) == UNLABELED
        ]
        splits[TRAIN] = skip_wrappers(splits[TRAIN])
    return _list_classes(splits, unlabeled_directories, class_level)
