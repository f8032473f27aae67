"""Supervised training on the labeled images alone: the baseline of every study."""

from methods.core.method import STRONG_VIEW_UNUSED, Method, UnusedSettings
from methods.core.outcome import Outcome
from methods.core.task import Batch


class LabelsOnly(Method, name="labels_only"):
    """Cross-entropy on the labeled images; the pool is never read."""

    unused_settings = (
        STRONG_VIEW_UNUSED,
        UnusedSettings("unlabelled_batch", "unlabelled_weak_crop"),
        UnusedSettings("passes", strong_labelled_weight=0),
    )

    def step(self, batch: Batch) -> Outcome:
        features = self.encode(batch.views)
        return Outcome(self.labelled_losses(features, batch.labels), features)
