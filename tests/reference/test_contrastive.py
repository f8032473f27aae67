"""A view here is its logits followed by its raw embedding; the heads only take them apart."""

import torch
from torch import nn
from torch.nn import functional as F

import methods.hypermatch
from methods.ops.projection import Projection
from tests.reference.cases import assert_close, parametrize_cases, to_tensor
from tests.support.methods import build_method, create_batch

VIEWS = {"labelled": "x", "weak": "w", "strong": "s1", "contrastive": "s2"}
SETTINGS = {
    "tau": "threshold",
    "lambda_u": "unlabelled_weight",
    "lambda_g": "graph_weight",
    "lambda_in": "instance_weight",
    "tau_graph": "graph_threshold",
    "alpha": "prediction_share",
    "da_window": "alignment_window",
    "bank_momentum": "bank_momentum",
}
ADD_ON_SETTINGS = {
    "lambda_c": "weight",
    "self_weight": "self_weight",
    "gate": "gate",
    "tau_push": "push_threshold",
    "K": "top_k",
    "tau_gmm": "gmm_threshold",
    "centroid_momentum": "centroid_momentum",
}
ABLATION_STEPS = {
    "instance": {"pairs": "instance"},
    "class": {"partition": "all_clean", "reweight": False},
    "relaxed": {"partition": "all_noisy", "reweight": False},
    "relaxed_weighted": {"partition": "all_noisy"},
}


class ColumnSlice(nn.Module):
    def __init__(self, *bounds):
        super().__init__()
        self.columns = slice(*bounds)

    def forward(self, features):
        return features[..., self.columns]


def build_stub_method(name, inputs, params, values=None, add_on_values=None, **task_fields):
    classes, size = len(inputs["logits_w"][0]), len(inputs["emb_s1"][0])
    given = {key: value for key, value in params.items() if value is not None}
    add_on = {
        key: given[reference_key] for reference_key, key in ADD_ON_SETTINGS.items() if reference_key in given
    }
    add_on |= {"temperature": given.get("t_c", given["t"]), "embedding_size": size} | (add_on_values or {})
    values = (
        {key: given[reference_key] for reference_key, key in SETTINGS.items() if reference_key in given}
        | {"similarity_temperature": given["t"], "embedding_size": size}
        | {f"{name.partition('+')[2]}.{key}": value for key, value in add_on.items()}
        | (values or {})
    )
    method, _ = build_method(name, classes, values, **task_fields)
    method.classifier.head = ColumnSlice(classes)
    for module in list(method.modules()):
        if isinstance(module, Projection):
            module.layers = ColumnSlice(classes, None)
    return method


def take_step(method, inputs, trained=None):
    """The outcome, and the case's figures by their names there. What a case does not give is 0."""
    labels, views, actual = inputs.get("labels_x", [0]), {}, {}
    classes, size = method.task.classes, len(inputs["emb_s1"][0])
    embeddings = {}
    for name in method.views:
        rows, suffix = len(labels if name == "labelled" else inputs["emb_s1"]), VIEWS[name]
        embeddings[suffix] = to_tensor(inputs.get(f"emb_{suffix}", [[0.0] * size] * rows), grad=True)
        logits = to_tensor(inputs.get(f"logits_{suffix}", [[0.0] * classes] * rows))
        views[name] = torch.cat([logits, embeddings[suffix]], 1)
    outcome = method(create_batch(labels, labelled_index=inputs.get("index_x"), **views))
    actual["loss"] = sum(outcome.losses.values())
    (outcome.losses[trained] if trained else actual["loss"]).backward()
    actual |= {f"grad_emb_{suffix}": embedding.grad for suffix, embedding in embeddings.items()}
    settings = [method.settings, *(add_on.settings for add_on in method.add_ons)]
    weights = {key: value for part in settings for key, value in part}
    for reference_key, key, weight in (
        ("loss_u", "unlabelled", "unlabelled_weight"),
        ("loss_g", "graph", "graph_weight"),
        ("loss_in", "instance", "instance_weight"),
        ("loss_c", "ccssl", "weight"),
        ("loss_c", "hypermatch", "weight"),
    ):
        if key in outcome.losses:
            actual[reference_key] = outcome.losses[key] / weights[weight]
    targets = outcome.targets
    return outcome, actual | {
        "loss_x": outcome.losses["labelled"],
        "mask": targets.weight,
        "target": targets.target,
    }


def assert_all_close(actual, outputs, case):
    for name, expected in outputs.items():
        assert_close(actual[name], expected, case)


def record_calls(monkeypatch, owner, name):
    """The arguments and the result of the latest call."""
    call, function = {}, getattr(owner, name)

    def record_call(*arguments):
        call.update(arguments=arguments, result=function(*arguments))
        return call["result"]

    monkeypatch.setattr(owner, name, record_call)
    return call


def load_history(method, state):
    for mean in state["da_history"]:
        method.mean_prediction.update(to_tensor(mean))


@parametrize_cases("weighted_supcon")
def test_weighted_contrastive_loss(case):
    inputs = case["inputs"]
    # Each label with its score as the confidence: the rest is spread over enough classes to stay below it.
    labels, scores = to_tensor(inputs["labels"])[:, None], to_tensor(inputs["scores"])[:, None]
    classes = int(labels.max() + 2 + 1 / scores.min())
    probabilities = ((1 - scores) / (classes - 1)).repeat(1, classes).scatter(1, labels, scores)
    inputs = inputs | {"logits_w": probabilities.log().tolist()}
    _, actual = take_step(build_stub_method("fixmatch+ccssl", inputs, case["params"]), inputs)
    assert_all_close(actual | {"loss": actual["loss_c"]}, case["outputs"], case)


@parametrize_cases("ccssl_fixmatch")
def test_ccssl(case):
    _, actual = take_step(build_stub_method("fixmatch+ccssl", case["inputs"], case["params"]), case["inputs"])
    assert_all_close(actual, case["outputs"], case)


@parametrize_cases("hypermatch")
def test_hypermatch(case, monkeypatch):
    method = build_stub_method("fixmatch+hypermatch", case["steps"][0]["inputs"], case["params"])
    hypermatch = method.attached["hypermatch"]
    hypermatch.centroids.copy_(to_tensor(case["initial_state"]["centroids"]))
    calibration = record_calls(monkeypatch, hypermatch, "calibrate_probabilities")
    loss = record_calls(monkeypatch, hypermatch, "compute_relaxed_loss")
    mixture = record_calls(monkeypatch, methods.hypermatch, "fit_gaussian_mixture")
    for step in case["steps"]:
        outcome, actual = take_step(method, step["inputs"])
        _, labels, scores, _ = (argument[0] for argument in loss["arguments"])
        clean = outcome.guesses["hypermatch.clean"].weight
        actual |= {
            "centroids": hypermatch.centroids,
            "calibrated": calibration["result"],
            "gmm_input": mixture["arguments"][0][0],
            "clean": clean.int(),
            "row_labels": torch.cat([labels[:, 0], labels[~clean, 1:].T.flatten()]),
            "row_scores": torch.cat([scores[:, 0], scores[~clean, 1:].T.flatten()]),
        }
        assert_all_close(actual, step["outputs"], case)


@parametrize_cases("hypermatch_ablation")
def test_hypermatch_ablation(case):
    parts = ABLATION_STEPS[case["params"]["variant"]] | {"calibration": False}
    method = build_stub_method("fixmatch+hypermatch", case["inputs"], case["params"], add_on_values=parts)
    assert_all_close(take_step(method, case["inputs"])[1], case["outputs"], case)


@parametrize_cases("comatch")
def test_comatch(case, monkeypatch):
    params, state, first = case["params"], case["initial_state"], case["steps"][0]["inputs"]
    sizes = {"labelled_batch": len(first["labels_x"]), "unlabelled_batch": len(first["emb_w"])}
    length = len(state["bank_emb"])
    name = "comatch" if "K" not in params else "comatch+ccssl" if params["K"] == 1 else "comatch+hypermatch"
    values = sizes | {"bank_batches": length // sum(sizes.values())}
    method = build_stub_method(
        name, first, params, values, ABLATION_STEPS["relaxed_weighted"] | {"calibration": False}
    )
    load_history(method, state)
    method.bank.embeddings.copy_(F.normalize(to_tensor(state["bank_emb"]).float()))
    method.bank.probabilities.copy_(to_tensor(state["bank_probs"]))
    method.bank.written.fill_(state["bank_pointer"] + 2 * length * params["smoothing"])
    calls = {
        "aligned": record_calls(monkeypatch, method, "predict_aligned"),
        "graph": record_calls(monkeypatch, method, "build_graph"),
    }
    for step in case["steps"]:
        _, actual = take_step(method, step["inputs"])
        actual |= {name: call["result"] for name, call in calls.items()}
        actual |= {"bank_probs": method.bank.probabilities, "bank_pointer": method.bank.written % length}
        assert_all_close(actual, step["outputs"], case)


@parametrize_cases("simmatch")
def test_simmatch(case, monkeypatch):
    inputs, state, outputs = case["inputs"], case["initial_state"], case["outputs"]
    method = build_stub_method("simmatch", inputs, case["params"], labels=to_tensor(state["bank_labels"]))
    load_history(method, state)
    method.bank.copy_(F.normalize(to_tensor(state["bank_emb"])))
    method.clock.step.fill_(1023 if case["params"]["warmup"] else 1024)
    calls = {
        "aligned": record_calls(monkeypatch, method, "predict_aligned"),
        "instance_target": record_calls(monkeypatch, method, "compute_instance_target"),
    }
    _, actual = take_step(method, inputs, trained=None if "loss" in outputs else "instance")
    actual |= {name: call["result"] for name, call in calls.items()} | {"bank_emb": method.bank}
    assert_all_close(actual, outputs, case)
