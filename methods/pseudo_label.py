"""Pseudo-Label (Lee, ICML workshop 2013), in the thresholded form that benchmarks use.

    L = L_s + λ · ramp(t) · ⟨1[max p ≥ τ] · H(argmax p, z^w)⟩,    p = softmax(z^w)

Label and prediction come from one forward pass. The paper has no threshold and ramps λ to 3; DST's
fine-tuning code has no ramp.
"""

from methods.core.losses import cross_entropy
from methods.core.method import Seam
from methods.core.outcome import Outcome, Targets
from methods.core.task import Batch
from methods.families.consistency import Consistency
from methods.fixmatch import FixMatch
from methods.ops.domain_batch_norm import encode_streams_separately


class PseudoLabel(Consistency, name="pseudo_label"):
    """Confident predictions on a weak view are the labels of that same view."""

    class Settings(FixMatch.Settings, Consistency.Settings):
        pass

    settings: Settings
    seams = frozenset({Seam.STUDENT_HEAD, Seam.CLASS_WEIGHTS, Seam.REFINE})

    def step(self, batch: Batch) -> Outcome:
        features = encode_streams_separately(self, batch.views, "labelled")
        probabilities = self.refine(self.classifier.head(features["weak"]).detach().softmax(1), batch)
        confidence, classes = probabilities.max(1)
        mask = self.settings.compute_mask(confidence)
        targets = self.edit_targets(batch, Targets(probabilities, classes, mask))
        logits = self.student_logits(features["weak"])
        loss = cross_entropy(logits, targets.target, targets.weight, self.class_weights("unlabelled"))
        losses = self.labelled_losses(features, batch.labels) | {
            "unlabelled": self.compute_ramped_weight() * loss
        }
        return Outcome(losses, features, targets)
