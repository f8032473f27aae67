"""Debiased Self-Training (Chen et al., NeurIPS 2022), as in the authors' released code.

    L = L_s(h) + λ · L_u(h_p) + η · (W_l + W_u)

The main head h makes the pseudo-labels but learns from true labels only; the base method's
unlabeled loss goes to a pseudo head h_p. A worst-case head h_w descends W, while a gradient
reversal makes the backbone ascend it. The paper alternates the two and negates a cross-entropy;
the code behind its figures does what is written here.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from methods.core.losses import cross_entropy, reverse_gradient
from methods.core.method import AddOn, Method, Seam, UnusedSettings, enable_view_gradient
from methods.core.network import Backbone
from methods.core.outcome import Outcome
from methods.core.settings import Decay, PartSettings, Positive, Weight
from methods.core.task import Batch, View


def compute_agreement_loss(worst_logits: Tensor, predicted: Tensor, weight: float) -> Tensor:
    """W_l = η′ · ⟨H(ỹ, a)⟩: on labeled images h_w agrees with h."""
    return weight * cross_entropy(worst_logits, predicted)


def compute_disagreement_loss(worst_logits: Tensor, predicted: Tensor) -> Tensor:
    """W_u = −⟨log min(1 − softmax(a)_ŷ + 10⁻⁶, 1)⟩: on all unlabeled images h_w avoids h's class."""
    probability = worst_logits.softmax(1).gather(1, predicted[:, None])
    return -(1 - probability + 1e-6).clamp(max=1).log().mean()


def create_head(backbone: Backbone, num_classes: int, depth: int, dropout: float | None) -> nn.Sequential:
    """`depth` linear layers, 2d wide, with dropout between them or, if that is None, batch norm."""
    layers: list[nn.Module] = []
    inputs, hidden = backbone.width, 2 * backbone.width
    for _ in range(depth - 1):
        layers.append(backbone.create_linear(inputs, hidden))
        layers += [nn.BatchNorm1d(hidden), nn.ReLU()] if dropout is None else [nn.ReLU(), nn.Dropout(dropout)]
        inputs = hidden
    return nn.Sequential(*layers, backbone.create_linear(inputs, num_classes))


class DST(AddOn, name="dst"):
    """A separate head learns from pseudo-labels, and the features defeat a worst-case head."""

    class Settings(PartSettings):
        pseudo_head: bool = True
        """Give the unlabeled loss to a head of its own."""
        head_depth: Annotated[int, Field(ge=1, le=8)] = 2
        """Linear layers in the pseudo head; 1 is a linear head."""
        dropout: Decay = 0.5
        """Dropout probability between those layers."""
        worst_case: bool = True
        """Train the worst-case head, and the backbone against it."""
        worst_case_head: Literal["batch_norm", "dropout"] = "batch_norm"
        """Three layers with batch norm, or shaped as the pseudo head (two layers at least)."""
        worst_case_weight: Weight = 0.3
        """η, the weight of the worst-case loss."""
        labelled_weight: Weight = 2.0
        """η′, the weight of the worst-case head's labeled term."""
        reversal: Weight = 0.1
        """g_max, the strength that the gradient reversal rises to."""
        reversal_time: Positive = 0.1
        """N, the time constant of that rise, as a fraction of the run."""

        @property
        def grace(self) -> float:
            return 3 * self.reversal_time if self.worst_case else 0.0

    settings: Settings
    unused_settings = (
        UnusedSettings("dropout", "head_depth", pseudo_head=False, worst_case=False),
        UnusedSettings("dropout", "head_depth", pseudo_head=False, worst_case_head="batch_norm"),
        UnusedSettings("dropout", head_depth=1, worst_case=False),
        UnusedSettings("dropout", head_depth=1, worst_case_head="batch_norm"),
        UnusedSettings(
            "worst_case_head",
            "worst_case_weight",
            "labelled_weight",
            "reversal",
            "reversal_time",
            worst_case=False,
        ),
    )
    needs = frozenset({Seam.STUDENT_HEAD})

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        backbone, num_classes = base.classifier.backbone, base.task.classes
        if settings.pseudo_head:
            self.pseudo_head = create_head(backbone, num_classes, settings.head_depth, settings.dropout)
        if settings.worst_case and settings.worst_case_head == "batch_norm":
            self.worst_head = create_head(backbone, num_classes, 3, dropout=None)
        elif settings.worst_case:
            self.worst_head = create_head(
                backbone, num_classes, max(2, settings.head_depth), settings.dropout
            )

    def edit_views(self, views: dict[str, View]) -> dict[str, View]:
        return enable_view_gradient(views, "weak") if self.settings.worst_case and "weak" in views else views

    def student_head(self, head: nn.Module) -> nn.Module:
        return self.pseudo_head if self.settings.pseudo_head else head

    def compute_reversal(self, progress: Tensor) -> Tensor:
        """g(t) = g_max · tanh(t / 2N). It scales only the gradient that enters the backbone."""
        return self.settings.reversal * torch.tanh(progress / (2 * self.settings.reversal_time))

    def extend(self, base: Method, batch: Batch, outcome: Outcome) -> None:
        if not self.settings.worst_case or "weak" not in outcome.features:  # as in a supervised stage
            return
        # Strong rows have no loss here, but they share the head's batch-norm statistics.
        rows = [outcome.features[name] for name in ("labelled", "weak", "strong") if name in outcome.features]
        features, sizes = torch.cat(rows), [len(view) for view in rows]
        reversed_features = reverse_gradient(features, self.compute_reversal(base.clock.progress))
        worst_l, worst_u, *_ = self.worst_head(reversed_features).split(sizes)
        with torch.no_grad():
            main_l, main_u, *_ = base.classifier.head(features).argmax(1).split(sizes)
            outcome.logs["dst.worst_case_error"] = (worst_u.argmax(1) != main_u).float().mean()
            gap = cross_entropy(worst_u, main_u) - cross_entropy(worst_l, batch.labels)
            outcome.logs["dst.worst_case_loss"] = gap
        w_l = compute_agreement_loss(worst_l, main_l, self.settings.labelled_weight)
        w_u = compute_disagreement_loss(worst_u, main_u)
        outcome.losses["worst_case"] = self.settings.worst_case_weight * (w_l + w_u)
