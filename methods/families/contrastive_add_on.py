"""The base class of CCSSL and HyperMatch: a second strong view, a projection head, and λ_c · L_c."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from methods.core.method import AddOn, Method, MethodConfigError, Seam
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Positive, Weight
from methods.core.task import Batch, View
from methods.families.embedding_match import EmbeddingMatch
from methods.ops.projection import Projection, ProjectionSettings

BASE_TEMPERATURE = 0.07


class ContrastiveAddOn(AddOn):
    """Subclasses implement `compute_contrastive_loss`. A base method's projection head is reused."""

    class Settings(ProjectionSettings):
        weight: Weight = 1.0
        """λ_c, the weight of the contrastive loss. At 0 the run is exactly the base method's."""
        temperature: Positive = BASE_TEMPERATURE
        """t. As in the reference code, the loss is also multiplied by t / 0.07."""
        self_weight: Literal["score_squared", "one"] = "score_squared"
        """Between an image's two views: as in the code behind the published figures, or as in the papers."""
        group_size: Annotated[int, Field(ge=2)] | None = None
        """Images contrasted together; by default the whole batch. The published runs on four GPUs had 112."""

    settings: Settings
    needs = frozenset({Seam.WEAK_STRONG})

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        batch = base.task.unlabelled_batch
        if batch % min(batch, settings.group_size or batch):
            raise MethodConfigError(
                f"{self.name}.group_size={settings.group_size} does not divide unlabelled_batch={batch}."
            )
        # At weight 0 there is no head and no further view: the head would advance the random generator,
        # and the view would change the batch-norm statistics.
        if settings.weight and not isinstance(base, EmbeddingMatch):
            self.projection = Projection(base.classifier.backbone, settings)

    def compute_contrastive_loss(
        self, embeddings: dict[str, Tensor], targets: Targets, base: Method, batch: Batch, outcome: Outcome
    ) -> Tensor:
        """L_c, from the embeddings of each of `embedded_views`."""
        raise NotImplementedError

    @property
    def embedded_views(self) -> list[str]:
        return ["strong", "contrastive"]

    def get_projection(self, base: Method) -> Projection:
        return base.projection if isinstance(base, EmbeddingMatch) else self.projection

    def split_into_groups(self, rows: Tensor) -> Tensor:
        """(G, N, ...) from (G · N, ...)."""
        return rows.unflatten(0, (-1, min(len(rows), self.settings.group_size or len(rows))))

    def stack_view_pairs(self, embeddings: dict[str, Tensor]) -> Tensor:
        """(G, N, 2, d), the two strong views."""
        return self.split_into_groups(torch.stack([embeddings["strong"], embeddings["contrastive"]], 1))

    def compute_self_weight(self, scores: Tensor) -> Tensor:
        return scores.square() if self.settings.self_weight == "score_squared" else torch.ones_like(scores)

    def edit_views(self, views: dict[str, View]) -> dict[str, View]:
        if not self.settings.weight or "strong" not in views:  # as in a supervised stage
            return views
        return views | {"contrastive": View("unlabelled", "contrastive")}

    def extend(self, base: Method, batch: Batch, outcome: Outcome) -> None:
        if not self.settings.weight or outcome.targets is None:
            return
        features = outcome.features
        if "contrastive" not in features:  # the base forwards only the views that it knows
            features |= base.encode({"contrastive": batch.views["contrastive"]})
        views = [features[name] for name in self.embedded_views]
        projected = self.get_projection(base)(torch.cat(views)).split([len(view) for view in views])
        embeddings = dict(zip(self.embedded_views, projected, strict=True))
        loss = self.compute_contrastive_loss(embeddings, outcome.targets, base, batch, outcome)
        scale = self.settings.weight * self.settings.temperature / BASE_TEMPERATURE
        outcome.losses[self.name] = scale * loss
