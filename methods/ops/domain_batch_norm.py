"""Forward passes with separate batch-norm statistics for the labeled and unlabeled domains."""

from contextlib import nullcontext
from typing import Literal

from torch import Tensor

from methods.core.method import Method
from methods.core.network import freeze_running_statistics


def encode_streams_separately(
    method: Method, views: dict[str, Tensor], tracked_stream: Literal["labelled", "unlabelled", "both"]
) -> dict[str, Tensor]:
    """ψ of each view, with each domain normalized by its own batch statistics, regardless of `passes`.

    Only the `recorded` batches enter the running statistics. Those of both are a mixture that the network
    has never been trained with, which by itself can cost much accuracy.
    """
    features: dict[str, Tensor] = {}
    for stream in ("labelled", "unlabelled"):
        stream_views = {name: view for name, view in views.items() if method.views[name].stream == stream}
        with (
            nullcontext()
            if tracked_stream in (stream, "both")
            else freeze_running_statistics(method.classifier)
        ):
            features |= method.encode(stream_views)
    return features
