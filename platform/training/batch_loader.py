"""Samples batches from the cached images and augments them into views."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from methods.core.task import Batch, Stream, View
from platform.augment.augmenters import FeatureAugmenter, create_augmenter
from platform.data.dataset import Dataset
from platform.data.splits import Split
from search_spaces.settings import RunSettings

_STREAMS: tuple[Stream, ...] = ("labelled", "unlabelled")
_MAX_IN_MEMORY_FEATURE_BYTES = 2**27


@functools.lru_cache(maxsize=16)
def _get_permutation(dataset_size: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(dataset_size)


@functools.lru_cache(maxsize=4096)  # the folds of a run, and all arms, mostly sample the same positions
def get_batch_positions(step: int, batch_size: int, dataset_size: int, seed: tuple[int, ...]) -> np.ndarray:
    """Return the batch of `step` from an endless sequence of shuffled epochs. Sampling is stateless."""
    start = step * batch_size
    epochs = range(start // dataset_size, (start + batch_size - 1) // dataset_size + 1)
    chunks = [
        _get_permutation(dataset_size, (*seed, epoch))[
            max(0, start - epoch * dataset_size) : start + batch_size - epoch * dataset_size
        ]
        for epoch in epochs
    ]
    return np.concatenate(chunks)


@functools.lru_cache(maxsize=1)  # reused by the worker's next run
def _load_images_to_device(dataset: Dataset, device: torch.device) -> Tensor | None:
    """Copy the images to the GPU if they fit. On the CPU, all processes share the memory map instead.

    A small array of frozen features is always copied, since sampling is a large part of its steps.
    """
    max_bytes = _MAX_IN_MEMORY_FEATURE_BYTES if dataset.is_frozen else 0
    if device.type == "cuda":
        max_bytes = torch.cuda.mem_get_info(device)[0] // 8
    if dataset.images.nbytes < max_bytes:
        return torch.tensor(np.asarray(dataset.images), device=device).contiguous()
    return None


class BatchLoader:
    """Provides batches, and whole-set passes for methods. Arms with the same seed get the same batches."""

    def __init__(
        self, dataset: Dataset, split: Split, settings: RunSettings, seed: int, device: torch.device
    ) -> None:
        self._dataset, self._split, self._seed, self._device = dataset, split, seed, device
        self._device_images = _load_images_to_device(dataset, device)
        self._augmenter = create_augmenter(dataset, settings, device)
        # Where augmenting only selects a stored view, sampling on the CPU does it, and reads no other view.
        is_selection = isinstance(self._augmenter, FeatureAugmenter) and device.type == "cpu"
        self._host_features = self._device_images if is_selection else None
        center_kind = "weak_center" if dataset.has_pixels else "plain"
        self._unlabeled_weak_kind = center_kind if settings.unlabelled_weak_crop == "center" else "weak"
        self._batch_sizes = {"labelled": settings.labelled_batch, "unlabelled": settings.unlabelled_batch}
        # A network's first layers produce about 32 activations per pixel.
        activations_per_image = 32 * settings.image_size**2 if dataset.has_pixels else dataset.images[0].size
        self._chunk_size = max(16, (2**26 if device.type == "cuda" else 2**22) // activations_per_image)
        self._generators: dict[str, torch.Generator] = {}
        self.adopt(torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.long))

    def adopt(self, index: Tensor, labels: Tensor) -> None:
        self._pseudo_labeled = index.cpu(), labels.cpu()
        labeled_indices = np.concatenate(
            [self._split.labeled, self._split.unlabeled[self._pseudo_labeled[0].numpy()]]
        )
        self._image_indices = {"labelled": labeled_indices, "unlabelled": self._split.unlabeled}
        given_labels = torch.from_numpy(self._dataset.labels[self._split.labeled])
        self._labels = torch.cat([given_labels, self._pseudo_labeled[1]]).to(self._device)

    def load_batch(self, step: int, views: dict[str, View]) -> Batch:
        return self.augment_batch(self.sample_batch(step, views), views)

    def sample_batch(
        self, step: int, views: dict[str, View], out: dict[str, Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Select and load the images of `step`, on the host. The shapes are the same at every step.

        With `out`, the result of an earlier call with the same `views`, its tensors are overwritten.
        """
        samples, out = {}, out or {}
        for stream_index, stream in enumerate(_STREAMS):
            image_indices = self._image_indices[stream]
            positions = get_batch_positions(
                step, self._batch_sizes[stream], len(image_indices), (self._seed, stream_index)
            )
            samples[f"{stream}_index"] = self._copy_to_device(positions.copy())  # not the cached array
            stream_views = {name: view for name, view in views.items() if view.stream == stream}
            if stream_views and self._host_features is not None:
                rows = torch.from_numpy(image_indices[positions])
                for name, view in stream_views.items():
                    kind, key = self._resolve_view_kind(stream, view.kind), f"view.{name}"
                    samples[key] = FeatureAugmenter.gather_view(
                        kind, self._host_features, rows, self.get_generator(name), out.get(key)
                    )
            elif stream_views:
                samples[stream] = self._load_images(image_indices[positions])
                if (aspect_ratios := self._get_aspect_ratios(image_indices[positions])) is not None:
                    samples[f"{stream}_aspect_ratios"] = aspect_ratios
        samples["labels"] = self._labels.index_select(0, samples["labelled_index"])
        for key, tensor in out.items():
            if tensor is not samples[key]:
                tensor.copy_(samples[key])
        return out or samples

    def augment_batch(self, samples: dict[str, Tensor], views: dict[str, View]) -> Batch:
        """Create the views that `samples` lacks, on the device. A graph can replay this."""

        def create_view(name: str, view: View) -> Tensor:
            if f"view.{name}" in samples:
                return samples[f"view.{name}"]
            return self._augmenter.create_view(
                self._resolve_view_kind(view.stream, view.kind),
                samples[view.stream],
                self.get_generator(name),
                samples.get(f"{view.stream}_aspect_ratios"),
            )

        tensors = {name: create_view(name, view) for name, view in views.items()}
        return Batch(tensors, samples["labels"], samples["labelled_index"], samples["unlabelled_index"])

    def apply(self, function: Callable[[Tensor], Tensor], stream: Stream, kind: str = "plain") -> Tensor:
        return self.apply_to_images(
            function,
            self._split.labeled if stream == "labelled" else self._split.unlabeled,
            self._resolve_view_kind(stream, kind),
        )

    @torch.no_grad()
    def apply_to_images(
        self, function: Callable[[Tensor], Tensor], image_indices: np.ndarray, kind: str = "plain"
    ) -> Tensor:
        chunks = np.array_split(image_indices, -(-len(image_indices) // self._chunk_size))
        generator = self.get_generator("pool")
        views = (
            self._augmenter.create_view(
                kind, self._load_images(chunk), generator, self._get_aspect_ratios(chunk)
            )
            for chunk in chunks
        )
        return torch.cat([function(view) for view in views])

    def state_dict(self) -> dict[str, Any]:
        generators = {name: generator.get_state() for name, generator in self._generators.items()}
        return {"generators": generators, "adopted": self._pseudo_labeled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, generator_state in state["generators"].items():
            self.get_generator(name).set_state(generator_state)
        self.adopt(*state["adopted"])

    def get_generator(self, view_name: str) -> torch.Generator:
        """Return the generator of one view, so that an arm's extra view does not change the others."""
        if view_name not in self._generators:
            seed = np.random.SeedSequence([self._seed, *view_name.encode()]).generate_state(1)
            self._generators[view_name] = torch.Generator(self._device).manual_seed(int(seed[0]))
        return self._generators[view_name]

    def _resolve_view_kind(self, stream: Stream, kind: str) -> str:
        """Return the augmenter's name for a view of `kind` on `stream`."""
        return self._unlabeled_weak_kind if (stream, kind) == ("unlabelled", "weak") else kind

    def _get_aspect_ratios(self, image_indices: np.ndarray) -> Tensor | None:
        ratios = self._dataset.aspect_ratios
        return None if ratios is None else self._copy_to_device(ratios[image_indices])

    def _copy_to_device(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        # From pinned memory the copy does not wait for the steps already queued.
        return (
            tensor.pin_memory().to(self._device, non_blocking=True) if self._device.type == "cuda" else tensor
        )

    def _load_images(self, image_indices: np.ndarray) -> Tensor:
        if self._device_images is None:
            return self._copy_to_device(self._dataset.images[image_indices])
        return self._device_images.index_select(0, self._copy_to_device(image_indices))
