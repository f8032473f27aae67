"""The base class of FixMatch and the methods derived from it."""

from torch import Tensor

from methods.core.losses import cross_entropy
from methods.core.method import Method, Seam
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings, Weight
from methods.core.task import Batch, View


class WeakStrong(Method):
    """L = L_s + λ · ⟨weight · H(target, z^s)⟩. Subclasses compute target and weight in `targets`."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the unlabeled loss."""

    settings: Settings
    seams = frozenset(Seam)

    def own_views(self) -> dict[str, View]:
        return {"weak": View("unlabelled", "weak", gradient=False), "strong": View("unlabelled", "strong")}

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        """Compute pseudo-labels and their weights from the (B, C) predictions for the weak view."""
        raise NotImplementedError

    def unlabelled_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        loss = cross_entropy(logits, targets.target, targets.weight, self.class_weights("unlabelled"))
        return {"unlabelled": self.settings.unlabelled_weight * loss}

    def step(self, batch: Batch) -> Outcome:
        features = self.encode(batch.views)
        # The live network in training mode: thresholds are set for its scale of confidence.
        probabilities = self.classifier.head(features["weak"]).detach().softmax(1)
        targets = self.edit_targets(batch, self.targets(self.refine(probabilities, batch), batch))
        losses = self.labelled_losses(features, batch.labels)
        losses |= self.unlabelled_losses(self.student_logits(features["strong"]), targets)
        return Outcome(losses, features, targets)
