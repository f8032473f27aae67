import pytest
import torch
from torch.nn import functional as F

from methods.core.method import MethodConfigError
from methods.sa_cutout import compute_grad_cam, fill_boxes, select_box_centers
from tests.support.methods import build_method
from tests.support.runs import create_trainer, have_same_weights, train_to_end


def create_first_batch(values):
    run = create_trainer("fixmatch+sa_cutout", {"sa_cutout.start": 0} | values)
    run.method.before_step(0, run.loader)
    return run.method, run.loader.load_batch(0, run.method.views)


def test_grad_cam_equals_the_closed_form_for_a_linear_head():
    method, batch = create_first_batch({})
    classifier, images = method.classifier, batch.views["strong"]
    activations = classifier.backbone.feature_map(images)
    weights = classifier.head.weight[classifier(images).argmax(1)]
    expected = torch.einsum("bd,bdhw->bhw", weights, activations).relu()[:, None]
    expected = F.interpolate(expected, 16, mode="bilinear")[:, 0]
    torch.testing.assert_close(
        compute_grad_cam(classifier, images), expected / expected.amax((1, 2), keepdim=True)
    )


def test_grad_cam_does_not_modify_network():
    method, batch = create_first_batch({"neck": 8})
    before = {name: value.clone() for name, value in method.state_dict().items()}
    compute_grad_cam(method.classifier, batch.views["strong"])
    assert all(torch.equal(value, before[name]) for name, value in method.state_dict().items())
    assert all(weight.grad is None for weight in method.parameters())
    assert all(module.training for module in method.modules())


def test_select_box_centers_prefers_broad_peak():
    distance = torch.cdist(torch.cartesian_prod(*[torch.arange(32.0)] * 2), torch.tensor([[22.0, 20.0]]))
    attention = (0.9 * torch.exp(-(distance**2) / 50)).view(1, 32, 32)
    attention[0, 3, 3] = 1
    assert divmod(select_box_centers(attention, (8, 8), 0.5).item(), 32) == (22, 20)
    assert divmod(select_box_centers(attention, (8, 8), 0.95).item(), 32) == (3, 3)


@pytest.mark.parametrize(("center", "top", "left"), [(0, 0, 0), (32 * 32 - 1, 16, 16), (10 * 32 + 31, 2, 16)])
def test_fill_boxes_shifts_box_inside_image(center, top, left):
    expected = torch.ones(1, 3, 32, 32)
    expected[..., top : top + 16, left : left + 16] = 0
    assert torch.equal(fill_boxes(torch.ones(1, 3, 32, 32), torch.tensor([center]), (16, 16), 0), expected)


def test_sa_cutout_uses_random_box_for_flat_attention():
    method, batch = create_first_batch({"sa_cutout.fill": -1})
    torch.nn.init.zeros_(method.classifier.head.weight)
    hidden = method.attached["sa_cutout"].edit_batch(method, batch).views["strong"] == -1
    assert (hidden.sum((1, 2, 3)) == 64).all() and len(hidden.unique(dim=0)) > 5
    assert method(batch).logs["sa_cutout.flat_maps"] == 1
    assert method.views["strong"].kind == "strong_uncut"


def test_sa_cutout_equals_base_before_start():
    base = train_to_end(create_trainer("fixmatch", {"threshold": 0}))
    assert have_same_weights(
        base, train_to_end(create_trainer("fixmatch+sa_cutout", {"threshold": 0, "sa_cutout.start": 1}))
    )
    assert not have_same_weights(base, train_to_end(create_trainer("fixmatch+sa_cutout", {"threshold": 0})))


def test_sa_cutout_rejects_backbone_without_feature_map():
    with pytest.raises(MethodConfigError, match=r"sa_cutout needs .* feature map"):
        build_method("fixmatch+sa_cutout", 3)
