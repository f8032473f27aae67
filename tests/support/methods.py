"""Builds real methods on a stub backbone, so that given logits go through the training code."""

import torch
from torch import nn

from methods.core.network import Backbone
from methods.core.task import Batch, Task
from platform.planning.run_config import RunConfig


class StubBackbone(Backbone):
    """With no layers, views are features and features are logits."""

    def __init__(self, width, body=None, neck=None, linear_head=False, pretrained=False):
        super().__init__()
        self.width, self.linear_head, self.pretrained = width, linear_head, pretrained
        self.body, self.neck = body or nn.Identity(), neck or nn.Identity()
        self.register_buffer("std", torch.ones(()))

    def forward(self, inputs):
        return self.neck(self.body(inputs))

    def create_head(self, classes):
        return super().create_head(classes) if self.linear_head else nn.Identity()


def build_method(method, classes, values=None, new_backbone=None, **task_fields):
    """Return a method and its run settings. `joint` passes keep every view's gradient."""
    config = RunConfig.build(method, {"passes": "joint", "longest_average": 1} | (values or {}), seed=0)
    shared = (
        "steps",
        "labelled_batch",
        "unlabelled_batch",
        "passes",
        "strong_labelled_weight",
        "longest_average",
    )
    fields = {name: getattr(config.settings, name) for name in shared} | {
        "classes": classes,
        "labels": torch.arange(classes),
        "unlabelled_size": 100,
        "new_backbone": new_backbone or (lambda: StubBackbone(classes)),
    }
    return config.method.build(config.component_settings, Task(**fields | task_fields)), config.settings


def create_batch(labels, unlabelled_index=None, labelled_index=None, **views):
    labels = torch.as_tensor(labels)
    unlabeled_count = next((len(view) for name, view in views.items() if not name.startswith("labelled")), 0)
    return Batch(
        views,
        labels,
        torch.arange(len(labels)) if labelled_index is None else torch.as_tensor(labelled_index),
        torch.arange(unlabeled_count) if unlabelled_index is None else torch.as_tensor(unlabelled_index),
    )


def create_labels(counts):
    return torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
