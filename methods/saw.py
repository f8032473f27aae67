"""Smoothed Adaptive Weighting (Lai et al., ICML 2022), as in the authors' released code.

The base's losses become −Σ_k w_k t_k log p_k, with one w for labeled and one for unlabeled images:

    w_k ∝ 1 / E_k,    E_k = (1 − β^n_k) / (1 − β),    β = 1 − 1/N,    N = s/(1 − s) · mean(n)

n counts the true labels for the first, and the pool's latest pseudo-labels, confident or not, for
the second. The authors have N = mean(n), which is s = ½; semisweep adds the smoothing s, which runs from
uniform weights at 0 to inverse frequency at 1. Their presentation weights only the unlabeled loss,
and their code both. Their code counts pool images not yet seen as class 0; here they do not count.

With soft targets q the weighted loss is lowest at p ∝ w · q, so w feeds back into the next counts. Argmax
counts of flat targets magnify that: classes empty and fill in turn, and training oscillates. The authors'
network is confident by their first estimate, but a short run's is not. So on ReMixMatch the default is
`estimate=soft`: n moves a quarter of the way to Σ_i q_i at each refresh, which damps the loop. It
converges to their counts once the targets are confident.
"""

import math
from typing import Literal

import torch
from torch import Tensor

from methods.core.defaults import RunContext
from methods.core.distributions import count_by_class, one_hot
from methods.core.method import AddOn, Method, MethodConfigError, Seam, UnusedSettings
from methods.core.outcome import Outcome
from methods.core.settings import PartSettings, Positive, Share, Weight
from methods.core.task import Batch, Pool, Stream
from methods.ops.indexed_write import write_rows

# Sharpening at T = ½ gives the loop from n through w back to n a gain of up to 2. It is stable at rates
# below 2 / (1 + gain); the margin is for the network's lag.
_SOFT_ESTIMATE_RATE = 0.25


def compute_effective_number(counts: Tensor, smoothing: float, beta: float | None = None) -> Tensor:
    """E_k, with an empty class counted as 1. A given β replaces the smoothing."""
    floored = counts.clamp(min=1)
    if beta is not None:
        rate = counts.new_full((), 1 - beta)
    elif smoothing == 1:
        return floored
    else:
        rate = 1 / (smoothing / (1 - smoothing) * counts.mean()).clamp(min=1)  # 1 − β
    return -torch.expm1(floored * torch.log1p(-rate)) / rate


def compute_scheme_weights(counts: Tensor, scheme: str, smoothing: float, constant: float | None) -> Tensor:
    """u_k, before normalization. The last four schemes favor large classes, unless inverted."""
    floored, total = counts.clamp(min=1), counts.sum().clamp(min=1)
    a = 1.0 if constant is None else constant
    match scheme:
        case "effective":
            return 1 / compute_effective_number(counts, smoothing, beta=constant)
        case "power":
            return (total / floored) ** (smoothing if constant is None else constant)
        case "total":
            return 1 + a * counts / total
        case "minority":
            return (counts / floored.min()) ** (1 / a)
        case "intercept":
            return a + counts / total
        case _:
            return (a * floored).log().clamp(min=0) / floored.log().sum().clamp(min=math.log(2))


def _derive_estimate(settings: "SAW.Settings", context: RunContext) -> str:
    return "soft" if context.trains_on_soft_targets else settings.estimate


class SAW(AddOn, name="saw"):
    """Both losses weight each class by its smoothed inverse size, estimated from pseudo-labels."""

    class Settings(PartSettings):
        smoothing: Share = 0.5
        """s: 0 is uniform in every scheme, 0.5 the authors' β, 1 inverse frequency; power's exponent."""
        scheme: Literal["effective", "power", "total", "minority", "intercept", "log"] = "effective"
        """1/E, (S/n)^a, or, favoring large classes: 1 + an/S, (n/min n)^(1/a), a + n/S, ln(an)/Σ ln n."""
        constant: Weight | None = None
        """A fixed β or a, in place of the smoothing; a is 1 in the last four schemes unless given."""
        invert: bool = False
        """Reverse the counts by class index first, which assumes classes in order of size."""
        normalise: Literal["classes", "images", "none"] = "classes"
        """The weights average 1 over classes, which shrinks the loss, or over images, which does not."""
        scale: Positive = 1.0
        """c, a factor on all the weights."""
        labelled: bool = True
        """Weight the labeled loss too."""
        estimate: Literal["latest", "soft", "weak", "strong", "labelled", "uniform"] = "latest"
        """The pool's counts: each image's latest pseudo-label or soft target (the default on ReMixMatch),
        a view's predictions since the last refresh, or fixed."""
        refresh: Share = 0.002
        """Fraction of the run between estimates; at least a pass over the pool, if that is under a tenth."""

        search = {"smoothing": {"low": 0.0, "high": 1.0}}

        def compute_weights(self, counts: Tensor) -> Tensor:
            """w from n."""
            counts = counts.double()
            ones = torch.ones_like(counts)
            ordered = counts.flip(0) if self.invert else counts
            raw = compute_scheme_weights(ordered, self.scheme, self.smoothing, self.constant)
            raw = raw if self.smoothing else ones
            if self.normalise != "none":
                over = counts if self.normalise == "images" else ones
                mean = (over * raw).sum() / over.sum()
                raw = torch.where(mean > 0, raw / mean, ones)
            return (self.scale * raw).float()

    settings: Settings
    derived_defaults = {"estimate": _derive_estimate}
    unused_settings = (
        UnusedSettings("scheme", "constant", "invert", smoothing=0),
        UnusedSettings("refresh", estimate="labelled"),
        UnusedSettings("refresh", estimate="uniform"),
    )
    needs = frozenset({Seam.CLASS_WEIGHTS})

    latest: Tensor
    """(n_u,) each pool image's latest pseudo-label, or C before it has one."""
    latest_targets: Tensor
    """(n_u, C) each pool image's latest target, or 0 before it has one. Only under `estimate=soft`."""
    recent: Tensor
    """(C,) a view's predictions since the last refresh."""
    labeled_weights: Tensor
    unlabeled_weights: Tensor
    pool_distribution: Tensor
    loss_scale: Tensor
    """Σ n_k w_k / Σ n_k for the pool: the factor by which the weights shrink its loss."""

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        if settings.scheme == "effective" and (settings.constant or 0) >= 1:
            raise MethodConfigError(
                f"saw.scheme=effective requires saw.constant (β) < 1; got {settings.constant}."
            )
        if settings.scheme in ("minority", "log") and settings.constant == 0:
            raise MethodConfigError(
                f"saw.scheme={settings.scheme} requires saw.constant > 0; got {settings.constant}."
            )
        if settings.estimate == "strong" and Seam.WEAK_STRONG not in base.seams:
            raise MethodConfigError(
                f"saw.estimate=strong needs {Seam.WEAK_STRONG.value}, unlike {base.name}."
            )
        task = base.task
        steps_per_epoch = task.steps_per_pass("unlabelled")
        self.interval = max(1, round(settings.refresh * task.steps), min(steps_per_epoch, task.steps // 10))

        label_counts, ones = task.count_labels(), torch.ones(task.classes)
        self.register_buffer("latest", torch.full((task.unlabelled_size,), task.classes))
        self.register_buffer("recent", torch.zeros(task.classes))
        self.register_buffer(
            "labeled_weights", settings.compute_weights(label_counts) if settings.labelled else ones
        )
        self.register_buffer("unlabeled_weights", ones.clone())
        self.register_buffer("pool_distribution", ones / task.classes)
        self.register_buffer("loss_scale", torch.ones(()))
        if settings.estimate == "soft":
            self.register_buffer("latest_targets", torch.zeros(task.unlabelled_size, task.classes))
        if settings.estimate == "labelled":
            self.update_weights(label_counts)

    def class_weights(self, weights: Tensor | None, stream: Stream) -> Tensor:
        stream_weights = self.labeled_weights if stream == "labelled" else self.unlabeled_weights
        return stream_weights if weights is None else weights * stream_weights

    def extend(self, base: Method, batch: Batch, outcome: Outcome) -> None:
        outcome.logs |= {
            "saw.labelled_weights": self.labeled_weights,
            "saw.unlabelled_weights": self.unlabeled_weights,
            "saw.pool_share": self.pool_distribution,
            "saw.loss_scale": self.loss_scale,
        }
        if outcome.targets is None:  # as in a supervised stage
            return
        match self.settings.estimate:
            case "latest":
                write_rows(self.latest, batch.unlabelled_index, outcome.targets.classes)
            case "soft":
                target = outcome.targets.target
                rows = target if target.ndim == 2 else one_hot(target, len(self.recent))
                write_rows(self.latest_targets, batch.unlabelled_index, rows)
            case "weak":
                self.recent += count_by_class(outcome.targets.classes, len(self.recent))
            case "strong":
                with torch.no_grad():
                    predicted = base.classifier.head(outcome.features["strong"]).argmax(1)
                self.recent += count_by_class(predicted, len(self.recent))

    def get_pool_counts(self) -> Tensor:
        if self.settings.estimate == "latest":
            return count_by_class(self.latest, len(self.recent) + 1)[:-1]
        return self.latest_targets.sum(0) if self.settings.estimate == "soft" else self.recent

    def before_step(self, base: Method, step: int, pool: Pool) -> None:
        if step % self.interval == 0 and self.settings.estimate not in ("labelled", "uniform"):
            counts = self.get_pool_counts()
            if self.settings.estimate == "soft":
                counts = (counts.sum() * self.pool_distribution).lerp(counts, _SOFT_ESTIMATE_RATE)
            self.update_weights(counts)
            self.recent.zero_()

    def update_weights(self, counts: Tensor) -> None:
        """Update the weights, unless nothing was counted. `where` avoids a device-to-host read."""
        total = counts.sum()
        self.pool_distribution.copy_(torch.where(total > 0, counts / total, self.pool_distribution))
        weights = torch.where(total > 0, self.settings.compute_weights(counts), self.unlabeled_weights)
        self.unlabeled_weights.copy_(weights)
        self.loss_scale.copy_(self.pool_distribution @ weights)
