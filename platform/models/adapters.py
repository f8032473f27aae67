"""LoRA and AdaptFormer: small trainable modules in a timm transformer whose own weights are frozen."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from search_spaces.errors import UserError

DEFAULT_RANKS = {"lora": 4, "adaptformer": 16}
_ADAPTFORMER_SCALE = 0.1
_ADAPTFORMER_DROPOUT = 0.1


class LowRankUpdate(nn.Module):
    """LoRA (Hu et al., ICLR 2022) as the parametrization W + BA. B starts at zero."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        out_features, in_features = weight.shape
        self.down = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(rank, in_features), a=math.sqrt(5)))
        self.up = nn.Parameter(torch.zeros(out_features, rank))

    def forward(self, weight: Tensor) -> Tensor:
        # Under bfloat16 autocast, the layer then rounds the sum once.
        with torch.autocast(weight.device.type, enabled=False):
            return torch.addmm(weight, self.up, self.down)


class ParallelAdapter(nn.Module):
    """AdaptFormer (Chen et al., NeurIPS 2022): mlp(norm(x)) + 0.1 · up(dropout(relu(down(x))))."""

    def __init__(self, norm: nn.Module, mlp: nn.Module, feature_dim: int, rank: int) -> None:
        super().__init__()
        self.norm, self.mlp = norm, mlp
        self.down, self.up = nn.Linear(feature_dim, rank), nn.Linear(rank, feature_dim)
        self.dropout = nn.Dropout(_ADAPTFORMER_DROPOUT)
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor) -> Tensor:
        update = self.up(self.dropout(self.down(tokens).relu()))
        return self.mlp(self.norm(tokens)).add(update, alpha=_ADAPTFORMER_SCALE)


def _find_targets(body: nn.Module, adapter: str) -> list[Any]:
    """Return the fused query-key-value layers for LoRA, or the pre-norm blocks for AdaptFormer."""
    if adapter == "lora":
        return [
            module
            for name, module in body.named_modules()
            if name.endswith(".qkv") and isinstance(module, nn.Linear)
        ]
    from timm.models.vision_transformer import Block

    return [module for module in body.modules() if type(module) is Block]


def _freeze_parameters(body: nn.Module) -> None:
    """Turn the parameters into non-persistent buffers, which optimizers and `state_dict` leave out."""
    for module in body.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            delattr(module, name)
            module.register_buffer(name, parameter.detach(), persistent=False)


def insert_adapters(body: nn.Module, backbone_name: str, adapter: str, rank: int | None) -> None:
    """Freeze `body` and add one adapter to each block. Its outputs are unchanged until the adapters train."""
    targets, rank = _find_targets(body, adapter), rank or DEFAULT_RANKS[adapter]
    if not targets:
        requirement = "fused query-key-value layers" if adapter == "lora" else "ViT's blocks"
        raise UserError(
            f"adapter={adapter} requires a timm transformer with {requirement}, such as "
            f"vit_small_patch14_dinov2.lvd142m; got backbone={backbone_name}."
        )
    _freeze_parameters(body)
    for target in targets:
        if adapter == "lora":
            parametrize.register_parametrization(target, "weight", LowRankUpdate(target.weight, rank))
            weights = target.parametrizations.weight
            weights.register_buffer("original", weights.original, persistent=False)
        else:
            target.mlp = ParallelAdapter(target.norm2, target.mlp, target.attn.proj.out_features, rank)
            target.norm2 = nn.Identity()


def merge_adapters(body: nn.Module) -> None:
    """For inference: add LoRA's updates to the weights, and return the frozen weights to `state_dict`."""
    for module in list(body.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    for module in body.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            module.register_buffer(name, buffer.detach())
