import copy

import pytest
import torch

from tests.support.runs import create_trainer


@pytest.mark.parametrize("statistics", ["labelled", "both"])
@pytest.mark.parametrize("method", ["uasd", "cafa"])
def test_running_statistics_track_unlabeled_images_only_if_requested(method, statistics):
    run = create_trainer(method, {"statistics": statistics, "passes": "joint"})
    batch, labeled_only = run.loader.load_batch(0, run.method.views), copy.deepcopy(run.method.classifier)
    run.method(batch)
    labeled_only(batch.views["labelled"])
    same = all(map(torch.equal, run.method.classifier.buffers(), labeled_only.buffers()))
    assert same == (statistics == "labelled")
