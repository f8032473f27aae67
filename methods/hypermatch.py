"""HyperMatch (Zhou et al., CVPR 2023), as in the first author's research code.

    L = L_base + λ_c · L_c

1. Calibrate: p̂_i = norm(q_i ⊙ cos(z_i^w, M) + 10⁻⁷), where M holds each class's mean labeled embedding.
2. Partition: fit two Gaussians to the batch's sorted p̂. Images of the peaked one are clean, others noisy.
3. Relax: a clean image gives one row (c_i1, p̂_{i,c_i1}). A noisy one gives a row for each of its top K
   classes, its hyper-class, which holds the true class far more often than the first does alone.
4. L_c is the weighted loss of `ops/contrastive_losses.py`, with W = s_r · s_r′ between rows of a class.

The base's own loss keeps the uncalibrated q. The authors describe one weight matrix over images with
1 between an image's two views (`pairs=matrix`); their code has the rows above, with s_r² there. It also
lets gradient reach the weak view through the scores, and does not guard against negative cosines.

The authors' ablation, each step with `calibration=false`:

    instance            pairs=instance
    class               partition=all_clean, reweight=false
    relaxed             partition=all_noisy, reweight=false
    relaxed, weighted   partition=all_noisy    (also their HyperMatch on CoMatch)
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from methods.core.distributions import count_by_class, normalize_distribution
from methods.core.method import Method, MethodConfigError, UnusedSettings, enable_view_gradient
from methods.core.outcome import Guesses, Outcome, Targets
from methods.core.settings import Count, Decay, Positive, Share
from methods.core.task import Batch, View
from methods.families.contrastive_add_on import ContrastiveAddOn
from methods.ops.contrastive_losses import (
    compute_instance_loss,
    compute_row_losses,
    compute_same_class_weights,
    scatter_class_scores,
)
from methods.ops.gaussian_mixture import fit_gaussian_mixture


class HyperMatch(ContrastiveAddOn, name="hypermatch"):
    """A contrastive loss in which an image with an uncertain pseudo-label joins its K likeliest classes."""

    class Settings(ContrastiveAddOn.Settings):
        top_k: Count = 2
        """K, the classes in a noisy image's hyper-class."""
        calibration: bool = True
        """Multiply each prediction by the embedding's similarity to the labeled class centroids."""
        centroid_momentum: Decay = 0.9
        """Decay of the centroids' moving average."""
        clamp_similarity: bool = False
        """Count a negative similarity as 0, so that calibrated scores cannot be negative."""
        detach_scores: bool = False
        """Let no gradient reach the weak view through the scores, which saves its backward pass."""
        partition: Literal["mixture", "accepted", "all_clean", "all_noisy"] = "mixture"
        """Which images are clean: the mixture's choice, those that the base accepts, all, or none."""
        gmm_threshold: Share = 0.6
        """τ_gmm, the posterior of the peaked component that a clean image exceeds."""
        gmm_ranks: Count = 20
        """How many of an image's largest probabilities the mixture sees."""
        gmm_iterations: Count = 3
        """EM iterations a step. The reference code fits until convergence, on the host."""
        gmm_regulariser: Positive = 1e-6
        """Added to the diagonals of the mixture's covariances."""
        pairs: Literal["rows", "matrix", "instance"] = "rows"
        """Positives: as in the code, as the authors describe them, or only an image's other view."""
        reweight: bool = True
        """Weight a positive pair by the product of its scores, rather than by 1."""

        search = {"weight": {"spread": 3}, "top_k": [1, 2, 3], "gmm_threshold": {"low": 0.3, "high": 0.9}}

    settings: Settings
    unused_settings = (
        UnusedSettings("centroid_momentum", "clamp_similarity", "detach_scores", calibration=False),
        *(
            UnusedSettings(
                "gmm_threshold", "gmm_ranks", "gmm_iterations", "gmm_regulariser", partition=partition
            )
            for partition in ("accepted", "all_clean", "all_noisy")
        ),
        UnusedSettings("reweight", "self_weight", pairs="instance"),
        UnusedSettings("self_weight", pairs="matrix"),
        UnusedSettings(*Settings.model_fields.keys() - {"weight"}, weight=0),
    )
    centroids: Tensor

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        num_classes = base.task.classes
        if settings.top_k > num_classes:
            raise MethodConfigError(
                f"hypermatch.top_k={settings.top_k} is more than the {num_classes} classes."
            )
        if settings.weight:
            self.register_buffer("centroids", torch.zeros(num_classes, self.get_projection(base).size))

    @property
    def embedded_views(self) -> list[str]:
        return super().embedded_views + (["labelled", "weak"] if self.settings.calibration else [])

    def edit_views(self, views: dict[str, View]) -> dict[str, View]:
        settings, views = self.settings, super().edit_views(views)
        scores_train = settings.calibration and settings.reweight and not settings.detach_scores
        if settings.weight and scores_train and settings.pairs != "instance" and "weak" in views:
            return enable_view_gradient(views, "weak")
        return views

    @torch.no_grad()
    def update_centroids(self, embeddings: Tensor, labels: Tensor, momentum: float) -> None:
        """M_c ← m · M_c + (1 − m) · ⟨z⟩_c, for the classes in the batch."""
        counts = count_by_class(labels, len(self.centroids))[:, None]
        means = torch.zeros_like(self.centroids).index_add_(0, labels, embeddings) / counts.clamp(min=1)
        self.centroids.lerp_(means, (1 - momentum) * counts.sign())

    def calibrate_probabilities(self, probabilities: Tensor, weak_embeddings: Tensor) -> Tensor:
        """p̂. A class that no labeled batch has held yet has a zero centroid, and almost no mass."""
        similarity = weak_embeddings @ F.normalize(self.centroids).T
        if self.settings.clamp_similarity:
            similarity = similarity.relu()
        calibrated = normalize_distribution(probabilities * similarity + 1e-7)
        return calibrated.detach() if self.settings.detach_scores else calibrated

    @torch.no_grad()
    def select_clean_images(self, calibrated: Tensor, accepted: Tensor, logs: dict[str, Tensor]) -> Tensor:
        """(G, N) from (G, N, C)."""
        settings = self.settings
        if settings.partition == "accepted":
            return accepted >= 0.5
        if settings.partition != "mixture":
            return torch.full_like(accepted, settings.partition == "all_clean", dtype=torch.bool)
        ranked = calibrated.topk(min(settings.gmm_ranks, calibrated.shape[-1])).values
        posterior, means = fit_gaussian_mixture(ranked, settings.gmm_regulariser, settings.gmm_iterations)
        peaked = means.var(2, correction=0).argmax(1)
        clean_posterior = posterior.take_along_dim(peaked[:, None, None], 2)[..., 0]
        failed = clean_posterior.isnan()
        logs["hypermatch.failed_fits"] = failed.float().mean()
        return (clean_posterior > settings.gmm_threshold) | failed

    def compute_relaxed_loss(
        self, embeddings: Tensor, labels: Tensor, scores: Tensor, clean: Tensor
    ) -> Tensor:
        """L_c, from each image's top K classes and their scores, (G, N, K)."""
        if self.settings.pairs == "instance":
            return compute_instance_loss(embeddings, self.settings.temperature)
        present = torch.ones_like(scores)
        present[..., 1:] = ~clean[..., None]
        scores = present * scores if self.settings.reweight else present
        rows = scatter_class_scores(labels, scores, len(self.centroids))
        if self.settings.pairs == "rows":
            weights, self_weight = compute_same_class_weights(rows, rows), self.compute_self_weight(scores)
        else:  # one anchor an image, whose positives have their first class in its hyper-class
            weights = compute_same_class_weights(rows.sum(2, keepdim=True), rows[:, :, :1])
            present = self_weight = present[..., :1]
        losses = compute_row_losses(embeddings, weights, self_weight, present, self.settings.temperature)
        return (losses.sum((1, 2)) / present.sum((1, 2))).mean()

    def compute_contrastive_loss(
        self, embeddings: dict[str, Tensor], targets: Targets, base: Method, batch: Batch, outcome: Outcome
    ) -> Tensor:
        calibrated = targets.probabilities
        if self.settings.calibration:
            momentum = base.task.decay(self.settings.centroid_momentum)
            self.update_centroids(embeddings["labelled"], batch.labels, momentum)
            calibrated = self.calibrate_probabilities(calibrated, embeddings["weak"])
        calibrated = self.split_into_groups(calibrated)
        clean = self.select_clean_images(calibrated, self.split_into_groups(targets.weight), outcome.logs)
        scores, labels = calibrated.topk(self.settings.top_k)

        hyper_classes = labels.flatten(0, 1)
        for name, members in {"clean": clean.flatten(), "noisy": ~clean.flatten()}.items():
            outcome.guesses[f"hypermatch.{name}"] = Guesses(hyper_classes[:, 0], members)
            outcome.guesses[f"hypermatch.{name}_top_k"] = Guesses(hyper_classes, members)
        return self.compute_relaxed_loss(self.stack_view_pairs(embeddings), labels, scores, clean)
