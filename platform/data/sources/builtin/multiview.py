"""The synthetic multi-view data of SA-FixMatch, after Allen-Zhu and Li.

Each class has two orthonormal features, either sufficient to identify it. An "image" is a column of patches,
each a vector. Patch 0 holds one of the class's features. Patch 1 holds the other: at full strength in
a multi-view image, and faintly in a single-view one. The rest hold noise and traces of other classes.
The network sums over patches, so their fixed order carries no information.
"""

import numpy as np

NUM_CLASSES, NUM_PATCHES, NUM_DIMENSIONS = 10, 24, 64


def create_features() -> np.ndarray:
    """Return the features v_{i,l}, as (class, 2, dimension)."""
    basis, _ = np.linalg.qr(np.random.RandomState(0).normal(size=(NUM_DIMENSIONS, 2 * NUM_CLASSES)))
    return basis.T.reshape(NUM_CLASSES, 2, NUM_DIMENSIONS).astype(np.float32)


def generate_images(
    labels: np.ndarray, is_single: np.ndarray, generator: np.random.RandomState
) -> np.ndarray:
    """Return (N, patches, 1, dimensions), the layout of images that are one pixel wide."""
    count, single = len(labels), is_single[:, None]
    # Feature indices, starting from the class's own two in random order.
    feature_indices = (2 * labels[:, None] + np.arange(2 * NUM_CLASSES)) % (2 * NUM_CLASSES)
    feature_indices ^= generator.randint(2, size=(count, 1))
    strength = generator.uniform(np.where(single, 0.2, 0.1), 0.3, feature_indices.shape)
    strength *= generator.rand(*feature_indices.shape) < 0.3
    strength[:, :2] = generator.uniform(1, 1.2, (count, 2))
    strength[is_single, 1] = 0.02
    patches = generator.normal(0, 0.01, (count, NUM_PATCHES, NUM_DIMENSIONS)).astype(np.float32)
    patches[:, : 2 * NUM_CLASSES] += (
        strength[..., None].astype(np.float32)
        * create_features().reshape(-1, NUM_DIMENSIONS)[feature_indices]
    )
    return patches[:, :, None]
