"""DivideMix (Li et al., ICLR 2020), a method for noisy labels, with pseudo-labels as the noisy ones.

Two networks warm up on the labeled set. Then, once an epoch, each pool image gets the pair's class y,
and a Gaussian mixture over one network's losses gives the other the probability w that y is right.
Images with w > τ are clean, and true labels have w = 1. With p the mean prediction over two weak views:

    clean target = sharpen(w · y + (1 − w) · p_own, T)      other target = sharpen((p_own + p_peer) / 2, T)
    L = ⟨H(target, z)⟩_clean + λ · r · ⟨(1/C) ‖softmax z − target‖²⟩_other + KL(uniform ‖ ⟨softmax z⟩)

after both views are mixed as in MixMatch; r is a linear ramp. The loss is the authors'. Its use with a
few clean labels is a reconstruction, since DST's authors released none. The networks step together, each
guessing in training mode, where the authors' take turns with the peer in evaluation mode.

The model that is evaluated and saved is `classifier`, the first network alone; the authors sum both.
With DST, each network has its own pseudo and worst-case head. The whole mixed loss then goes to the
pseudo head, and the main head learns from unmixed true labels.
"""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from methods.core.defaults import scale_weight_by_classes
from methods.core.distributions import one_hot, sharpen
from methods.core.losses import cross_entropy
from methods.core.method import STRONG_VIEW_UNUSED, AddOn, Seam
from methods.core.network import use_eval_mode
from methods.core.outcome import Guesses, Outcome, Targets
from methods.core.settings import Count, PartSettings, Positive, Share, Weight
from methods.core.task import Batch, Pool, Task, View
from methods.families.mixing import MixedBatch, Mixing
from methods.ops.gaussian_mixture import fit_gaussian_mixture


def clean_probability(losses: Tensor) -> Tensor:
    """w: the posterior of the component with the lower mean. Equal losses give ½, so none is clean."""
    lowest, highest = losses.aminmax()
    scaled = (losses - lowest) / (highest - lowest).clamp(min=1e-12)
    mixture = fit_gaussian_mixture(scaled[:, None], regularizer=5e-4, iterations=10)
    return mixture.posterior[:, mixture.means[:, 0].argmin()]


class DivideMixNetwork(Mixing):
    """One of the two networks, with its own add-ons and its own division of the pool."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 25.0
        """λ, the weight of images that are not clean. The default is for 10 classes, and scales with them."""
        clean_threshold: Share = 0.5
        """τ, the probability above which a pseudo-label is clean."""
        temperature: Positive = 0.5
        """T, which sharpens the targets."""
        alpha: Positive = 4.0
        """α of the Beta(α, α) that the mixing ratio is drawn from."""
        uniform_weight: Weight = 1.0
        """The weight of the penalty that keeps the mean prediction uniform."""
        warm_up: Annotated[float, Field(gt=0, lt=1)] = 0.1
        """The fraction of the run on the labeled set alone."""
        ramp: Share = 0.06
        """The fraction of the rest over which λ rises from 0."""
        divisions: Count = 270
        """How many times the pool is redivided; at most once per epoch."""

        search = {
            "unlabelled_weight": {"spread": 6},
            "clean_threshold": {"low": 0.3, "high": 0.9},
            "alpha": {"low": 0.5, "high": 4.0},
        }

        @property
        def grace(self) -> float:
            return min(1.0, self.warm_up + 0.2)

    settings: Settings
    derived_defaults = {"unlabelled_weight": scale_weight_by_classes}
    unused_settings = (STRONG_VIEW_UNUSED,)
    noisy_labels: Tensor
    """(pool,) y."""
    clean_probability: Tensor
    """(pool,) w, from the other network's losses."""

    def new_state(self) -> None:
        self.register_buffer("noisy_labels", torch.zeros(self.task.unlabelled_size, dtype=torch.long))
        self.register_buffer("clean_probability", torch.zeros(self.task.unlabelled_size))

    def own_views(self) -> dict[str, View]:
        if self.clock.stage == 0:
            return {}
        weak = View("unlabelled", "weak", gradient=False)
        return {"labelled_2": View("labelled", "weak"), "weak": weak, "weak_2": weak}

    def run_supervised_step(self, batch: Batch) -> Outcome:
        features = self.encode(batch.views)
        return Outcome(self.labelled_losses(features, batch.labels), features)

    def run_co_training_step(self, batch: Batch, own: Tensor, peer: Tensor) -> Outcome:
        """`own` and `peer` are the two networks' p for the unlabeled batch."""
        settings, both = self.settings, (own + peer) / 2
        w, y = self.clean_probability[batch.unlabelled_index], self.noisy_labels[batch.unlabelled_index]
        is_clean, refined = w > settings.clean_threshold, own.lerp(one_hot(y, self.task.classes), w[:, None])
        guess = sharpen(torch.where(is_clean[:, None], refined, both), settings.temperature)

        targets = self.edit_targets(batch, Targets(both, guess, torch.ones_like(w)))
        mixed = self.forward_mixed(
            batch, ["labelled", "labelled_2"], ["weak", "weak_2"], targets, settings.alpha
        )
        clean = torch.cat([w.new_ones(2 * len(batch.labels)), is_clean, is_clean])

        outcome = Outcome(mixed.losses | self.compute_mixed_losses(mixed, clean), targets=targets)
        outcome.guesses["dividemix.clean"] = Guesses(y, is_clean)
        if self.add_ons:
            outcome.features = self.encode({name: batch.views[name] for name in ("labelled", "weak")})
        if self.student_head() is not self.classifier.head:
            outcome.losses |= self.labelled_losses(outcome.features, batch.labels)
        return outcome

    def compute_mixed_losses(self, mixed: MixedBatch, clean: Tensor) -> dict[str, Tensor]:
        """Each of the first two is a mean over its own rows, and 0 if it has none."""
        settings, other = self.settings, 1 - clean
        logits, targets, weight, _ = mixed
        on_clean = cross_entropy(logits, targets, weight * clean) * len(clean) / clean.sum().clamp(min=1)
        on_other = (
            (logits.softmax(1) - targets).square().mean(1) @ (weight * other) / other.sum().clamp(min=1)
        )
        log_mean = logits.log_softmax(1).logsumexp(0) - math.log(len(logits))
        return {
            "clean": on_clean,
            "unlabelled": settings.unlabelled_weight * self.clock.ramp(settings.ramp) * on_other,
            "uniform": settings.uniform_weight * (-math.log(self.task.classes) - log_mean.mean()),
        }


class DivideMix(DivideMixNetwork, name="dividemix"):
    """Two networks select each other's clean pseudo-labels and train with MixUp; one is saved."""

    seams = frozenset({Seam.STUDENT_HEAD})

    def __init__(self, settings: DivideMixNetwork.Settings, task: Task) -> None:
        super().__init__(settings, task)
        self.peer = DivideMixNetwork(settings, task)
        self.peer.clock = self.clock

    def attach_add_on(self, kind: type[AddOn], settings: PartSettings) -> None:
        super().attach_add_on(kind, settings)
        self.peer.attach_add_on(kind, settings)

    def restart(self) -> None:
        super().restart()
        self.peer.restart()

    def own_stages(self) -> list[float]:
        return self.create_two_stages(self.settings.warm_up)

    def before_step(self, step: int, pool: Pool) -> None:
        steps_per_epoch = self.task.steps_per_pass("unlabelled")
        if self.clock.stage and step % max(steps_per_epoch, self.clock.steps // self.settings.divisions) == 0:
            self.divide_pool(pool)
        super().before_step(step, pool)
        self.peer.before_step(step, pool)

    def after_step(self) -> None:
        super().after_step()
        self.peer.after_step()

    def divide_pool(self, pool: Pool) -> None:
        networks: tuple[DivideMixNetwork, ...] = self, self.peer
        with use_eval_mode(self):
            first, second = (pool.apply(network.classifier, "unlabelled") for network in networks)
        labels = (first + second).argmax(1)
        for network, peer_logits in zip(networks, (second, first), strict=True):
            losses = -peer_logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
            network.noisy_labels.copy_(labels)
            network.clean_probability.copy_(clean_probability(losses))

    def step(self, batch: Batch) -> Outcome:
        if self.clock.stage == 0:
            outcome, peer_outcome = self.run_supervised_step(batch), self.peer.run_supervised_step(batch)
        else:
            views = batch.views["weak"], batch.views["weak_2"]
            first, second = self.predict_mean(*views), self.peer.predict_mean(*views)
            outcome, peer_outcome = (
                self.run_co_training_step(batch, first, second),
                self.peer.run_co_training_step(batch, second, first),
            )
        for add_on in self.peer.add_ons:  # `forward` does the same for the first network
            add_on.extend(self.peer, batch, peer_outcome)
        outcome.losses |= {f"{name}_peer": loss for name, loss in peer_outcome.losses.items()}
        return outcome
