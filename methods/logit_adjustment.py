"""Logit adjustment (Menon et al., ICLR 2021), applied to the labeled loss.

    L_s = ⟨H(y, z + τ · log π)⟩

π is the class distribution of the labeled set. Pseudo-labels and evaluation use the raw logits z, which then
estimate the class posterior under a uniform prior.
"""

from torch import Tensor

from methods.core.distributions import compute_logit_offset
from methods.core.method import AddOn, Method
from methods.core.settings import PartSettings, Weight
from methods.core.task import Stream


class LogitAdjustment(AddOn, name="logit_adjustment"):
    """The labeled loss adds each class's log frequency to its logit, against a long tail's bias."""

    class Settings(PartSettings):
        strength: Weight = 1.0
        """τ, the factor on the log frequencies."""

        search = {"strength": {"low": 0.5, "high": 2.0}}

    settings: Settings
    offset: Tensor

    def new_state(self) -> None:
        self.register_buffer("offset", compute_logit_offset(self.task.label_shares(), self.settings.strength))

    def edit_logits(self, base: Method, logits: Tensor, stream: Stream) -> Tensor:
        return logits + self.offset if stream == "labelled" else logits
