"""Methods that label the whole pool from its features, before each pass over it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from methods.core.distributions import one_hot
from methods.core.method import Method
from methods.core.network import use_eval_mode
from methods.core.outcome import Targets
from methods.core.task import Batch, Pool, Task

NO_PSEUDO_LABEL = -1


class PoolLabeling(Method):
    """Subclasses implement `label_pool`, used in the last stage; earlier stages train the features."""

    pool_labels: Tensor

    def __init__(self, settings: Any, task: Task) -> None:
        super().__init__(settings, task)
        self.register_buffer("pool_labels", torch.full((task.unlabelled_size,), NO_PSEUDO_LABEL))

    def label_pool(self, labeled: Tensor, labels: Tensor, unlabeled: Tensor) -> Tensor:
        """(n_u,) classes, or NO_PSEUDO_LABEL, from L2-normalized features."""
        raise NotImplementedError

    @property
    def uses_pool_labels(self) -> bool:
        return self.clock.stage == len(self.own_stages()) - 1

    def before_step(self, step: int, pool: Pool) -> None:
        super().before_step(step, pool)
        if self.uses_pool_labels and step % self.task.steps_per_pass("unlabelled") == 0:
            backbone = self.classifier.backbone
            with use_eval_mode(backbone):
                labeled = F.normalize(pool.apply(backbone, "labelled"))
                unlabeled = F.normalize(pool.apply(backbone, "unlabelled"))
            if labeled.isfinite().all() and unlabeled.isfinite().all():  # the loop reports divergence
                labels = self.task.labels.to(labeled.device)
                self.pool_labels.copy_(self.label_pool(labeled, labels, unlabeled))

    def get_pool_targets(self, batch: Batch) -> Targets:
        labels = self.pool_labels[batch.unlabelled_index]
        has_label = (labels != NO_PSEUDO_LABEL).float()
        targets = Targets(one_hot(labels, self.task.classes), labels.clamp(min=0), has_label)
        return self.edit_targets(batch, targets)
