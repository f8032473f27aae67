"""The network interface of methods, and context managers for its batch-norm mode."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class Backbone(nn.Module):
    """ψ: inputs to float32 features of shape (B, width)."""

    width: int
    pretrained: bool = False
    takes_pixels: bool = True
    has_feature_map: bool = False
    capturable: bool = True
    """Whether a graph may replay it."""
    body: nn.Module
    """The layers that `pretrained` refers to."""
    std: Tensor
    """The standard deviation that normalizes inputs. It converts normalized distances to input units."""
    mixed_precision: bool = False

    def feature_map(self, inputs: Tensor) -> Tensor:
        """(B, D, h, w), the last activations before pooling."""
        raise NotImplementedError

    def pool_feature_map(self, feature_map: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        return self.pool_feature_map(self.feature_map(inputs))

    def measurements(self) -> dict[str, Tensor]:
        """Return additional curve values. Called at each evaluation."""
        return {}

    def create_linear(self, inputs: int, outputs: int) -> nn.Linear:
        """Create a head layer: Xavier normal from scratch, torch's default when fine-tuning."""
        layer = nn.Linear(inputs, outputs)
        if not self.pretrained:
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        return layer

    def create_head(self, classes: int) -> nn.Module:
        return self.create_linear(self.width, classes)


class Classifier(nn.Module):
    """h ∘ ψ: the backbone and the head, which is all that inference needs."""

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = backbone.create_head(classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.backbone(inputs))


@contextmanager
def freeze_running_statistics(network: nn.Module) -> Iterator[None]:
    """Make batch norm use batch statistics without updating its running statistics."""
    layers = [m for m in network.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    for layer in layers:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True


@contextmanager
def use_eval_mode(network: nn.Module) -> Iterator[None]:
    was_training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)
