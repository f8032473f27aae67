"""Bidirectional Adaptation (Jia et al., ICML 2023), as in the authors' released code.

For a pool U from another distribution than the labeled set L and the test images. Two networks are
trained in turn. The labeler h is adapted towards U, and then labels it once: e_i = h(u_i), ŷ_i = argmax e_i.
The classifier f is reinitialized, and learns from U reweighted towards L. Only f is kept.

    phase 1    L_s(h) + λ_t · D(φ(x), φ(u))
    phase 2    L_s(f) + λ_s · ⟨a_i · v_ŷi · H(softmax(e_i / T), f(u_i))⟩

    v_k = (N_k / n_l) / (max(m_k, 1) / n_u)    aligns p(y); N and m count labels and pseudo-labels
    a_i ∝ c_i / c̄_ŷi, with mean 1              aligns p(x|y); c_i = softmax(f(u_i) / T)_ŷi

The defaults are those of the authors' launch script. It does not show which D gave the published figures;
MMD is their network's default. Each phase has the run's own learning-rate schedule: their code holds the
rate constant to within 0.3%. The phases share `steps`, where the authors give each a baseline's steps.

Their h trains on each domain's own batch statistics, but labels U with a mixture of the two that it never
trained with. Where the domains differ in contrast, `labeller_statistics=unlabelled` gives far better labels.
"""

import copy
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from methods.core.distributions import count_by_class
from methods.core.losses import cross_entropy
from methods.core.method import STRONG_VIEW_UNUSED, Method, Seam, UnusedSettings
from methods.core.network import Classifier, use_eval_mode
from methods.core.outcome import Outcome, Targets
from methods.core.settings import PartSettings, Positive, Share, Weight
from methods.core.task import Batch, Pool, StageResult, Task, View
from methods.ops.discrepancies import DomainAdversary, compute_coral, compute_local_mmd, compute_mmd
from methods.ops.domain_batch_norm import encode_streams_separately

_EPSILON = 1e-30


class BDA(Method, name="bda"):
    """A network adapted to the pool labels it; a second learns from it, reweighted towards the labels."""

    class Settings(PartSettings):
        labeller_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
        """The fraction of the steps that phase 1 takes."""
        discrepancy: Literal["mmd", "lmmd", "coral", "adversarial"] = "mmd"
        """D, the distance between labeled and unlabeled features; lmmd is an MMD for each class."""
        adaptation_weight: Weight = 0.5
        """λ_t, the weight of D; 0 leaves the labeler unadapted."""
        adaptation_ramp: Share = 0.5
        """The fraction of phase 1 over which lmmd's weight, or the adversary's reversal, rises to 0.46."""
        separate_labeller: bool = True
        """If false, h = f: one network continues with both losses, and relabels the pool after each pass."""
        unlabelled_weight: Weight = 0.1
        """λ_s, the weight of the pseudo-labeled loss."""
        warm_up: Share = 0.0
        """The fraction of phase 2 over which that weight rises."""
        intra_class_weights: bool = True
        """a: favor the images of a class in which f itself recognizes that class."""
        inter_class_weights: bool = True
        """v: give the pseudo-labels the class distribution of the labels."""
        soft_targets: bool = True
        """Learn the labeler's probabilities rather than its classes."""
        temperature: Positive = 1.0
        """T, for the soft targets and for c."""
        labeller_statistics: Literal["both", "unlabelled"] = "both"
        """Whose batches enter the running batch-norm statistics with which h labels the pool."""
        classifier_statistics: Literal["labelled", "both"] = "labelled"
        """Whose batches enter those with which f is tested."""

        search = {"adaptation_weight": {"spread": 4}, "unlabelled_weight": {"spread": 10}}

        @property
        def grace(self) -> float:
            return self.labeller_share + (1 - self.labeller_share) / 2

    settings: Settings
    unused_settings = (
        STRONG_VIEW_UNUSED,
        UnusedSettings("adaptation_ramp", discrepancy="mmd"),
        UnusedSettings("adaptation_ramp", discrepancy="coral"),
        UnusedSettings("temperature", soft_targets=False, intra_class_weights=False),
    )
    seams = frozenset({Seam.STUDENT_HEAD, Seam.CLASS_WEIGHTS})
    label_shares: Tensor
    pool_logits: Tensor
    """e, (n_u, C)."""
    inter_class: Tensor
    """v, (C,)."""
    confidence_sums: Tensor
    """Σ c by pseudo-label since phase 2 began, and the number of its terms."""
    confidence_counts: Tensor

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        # `classifier` is h in phase 1, so that h is averaged and validated. This is where h is kept after.
        self.labeller = copy.deepcopy(self.classifier).requires_grad_(False)
        if settings.discrepancy == "adversarial":
            self.adversary = DomainAdversary(self.classifier.backbone.width)
        self.register_buffer("label_shares", task.label_shares())
        self.register_buffer("pool_logits", torch.zeros(task.unlabelled_size, task.classes))
        for name in ("inter_class", "confidence_sums", "confidence_counts"):
            self.register_buffer(name, torch.zeros(task.classes))

    def own_views(self) -> dict[str, View]:
        return {"weak": View("unlabelled", "weak")}

    def own_stages(self) -> list[float]:
        return [self.settings.labeller_share, 1 - self.settings.labeller_share]

    def pseudo_labeller(self) -> Classifier:
        return self.labeller

    def step(self, batch: Batch) -> Outcome:
        is_labeler = self.clock.stage == 0
        tracked_stream = (
            self.settings.labeller_statistics if is_labeler else self.settings.classifier_statistics
        )
        features = encode_streams_separately(self, batch.views, tracked_stream)
        outcome = Outcome(self.labelled_losses(features, batch.labels))
        logits = self.classifier.head(features["weak"]).detach()

        if is_labeler or not self.settings.separate_labeller:
            distance = self.compute_discrepancy(features["labelled"], features["weak"], batch.labels, logits)
            outcome.losses["adaptation"] = self.settings.adaptation_weight * distance
            outcome.logs["bda.discrepancy"] = distance.detach()
        if is_labeler:  # h learns nothing from these, but they show what it would hand over
            outcome.targets = Targets(logits.softmax(1), logits.argmax(1), torch.ones_like(logits[:, 0]))
        else:
            outcome.features = features
            targets = self.create_targets(logits, batch.unlabelled_index)
            self.add_unlabeled_loss(outcome, self.edit_targets(batch, targets))
        return outcome

    # Phase 1.

    def compute_discrepancy(
        self, labeled: Tensor, unlabeled: Tensor, labels: Tensor, logits: Tensor
    ) -> Tensor:
        # r = 2 / (1 + e^−ramp) − 1. Where h = f, it stays at its last value through phase 2.
        ramp = torch.tanh(self.clock.ramp(0 if self.clock.stage else self.settings.adaptation_ramp) / 2)
        match self.settings.discrepancy:
            case "mmd":
                return compute_mmd(labeled, unlabeled)
            case "lmmd":
                return ramp * compute_local_mmd(labeled, unlabeled, labels, logits.softmax(1))
            case "coral":
                return compute_coral(labeled, unlabeled)
            case "adversarial":
                return self.adversary(labeled, unlabeled, ramp)

    # Transition between the phases.

    def start_stage(self, handover: StageResult) -> None:
        self.label_pool(handover.model, handover.pool)
        if self.settings.separate_labeller:
            self.restart()
        super().start_stage(handover)

    def before_step(self, step: int, pool: Pool) -> None:
        is_coupled = self.clock.stage and not self.settings.separate_labeller
        if is_coupled and step and step % self.task.steps_per_pass("unlabelled") == 0:
            self.label_pool(self.classifier, pool)
        super().before_step(step, pool)

    def label_pool(self, network: Classifier, pool: Pool) -> None:
        self.labeller.load_state_dict(network.state_dict())
        with use_eval_mode(self.labeller):
            self.pool_logits.copy_(pool.apply(self.labeller, "unlabelled"))
        counts = count_by_class(self.pool_logits.argmax(1), self.task.classes)
        self.inter_class.copy_(self.label_shares * self.task.unlabelled_size / counts.clamp(min=1))

    # Phase 2.

    @property
    def mean_confidence(self) -> Tensor:
        """c̄, which is 0 for a class not yet seen."""
        return self.confidence_sums / self.confidence_counts.clamp(min=1)

    def compute_intra_class_weights(self, logits: Tensor, classes: Tensor) -> Tensor:
        """a. The confidence is f's, and the label h's; c̄ includes this batch."""
        probabilities = (logits / self.settings.temperature).softmax(1)
        confidence = probabilities.gather(1, classes[:, None])[:, 0].clamp(min=_EPSILON)
        self.confidence_sums += count_by_class(classes, self.task.classes, confidence)
        self.confidence_counts += count_by_class(classes, self.task.classes)
        relative = confidence / self.mean_confidence[classes]
        return relative / relative.mean()

    def create_targets(self, logits: Tensor, index: Tensor) -> Targets:
        frozen = self.pool_logits[index]
        probabilities, classes = (frozen / self.settings.temperature).softmax(1), frozen.argmax(1)
        weight = torch.ones_like(frozen[:, 0])
        if self.settings.intra_class_weights:
            weight = weight * self.compute_intra_class_weights(logits, classes)
        if self.settings.inter_class_weights:
            weight = weight * self.inter_class[classes]
        return Targets(probabilities, probabilities if self.settings.soft_targets else classes, weight)

    def add_unlabeled_loss(self, outcome: Outcome, targets: Targets) -> None:
        logits, weight = self.student_logits(outcome.features["weak"]), targets.weight
        loss = cross_entropy(logits, targets.target, weight, self.class_weights("unlabelled"))
        ramp = self.clock.compute_gaussian_ramp(self.settings.warm_up)
        outcome.losses["unlabelled"] = self.settings.unlabelled_weight * ramp * loss
        outcome.targets = targets
        # v is not clipped, so a nearly empty pseudo-class can dominate the loss. These two curves show it.
        outcome.logs["bda.largest_class_weight"] = self.inter_class.max()
        outcome.logs["bda.effective_share"] = weight.mean() ** 2 / weight.square().mean().clamp(min=_EPSILON)
