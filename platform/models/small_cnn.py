"""A four-layer CNN for the digits and for tests, which takes milliseconds per step on one core."""

from torch import nn


class SmallCNN(nn.Sequential):
    def __init__(self, channels: int) -> None:
        layers: list[nn.Module] = []
        for width, stride in ((16, 2), (32, 2), (32, 1), (64, 1)):
            convolution = nn.Conv2d(channels, width, 3, stride, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        super().__init__(*layers)
        self.num_features = channels
