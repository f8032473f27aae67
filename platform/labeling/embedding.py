"""The features and class probabilities from which images are selected."""

from typing import cast

import numpy as np
import torch

from methods.core.network import Backbone
from platform.common.hardware import Hardware
from platform.common.progress import track_progress
from platform.data.dataset import load_stored_images
from platform.models.serialization import StoredModel
from platform.training.feature_cache import load_plain_features
from platform.training.view_embedder import ViewEmbedder
from search_spaces.settings import RunSettings

_FEATURE_TOLERANCE = 0.02  # relative; a GPU's TF32 kernels and the CPU differ by much less


@torch.no_grad()
def embed_with_model(
    model: StoredModel, settings: RunSettings, rows: np.ndarray, hardware: Hardware
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and probabilities of `rows` of the images in `settings.data`.

    A fine-tuned model gives its own backbone's features. A frozen model's come from the feature cache, unless
    its encoder computes others, as it does after the weights file or the data's normalization has changed.
    """
    torch.set_num_threads(hardware.cpus)
    images, (encoder, head) = load_stored_images(settings).images, model.network.children()
    embedder = ViewEmbedder(cast(Backbone, encoder), settings, hardware, "plain")
    features = None
    if settings.frozen:
        cached = load_plain_features(settings, hardware)[rows]
        distance = np.linalg.norm(embedder.embed_images(images[rows[-1:]]) - cached[-1:])
        if distance <= _FEATURE_TOLERANCE * np.linalg.norm(cached[-1]):
            features = cached
    if features is None:
        batch_size, batches = hardware.get_inference_batch_size(settings.image_size), []
        with track_progress(len(rows), "images") as advance:
            for start in range(0, len(rows), batch_size):
                batches.append(embedder.embed_images(images[rows[start : start + batch_size]]))
                advance(len(batches[-1]))
        features = np.concatenate(batches)
    probabilities = (head(torch.from_numpy(features)) / (model.temperature or 1)).softmax(1)
    return features, probabilities.numpy()
