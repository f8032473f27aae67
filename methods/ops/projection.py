"""The head that maps features to embeddings of unit length."""

from torch import Tensor, nn
from torch.nn import functional as F

from methods.core.network import Backbone
from methods.core.settings import Count, PartSettings, Share


class ProjectionSettings(PartSettings):
    embedding_size: Count = 64
    """d, the projection head's output width."""
    projection_width: Count | None = None
    """Its hidden width; by default the backbone's. The published ResNets have 2048."""
    projection_slope: Share = 0.1
    """The negative slope of its leaky ReLU. The published ResNets have 0."""


class Projection(nn.Module):
    """z = g(ψ) / ‖g(ψ)‖, with two linear layers in g. The classifier reads ψ, never z."""

    def __init__(self, backbone: Backbone, settings: ProjectionSettings) -> None:
        super().__init__()
        hidden = settings.projection_width or backbone.width
        self.size = settings.embedding_size
        self.layers: nn.Module = nn.Sequential(
            backbone.create_linear(backbone.width, hidden),
            nn.LeakyReLU(settings.projection_slope),
            backbone.create_linear(hidden, self.size),
        )

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(self.layers(features), dim=-1)
