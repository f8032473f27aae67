"""Self-supervised Wasserstein pseudo-labeling, SSWPL (Taherkhani et al., CVPR 2021): a reconstruction.

No code was found, and the constants are not the paper's. Pre-train with SimCLR and fine-tune on the
labels. Then, before each pass over the pool, with P_c the uniform measure on class c's labeled features:

1. Cluster the pool's features into Q_1 … Q_C: a Wasserstein barycenter with C atoms, which is k-means.
2. D_jc = W(Q_j, P_c), the entropic transport cost under squared Euclidean distance.
3. T = argmin ⟨T, D⟩ − ε·H(T), with the clusters' sizes as row sums and the classes' as column sums.
4. Members of Q_j get the label ŷ = argmax_c T_jc, and L = L_s + λ · ⟨H(ŷ, z)⟩.

A cluster has one label, so accuracy cannot exceed the clusters' purity, and a class may get no cluster.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from methods.core.distributions import count_by_class, normalize_distribution, one_hot
from methods.core.losses import cross_entropy
from methods.core.method import MethodConfigError
from methods.core.outcome import Outcome
from methods.core.settings import Count, Positive, Weight
from methods.core.task import Batch, Task, View
from methods.families.pool_labeling import PoolLabeling
from methods.ops.contrastive_losses import compute_instance_loss
from methods.ops.projection import Projection, ProjectionSettings

_CHUNK = 2**25  # costs held at once


def cluster_k_means(points: Tensor, centers: Tensor, rounds: int) -> Tensor:
    """Each point's cluster. An empty cluster is reinitialized at one of the worst-fitted points."""
    for _ in range(rounds):
        distance, clusters = torch.cdist(points, centers).min(1)
        counts = count_by_class(clusters, len(centers))
        centers = torch.zeros_like(centers).index_add_(0, clusters, points) / counts.clamp(min=1)[:, None]
        empty = (counts == 0).nonzero()[: len(points), 0]
        centers[empty] = points[distance.topk(len(empty)).indices]
    return clusters


def sample_measures(points: Tensor, groups: Tensor, count: int, max_size: int) -> tuple[Tensor, Tensor]:
    """At most `max_size` random points of each group, (count, m, d), and their masses; padding has none."""
    sizes = torch.bincount(groups, minlength=count)
    shuffled = torch.randperm(len(points), device=points.device)
    order = shuffled[groups[shuffled].argsort(stable=True)]
    positions = torch.arange(min(max_size, int(sizes.max())), device=points.device)
    index = ((sizes.cumsum(0) - sizes)[:, None] + positions).clamp(max=len(points) - 1)
    return points[order[index]], F.normalize((positions < sizes[:, None]).float(), p=1)


def solve_transport(cost: Tensor, supply: Tensor, demand: Tensor, entropy: float, iterations: int) -> Tensor:
    """Sinkhorn's plan for (..., m, n) costs, each matrix taken relative to its largest entry in use."""
    cost = cost.double() * (supply[..., :, None] * demand[..., None, :] > 0)
    kernel = torch.exp(-cost / (entropy * cost.amax((-2, -1), keepdim=True).clamp(min=1e-12)))
    supply, demand = supply.double()[..., None, :], demand.double()[..., None, :]
    right = demand
    for _ in range(iterations):  # the floor is for an empty measure, whose plan is 0
        left = supply / (right @ kernel.mT).clamp_(min=1e-300)
        right = demand / (left @ kernel).clamp_(min=1e-300)
    return (left.mT * kernel * right).float()


class SSWPL(PoolLabeling, name="sswpl"):
    """After SimCLR, clusters of the pool are matched to the classes by optimal transport."""

    class Settings(ProjectionSettings):
        pretraining: Annotated[float, Field(gt=0, lt=1)] = 0.3
        """The fraction of the run for SimCLR, which counts towards the same total of steps."""
        fine_tuning: Annotated[float, Field(gt=0, lt=1)] = 0.15
        """The fraction of the run for the labels alone, after that."""
        similarity_temperature: Positive = 0.5
        """The temperature of SimCLR's loss."""
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the unlabeled loss."""
        k_means_rounds: Count = 20
        """Rounds of clustering, which starts from the labeled class means."""
        entropy: Annotated[float, Field(ge=0.01)] = 0.05
        """ε at both levels of transport, as a fraction of the largest cost."""
        transport_iterations: Count = 200
        """Sinkhorn iterations at both levels."""
        measure_size: Count = 256
        """The maximum number of points that represent a cluster or a class."""

        search = {"unlabelled_weight": {"spread": 3}, "pretraining": {"low": 0.1, "high": 0.5}}

        @property
        def grace(self) -> float:
            return min(1, self.pretraining + self.fine_tuning + 0.15)

    settings: Settings

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, task)
        if settings.pretraining + settings.fine_tuning >= 1:
            raise MethodConfigError("sswpl.pretraining and sswpl.fine_tuning must add up to less than 1.")
        self.projection = Projection(self.classifier.backbone, settings)

    def own_stages(self) -> list[float]:
        pretraining, fine_tuning = self.settings.pretraining, self.settings.fine_tuning
        return [pretraining, fine_tuning, 1 - pretraining - fine_tuning]

    def own_views(self) -> dict[str, View]:
        if self.clock.stage == 0:
            return dict.fromkeys(("contrastive", "contrastive_2"), View("unlabelled", "contrastive"))
        return {"strong": View("unlabelled", "strong")} if self.uses_pool_labels else {}

    def label_pool(self, labeled: Tensor, labels: Tensor, unlabeled: Tensor) -> Tensor:
        settings, num_classes = self.settings, self.task.classes
        sinkhorn = settings.entropy, settings.transport_iterations
        class_means = F.normalize(one_hot(labels, self.task.classes).T, p=1) @ labeled
        clusters = cluster_k_means(unlabeled, class_means, settings.k_means_rounds)
        cluster_points, cluster_mass = sample_measures(
            unlabeled, clusters, num_classes, settings.measure_size
        )
        class_points, class_mass = sample_measures(labeled, labels, num_classes, settings.measure_size)

        distances, chunk_size = [], max(1, _CHUNK // (cluster_mass.shape[1] * class_mass.numel()))
        for points, mass in zip(
            cluster_points.split(chunk_size), cluster_mass.split(chunk_size), strict=True
        ):
            cost = 2 - 2 * torch.einsum("jmd,cnd->jcmn", points, class_points)  # ‖u − v‖², at unit length
            distances.append((solve_transport(cost, mass[:, None], class_mass, *sinkhorn) * cost).sum((2, 3)))
        supply, demand = (
            normalize_distribution(count_by_class(groups, num_classes)) for groups in (clusters, labels)
        )
        return solve_transport(torch.cat(distances), supply, demand, *sinkhorn).argmax(1)[clusters]

    def step(self, batch: Batch) -> Outcome:
        if self.clock.stage == 0:
            features = self.encode({name: batch.views[name] for name in self.own_views()})
            embeddings = self.projection(torch.stack(list(features.values()), 1))
            return Outcome(
                {"simclr": compute_instance_loss(embeddings[None], self.settings.similarity_temperature)}
            )
        features = self.encode(batch.views)
        losses = self.labelled_losses(features, batch.labels)
        if not self.uses_pool_labels:
            return Outcome(losses)
        targets = self.get_pool_targets(batch)
        loss = cross_entropy(self.student_logits(features["strong"]), targets.target, targets.weight)
        return Outcome(losses | {"unlabelled": self.settings.unlabelled_weight * loss}, targets=targets)
