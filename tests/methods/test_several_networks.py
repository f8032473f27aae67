import pytest
import torch
from sklearn.mixture import GaussianMixture
from torch import nn

from methods.core.network import use_eval_mode
from methods.dividemix import clean_probability
from methods.self_tuning import ClassQueues
from tests.support.methods import StubBackbone, build_method, create_batch
from tests.support.runs import create_trainer


def find_modules_with_gradient(loss, **modules):
    """The names of the modules that this loss gives a gradient."""

    def has_gradient(module):
        found = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True, allow_unused=True)
        return any(gradient is not None and gradient.any() for gradient in found)

    return {name for name, module in modules.items() if has_gradient(module)}


def build_small_method(name, values=None, **task_fields):
    def new_backbone():
        return StubBackbone(5, nn.Linear(5, 5), linear_head=True)

    return build_method(name, 3, values, new_backbone, **task_fields)[0]


def create_random_batch(method):
    return create_batch([0, 1, 2, 0], **{name: torch.randn(4, 5) for name in method.views})


def test_noisy_student_restarts_each_round_with_previous_labels():
    run = create_trainer("noisy_student+dst", {"steps": 7, "crop": "none", "validation_per_class": 1})
    method, heads, stages = run.method, set(), []

    def check_stage_start(module, inputs):
        stages.append(method.clock.stage)
        dst = method.attached["dst"]
        if stages.count(stages[-1]) == 1:
            assert dst.compute_reversal(method.clock.progress) == 0
            heads.update((method.classifier, dst.pseudo_head, dst.worst_head))

    method.register_forward_pre_hook(check_stage_start)
    for _ in run.train():
        if run.step == 3:
            with use_eval_mode(run.optimizer_state.model):
                teacher_logits = run.loader.apply(run.optimizer_state.model, "unlabelled", "weak")
        if run.step in (4, 5):
            torch.testing.assert_close(method.teacher_logits, teacher_logits)
    assert stages == [0, 1, 1, 2, 2, 3, 3] and len(heads) == 12


def test_noisy_student_with_dst_keeps_the_teachers_labels_from_the_main_head():
    method = build_small_method("noisy_student+dst")
    assert set(method(create_random_batch(method)).losses) == {"labelled"}
    method.clock.start_stage(1, 10)
    dst, losses = method.attached["dst"], method(create_random_batch(method)).losses
    heads = {"main": method.classifier.head, "pseudo": dst.pseudo_head, "worst": dst.worst_head}
    found = {name: find_modules_with_gradient(loss, **heads) for name, loss in losses.items()}
    assert found == {"labelled": {"main"}, "unlabelled": {"pseudo"}, "worst_case": {"worst"}}


def test_dividemix_with_dst_gives_each_network_its_own_heads():
    method = build_small_method("dividemix+dst")
    method.clock.start_stage(1, 10)
    method.clock.step.fill_(5)
    heads = {}
    for suffix, network in (("", method), ("_peer", method.peer)):
        dst = network.attached["dst"]
        own = {"main": network.classifier.head, "pseudo": dst.pseudo_head, "worst": dst.worst_head}
        heads |= {name + suffix: head for name, head in own.items()}
    found = {
        name: find_modules_with_gradient(loss, **heads)
        for name, loss in method(create_random_batch(method)).losses.items()
    }
    expected = {"labelled": "main", "worst_case": "worst"}
    expected |= dict.fromkeys(("clean", "unlabelled", "uniform"), "pseudo")
    assert found == {loss + end: {head + end} for loss, head in expected.items() for end in ("", "_peer")}


def test_dividemix_divides_the_pool_by_the_other_networks_losses():
    class StubPool:
        def apply(self, function, stream):
            return first if function is method.classifier else second

    method, _ = build_method("dividemix", 2, unlabelled_size=4)
    first = torch.tensor([[9.0, 0], [9, 0], [0, 1], [0, 1]])
    second = torch.tensor([[1.0, 0], [1, 0], [0, 9], [0, 9]])
    method.divide_pool(StubPool())
    assert method.noisy_labels.tolist() == method.peer.noisy_labels.tolist() == [0, 0, 1, 1]
    assert method.clean_probability.round().tolist() == [0, 0, 1, 1]
    assert method.peer.clean_probability.round().tolist() == [1, 1, 0, 0]


def test_clean_probability_agrees_with_scikit_learn():
    losses = torch.cat([0.2 * torch.randn(150).abs(), 2 + 0.5 * torch.randn(50)])
    scaled = ((losses - losses.min()) / (losses.max() - losses.min()))[:, None].double().numpy()
    oracle = GaussianMixture(2, reg_covar=5e-4, tol=1e-6, random_state=0).fit(scaled)
    expected = oracle.predict_proba(scaled)[:, oracle.means_.argmin()]
    assert clean_probability(losses).numpy() == pytest.approx(expected, abs=0.01)


def test_clean_probability_is_half_for_equal_losses():
    assert clean_probability(torch.full((7,), 0.3)).tolist() == 7 * [0.5]


@pytest.mark.parametrize("probability", [0, 1])
def test_dividemix_handles_empty_partition(probability):
    method = build_small_method("dividemix", {"ramp": 0})
    method.clock.start_stage(1, 10)
    method.clean_probability.fill_(probability)
    losses = method(create_random_batch(method)).losses
    assert all(loss.isfinite() for loss in losses.values())
    assert (losses["unlabelled"] == 0) == probability


def test_class_queues_keep_last_keys_on_overflow():
    queues, keys = ClassQueues(num_classes=2, length=2, width=3), torch.randn(6, 3)
    untouched = queues.keys[1].clone()
    queues.enqueue_keys(keys, torch.tensor([1, 1, 0, 1, 1, 1]))
    assert torch.equal(queues.keys, torch.stack([keys[2], untouched, keys[5], keys[4]]))
    assert queues.pointer.tolist() == [1, 1]


def test_self_tuning_updates_key_network_twice_per_step():
    values = {"key_decay": 0.5, "projection_width": 4, "strong_labelled_weight": 0.1}
    method = build_small_method("self_tuning", values)
    query, key = method.query_network.head, method.key_network.model.head
    nn.init.ones_(query.weight)
    nn.init.zeros_(key.weight)
    losses = method(create_random_batch(method)).losses
    assert (key.weight == 0.75).all()
    found = {
        name: find_modules_with_gradient(loss, head=method.classifier.head, query=query)
        for name, loss in losses.items()
    }
    assert found == {"labelled": {"head"}, "labelled_contrast": {"query"}, "unlabelled": {"query"}}


@pytest.mark.parametrize(
    ("channels", "expected_channels", "image_size"), [(1, 1, 8), (1, 3, 16), (3, 3, 21), (4, 4, 40)]
)
def test_ali_losses_train_disjoint_modules_for_any_image_shape(channels, expected_channels, image_size):
    def new_backbone():
        backbone = StubBackbone(
            6, nn.Sequential(nn.Flatten(), nn.Linear(channels * image_size**2, 6)), linear_head=True
        )
        backbone.std = torch.ones(expected_channels, 1, 1)
        return backbone

    method, _ = build_method("ali", 3, {"width": 2, "code_size": 4}, new_backbone)
    views = {name: torch.rand(2, channels, image_size, image_size) for name in method.views}
    losses = method(create_batch([0, 1], **views)).losses
    modules = dict(method.classifier.named_children())
    modules |= {name: getattr(method, name) for name in ("joint", "encoder", "decoder")}
    assert find_modules_with_gradient(losses["discriminator"], **modules) == {"backbone", "head", "joint"}
    assert find_modules_with_gradient(losses["generator"], **modules) == {"encoder", "decoder"}


def test_ali_excludes_generated_images_from_running_statistics():
    method = create_trainer("ali", {"width": 2}).method
    method(create_batch([0, 1], **{name: torch.rand(2, 1, 16, 16) for name in method.views}))
    layers = [layer for layer in method.classifier.modules() if isinstance(layer, nn.BatchNorm2d)]
    assert {int(layer.num_batches_tracked) for layer in layers} == {1}
