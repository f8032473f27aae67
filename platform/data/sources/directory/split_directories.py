"""Finds the train, val, test and unlabeled subdirectories of a data directory."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from platform.data.listing import TRAIN, UNLABELED
from platform.data.sources.split_names import (
    HELD_OUT,
    SPLIT_WORDS,
    find_mentioned_split,
    list_other_words,
    parse_split_name,
)
from platform.data.sources.traversal import format_names, iter_image_files, list_subdirectories
from search_spaces.errors import UserError

_OUTPUT_FILE_NAMES = ("study.yaml", "curves.parquet")
_LABELED_WORDS = (["labeled"], ["labelled"], ["annotated"])


class AmbiguousLayoutError(UserError):
    """The directory has several readings, and the setting `class_level` selects one."""


def _is_output_directory(directory: Path) -> bool:
    candidates = [directory, *list_subdirectories(directory).values()]
    return any((candidate / name).exists() for candidate in candidates for name in _OUTPUT_FILE_NAMES)


def list_data_directories(directory: Path) -> dict[str, Path]:
    """Return the subdirectories except study and run directories, which a command run here has written."""
    return {
        name: path for name, path in list_subdirectories(directory).items() if not _is_output_directory(path)
    }


def skip_wrappers(directory: Path, class_names: Collection[str] = ()) -> Path:
    """Descend while there is one subdirectory and it is no class, as unpacking leaves `train/train/`."""
    while len(children := list_data_directories(directory)) == 1:
        ((name, child),) = children.items()
        if name in class_names or not list_subdirectories(child):
            break
        directory = child
    return directory


def _contains_classes(directory: Path, class_names: Collection[str]) -> bool:
    return any(name in class_names for name in list_subdirectories(skip_wrappers(directory, class_names)))


def _select_split_directory(split: str, candidates: Mapping[str, Path]) -> Path:
    """Return the directory of `split`. `test` takes precedence over `test_old`, which is then not read."""
    paths = [path for name, path in candidates.items() if name.lower() in SPLIT_WORDS] or [
        *candidates.values()
    ]
    if len(paths) > 1:
        raise UserError(f"{paths[0]} and {paths[1]} both name the {split} images. Merge them, or move one.")
    return paths[0]


def _find_training_directory(directories: Mapping[str, Path]) -> Path | None:
    """Return the training directory, if any. A `train/` without subdirectories is a class."""
    nested = {name: path for name, path in directories.items() if list_subdirectories(path)}
    candidates = {name: path for name, path in nested.items() if find_mentioned_split(name) == TRAIN}
    if not candidates and any(parse_split_name(name) == UNLABELED for name in directories):
        candidates = {
            name: path
            for name, path in nested.items()
            if len(directories) == 2 or list_other_words(name) in _LABELED_WORDS
        }
        candidates = {name: path for name, path in candidates.items() if not find_mentioned_split(name)}
    # `bullet_train/` and `steam_train/` among other classes are not two training sets.
    if len(candidates) > 1 and not any(find_mentioned_split(name) in HELD_OUT for name in nested):
        candidates = {name: path for name, path in candidates.items() if parse_split_name(name)}
    return _select_split_directory(TRAIN, candidates) if candidates else None


def _find_held_out_directories(
    directories: Mapping[str, Path], class_names: Collection[str]
) -> dict[str, Path]:
    """Return the held-out directories by split. `seg_test` counts only if it contains training classes."""
    candidates: dict[str, dict[str, Path]] = defaultdict(dict)
    for name, path in directories.items():
        split = find_mentioned_split(name)
        if split in HELD_OUT and (name.lower() in SPLIT_WORDS or _contains_classes(path, class_names)):
            candidates[split][name] = path
    return {split: _select_split_directory(split, paths) for split, paths in candidates.items()}


def find_split_directories(root: Path, class_level: int | None) -> dict[str, Path] | None:
    """Return the directories of TRAIN and of any held-out splits, or None if `root` is not split."""
    directories = list_data_directories(root)
    if (training := _find_training_directory(directories)) is None:
        # The classes can also lie beside the held-out splits: `cat/`, `dog/`, `test/cat/`, `test/dog/`.
        nested = {
            name: path
            for name, path in directories.items()
            if _contains_classes(path, directories.keys() - {name})
        }
        held_out = _find_held_out_directories(nested, directories)
        return {TRAIN: root, **held_out} if held_out else None

    class_names = list_data_directories(skip_wrappers(training))
    held_out = _find_held_out_directories(directories, class_names)
    others = [
        name
        for name, path in directories.items()
        if path not in (training, *held_out.values())
        and find_mentioned_split(name) != UNLABELED
        and any(iter_image_files(path))
    ]
    if held_out or not others:
        return {TRAIN: training, **held_out}
    if class_level is not None:
        return None
    raise AmbiguousLayoutError(
        f"{training} can be the training set, with the classes {format_names(class_names, 3)}, or a class "
        f"beside {format_names(others, 3)}. For the first, rename those to val, test or unlabeled, or move "
        f"them out of {root}. For the second, set class_level=1."
    )
