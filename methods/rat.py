"""Regularization based on Adversarial Transformations (Suzuki and Sato, AAAI 2020).

VAT with u + r replaced by a chain of transformations T_φ, here an affine warp and then noise:

    L_u = ⟨KL(p ‖ softmax f(T_φ(u)))⟩,    φ_j = identity_j + ε_j(t) · unit(∇_j KL)

Each transformation j has its own norm and its own ε_j, which rises along a Gaussian ramp. No code
was found: the chain, the ramp and the defaults are a reconstruction, so results are approximate.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from methods.core.settings import Share, Weight
from methods.vat import VAT


def warp_images(images: Tensor, offset: Tensor) -> Tensor:
    """Resample by the (B, 2, 3) affine maps I + offset, in coordinates from −1 to 1."""
    matrices = torch.eye(2, 3, dtype=offset.dtype, device=offset.device) + offset
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


class RAT(VAT, name="rat"):
    """VAT with an adversarial affine warp before the adversarial noise."""

    class Settings(VAT.Settings):
        unlabelled_weight: Weight = 0.3
        ramp: Share = 0.0
        affine_radius: Weight = 0.6
        """ε of the warp: its matrix's distance from the identity. 0 leaves noise alone."""
        radius_ramp: Share = 0.8
        """The fraction of the run over which both radii rise."""

        search = VAT.Settings.search | {"affine_radius": {"low": 0.1, "high": 0.8, "log": True}}

        @property
        def grace(self) -> float:
            return max(self.ramp, self.radius_ramp / 2)

    settings: Settings
    needs_pixels = True

    def sample_attack(self, inputs: Tensor) -> dict[str, Tensor]:
        attack = super().sample_attack(inputs)
        if self.settings.affine_radius:
            attack["affine"] = torch.randn((len(inputs), 2, 3), dtype=inputs.dtype, device=inputs.device)
        return attack

    def get_radius(self, transformation: str) -> Tensor:
        final = {"noise": self.settings.radius, "affine": self.settings.affine_radius}[transformation]
        return final * self.clock.compute_gaussian_ramp(self.settings.radius_ramp)

    def perturb_inputs(self, inputs: Tensor, attack: dict[str, Tensor]) -> Tensor:
        return super().perturb_inputs(
            warp_images(inputs, attack["affine"]) if "affine" in attack else inputs, attack
        )
