"""Noisy Student (Xie et al., CVPR 2020), as in the code released with DST.

Round 0 is supervised. Each later round trains a new network, for twice as many steps, on

    L = L_s + λ · ⟨H(softmax(z^T / T), z^s / T)⟩

where z^T is what the previous round's model gave, once, for a weak view of each pool image. There is
no threshold and no factor T². The paper also enlarges the student, adds stochastic depth, and filters
and balances the pool. With DST, each round has new heads and starts the gradient reversal at 0.
"""

import torch
from torch import Tensor

from methods.core.losses import cross_entropy
from methods.core.method import Method, Seam
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Count, PartSettings, Positive, Weight
from methods.core.task import Batch, StageResult, View


class NoisyStudent(Method, name="noisy_student"):
    """In rounds, a new network learns the last one's soft labels from strong views."""

    class Settings(PartSettings):
        rounds: Count = 3
        """Students trained after the supervised round. All rounds share the run's steps."""
        temperature: Positive = 0.5
        """T, which divides the logits of both teacher and student."""
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the unlabeled loss."""

        search = {"temperature": {"low": 0.25, "high": 2.0}, "unlabelled_weight": {"spread": 3}}

        @property
        def student_fraction(self) -> float:
            return 2 / (2 * self.rounds + 1)

        @property
        def grace(self) -> float:
            return 1 - self.student_fraction / 2  # every new student's score starts from chance

    settings: Settings
    seams = frozenset({Seam.STUDENT_HEAD})
    teacher_logits: Tensor
    """(pool, C) z^T."""

    def new_state(self) -> None:
        self.register_buffer("teacher_logits", torch.zeros(self.task.unlabelled_size, self.task.classes))

    def own_stages(self) -> list[float]:
        fraction = self.settings.student_fraction
        return [fraction / 2] + self.settings.rounds * [fraction]

    def start_stage(self, handover: StageResult) -> None:
        self.restart()
        self.teacher_logits = handover.pool.apply(handover.model, "unlabelled", "weak")
        super().start_stage(handover)

    def own_views(self) -> dict[str, View]:
        if self.clock.stage == 0:
            return {}
        # The student uses no weak view, but `Seam.WEAK_STRONG` guarantees one to add-ons.
        weak = {"weak": View("unlabelled", "weak", gradient=False)} if self.add_ons else {}
        return weak | {"strong": View("unlabelled", "strong")}

    def step(self, batch: Batch) -> Outcome:
        features = self.encode(batch.views)
        losses = self.labelled_losses(features, batch.labels)
        if self.clock.stage == 0:
            return Outcome(losses, features)
        teacher, temperature = self.teacher_logits[batch.unlabelled_index], self.settings.temperature
        target = (teacher / temperature).softmax(1)
        targets = self.edit_targets(batch, Targets(teacher.softmax(1), target, target.new_ones(len(target))))
        logits = self.student_logits(features["strong"])
        loss = cross_entropy(logits / temperature, targets.target, targets.weight)
        losses["unlabelled"] = self.settings.unlabelled_weight * loss
        return Outcome(losses, features, targets)
