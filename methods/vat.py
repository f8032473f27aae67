"""Virtual Adversarial Training (Miyato et al., TPAMI 2018), with entropy minimization.

    L = L_s + λ · ramp(t) · ⟨KL(p ‖ softmax f(u + r))⟩ + w_e · ⟨entropy of softmax f(u)⟩
    r = ε · unit(∇_d KL(p ‖ softmax f(u + d))) at d = ξ · unit(noise),    p = softmax f(u), constant

Distances are between normalized inputs, so the default ε is proportional to `image_size`. The published
ξ = 10⁻⁶, shared among all pixels, is lost to float32 rounding, so the default is 10⁻². Google's code
swaps the arguments of the KL divergence; this is the order of the paper and of USB.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from methods.core.defaults import scale_radius_by_image_size
from methods.core.losses import kl_divergence
from methods.core.network import freeze_running_statistics
from methods.core.outcome import Outcome
from methods.core.settings import Count, Positive, Weight
from methods.core.task import Batch
from methods.families.consistency import Consistency, create_soft_targets
from methods.ops.domain_batch_norm import encode_streams_separately


def normalize_to_unit_length(vectors: Tensor) -> Tensor:
    """v / ‖v‖₂ for each image. A confident image's gradient is so small that its squares would underflow."""
    flat = vectors.flatten(1)
    largest = flat.abs().amax(1, keepdim=True).clamp(min=torch.finfo(flat.dtype).tiny)
    return F.normalize(flat / largest).view_as(vectors)


def compute_entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()


class VAT(Consistency, name="vat"):
    """Predictions must withstand the small perturbation that changes them most."""

    class Settings(Consistency.Settings):
        radius: Positive = 6.0
        """ε, the length of the additive perturbation. The default is for 32 px, and scales with the size."""
        probe_radius: Positive = 0.01
        """ξ, the length of the step at which the gradient is taken."""
        power_iterations: Count = 1
        """How many times the direction is improved."""
        entropy_weight: Weight = 0.06
        """w_e, which is not ramped."""

        search = {"radius": {"spread": 3}, "unlabelled_weight": {"spread": 3}}

    settings: Settings
    derived_defaults = {"radius": scale_radius_by_image_size}
    full_precision = True

    # An attack is a tensor of parameters for each named transformation. Here there is only noise.

    def sample_attack(self, inputs: Tensor) -> dict[str, Tensor]:
        # A backbone for color images turns a gray one into three channels as it normalizes.
        shape = torch.broadcast_shapes(inputs.shape, self.classifier.backbone.std.shape)
        return {"noise": torch.randn(shape, dtype=inputs.dtype, device=inputs.device)}

    def get_radius(self, transformation: str) -> Tensor | float:
        return self.settings.radius

    def perturb_inputs(self, inputs: Tensor, attack: dict[str, Tensor]) -> Tensor:
        return inputs + attack["noise"] * self.classifier.backbone.std

    def compute_divergence(self, inputs: Tensor, attack: dict[str, Tensor], target: Tensor) -> Tensor:
        with freeze_running_statistics(self.classifier):
            return kl_divergence(target, self.classifier(self.perturb_inputs(inputs, attack)))

    def find_worst_attack(self, inputs: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Power iteration on the divergence's Hessian. It leaves no gradient in the weights."""
        attack = self.sample_attack(inputs)
        for _ in range(self.settings.power_iterations):
            probes = [
                (self.settings.probe_radius * normalize_to_unit_length(d)).requires_grad_()
                for d in attack.values()
            ]
            divergence = self.compute_divergence(inputs, dict(zip(attack, probes, strict=True)), target)
            attack = dict(zip(attack, torch.autograd.grad(divergence, probes), strict=True))
        return {
            name: self.get_radius(name) * normalize_to_unit_length(direction)
            for name, direction in attack.items()
        }

    def step(self, batch: Batch) -> Outcome:
        features = encode_streams_separately(self, batch.views, "labelled")
        inputs, logits = batch.views["weak"], self.classifier.head(features["weak"])
        target = logits.detach().softmax(1)
        targets = self.edit_targets(batch, create_soft_targets(target))
        perturbed = self.perturb_inputs(inputs, self.find_worst_attack(inputs, target))
        with freeze_running_statistics(self.classifier):
            perturbed_logits = self.student_logits(self.classifier.backbone(perturbed))
        divergence = kl_divergence(targets.distributions, perturbed_logits, targets.weight)
        losses = self.labelled_losses(features, batch.labels)
        losses["unlabelled"] = self.compute_ramped_weight() * divergence
        losses["entropy"] = self.settings.entropy_weight * compute_entropy(logits)
        return Outcome(losses, features, targets)
