import torch
from torch.nn import functional as F

from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.reference.test_mixing import build_linear, create_linear, patch_mixup_sampling
from tests.support.methods import build_method, create_batch


@parametrize_cases("noisy_student")
def test_noisy_student(case):
    teacher, student = to_tensor(case["inputs"]["z_teacher"]), to_tensor(case["inputs"]["z_student"])
    method, _ = build_method("noisy_student", teacher.shape[1], {"temperature": case["params"]["T"]})
    method.clock.start_stage(1, 10)
    index = 99 - 2 * torch.arange(len(teacher))
    method.teacher_logits[index] = teacher
    outcome = method(create_batch([0], index, labelled=student[:1], strong=student))
    assert_close(outcome.losses["unlabelled"], case["outputs"]["unsup"], case)


@parametrize_cases("self_tuning")
def test_self_tuning(case):
    params, queue = case["params"], to_tensor(case["inputs"]["queue"])
    values = {"keys_per_class": params["K"], "temperature": params["T"], "projection_width": queue.shape[1]}
    method, _ = build_method("self_tuning", params["num_classes"], values)
    method.key_network.update = lambda: None  # the stub network has no weights to average
    method.queues.keys.copy_(F.normalize(queue))
    for step in case["steps"]:
        inputs, expected = step["inputs"], step["outputs"]
        loss = method.compute_contrastive_loss(
            to_tensor(inputs["query"]), to_tensor(inputs["key"]), to_tensor(inputs["label"])
        )
        assert_close(loss, expected["pgc"], case)
        assert_close(method.queues.keys, expected["queue_after"], case)
        assert method.queues.pointer.tolist() == expected["pointer_after"]


@parametrize_cases("dividemix")
def test_dividemix(case, monkeypatch):
    """The vector's labeled rows are our clean pool images, and no row has a true label."""
    inputs, params, expected = case["inputs"], case["params"], case["outputs"]
    values = {"temperature": params["T"], "unlabelled_weight": params["lam"], "clean_threshold": 0, "ramp": 1}
    method = build_linear("dividemix", inputs, values)
    method.peer.classifier.head = create_linear(inputs["peer_weight"], inputs["peer_bias"])
    method.clock.start_stage(1, params["ramp_epochs"])
    method.clock.step.fill_(params["epoch"] - params["warmup_epochs"])
    clean, other = len(inputs["x_l1"]), len(inputs["x_u1"])
    method.noisy_labels[:clean] = to_tensor(inputs["y_l"])
    method.clean_probability[:clean] = to_tensor(inputs["clean_prob"])

    # The reference stacks (l1, l2, u1, u2), and the method (l1, u1, l2, u2).
    l1, l2, u1, u2 = torch.arange(2 * (clean + other)).split([clean, clean, other, other])
    their_row = torch.cat([l1, u1, l2, u2])
    patch_mixup_sampling(
        monkeypatch, inputs["beta_draw"], their_row.argsort()[to_tensor(inputs["perm"])[their_row]]
    )
    weak, weak_2 = (to_tensor(inputs[f"x_l{view}"] + inputs[f"x_u{view}"]) for view in (1, 2))
    views = {"weak": weak, "weak_2": weak_2, "labelled": weak[:0], "labelled_2": weak[:0]}
    outcome = method(create_batch(torch.zeros(0, dtype=torch.long), **views))
    losses = outcome.losses
    sum(losses.values()).backward()

    assert_close(outcome.targets.target, expected["refined"] + expected["guess"], case)
    assert_close(losses["clean"], expected["sup"], case)
    assert_close(losses["unlabelled"], expected["lam_now"] * expected["unsup"], case)
    assert_close(losses["uniform"], expected["prior_penalty"], case)
    assert_close(losses["clean"] + losses["unlabelled"] + losses["uniform"], expected["total"], case)
    assert_close(method.classifier.head.weight.grad, expected["grad_weight"], case)
