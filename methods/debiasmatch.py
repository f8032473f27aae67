"""DebiasMatch, or DebiasPL (Wang et al., CVPR 2022), without its CLIP and clustering extras.

    L = L_s + λ · ⟨1[max p′ ≥ τ] · H(argmax p′, z^s + s · log q)⟩,    p′ = softmax(z^w − s · log q)

q is a moving mean of the raw weak predictions. The labeled loss and evaluation use raw logits.

The authors' code corrects the weak view with q from before the batch, and has s = 0.4. DST's code,
behind the figures that we compare with, updates q first and has s = 1 or 3. It also returns q to
uniform every 500 steps by accident, which weakens the correction; here q lasts the whole run.
"""

from torch import Tensor

from methods.core.distributions import MovingMean, create_uniform_distribution
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Decay, Weight
from methods.core.task import Batch
from methods.fixmatch import FixMatch


class DebiasMatch(FixMatch, name="debiasmatch"):
    """FixMatch with the model's class bias taken out of pseudo-labels and put into the loss as a margin."""

    class Settings(FixMatch.Settings):
        strength: Weight = 1.0
        """s, the strength of both corrections."""
        decay: Decay = 0.999
        """Decay of q, the moving average of predictions."""
        update_first: bool = True
        """Update q before it corrects the weak view, as DST's code does, rather than after."""

        search = FixMatch.Settings.search | {"strength": {"low": 0.2, "high": 3.0, "log": True}}

    settings: Settings

    def new_state(self) -> None:
        self.mean_prediction = MovingMean(
            create_uniform_distribution(self.task.classes), self.task.decay(self.settings.decay)
        )

    def compute_bias(self) -> Tensor:
        """s · log q"""
        return self.settings.strength * self.mean_prediction.value.clamp(min=1e-12).log()

    def targets(self, probabilities: Tensor, batch: Batch) -> Targets:
        earlier_bias = self.compute_bias()
        self.mean_prediction.update(probabilities.mean(0))
        bias = self.compute_bias() if self.settings.update_first else earlier_bias
        return super().targets((probabilities.log() - bias).softmax(1), batch)

    def unlabelled_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        return super().unlabelled_losses(logits + self.compute_bias(), targets)

    def step(self, batch: Batch) -> Outcome:
        outcome = super().step(batch)
        outcome.logs["debiasmatch.mean_prediction"] = self.mean_prediction.value.clone()
        return outcome
