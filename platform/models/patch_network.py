"""The three-layer network of the multi-view theory: F_i(X) = Σ_r Σ_p σ(⟨w_{i,r}, x_p⟩)."""

import torch
from torch import Tensor, nn

from methods.core.network import Backbone
from platform.data.sources.builtin import multiview

_KERNEL_COUNT = 8
_INIT_STD = 0.002


class _SmoothReLU(torch.autograd.Function):
    """σ(u) = u³/3 on [0, 1], 0 below and u − 2/3 above. Its derivative is clamp(u, 0, 1)²."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, inputs: Tensor) -> Tensor:
        clamped = inputs.clamp(0, 1)
        slope = clamped.square()
        context.save_for_backward(slope)
        return inputs.add(clamped, alpha=-2 / 3).mul_(slope)

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, gradient: Tensor) -> Tensor:
        return gradient * context.saved_tensors[0]  # type: ignore[attr-defined]


class PatchNetwork(Backbone):
    """A backbone whose features are the logits, so that only the kernels are trained."""

    width = multiview.NUM_CLASSES
    takes_pixels = False
    has_feature_map = True
    body: nn.Linear
    """The kernels."""
    directions: Tensor

    def __init__(self, planted: bool) -> None:
        super().__init__()
        self.register_buffer("std", torch.ones(()))
        self.register_buffer("directions", torch.from_numpy(multiview.create_features()))
        self.body = nn.Linear(multiview.NUM_DIMENSIONS, _KERNEL_COUNT * self.width, bias=False)
        nn.init.normal_(self.body.weight, std=_INIT_STD)
        if planted:  # in each class, initialize one feature with a much larger component
            class_indices, dominant_feature = torch.arange(self.width), torch.randint(2, (self.width,))
            for kernel, (feature, component) in enumerate(
                [(dominant_feature, 0.1), (1 - dominant_feature, 0.005)]
            ):
                weight, direction = self._get_kernels()[kernel], self.directions[class_indices, feature]
                weight += (component - (weight * direction).sum(1, keepdim=True)) * direction

    def _get_kernels(self) -> Tensor:
        return self.body.weight.detach().view(_KERNEL_COUNT, self.width, -1)

    def feature_map(self, inputs: Tensor) -> Tensor:
        responses = _SmoothReLU.apply(self.body(inputs.permute(0, 2, 3, 1)))
        return responses.unflatten(-1, (_KERNEL_COUNT, self.width)).sum(-2).permute(0, 3, 1, 2)

    def pool_feature_map(self, feature_map: Tensor) -> Tensor:
        return feature_map.sum((2, 3))

    def create_head(self, classes: int) -> nn.Module:
        return nn.Identity()

    def measurements(self) -> dict[str, Tensor]:
        """Summarize Φ_{i,l} = Σ_r max(0, ⟨w_{i,r}, v_{i,l}⟩), the kernels' alignment with each feature."""
        alignment = torch.einsum("rid,ild->ril", self._get_kernels(), self.directions).relu().sum(0)
        return {
            "features.learnt": (alignment > 1).sum(),
            "features.stronger": alignment.amax(1),
            "features.weaker": alignment.amin(1),
        }
