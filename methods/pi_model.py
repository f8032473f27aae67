"""The Π-Model (Laine and Aila, ICLR 2017).

    L = L_s + λ · ramp(t) · ⟨(1/C) ‖softmax f(u¹) − softmax f(u²)‖²⟩

The defaults are USB's, which holds one view's prediction constant and ramps linearly. The paper and
DST's fine-tuning code differentiate both and have a Gaussian ramp; the latter sums over classes.
"""

import torch
from torch import Tensor

from methods.core.network import freeze_running_statistics
from methods.core.settings import Weight
from methods.families.consistency import TwoViews


class PiModel(TwoViews, name="pi_model"):
    """Predictions on two weak views of an image must agree."""

    class Settings(TwoViews.Settings):
        unlabelled_weight: Weight = 10.0
        detach_target: bool = True
        """Send gradient through one view only."""

    settings: Settings

    def compute_target_logits(self, inputs: Tensor) -> Tensor:
        with (
            freeze_running_statistics(self.classifier),
            torch.set_grad_enabled(not self.settings.detach_target),
        ):
            return self.classifier(inputs)
