"""Backbones: input normalization, a body, pooling and an optional neck."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from methods.core.network import Backbone
from platform.data.dataset import Dataset
from platform.models.adapters import insert_adapters
from platform.models.checkpoint_reader import Normalization
from platform.models.patch_network import PatchNetwork
from platform.models.pretrained import compute_weights_digest, load_version_1_weights, load_weights
from platform.models.small_cnn import SmallCNN
from platform.models.wide_resnet import WideResNet
from search_spaces.errors import UserError
from search_spaces.settings import RunSettings

BackboneFactory = Callable[[int], nn.Module]
BACKBONE_REGISTRY: dict[str, BackboneFactory] = {
    "small_cnn": SmallCNN,
    "wrn_28_2": functools.partial(WideResNet, widths=(32, 64, 128), strides=(1, 2, 2)),
    "wrn_28_8": functools.partial(WideResNet, widths=(128, 256, 512), strides=(1, 2, 2)),
    "wrn_37_2": functools.partial(WideResNet, widths=(32, 64, 128, 256), strides=(2, 2, 2, 2)),
}
_BUILT_IN_BACKBONES = frozenset(BACKBONE_REGISTRY)
_PATCH_BACKBONES = {"patch_network": False, "patch_network_planted": True}
_FEATURE_NORM = 10
_CLASS_MEAN_NORM = 2  # so an adapted network starts with the logits 20 · cos(feature, class mean)


def register_backbone(factory: BackboneFactory) -> BackboneFactory:
    """Register a plug-in's backbone under the name of `factory`.

    `factory` takes the number of input channels, and returns a module with `num_features` output channels.
    """
    BACKBONE_REGISTRY[factory.__name__] = factory
    return factory


def is_pretrained(backbone: str, weights: str) -> bool:
    return weights != "random" and not (
        weights == "default" and backbone in BACKBONE_REGISTRY | _PATCH_BACKBONES
    )


def check_backbone_name(name: str) -> None:
    if name not in (registered_names := [*BACKBONE_REGISTRY, *_PATCH_BACKBONES]):
        from platform.models.timm_models import check_timm_name

        check_timm_name(name, registered_names)


@contextmanager
def convert_image_size_errors(settings: RunSettings) -> Iterator[None]:
    """Convert an error in a backbone's first forward pass to a UserError that names `image_size`."""
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        name, size = settings.backbone, settings.image_size
        raise UserError(f"{name} cannot take image_size={size}: {error}") from None


def _create_neck(in_features: int, width: int) -> nn.Module:
    linear = nn.Linear(in_features, width)
    nn.init.normal_(linear.weight, std=0.005)
    nn.init.constant_(linear.bias, 0.1)
    return nn.Sequential(linear, nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.5))


class ImageBackbone(Backbone):
    """A backbone for pixels. Only the body runs in bfloat16; heads and losses always get float32."""

    body: Any
    mean: Tensor
    has_feature_map = True

    def __init__(self, body: Any, mean: list[float], std: list[float], neck: int) -> None:
        super().__init__()
        self.body = body
        # Three values also broadcast a grayscale image to the three channels that timm models expect.
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        pooled_width = getattr(body, "head_hidden_size", body.num_features)
        self.neck = _create_neck(pooled_width, neck) if neck else nn.Identity()
        self.width = neck or pooled_width

    def feature_map(self, inputs: Tensor) -> Tensor:
        normalized = ((inputs - self.mean) / self.std).to(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, torch.bfloat16, self.mixed_precision, cache_enabled=False):
            return self._run_body(normalized)

    def pool_feature_map(self, feature_map: Tensor) -> Tensor:
        return self.neck(self._pool_features(feature_map))

    def compute_raw_features(self, inputs: Tensor) -> Tensor:
        """Return the neck's input."""
        return self._pool_features(self.feature_map(inputs))

    def _run_body(self, inputs: Tensor) -> Tensor:
        return self.body(inputs)

    def _pool_features(self, feature_map: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(feature_map.to(self.std.dtype), 1).flatten(1)


class TimmBackbone(ImageBackbone):
    def __init__(self, body: Any, mean: list[float], std: list[float], neck: int) -> None:
        super().__init__(body, mean, std, neck)
        # A transformer's last activations are tokens, or have their channels last.
        self.has_feature_map = "pool_size" in body.pretrained_cfg and (
            body.pretrained_cfg["pool_size"] is not None and getattr(body, "output_fmt", "NCHW") == "NCHW"
        )

    def _run_body(self, inputs: Tensor) -> Tensor:
        return self.body.forward_features(inputs)

    def _pool_features(self, feature_map: Tensor | list[Tensor]) -> Tensor:
        """Apply timm's pooling. Multi-branch models, such as CrossViT and CoaT, pass a list."""
        dtype = self.std.dtype
        cast = (
            feature_map.to(dtype) if isinstance(feature_map, Tensor) else [x.to(dtype) for x in feature_map]
        )
        return self.body.forward_head(cast, pre_logits=True)


def _normalize_features(features: Tensor, center: Tensor) -> Tensor:
    return _FEATURE_NORM * nn.functional.normalize(features - center)


class _FeatureNormalizer(nn.Module):
    center: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(feature_dim))

    def forward(self, features: Tensor) -> Tensor:
        return _normalize_features(features, self.center)


class AdaptedBackbone(TimmBackbone):
    """A frozen transformer with adapters. Its features are centered and normalized, as frozen ones are."""

    neck: _FeatureNormalizer

    def __init__(self, encoder: ImageBackbone, settings: RunSettings) -> None:
        """Takes over the body of `encoder`. Only what trains is in `state_dict`."""
        insert_adapters(encoder.body, settings.backbone, settings.adapter, settings.adapter_rank)
        super().__init__(encoder.body, encoder.mean.flatten().tolist(), encoder.std.flatten().tolist(), 0)
        self.pretrained = True
        self.neck = _FeatureNormalizer(self.width)
        self._class_directions: Tensor | None = None

    def set_class_means(self, class_means: Tensor) -> None:
        """Center on the (C, width) means of raw features. Later heads start as their nearest-mean rule."""
        self.neck.center.copy_(class_means.mean(0))
        self._class_directions = nn.functional.normalize(class_means - class_means.mean(0))

    def create_head(self, classes: int) -> nn.Module:
        head = self.create_linear(self.width, classes)
        if self._class_directions is not None and classes == len(self._class_directions):
            with torch.no_grad():
                head.weight.copy_(_CLASS_MEAN_NORM * self._class_directions)
                head.bias.zero_()
        return head


class FeatureBackbone(Backbone):
    """A backbone for frozen features. It centers them and fixes their norm; only the neck is trained."""

    centre: Tensor
    pretrained = True
    takes_pixels = False

    def __init__(self, mean: list[float], std: list[float], neck: int) -> None:
        super().__init__()
        self.body = nn.Identity()
        self.register_buffer("centre", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))
        self.neck = _create_neck(len(mean), neck) if neck else nn.Identity()
        self.width = neck or len(mean)

    def compute_raw_features(self, inputs: Tensor) -> Tensor:
        """Return the neck's input."""
        return _normalize_features(inputs, self.centre)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.neck(self.compute_raw_features(inputs))


def _load_pretrained(body: nn.Module, settings: RunSettings, is_version_1: bool) -> Normalization | None:
    """Load `settings.weights` into `body`. Return their normalization, or None to use the data's."""
    load = load_version_1_weights if is_version_1 else load_weights
    recorded = load(body, settings.backbone, settings.weights)
    if settings.normalisation == "data":
        return None
    if recorded or settings.backbone in BACKBONE_REGISTRY:
        return recorded
    from platform.models.timm_models import infer_normalization

    return infer_normalization(settings.backbone, "default" if is_version_1 else settings.weights, body)


def create_image_backbone(
    settings: RunSettings, mean: list[float], std: list[float], is_version_1: bool = False
) -> ImageBackbone:
    """Create a backbone for data with `mean` and `std`. `is_version_1` selects `WEIGHTS_VERSION` 1."""
    pretrained = is_pretrained(settings.backbone, settings.weights)
    if settings.backbone in BACKBONE_REGISTRY:
        body = BACKBONE_REGISTRY[settings.backbone](len(mean))
    else:
        from platform.models.timm_models import create_timm_body

        body = create_timm_body(settings.backbone, settings.image_size)
    if pretrained:
        mean, std = _load_pretrained(body, settings, is_version_1) or (mean, std)
    if settings.backbone in BACKBONE_REGISTRY:
        backbone = ImageBackbone(body, mean, std, settings.neck)
        backbone.capturable = getattr(backbone.body, "capturable", settings.backbone in _BUILT_IN_BACKBONES)
    else:
        backbone = TimmBackbone(body, mean * (3 // len(mean)), std * (3 // len(std)), settings.neck)
    backbone.pretrained = pretrained
    backbone.to(memory_format=torch.channels_last)
    return backbone if settings.adapter == "none" else AdaptedBackbone(backbone, settings)


def get_weights_digest(settings: RunSettings) -> str | None:
    """Return the content digest of the pre-trained weights, downloading them if needed, or None."""
    if not is_pretrained(settings.backbone, settings.weights):
        return None
    return compute_weights_digest(settings.backbone, settings.weights, settings.image_size)


def create_backbone(settings: RunSettings, dataset: Dataset) -> Backbone:
    if dataset.is_frozen:
        return FeatureBackbone(dataset.mean, dataset.std, settings.neck)
    if dataset.has_pixels == (settings.backbone in _PATCH_BACKBONES):
        raise UserError(
            f"data=multiview and backbone={' or '.join(_PATCH_BACKBONES)} require each other; "
            f"got data={settings.data}, backbone={settings.backbone}."
        )
    if dataset.has_pixels:
        return create_image_backbone(settings, dataset.mean, dataset.std)
    return PatchNetwork(planted=_PATCH_BACKBONES[settings.backbone])
