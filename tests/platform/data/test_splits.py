"""Properties of the index and the splitter on generated labels, groups, copies and given splits."""

from pathlib import Path

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from platform.data.dataset import select_dataset
from platform.data.image_cache import CachedImages
from platform.data.indexing.duplicates import Duplicates, get_first_indices
from platform.data.indexing.image_index import add_pixel_hashes, build_index
from platform.data.listing import NO_LABEL, Listing, add_test_set
from platform.data.splits import create_fold_splits, create_split, merge_validation_labels
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

CLASS_COUNT, IMAGE_COUNT = 3, 360
SCENARIOS = {
    "seed": st.integers(0, 10**6),
    "layout": st.sampled_from(["fifth", "half", "test", "test and validation", "train"]),
    "copy_fraction": st.sampled_from([0, 0.05, 0.4]),
    "grouped_fraction": st.sampled_from([0, 0.5, 1]),
}


def generate_images(seed, layout, copy_fraction, grouped_fraction):
    """Return indexed images, with their true originals and groups. Copies cross groups and given splits."""
    generator, rows = np.random.default_rng(seed), np.arange(IMAGE_COUNT)

    def select_rows(fraction):
        return generator.random(IMAGE_COUNT) < fraction

    originals = np.where(select_rows(copy_fraction), generator.permutation(rows) // 2, rows)
    labels = np.where(select_rows(0.02), rows + 1, originals) % CLASS_COUNT
    labels[select_rows(0.2)] = NO_LABEL
    groups = np.where(
        select_rows(grouped_fraction), generator.integers(150, size=IMAGE_COUNT).astype(str), ""
    )
    splits = generator.integers(8, size=IMAGE_COUNT)
    paths = [f"{row}.png" for row in rows]
    listing = Listing(
        list("abc"),
        list(map(Path, paths)),
        labels.tolist(),
        is_test=((splits == 0) & ("test" in layout)).tolist(),
        is_validation=((splits == 1) & ("validation" in layout)).tolist(),
        domains=generator.choice(["art", "photo"], IMAGE_COUNT).tolist(),
        groups=groups.tolist(),
        root=Path(),
    )
    listing = add_test_set(listing, layout) if layout in ("fifth", "half") else listing
    is_unreadable = select_rows(0.02)
    originals[is_unreadable] = IMAGE_COUNT + rows[is_unreadable]
    index = build_index(listing, Duplicates(get_first_indices(originals), select_rows(0), select_rows(0)))
    index, fingerprint = add_pixel_hashes(listing, index, np.where(is_unreadable, "", paths).tolist())
    metadata = {"paths": paths, "class_names": listing.class_names, "mean": [0], "std": [1], "notes": []}
    metadata |= dict.fromkeys(["pixel_hashes", "image_ids"], np.array(paths))
    pixels = np.zeros((IMAGE_COUNT, 1, 1, 1), np.uint8)
    return CachedImages(**vars(index), **metadata, images=pixels, fingerprint=fingerprint), originals, groups


@settings(max_examples=100, derandomize=True)
@given(
    validation_per_class=st.sampled_from([0, 2]),
    labels_per_class=st.sampled_from([4, "all"]),
    unlabelled=st.sampled_from(["all", "rest"]),
    domains=st.sampled_from([(None, None), ("art", None), ("art", "photo")]),
    **SCENARIOS,
)
def test_splits_and_folds_keep_groups_and_clusters_together(
    seed, layout, copy_fraction, grouped_fraction, domains, **values
):
    cached, originals, groups = generate_images(seed, layout, copy_fraction, grouped_fraction)
    dataset, run_settings = select_dataset(cached, (), *domains, None), RunSettings(folds=3, **values)
    try:
        split = create_split(dataset, run_settings, seed)
        folds = create_fold_splits(dataset, split, 3, seed)
    except UserError:  # too few labels are left
        assume(False)
    for fold_split in (split, merge_validation_labels(split), *folds):
        trained = np.union1d(fold_split.labeled, fold_split.unlabeled)
        row_sets = [trained, fold_split.validation, fold_split.test] + [split.test] * (fold_split in folds)
        for keys in (originals, groups):
            key_sets = [set(keys[rows]) - {""} for rows in row_sets]
            assert sum(map(len, key_sets)) == len(set.union(*key_sets))
    scored = np.concatenate([fold.test for fold in folds])
    assert len(set(scored)) == len(scored) and set(scored) <= set(split.labeled)
    for label in dataset.labels[
        np.setdiff1d(split.labeled, scored)
    ]:  # only a class's one group is in no fold
        assert len(set(dataset.groups[split.labeled[dataset.labels[split.labeled] == label]])) == 1


@settings(max_examples=60, derandomize=True)
@given(**SCENARIOS)
def test_select_dataset_accounts_for_every_image(**scenario):
    cached, originals, groups = generate_images(**scenario)
    dataset, labels = select_dataset(cached, (), None, None, None), cached.labels
    validation = [] if dataset.validation_candidates is None else dataset.validation_candidates.tolist()
    used = [*dataset.train, *validation, *dataset.test]
    assert len(used) == len(set(used))

    def find_relatives(row):
        """Return the image's copies, and the listed groups of those with all their copies."""
        is_copy = originals == originals[row]
        return np.isin(originals, originals[np.isin(groups, list(set(groups[is_copy]) - {""})) | is_copy])

    has_conflict = np.array([len(set(labels[originals == key]) - {NO_LABEL}) > 1 for key in originals])
    is_usable = cached.is_readable & ~has_conflict
    is_held_out = is_usable & (cached.is_test | cached.is_validation)
    assert is_usable[used].all()
    assert set(dataset.test) == set(np.flatnonzero(is_usable & cached.is_test & (labels >= 0)))
    for row in set(np.flatnonzero(is_usable)) - set(used):
        is_related = find_relatives(row) & is_held_out
        assert is_related.sum() > is_held_out[row] or (is_held_out[row] and labels[row] == NO_LABEL)
    counts = [int(note.split(": ")[1].split(",")[0].rstrip(".")) for note in dataset.notes if "out" in note]
    assert len(used) + sum(counts) == is_usable.sum()
