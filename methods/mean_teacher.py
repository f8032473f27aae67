"""Mean Teacher (Tarvainen and Valpola, NeurIPS 2017), as in TorchSSL.

    L = L_s + λ · ramp(t) · ⟨(1/C) ‖softmax f(u¹; θ) − softmax f(u²; θ̄)‖²⟩,    θ̄ ← m·θ̄ + (1 − m)·θ

The teacher θ̄ runs in training mode and moves after each optimizer step. What is evaluated is the
run's EMA, which equals the teacher while `ema` equals `teacher_decay`. USB compares the
teacher with itself, so its unlabeled loss is zero. DST's fine-tuning code sums the error over
classes and batch, and has a Gaussian ramp.
"""

import torch
from torch import Tensor

from methods.core.average import WeightAverage
from methods.core.method import Seam
from methods.core.network import Classifier, freeze_running_statistics
from methods.core.settings import Decay, Weight
from methods.families.consistency import TwoViews


class MeanTeacher(TwoViews, name="mean_teacher"):
    """A moving average of the network predicts the target for another weak view."""

    class Settings(TwoViews.Settings):
        unlabelled_weight: Weight = 50.0
        teacher_decay: Decay = 0.999
        """m, the decay of the teacher's moving average."""

    settings: Settings
    seams = frozenset({Seam.STUDENT_HEAD})

    def new_state(self) -> None:
        self.teacher = WeightAverage(self.classifier, self.task.decay(self.settings.teacher_decay))

    def compute_target_logits(self, inputs: Tensor) -> Tensor:
        with freeze_running_statistics(self.teacher), torch.no_grad():
            return self.teacher.model(inputs)

    def after_step(self) -> None:
        self.teacher.update()
        super().after_step()

    def pseudo_labeller(self) -> Classifier:
        return self.teacher.model
