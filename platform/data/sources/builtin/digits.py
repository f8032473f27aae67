"""scikit-learn's 1,797 handwritten digits, and the variants of them that the ablations need."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from platform.data.listing import Listing, select_half_per_stratum

IMAGE_SIZE = 16  # twice the original 8 pixels, so that shifts and rotations have finer steps
_CLASS_NAMES = [str(digit) for digit in range(10)]


def _load_arrays() -> tuple[list[np.ndarray], list[int]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return list((digits.images * (255 / 16)).round().astype(np.uint8)), digits.target.tolist()


def load_plain() -> Listing:
    """Return the digits, with a fixed test set of 50 images per class."""
    images, labels = _load_arrays()
    is_test = np.zeros(len(images), dtype=bool)
    generator = np.random.RandomState(0)
    for digit in range(10):
        is_test[generator.choice(np.flatnonzero(np.equal(labels, digit)), 50, replace=False)] = True
    return Listing(_CLASS_NAMES, images, labels, is_test.tolist())


def _simulate_scan(image: np.ndarray, generator: np.random.RandomState) -> np.ndarray:
    """Shear `image`, lower its contrast and add Gaussian noise."""
    shear, bilinear = 0.25, Image.Resampling.BILINEAR
    resized = Image.fromarray(image).resize((IMAGE_SIZE, IMAGE_SIZE), bilinear)
    sheared = resized.transform(
        resized.size, Image.Transform.AFFINE, (1, shear, -shear * IMAGE_SIZE / 2, 0, 1, 0), bilinear
    )
    return (
        (50 + 0.6 * np.asarray(sheared) + generator.normal(0, 15, resized.size)).clip(0, 255).astype(np.uint8)
    )


def _split_domains(
    original_name: str, shifted_name: str, transform_image: Callable[[np.ndarray], np.ndarray]
) -> Listing:
    """Apply `shift` to a fixed half of each class; no digit is in both domains."""
    images, labels = _load_arrays()
    is_shifted = select_half_per_stratum(labels)
    images = [
        transform_image(image) if flag else image for image, flag in zip(images, is_shifted, strict=True)
    ]
    domains = [shifted_name if flag else original_name for flag in is_shifted]
    return Listing(
        _CLASS_NAMES,
        images,
        labels,
        select_half_per_stratum(list(zip(domains, labels, strict=True))),
        domains=domains,
    )


def load_scanned() -> Listing:
    generator = np.random.RandomState(0)
    return _split_domains("clean", "scanned", lambda image: _simulate_scan(image, generator))


def load_rotated() -> Listing:
    """Return two domains that differ by a rotation of 45 degrees, more than the strong view's 30."""

    def rotate_image(image: np.ndarray) -> np.ndarray:
        bilinear = Image.Resampling.BILINEAR
        return np.asarray(
            Image.fromarray(image).resize((IMAGE_SIZE, IMAGE_SIZE), bilinear).rotate(45, bilinear)
        )

    return _split_domains("upright", "rotated", rotate_image)


def _shuffle_within_classes(labels: np.ndarray, generator: np.random.RandomState) -> np.ndarray:
    """Return each image's index in a random permutation of its class."""
    indices = np.zeros(len(labels), dtype=int)
    for label in np.unique(labels):
        indices[labels == label] = generator.permutation(np.count_nonzero(labels == label))
    return indices


def load_styles() -> Listing:
    """Split each digit into two classes at the median of its first principal component."""
    images, digit_labels = _load_arrays()
    pixels, labels = np.reshape(images, (len(images), -1)), 2 * np.array(digit_labels)
    for digit in range(10):
        is_member = np.equal(digit_labels, digit)
        centered = pixels[is_member] - pixels[is_member].mean(0)
        component = np.linalg.svd(centered, full_matrices=False)[2][0]
        # The sign of a singular vector depends on the LAPACK build.
        projections = centered @ component * np.sign(component[np.abs(component).argmax()])
        labels[is_member] += projections > np.median(projections)
    is_test = _shuffle_within_classes(labels, np.random.RandomState(0)) < 25
    class_names = [digit + style for digit in _CLASS_NAMES for style in "ab"]
    return Listing(class_names, images, labels.tolist(), is_test.tolist())


def load_marked() -> Listing:
    """Return images with the digit at the top left, and a fixed binary marker at the bottom right.

    Every training image has both. Half of the 50 test and 20 validation images of a class have no marker.
    """
    digits, labels = _load_arrays()
    generator, size = np.random.RandomState(0), IMAGE_SIZE // 2
    indices = _shuffle_within_classes(np.array(labels), generator)
    is_test, is_training = indices < 50, indices >= 70
    markers = (255 * (generator.rand(10, size // 2, size // 2) < 0.5)).repeat(2, axis=1).repeat(2, axis=2)
    has_marker = is_training | (indices % 2 == 1)
    images = np.zeros((len(labels), IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    images[:, :size, :size] = digits
    images[has_marker, size:, size:] = markers[labels][has_marker]
    is_validation = ~is_test & ~is_training
    return Listing(_CLASS_NAMES, list(images), labels, is_test.tolist(), is_validation=is_validation.tolist())
