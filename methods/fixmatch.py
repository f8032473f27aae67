"""FixMatch (Sohn et al., NeurIPS 2020).

L = L_s + λ · ⟨1[max p ≥ τ] · H(argmax p, z^s)⟩,    p = softmax(z^w)
"""

from torch import Tensor

from methods.core.outcome import Targets
from methods.core.settings import Share
from methods.core.task import Batch
from methods.core.weak_strong import WeakStrong


class FixMatch(WeakStrong, name="fixmatch"):
    """Confident predictions on a weak view are the labels of a strong one."""

    class Settings(WeakStrong.Settings):
        threshold: Share = 0.95
        """τ, the confidence that a pseudo-label needs."""
        strict: bool = False
        """Compare with > τ, as DST's code does, rather than ≥ τ."""

        search = {"threshold": {"low": 0.5, "high": 0.98}, "unlabelled_weight": {"spread": 3}}

        def compute_mask(self, confidence: Tensor, scale: Tensor | float = 1.0) -> Tensor:
            threshold = self.threshold * scale
            return (confidence > threshold if self.strict else confidence >= threshold).to(confidence.dtype)

    settings: Settings

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        confidence, classes = probabilities.max(1)
        return Targets(probabilities, classes, self.settings.compute_mask(confidence))
