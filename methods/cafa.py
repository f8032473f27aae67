"""Class-shAring data detection and Feature Adaptation (Huang et al., ICCV 2021), as in the released code.

For a pool with other classes and other features than the labeled set. An image's weight w says how
likely its class is to be in both. It comes from a discriminator D′ ("unlabelled" is 1) and from s, how far
a tiny step of the input moves the prediction. A second discriminator D aligns the weighted features:

    L = L_s + λ · R(t) · ⟨w^U · (1/C) Σ_k (p_k − q_k)²⟩ + R′(t) · (L_adv + L_sep)

    w^L = nw(D′(φ) − mm(s)),    w^U = nw(mm(s) − D′(φ)),    q = norm(softmax(z) · nw(g))
    L_adv = ⟨W^L · BCE(D(φ_L), 0)⟩ + ⟨W^U · BCE(D(φ_U), 1)⟩,  through a gradient reversal
    L_sep = ⟨BCE(D′(φ_L), 0)⟩ + ⟨BCE(D′(φ_U), 1)⟩ + ⟨κ · BCE(D′(b φ_L + (1 − b) φ_U), 1 − b)⟩

W is an image's w at its previous visit, g a class's mean W^L, and κ = mm(cosine similarity of a pair).
Three bugs of that code are fixed: w^U cancelled in its consistency loss, its first targets were logits,
and mm was 0/0 on equal values. LAMDA-SSL's port, which loses its unlabeled loss at step 100, is not offered.
The pool is kept out of the running batch-norm statistics, unless `statistics=both`.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from methods.core.defaults import scale_weight_by_classes
from methods.core.distributions import count_by_class
from methods.core.losses import cross_entropy, reverse_gradient
from methods.core.method import STRONG_VIEW_UNUSED, Method, Seam
from methods.core.network import freeze_running_statistics, use_eval_mode
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings, Positive, Share, Weight
from methods.core.task import Batch, Pool, Task, View
from methods.ops.discrepancies import compute_domain_loss
from methods.ops.domain_batch_norm import encode_streams_separately
from methods.ops.indexed_write import write_rows
from methods.ops.mixup import fold_ratio, sample_beta

_CALIBRATION_START = 100 / 15_000


def scale_min_max(values: Tensor) -> Tensor:
    """mm: scale `values` to [0, 1] within the batch; all are 1 if they are equal."""
    low, high = values.aminmax()
    return torch.where(high > low, (values - low) / (high - low), 1)


def scale_to_unit_mean(values: Tensor) -> Tensor:
    """nw: mm, with mean 1. The lowest value always gets 0."""
    stretched = scale_min_max(values)
    return stretched / stretched.mean()


def compute_sharing_weights(domain: Tensor, shift: Tensor, is_labeled: bool) -> Tensor:
    """w^L or w^U, from D′'s probabilities and s."""
    score = domain - scale_min_max(shift)
    return scale_to_unit_mean(score if is_labeled else -score)


def pair_samples(labels: Tensor, logits: Tensor) -> Tensor:
    """π: for each label in turn, swap in the most confident later row that is predicted as it."""
    confidence, predicted = logits.max(1)
    order = torch.arange(len(logits), device=logits.device)
    i = order[: len(labels), None]
    is_later = order >= i
    matches = (predicted == labels[:, None]) & is_later
    best = (confidence * matches).masked_fill(~is_later, -math.inf).argmax(1, keepdim=True)
    j = torch.where(matches.any(1, keepdim=True) & ~matches.gather(1, i), best, i)
    # The reference leaves its predictions where they are, so every swap is known in advance.
    for swap in torch.where(order == i, j, torch.where(order == j, i, order)):
        order = order[swap]
    return order


def create_discriminator(width: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(width, 16), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(16, 16), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(16, 1), nn.Flatten(0)),
    )


class CAFA(Method, name="cafa"):
    """Finds the images whose classes both sets share, aligns their features, and trains a Π-model."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the consistency loss. The default is for 10 classes, and scales with them."""
        consistency_ramp: Share = 4 / 15
        """The fraction of the run over which R rises."""
        second_view: bool = False
        """Take p from another weak view. The released code repeats the first, so only dropout differs."""
        calibration: bool = True
        """Scale the targets by g. The lowest-scoring class is then never a target, even if it is shared."""
        adaptation_ramp: Share = 8 / 15
        """The fraction of the run over which R′ rises."""
        reversal_rate: Weight = 1.5
        """The gradient reversal's strength is tanh(this × progress)."""
        discriminator_rate: Positive = 0.2
        """The discriminators' gradients are scaled by this, in place of a learning rate of their own."""
        perturbation: Positive = 0.0014
        """ε, the step that gives s, in units of the normalized input."""
        mixup_alpha: Positive = 0.75
        """b = max(x, 1 − x), where x is drawn from Beta(α, α)."""
        statistics: Literal["labelled", "both"] = "labelled"
        """Whose batches enter the running batch-norm statistics with which the network is tested."""

        search = {"unlabelled_weight": {"spread": 10}, "calibration": [True, False]}

        @property
        def grace(self) -> float:
            return self.adaptation_ramp

    settings: Settings
    derived_defaults = {"unlabelled_weight": scale_weight_by_classes}
    unused_settings = (STRONG_VIEW_UNUSED,)
    seams = frozenset({Seam.STUDENT_HEAD})
    needs_pixels = True
    full_precision = True  # ε is below bfloat16's resolution
    labels: Tensor
    labeled_weights: Tensor
    """W^L, (n_l,)."""
    pool_weights: Tensor
    """W^U, (n_u,)."""
    class_scores: Tensor
    """g, (C,). All equal until its first refresh, which leaves the targets as they are."""

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        self.register_buffer("labels", task.labels.clone(), persistent=False)

    def new_state(self) -> None:
        self.adversary, self.separator = (
            create_discriminator(self.classifier.backbone.width) for _ in range(2)
        )
        self.register_buffer("labeled_weights", torch.zeros(len(self.task.labels)))
        self.register_buffer("pool_weights", torch.zeros(self.task.unlabelled_size))
        self.register_buffer("class_scores", torch.zeros(self.task.classes))

    def own_views(self) -> dict[str, View]:
        weak = View("unlabelled", "weak")
        return {"weak": weak, "second": weak} if self.settings.second_view else {"weak": weak}

    def before_step(self, step: int, pool: Pool) -> None:
        steps_per_pass = self.task.steps_per_pass("labelled")
        is_due = step > _CALIBRATION_START * self.clock.steps and step % steps_per_pass == 0
        if self.settings.calibration and is_due:
            sums = count_by_class(self.labels, self.task.classes, self.labeled_weights)
            self.class_scores.copy_(sums / count_by_class(self.labels, self.task.classes).clamp(min=1))
        super().before_step(step, pool)

    def compute_prediction_shift(self, images: Tensor) -> Tensor:
        """s = 2 |max p − max p′|, where p′ follows a signed step towards more confidence."""
        images = images.detach().requires_grad_()
        with use_eval_mode(self.classifier):
            probabilities = self.classifier(images).softmax(1)
            confidence, predicted = probabilities.detach().max(1)
            # As in the reference, twice the probabilities are passed in place of logits.
            (gradient,) = torch.autograd.grad(cross_entropy(2 * probabilities, predicted), images)
            with torch.no_grad():
                step = self.settings.perturbation * self.classifier.backbone.std
                moved = self.classifier(images - torch.where(gradient >= 0, step, -step))
        return 2 * (confidence - moved.softmax(1).amax(1)).abs()

    def calibrate_targets(self, logits: Tensor) -> Tensor:
        return (logits + scale_to_unit_mean(self.class_scores).log()).softmax(1)

    def compute_adversarial_loss(self, labeled: Tensor, unlabeled: Tensor, batch: Batch) -> Tensor:
        # The loss will be scaled by the discriminators' rate, which must not reach the backbone.
        strength = torch.tanh(self.settings.reversal_rate * self.clock.progress)
        strength = strength / self.settings.discriminator_rate
        first, second = (self.adversary(reverse_gradient(x, strength)) for x in (labeled, unlabeled))
        labeled_term = compute_domain_loss(first, 0, self.labeled_weights[batch.labelled_index])
        return labeled_term + compute_domain_loss(second, 1, self.pool_weights[batch.unlabelled_index])

    def compute_mixed_loss(
        self, labeled: Tensor, unlabeled: Tensor, labels: Tensor, logits: Tensor
    ) -> Tensor:
        """The last term of L_sep, over as many pairs as the smaller batch has rows."""
        pairs = min(len(labeled), len(unlabeled))
        labeled, unlabeled = labeled[:pairs], unlabeled[pair_samples(labels[:pairs], logits)[:pairs]]
        ratio = fold_ratio(sample_beta(self.settings.mixup_alpha, labeled.device))
        similarity = scale_min_max(F.cosine_similarity(labeled, unlabeled))
        return compute_domain_loss(
            self.separator(torch.lerp(unlabeled, labeled, ratio)), 1 - ratio, similarity
        )

    def step(self, batch: Batch) -> Outcome:
        views = dict(batch.views)
        second_view = views.pop("second", views["weak"])
        shift = self.compute_prediction_shift(torch.cat([views["labelled"], views["weak"]]))
        shift_l, shift_u = shift.split([len(views["labelled"]), len(views["weak"])])

        features = encode_streams_separately(self, views, self.settings.statistics)
        fixed_l, fixed_u = features["labelled"].detach(), features["weak"].detach()
        logits = self.classifier.head(fixed_u).detach()
        domain_l, domain_u = self.separator(fixed_l), self.separator(fixed_u)
        weight_l = compute_sharing_weights(domain_l.detach().sigmoid(), shift_l, is_labeled=True)
        weight_u = compute_sharing_weights(domain_u.detach().sigmoid(), shift_u, is_labeled=False)

        adversarial = self.compute_adversarial_loss(features["labelled"], features["weak"], batch)
        write_rows(self.labeled_weights, batch.labelled_index, weight_l)
        write_rows(self.pool_weights, batch.unlabelled_index, weight_u)
        separation = compute_domain_loss(domain_l, 0) + compute_domain_loss(domain_u, 1)
        separation = separation + self.compute_mixed_loss(fixed_l, fixed_u, batch.labels, logits)

        targets = self.edit_targets(
            batch, Targets(logits.softmax(1), self.calibrate_targets(logits), weight_u)
        )
        with freeze_running_statistics(self.classifier):
            student_probabilities = self.student_logits(self.classifier.backbone(second_view)).softmax(1)
        consistency = (
            targets.weight * (student_probabilities - targets.distributions).square().mean(1)
        ).mean()

        settings, ramp = self.settings, self.clock.compute_gaussian_ramp
        adaptation_weight = settings.discriminator_rate * ramp(settings.adaptation_ramp)
        losses = self.labelled_losses(features, batch.labels) | {
            "unlabelled": settings.unlabelled_weight * ramp(settings.consistency_ramp) * consistency,
            "adversarial": adaptation_weight * adversarial,
            "separation": adaptation_weight * separation,
        }
        return Outcome(
            losses, features, targets, logs={"cafa.class_weights": scale_to_unit_mean(self.class_scores)}
        )
