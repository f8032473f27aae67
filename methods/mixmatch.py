"""MixMatch (Berthelot et al., NeurIPS 2019), as in the USB library.

    q = sharpen((p¹ + p²) / 2, T),    p¹, p² the predictions on two weak views
    L = ⟨H(target, z)⟩_x + λ · r · ⟨(1/C) ‖softmax z − target‖²⟩_u

The stack (x, u¹, u²) is mixed with its targets (y, q, q); ⟨·⟩_x is over its labeled rows and ⟨·⟩_u
over the rest, and r is a linear ramp. Because of the 1/C, the default λ grows with C.
The paper has α = 0.75, and λ = 75 on CIFAR-10 and 150 on CIFAR-100; Google's code has `ramp: 0.015625`.
"""

from methods.core.defaults import scale_weight_by_classes
from methods.core.distributions import sharpen
from methods.core.losses import compute_squared_error, cross_entropy
from methods.core.method import STRONG_VIEW_UNUSED
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings, Positive, Share, Weight
from methods.core.task import Batch, View
from methods.families.mixing import Mixing


class MixMatch(Mixing, name="mixmatch"):
    """Sharpened predictions on two weak views are the targets, under MixUp with the labeled images."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 100.0
        """λ, the weight of the unlabeled loss. The default is for 10 classes, and scales with them."""
        ramp: Share = 0.4
        """The fraction of the run over which λ rises from 0."""
        temperature: Positive = 0.5
        """T, which sharpens the guesses."""
        alpha: Positive = 0.5
        """α of the Beta(α, α) that the mixing ratio is drawn from."""

        search = {"unlabelled_weight": {"spread": 10}, "alpha": {"spread": 3}}

        @property
        def grace(self) -> float:
            return self.ramp

    settings: Settings
    derived_defaults = {"unlabelled_weight": scale_weight_by_classes}
    unused_settings = (STRONG_VIEW_UNUSED,)

    def own_views(self) -> dict[str, View]:
        return {"weak": View("unlabelled", "weak"), "weak_2": View("unlabelled", "weak")}

    def step(self, batch: Batch) -> Outcome:
        settings, x, u = self.settings, slice(len(batch.labels)), slice(len(batch.labels), None)
        probabilities = self.predict_mean(batch.views["weak"], batch.views["weak_2"])
        guess = sharpen(probabilities, settings.temperature)
        targets = self.edit_targets(batch, Targets(probabilities, guess, guess.new_ones(len(guess))))
        logits, mixed_targets, weight, losses = self.forward_mixed(
            batch, ["labelled"], ["weak", "weak_2"], targets, settings.alpha
        )
        class_weight = self.class_weights("labelled")
        losses["labelled"] = cross_entropy(logits[x], mixed_targets[x], weight[x], class_weight)
        error = compute_squared_error(logits[u].softmax(1), mixed_targets[u], weight[u])
        losses["unlabelled"] = settings.unlabelled_weight * self.clock.ramp(settings.ramp) * error
        return Outcome(losses, targets=targets)
