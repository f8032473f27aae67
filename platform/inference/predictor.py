"""Compute class probabilities and novelty scores, with the preprocessing of evaluation in training."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from platform.augment.augmenters import ImageAugmenter
from platform.common.hardware import Hardware
from platform.data.decoding.decoder import decode_image, decode_image_version_1
from platform.models.class_token import skip_unused_tokens
from platform.models.novelty import compute_logits_and_novelty
from platform.models.serialization import StoredModel
from search_spaces.errors import UserError
from search_spaces.resources import Resources

Key = TypeVar("Key")

_MAX_DECODE_THREADS = 8  # each may hold a full-resolution image in memory


class ImageOutputs(NamedTuple):
    probabilities: np.ndarray
    novelty: float | None = None


class InferencePipeline(nn.Module):
    """Maps decoded uint8 images (B, size, size, channels) to the tensors that `output_names` lists."""

    def __init__(self, model: StoredModel, hardware: Hardware) -> None:
        super().__init__()
        network, self.network_device = skip_unused_tokens(model.network), hardware.inference_device
        modules: list[nn.Module] = [nn.Identity(), network]
        self.encoder, self.classifier = list(network.children()) if model.settings.frozen else modules
        self.detector, self.temperature = model.novelty_detector, model.temperature or 1.0
        self.output_names = ["probabilities"] if self.detector is None else ["probabilities", "novelty"]
        self.augmenter = ImageAugmenter(model.settings, hardware.device)
        self.unused_generator = torch.Generator(hardware.device)
        self.to(self.network_device).eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        views = self.augmenter.create_view("plain", images, self.unused_generator)
        inputs = self.encoder(views.to(self.network_device))
        if self.detector is None:
            return ((self.classifier(inputs) / self.temperature).softmax(1),)
        logits, novelty = compute_logits_and_novelty(self.classifier, self.detector, inputs)
        return (logits / self.temperature).softmax(1), novelty


class Predictor:
    """Decodes images in a thread pool and classifies them in batches, on the GPU if there is one."""

    def __init__(self, model: StoredModel) -> None:
        hardware = Hardware.detect_local(Resources())
        # Unlike in training, a frozen encoder runs here.
        torch.set_num_threads(hardware.get_thread_count(model.settings.model_copy(update={"frozen": False})))
        self.model, self.device = model, hardware.inference_device
        self._decode_thread_count = min(hardware.cpus, _MAX_DECODE_THREADS)
        self._pipeline = InferencePipeline(model, hardware)
        self._batch_size = hardware.get_inference_batch_size(model.settings.image_size)

    def classify_images(
        self, sources: Iterable[tuple[Key, Path | np.ndarray]], max_batch_size: int = 256
    ) -> Iterator[tuple[Key, ImageOutputs | UserError]]:
        """Yield each key with its outputs or decoding error, in order and in bounded memory."""
        for batch in self._prefetch_batches(iter(sources), min(self._batch_size, max_batch_size)):
            images = [image for _, image in batch if isinstance(image, np.ndarray)]
            rows = iter(self._compute_outputs(np.stack(images)) if images else [])
            for key, image in batch:
                yield key, next(rows) if isinstance(image, np.ndarray) else image

    @torch.inference_mode()
    def _compute_outputs(self, images: np.ndarray) -> list[ImageOutputs]:
        outputs = self._pipeline(torch.from_numpy(images).to(self._pipeline.augmenter.device))
        return [ImageOutputs(*row) for row in zip(*(output.cpu().numpy() for output in outputs), strict=True)]

    def _prefetch_batches(
        self, sources: Iterator[tuple[Key, Path | np.ndarray]], batch_size: int
    ) -> Iterator[list[tuple[Key, np.ndarray | UserError]]]:
        """Yield decoded batches in order, with one pending batch per thread."""

        def decode_batch(
            batch: list[tuple[Key, Path | np.ndarray]],
        ) -> list[tuple[Key, np.ndarray | UserError]]:
            return [(key, self._decode_image(source)) for key, source in batch]

        batches = iter(lambda: list(itertools.islice(sources, batch_size)), [])
        executor = ThreadPoolExecutor(self._decode_thread_count)
        try:
            # `executor.map` would consume all of `sources` at once.
            futures = (executor.submit(decode_batch, batch) for batch in batches)
            pending = deque(itertools.islice(futures, self._decode_thread_count))
            while pending:
                pending.extend(itertools.islice(futures, 1))
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)

    def _decode_image(self, source: Path | np.ndarray) -> np.ndarray | UserError:
        model = self.model
        try:
            if model.decoder_version == 1:
                return decode_image_version_1(source, model.decode_size, model.channels)
            return decode_image(source, model.decode_size, model.channels, model.intensity_range)
        except UserError as error:
            return error
