"""Skipping the tokens that a transformer's pooling discards."""

import pytest
import timm
import torch
from torch.nn.modules.module import register_module_forward_hook

from platform.models.class_token import skip_unused_tokens


def run_with_flop_count(network, images):
    """Return the output, and the multiplications in linear layers."""
    counts = []

    def count_flops(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            counts.append(output.numel() * module.in_features)

    with torch.no_grad(), register_module_forward_hook(count_flops):
        return network(images), sum(counts)


@pytest.mark.parametrize(
    ("options", "is_reduced"),
    [
        ({}, True),
        ({"init_values": 0.5, "reg_tokens": 2, "qk_norm": True, "scale_attn_norm": True}, True),
        ({"global_pool": "avg"}, False),
        ({"global_pool": "map"}, False),
        ({"attn_layer": "diff"}, False),
    ],
)
def test_skip_unused_tokens_keeps_features_and_original_network(options, is_reduced):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", img_size=64, depth=2, num_classes=0, **options).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    images, keys = torch.rand(3, 3, 64, 64), list(network.state_dict())
    features, flop_count = run_with_flop_count(skip_unused_tokens(network), images)
    expected_features, full_flop_count = run_with_flop_count(network, images)
    torch.testing.assert_close(features, expected_features)
    assert (flop_count < 0.8 * full_flop_count) == is_reduced and list(network.state_dict()) == keys
