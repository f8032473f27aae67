"""Faster inference for timm's vision transformers whose features are their class token."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


class _ClassTokenBlock(nn.Module):
    """Maps (B, tokens, D) to the first token of `block`'s output, (B, 1, D), for a quarter of its cost."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        projected = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind()
        query, keys = attention.q_norm(queries[:, :, :1]), attention.k_norm(keys)
        attended = F.scaled_dot_product_attention(query, keys, values).transpose(1, 2).flatten(2)
        class_token = tokens[:, :1] + block.ls1(attention.proj(attention.norm(attended)))
        return class_token + block.ls2(block.mlp(block.norm2(class_token)))


def _pools_class_token(module: nn.Module) -> bool:
    """Return whether `module` is a transformer whose last block `_ClassTokenBlock` can replace."""
    if not hasattr(module, "pretrained_cfg"):  # spares other backbones the import of timm
        return False
    from timm.layers import Attention
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(module) is not VisionTransformer or module.global_pool != "token":
        return False
    block = module.blocks[-1]
    return type(block) is Block and type(block.attn) is Attention and not getattr(block.attn, "gate", None)


def skip_unused_tokens[Network: nn.Module](network: Network) -> Network:
    """Return an equivalent network for inference, whose last block omits the tokens that pooling discards.

    It shares the tensors of `network`, which is not modified. Other architectures are returned as they are.
    """
    if not any(map(_pools_class_token, network.modules())):
        return network
    shared_tensors = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    reduced = copy.deepcopy(network, shared_tensors)
    bodies: list[Any] = list(filter(_pools_class_token, reduced.modules()))
    for body in bodies:
        body.blocks[-1] = _ClassTokenBlock(body.blocks[-1])
    return reduced
