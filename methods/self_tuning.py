"""Self-Tuning (Wang et al., ICML 2021), as in the code released with DST.

Every image has two strong views. One gives a query q; the other a key k, from a moving average of the
network. Each class keeps its last D keys. For an image of class y, with s = (q·k, q·every kept key) / T:

    PGC = ⟨KL(uniform over k and the D keys of y ‖ softmax s)⟩
    L = L_s + PGC(labeled, y) + λ · PGC(unlabeled, ŷ)

ŷ is the prediction for the query view, with no threshold; unlabeled images have no cross-entropy.
The protocol's second labeled loss is left out, as in that code. The projector learns at the heads'
rate here, and at the pre-trained layers' rate there.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from methods.core.average import WeightAverage
from methods.core.losses import kl_divergence
from methods.core.method import Method, UnusedSettings
from methods.core.network import Classifier
from methods.core.outcome import Outcome, Targets
from methods.core.settings import Count, Decay, PartSettings, Positive, Weight
from methods.core.task import Batch, Task, View
from methods.ops.indexed_write import write_rows


class ClassQueues(nn.Module):
    """A ring buffer of L2-normalized keys for each class; row c·D + j is slot j of class c."""

    keys: Tensor
    owner: Tensor
    pointer: Tensor

    def __init__(self, num_classes: int, length: int, width: int) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("keys", F.normalize(torch.randn(num_classes * length, width)))
        self.register_buffer("owner", torch.arange(num_classes).repeat_interleave(length))
        self.register_buffer("pointer", torch.zeros(num_classes, dtype=torch.long))

    def enqueue_keys(self, keys: Tensor, labels: Tensor) -> None:
        """Enqueue the keys, with the result of enqueueing them one at a time."""
        earlier_of_class = (labels[:, None] == labels).tril(-1).sum(1)
        slots = labels * self.length + (self.pointer[labels] + earlier_of_class) % self.length
        write_rows(self.keys, slots, keys)  # a class can wrap around its buffer within one batch
        self.pointer.index_add_(0, labels, torch.ones_like(labels)).remainder_(self.length)


class SelfTuning(Method, name="self_tuning"):
    """Contrast with the recent keys of an image's class, true or predicted, in place of pseudo-labels."""

    class Settings(PartSettings):
        unlabelled_weight: Weight = 1.0
        """λ, the weight of the unlabeled contrast."""
        temperature: Positive = 0.07
        """T, which divides the similarities."""
        keys_per_class: Count = 32
        """D, the number of keys stored for each class."""
        projection_width: Count = 1024
        """Dimension of queries and keys."""
        key_decay: Decay = 0.999
        """Decay of the EMA network that computes the keys, which is updated twice per step."""

        search = {"temperature": {"low": 0.05, "high": 0.5}, "unlabelled_weight": {"spread": 3}}

    settings: Settings
    unused_settings = (UnusedSettings("strong_labelled_weight"),)

    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__(settings, replace(task, strong_labelled_weight=0.0))

    def new_state(self) -> None:
        settings, task = self.settings, self.task
        self.query_network = Classifier(self.classifier.backbone, settings.projection_width)
        self.key_network = WeightAverage(self.query_network, task.decay(settings.key_decay))
        self.queues = ClassQueues(task.classes, settings.keys_per_class, settings.projection_width)

    def own_views(self) -> dict[str, View]:
        labeled, unlabeled = View("labelled", "strong"), View("unlabelled", "strong")
        return {"labelled": labeled, "labelled_key": labeled, "strong": unlabeled, "key": unlabeled}

    def compute_contrastive_loss(
        self, features: Tensor, key_view: Tensor, labels: Tensor, weight: Tensor | None = None
    ) -> Tensor:
        """Compute PGC against the current queues, then enqueue the batch's keys."""
        self.key_network.update()
        queries = F.normalize(self.query_network.head(features))
        keys = F.normalize(self.key_network.model(key_view))
        kept = self.queues.keys.clone()  # or the backward pass would see the keys written below
        similarities = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ kept.T], 1)
        positives = F.pad((labels[:, None] == self.queues.owner).float(), (1, 0), value=1)
        self.queues.enqueue_keys(keys, labels)
        target = positives / (self.queues.length + 1)
        return kl_divergence(target, similarities / self.settings.temperature, weight)

    def step(self, batch: Batch) -> Outcome:
        features = self.encode({name: batch.views[name] for name in ("labelled", "strong")})
        probabilities = self.classifier.head(features["strong"]).detach().softmax(1)
        predicted = Targets(probabilities, probabilities.argmax(1), torch.ones_like(probabilities[:, 0]))
        targets = self.edit_targets(batch, predicted)
        losses = self.labelled_losses(features, batch.labels)
        losses["labelled_contrast"] = self.compute_contrastive_loss(
            features["labelled"], batch.views["labelled_key"], batch.labels
        )
        contrastive_loss = self.compute_contrastive_loss(
            features["strong"], batch.views["key"], targets.classes, targets.weight
        )
        losses["unlabelled"] = self.settings.unlabelled_weight * contrastive_loss
        return Outcome(losses, features, targets)
