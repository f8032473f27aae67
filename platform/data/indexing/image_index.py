"""The index of a data set: each image's label, split, group and duplicate cluster, whatever its source."""

from dataclasses import dataclass, replace

import numpy as np

from platform.common.cache import compute_digest
from platform.data.indexing.duplicates import Duplicates, get_first_indices
from platform.data.listing import NO_LABEL, OUT_OF_DISTRIBUTION, Listing, draw_test_set, encode_groups


@dataclass(frozen=True, eq=False)
class ImageIndex:
    """One entry per image."""

    labels: np.ndarray
    is_test: np.ndarray
    is_validation: np.ndarray
    is_readable: np.ndarray
    domains: np.ndarray
    groups: np.ndarray
    """The unit that splits and folds assign: the listed group, or else the image with its copies."""
    clusters: np.ndarray
    """Equal for copies. A cluster may span groups; its training images are dropped if another is held out."""
    has_label_conflict: np.ndarray
    """Whether the image is listed under two classes, and so is left out."""

    def find_copies(self, is_selected: np.ndarray) -> np.ndarray:
        return np.isin(self.clusters, self.clusters[is_selected])

    def find_group_members(self, is_selected: np.ndarray) -> np.ndarray:
        return np.isin(self.groups, self.groups[is_selected])


def _join_groups(listed_groups: np.ndarray, duplicates: Duplicates) -> np.ndarray:
    """Put each ungrouped image with its copies and, unless it is blank, in the first group that has one.

    Two listed groups are never merged, since a blank patch or a logo that all of them share would merge all.
    """
    clusters, count = duplicates.clusters, len(listed_groups)
    is_grouped = np.bincount(listed_groups)[listed_groups] > 1
    is_anchor, group_of_cluster = is_grouped & ~duplicates.is_blank, count + np.arange(count)
    anchored_clusters, first = np.unique(clusters[is_anchor], return_index=True)
    group_of_cluster[anchored_clusters] = listed_groups[is_anchor][first]
    return get_first_indices(np.where(is_grouped, listed_groups, group_of_cluster[clusters]))


def _find_label_conflicts(labels: np.ndarray, duplicates: Duplicates) -> np.ndarray:
    """Mark clusters with two labels. A blank that occurs more than twice is background, not mislabeled."""
    clusters = duplicates.clusters
    cluster_labels = np.unique(np.stack([clusters, labels])[:, labels != NO_LABEL], axis=1)
    label_counts = np.bincount(cluster_labels[0], minlength=len(labels))
    is_background = duplicates.is_blank & (np.bincount(clusters)[clusters] > 2)
    return (label_counts[clusters] > 1) & ~is_background


def _regroup_listing(listing: Listing, groups: np.ndarray, is_left_out: np.ndarray) -> Listing:
    """Return `listing` with these `groups`, and with no usable label where `is_left_out`."""
    names = np.where(np.bincount(groups)[groups] > 1, groups.astype(str), "")
    return replace(
        listing,
        labels=np.where(is_left_out, OUT_OF_DISTRIBUTION, listing.labels).tolist(),
        groups=names.tolist(),
    )


def build_index(listing: Listing, duplicates: Duplicates | None = None) -> ImageIndex:
    """Index readable images. Without `duplicates`, all are distinct and the listing's test set is kept."""
    count = len(listing.images)
    labels, groups = np.asarray(listing.labels, dtype=np.int64), encode_groups(listing.groups, count)
    is_test, clusters, has_conflict = listing.is_test, np.arange(count), np.zeros(count, dtype=bool)
    if duplicates is not None:
        clusters, has_conflict = duplicates.clusters, _find_label_conflicts(labels, duplicates)
        groups = _join_groups(groups, duplicates)
        is_test = draw_test_set(_regroup_listing(listing, groups, has_conflict))
    return ImageIndex(
        labels=labels,
        is_test=np.asarray(is_test, dtype=bool),
        is_validation=np.asarray(listing.is_validation or [False] * count),
        is_readable=np.ones(count, dtype=bool),
        domains=np.array(listing.domains or [""] * count),
        groups=groups,
        clusters=clusters,
        has_label_conflict=has_conflict,
    )


def apply_index(listing: Listing, index: ImageIndex) -> Listing:
    """Return `listing` with the index's groups and test set, and only the labels that can be used."""
    is_left_out, is_available = index.has_label_conflict.copy(), ~index.has_label_conflict
    for is_marked in (index.is_test, index.is_validation):
        is_held_out = is_available & is_marked
        is_related = index.find_copies(is_held_out) | index.find_group_members(is_held_out)
        is_left_out |= is_available & is_related & ~is_marked
        is_available &= ~is_related
    return replace(_regroup_listing(listing, index.groups, is_left_out), is_test=index.is_test.tolist())


def add_pixel_hashes(listing: Listing, index: ImageIndex, hashes: list[str]) -> tuple[ImageIndex, str]:
    """Complete `index` with the decoded images' hashes ("" if unreadable); return it and its fingerprint.

    Stored studies are matched by the fingerprint, so for a public set and for data without duplicates it is
    the one of release 0.1.0, as is the numbering of ungrouped images, from which folds are drawn.
    """
    count = len(hashes)
    index = replace(index, is_readable=np.array(list(map(bool, hashes))))
    ranks, listed_groups = np.unique(hashes, return_inverse=True)[1], encode_groups(listing.groups, count)
    columns = [index.labels, index.is_test, index.is_validation, index.is_readable, index.domains]
    columns += [listed_groups, ranks]
    readable_ranks = ranks[index.is_readable]
    if listing.root is None:
        index = replace(index, clusters=ranks)
    elif len(np.unique(index.clusters)) < count or len(np.unique(readable_ranks)) < len(readable_ranks):
        columns += [index.clusters, index.has_label_conflict]
    else:
        is_grouped = np.bincount(listed_groups)[listed_groups] > 1
        index = replace(index, groups=np.where(is_grouped, listed_groups, count + ranks))
    return index, compute_digest([listing.class_names, hashes, *(column.tolist() for column in columns)])
