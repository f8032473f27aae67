"""The embedded variants of the digits have the condition that their ablation needs."""

import numpy as np

from platform.data.sources.builtin import digits


def test_load_styles_confuses_classes_within_a_digit():
    listing = digits.load_styles()
    pixels, labels = np.reshape(listing.images, (-1, 64)), np.array(listing.labels)
    is_test = np.array(listing.is_test)
    assert np.bincount(labels[is_test]).tolist() == [25] * 20
    assert (labels // 2).tolist() == digits.load_plain().labels
    means = np.array([pixels[~is_test & (labels == label)].mean(0) for label in range(20)])
    predicted = np.linalg.norm(pixels[is_test, None] - means, axis=2).argmin(1)
    is_error = predicted != labels[is_test]
    assert np.mean(predicted[is_error] // 2 == labels[is_test][is_error] // 2) > 5 / 19  # chance is 1/19


def test_load_marked_omits_the_marker_from_half_of_the_held_out_images():
    listing = digits.load_marked()
    markers, labels = np.array(listing.images)[:, 8:, 8:], np.array(listing.labels)
    has_marker = markers.any((1, 2))
    is_test, is_validation = np.array(listing.is_test), np.array(listing.is_validation)
    assert has_marker[~is_test & ~is_validation].all()
    assert np.bincount(labels[is_test & ~has_marker]).tolist() == [25] * 10
    assert np.bincount(labels[is_validation & ~has_marker]).tolist() == [10] * 10
    pairs = {
        (label, marker.tobytes())
        for label, marker in zip(labels[has_marker], markers[has_marker], strict=True)
    }
    assert len(pairs) == len({marker for _, marker in pairs}) == 10


def test_load_rotated_changes_only_the_rotated_domain():
    listing, original = digits.load_rotated(), digits.load_plain()
    is_unchanged = list(map(np.array_equal, listing.images, original.images))
    assert is_unchanged == [domain == "upright" for domain in listing.domains]
    assert abs(2 * sum(is_unchanged) - len(is_unchanged)) <= 10
