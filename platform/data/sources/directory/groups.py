"""Groups from the subdirectories of classes, as in `CLASS/PATIENT/`."""

from collections import defaultdict
from collections.abc import Sequence

MIN_GROUPS = 3
"""Of a class: with fewer, holding one out would leave a single group to train on."""

Subpath = tuple[str, ...]
"""The directories between an image and the directory of its class."""


def _find_group_depth(subpaths: set[Subpath]) -> int | None:
    """Return the first depth with `MIN_GROUPS` directories, below wrappers such as `CLASS/images/`."""
    for depth in range(1, max(map(len, subpaths)) + 1):
        if len({subpath[:depth] for subpath in subpaths if len(subpath) >= depth}) >= MIN_GROUPS:
            return depth
    return None


def assign_directory_groups(
    classes: Sequence[str], subpaths: Sequence[Subpath], labels: Sequence[int]
) -> list[str]:
    """Return each image's group, or "". A name under two classes, or among unlabeled images, is one group.

    The one or two subdirectories of a class are groups only if at least half of the classes have enough.
    """
    subpaths_by_label: dict[int, set[Subpath]] = defaultdict(set)
    for subpath, label in zip(subpaths, labels, strict=True):
        if label >= 0:
            subpaths_by_label[label].add(subpath)
    depths = {
        label: depth for label, paths in subpaths_by_label.items() if (depth := _find_group_depth(paths))
    }
    default_depth = min(depths.values()) if 2 * len(depths) >= len(classes) else 0

    def get_group(subpath: Subpath, label: int) -> str:
        # Without the class's name, so that `cat/cat/p1/` and `dog/dog/p1/` are one group.
        names = subpath[: depths.get(label, default_depth)]
        return "/".join(name for name in names if name != classes[label])

    groups = [
        get_group(path, label) if label >= 0 else "" for path, label in zip(subpaths, labels, strict=True)
    ]
    group_by_name = {group.rpartition("/")[2]: group for group in groups if group}
    known_groups = set(groups)

    def match_group(subpath: Subpath) -> str:
        if (joined := "/".join(subpath)) in known_groups:
            return joined
        return next((group_by_name[name] for name in subpath if name in group_by_name), "")

    return [
        group if label >= 0 else match_group(subpath)
        for group, subpath, label in zip(groups, subpaths, labels, strict=True)
    ]
