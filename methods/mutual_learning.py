"""Mutual Learning, as in the ablation of DST (Chen et al., NeurIPS 2022).

Two linear heads on one backbone label for each other; k′ is the head that k is not:

    L = Σ_k [ L_s(h_k) + λ · ⟨m^(k′) · H(ŷ^(k′), h_k(ψ(u^s)))⟩ ]

Every head that makes pseudo-labels is therefore also trained on them. No code was released for
this row: the form is a reconstruction, and the sum over k could have been a mean. h_1 is evaluated.
"""

from methods.core.method import Seam
from methods.core.outcome import Outcome
from methods.core.task import Batch
from methods.fixmatch import FixMatch


class MutualLearning(FixMatch, name="mutual_learning"):
    """Two heads on one backbone exchange confident pseudo-labels."""

    seams = frozenset({Seam.WEAK_STRONG, Seam.CLASS_WEIGHTS})

    def new_state(self) -> None:
        self.peer_head = self.classifier.backbone.create_head(self.task.classes)

    def step(self, batch: Batch) -> Outcome:
        features = self.encode(batch.views)
        heads = self.classifier.head, self.peer_head
        predictions = (head(features["weak"]).detach().softmax(1) for head in heads)
        targets = [self.edit_targets(batch, self.targets(prediction, batch)) for prediction in predictions]
        first, second = (
            self.labelled_losses(features, batch.labels, head)
            | self.unlabelled_losses(
                self.edit_logits(head(features["strong"]), "unlabelled"), from_other_head
            )
            for head, from_other_head in zip(heads, reversed(targets), strict=True)
        )
        return Outcome({name: first[name] + second[name] for name in first}, features, targets[0])
