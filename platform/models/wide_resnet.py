"""The Wide ResNets of the FixMatch protocol."""

from collections.abc import Sequence

from torch import Tensor, nn


def _create_convolution(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layer


def _create_norm_activation(width: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(width, eps=1e-3, momentum=0.001), nn.LeakyReLU(0.1, inplace=True))


class _ResidualBlock(nn.Module):
    """A pre-activation block. Only the first block's shortcut reads the activated input."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, is_first: bool) -> None:
        super().__init__()
        self.activate = _create_norm_activation(in_channels)
        self.residual = nn.Sequential(
            _create_convolution(in_channels, out_channels, 3, stride),
            _create_norm_activation(out_channels),
            _create_convolution(out_channels, out_channels, 3),
        )
        self.shortcut = (
            nn.Identity()
            if in_channels == out_channels
            else _create_convolution(in_channels, out_channels, 1, stride)
        )
        self.is_first = is_first

    def forward(self, inputs: Tensor) -> Tensor:
        activated = self.activate(inputs)
        return self.residual(activated) + self.shortcut(activated if self.is_first else inputs)


class WideResNet(nn.Sequential):
    def __init__(self, channels: int, widths: Sequence[int], strides: Sequence[int]) -> None:
        blocks: list[nn.Module] = []
        in_channels = 16
        for width, stride in zip(widths, strides, strict=True):
            for block_stride in (stride, 1, 1, 1):
                blocks.append(_ResidualBlock(in_channels, width, block_stride, is_first=not blocks))
                in_channels = width
        super().__init__(_create_convolution(channels, 16, 3), *blocks, _create_norm_activation(in_channels))
        self.num_features = in_channels
