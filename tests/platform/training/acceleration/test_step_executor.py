"""Graph replay against eager steps: on the CPU, and with CUDA where available."""

import copy
import functools
import io
import itertools

import pytest
import torch

from methods.core.method import COMPONENT_REGISTRY
from methods.core.registry import MethodSpec
from methods.fixmatch import FixMatch
from platform.models.backbones import BACKBONE_REGISTRY, register_backbone
from platform.models.small_cnn import SmallCNN
from platform.training.acceleration import compilation, step_executor
from platform.training.acceleration.cpu_graph import CpuGraph
from platform.training.acceleration.replay_check import ReplayCheck
from tests.methods.test_every_method import MINIMAL_SPECS
from tests.support.runs import create_trainer, train_to_end

CAPTURABLE = [
    name for name in MINIMAL_SPECS if all(part.capturable for part in MethodSpec.parse(name).components)
]
# Every stage has steps to replay, and evaluations fall between them.
SHORT_RUN = {
    **{"steps": 10, "evaluations": 3, "validation_per_class": 1, "threshold": 0.15, "execution": "graph"},
    **{"unlabelled_per_class": 5, "labelled_batch": 4, "unlabelled_batch": 8, "operations": 1},
    **{"sa_cutout.start": 0.5, "dividemix.warm_up": 0.4, "remixmatch_star.estimation": 0.5},
    **{"laplacenet.longest_warm_up": 0.4, "laplacenet.neighbours": 5, "noisy_student.rounds": 1},
    **{"sswpl.pretraining": 0.3, "sswpl.fine_tuning": 0.3, "darp.interval": 2},
}
EXTRA_CASES = [
    ("fixmatch+dst+saw", {"optimiser": "adam", "passes": "joint", "ema": 0, "neck": 8}),
    (
        "fixmatch",
        {"crop": "resized", "randaugment": "timm", "strong_labelled_weight": 0.1, "passes": "three"},
    ),
    ("fixmatch", {"crop": "original", "warmup_fraction": 0.8, "layer_decay": 0.7}),
    ("remixmatch+saw", {"randaugment": "hypermatch", "unlabelled_weak_crop": "center", "optimiser": "adamw"}),
    ("bda", {"bda.discrepancy": "lmmd", "bda.separate_labeller": False}),
]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def run_graph_and_eager(method="fixmatch", values=None, device="cpu"):
    values = SHORT_RUN | (values or {})
    shortest = 0.5 if "sa_cutout" in method else min(create_trainer(method, values).method.stages)
    values["steps"] = round(8 / shortest)
    return [
        train_to_end(create_trainer(method, values | execution, device=device))
        for execution in ({}, {"execution": "eager"})
    ]


def assert_same_state(first, second, tolerance=0):
    states = [trainer.state_dict() for trainer in (first, second)]
    for state in states:
        points = state["curves"].pop("points")
        state["points"] = {point[:3]: point[3] for point in points}
        if tolerance:  # rounding can change counts of images
            state["points"] = {key: value for key, value in state["points"].items() if "loss." in key[1]}
            del state["validation_score"]
    torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "values"), [(name, {}) for name in CAPTURABLE] + EXTRA_CASES)
def test_graph_replay_equals_eager_run(method, values):
    replayed, eager = run_graph_and_eager(method, values)
    assert (replayed.execution, eager.execution) == ("CPU graph", "eager (as set)")
    assert_same_state(replayed, eager)


def test_load_state_dict_between_replays_takes_effect():
    trainer = create_trainer("flexmatch", SHORT_RUN | {"steps": 16})
    steps = trainer.train()
    list(itertools.islice(steps, 7))
    checkpoint = copy.deepcopy(trainer.state_dict())
    list(itertools.islice(steps, 3))
    trainer.load_state_dict(checkpoint)
    list(steps)
    assert trainer.execution == "CPU graph"
    assert_same_state(
        trainer, train_to_end(create_trainer("flexmatch", SHORT_RUN | {"steps": 16, "execution": "eager"}))
    )


def count_steps_in_python(method, probabilities):
    method.count = getattr(method, "count", 0) + 1
    return probabilities * 0.99**method.count


def rebind_tensor(method, probabilities):
    method.mean = 0.5 * getattr(method, "mean", 0) + 0.5 * probabilities
    return method.mean


CAPTURE_BLOCKERS = [
    (count_steps_in_python, "mul.Tensor changes"),
    (rebind_tensor, "mul.Tensor changes"),
    (lambda _, p: p / p.max().item(), "_local_scalar_dense.default needs the host"),
    (lambda _, p: p / p[p > 0].max(), "index.Tensor needs the host"),
    (lambda _, p: p * torch.tensor([1.0], device=p.device), "lift_fresh.default needs the host"),
]


def patch_refine(monkeypatch, function):
    monkeypatch.setattr(FixMatch, "refine", lambda method, probabilities, _: function(method, probabilities))


@pytest.mark.parametrize(("fault", "reason"), CAPTURE_BLOCKERS)
def test_capture_blocker_falls_back_to_eager_with_reason(monkeypatch, fault, reason):
    patch_refine(monkeypatch, fault)
    trainer = train_to_end(create_trainer("fixmatch", SHORT_RUN | {"steps": 6}))
    assert trainer.execution.startswith(f"eager (aten.{reason}")


def skip_last_update(calls):
    last_update = [call for call in calls if call.operation._schema.is_mutable][-1]
    return [call for call in calls if call is not last_update]


def skip_optimizer(calls):
    return [call for call in calls if "fused_sgd" not in str(call.operation)]


def skip_random_draws(calls):
    return [call for call in calls if call.operation.overloadpacket is not torch.ops.aten.randint]


@pytest.mark.parametrize(
    ("corrupt_calls", "difference"),
    [(skip_last_update, "1 of"), (skip_optimizer, "tensors"), (skip_random_draws, "generator's state")],
)
def test_replay_check_rejects_a_wrong_graph_and_restores_the_state(monkeypatch, corrupt_calls, difference):
    class CorruptGraph(CpuGraph):
        def bind_calls(self, calls):
            super().bind_calls(corrupt_calls(calls))

    monkeypatch.setitem(step_executor.GRAPH_CLASSES, "cpu", CorruptGraph)
    fallback, eager = run_graph_and_eager()
    assert fallback.execution.startswith("eager (replay differs from an eager step in")
    assert difference in fallback.execution
    assert_same_state(fallback, eager)


def test_replay_check_allows_the_noise_between_eager_steps():
    state, noise = torch.zeros(1000), torch.Generator().manual_seed(0)
    check = ReplayCheck(lambda: state.add_(torch.randn(1000, generator=noise)), [state], [])
    assert check.find_mismatch(lambda: state.add_(torch.randn(1000, generator=noise))) is None
    assert check.find_mismatch(lambda: state.add_(100)) is not None
    assert check.find_mismatch(lambda: state.fill_(torch.inf)) is not None
    assert not state.any()


@pytest.fixture
def plugin_registry():
    methods, bodies = set(COMPONENT_REGISTRY), set(BACKBONE_REGISTRY)
    yield
    for table, names in ((COMPONENT_REGISTRY, methods), (BACKBONE_REGISTRY, bodies)):
        for name in table.keys() - names:
            del table[name]


def test_plugin_is_captured_only_if_it_opts_in(plugin_registry):
    class Silent(FixMatch, name="silent"):
        pass

    class OptedIn(FixMatch, name="opted_in"):
        capturable = True

    @register_backbone
    def silent_body(channels):
        return SmallCNN(channels)

    @register_backbone
    def opted_in_body(channels):
        body = SmallCNN(channels)
        body.capturable = True
        return body

    def get_execution(method, backbone):
        return train_to_end(create_trainer(method, SHORT_RUN | {"steps": 5, "backbone": backbone})).execution

    assert get_execution("silent", "small_cnn") == "eager (silent does not set capturable = True)"
    assert get_execution("fixmatch", "silent_body") == "eager (silent_body does not set capturable = True)"
    assert get_execution("opted_in", "opted_in_body") == "CPU graph"


def test_capture_failure_loses_no_step(monkeypatch):
    class FailingGraph(CpuGraph):
        def capture_step(self, function):
            raise RuntimeError("unsupported")

    monkeypatch.setitem(step_executor.GRAPH_CLASSES, "cpu", FailingGraph)
    fallback, eager = run_graph_and_eager()
    assert fallback.execution == "eager (capture failed: unsupported)"
    assert_same_state(fallback, eager)


def test_execution_states_eager_reason(monkeypatch):
    def get_execution():
        return train_to_end(create_trainer("fixmatch", SHORT_RUN | {"steps": 2})).execution

    assert get_execution() == "eager (too few steps to capture)"
    monkeypatch.setattr(step_executor, "get_world_size", lambda: 2)
    assert get_execution() == "eager (several workers)"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"steps": 200}, "CPU graph"),
        ({"steps": 199}, "eager (no GPU)"),
        ({"steps": 200, "image_size": 128}, "eager (no GPU)"),
        ({"steps": 200, "backbone": "wrn_28_2", "image_size": 8}, "eager (no GPU)"),
    ],
)
def test_cpu_graph_is_the_default_for_many_small_steps(values, expected):
    trainer = create_trainer("labels_only", values | {"labelled_batch": 2})
    list(itertools.islice(trainer.train(), 5))
    assert trainer.execution == expected


@pytest.fixture
def set_compile_backend(monkeypatch):
    def set_backend(backend):
        monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))

    compilation.get_compiled_feature_map.cache_clear()
    yield set_backend
    compilation.get_compiled_feature_map.cache_clear()
    torch.compiler.reset()


@pytest.fixture
def capture_compiled_steps(monkeypatch):
    """Capture a step with `execution=compiled`, as a GPU does."""
    monkeypatch.setattr(step_executor, "_should_capture_on_cpu", lambda *_: True)


@pytest.mark.slow
@pytest.mark.usefixtures("capture_compiled_steps")
def test_execution_omits_compiled_after_a_compiler_error(set_compile_backend):
    def raise_compiler_error(graph, inputs):
        raise OSError("no C++ compiler")

    set_compile_backend(raise_compiler_error)
    fallback, eager = run_graph_and_eager(values={"execution": "compiled"})
    assert fallback.execution.startswith("CPU graph (compilation failed: BackendCompilerFailed")
    assert_same_state(fallback, eager)


@pytest.mark.slow
@pytest.mark.usefixtures("capture_compiled_steps")
def test_execution_omits_compiled_after_a_capture_error(monkeypatch, set_compile_backend):
    class UnsupportedGraph(CpuGraph):
        def capture_step(self, function):
            raise ValueError("unsupported")

    set_compile_backend("eager")
    monkeypatch.setitem(step_executor.GRAPH_CLASSES, "cpu", UnsupportedGraph)
    fallback, eager = run_graph_and_eager(values={"execution": "compiled"})
    assert fallback.execution == "eager (capture failed: unsupported)"
    assert_same_state(fallback, eager)


@pytest.mark.slow
def test_compilation_is_reused_across_settings_and_methods(set_compile_backend):
    """Dynamo decides what is recompiled. The backend runs its graphs directly, so needs no compiler."""
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    def count_graphs_after(method, values):
        trainer = train_to_end(create_trainer(method, SHORT_RUN | {"execution": "compiled"} | values))
        assert trainer.execution == "eager, compiled (no GPU)"
        assert_same_state(trainer, train_to_end(create_trainer(method, SHORT_RUN | values)))
        return len(graphs)

    set_compile_backend(record_graph)
    assert count_graphs_after("fixmatch", {}) == 2  # with gradient and without
    assert (
        count_graphs_after("fixmatch", {"threshold": 0.5, "unlabelled_weight": 3, "learning_rate": 0.1}) == 2
    )
    assert count_graphs_after("flexmatch+saw", {}) == 2
    assert count_graphs_after("fixmatch", {"labelled_batch": 6}) == 3


@pytest.fixture
def exact_cuda():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield {"precision": "float32", "learning_rate": 0.003}


@needs_cuda
@pytest.mark.parametrize(("method", "values"), [(name, {}) for name in CAPTURABLE] + EXTRA_CASES)
def test_cuda_graph_matches_eager_steps(method, values, exact_cuda):
    replayed, eager = run_graph_and_eager(method, values | exact_cuda, "cuda")
    assert replayed.execution == "CUDA graph"
    assert_same_state(replayed, eager, tolerance=1e-3)


@needs_cuda
def test_compiled_cuda_graph_matches_eager_steps(exact_cuda):
    replayed, eager = run_graph_and_eager("fixmatch+dst", exact_cuda | {"execution": "compiled"}, "cuda")
    assert replayed.execution == "CUDA graph, compiled"
    assert_same_state(replayed, eager, tolerance=1e-2)


@needs_cuda
def test_cuda_capture_failure_affects_neither_this_run_nor_the_next(monkeypatch, exact_cuda):
    with monkeypatch.context() as patch:
        patch.setattr(FixMatch, "after_step", lambda _: torch.cuda.current_stream().synchronize())
        fallback, eager = run_graph_and_eager("fixmatch+dst", exact_cuda, "cuda")
    assert fallback.execution.startswith("eager (capture failed")
    assert_same_state(fallback, eager, tolerance=1e-3)
    assert train_to_end(create_trainer("fixmatch", SHORT_RUN, device="cuda")).execution == "CUDA graph"


@needs_cuda
@pytest.mark.parametrize("method", CAPTURABLE)
def test_cuda_graph_passes_the_replay_check_with_default_kernels(method):
    """In bfloat16 and with cuDNN's fastest kernels, eager steps differ from one another too."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        replayed, _ = run_graph_and_eager(method, {"backbone": "wrn_28_2"}, "cuda")
    assert replayed.execution == "CUDA graph"


@needs_cuda
def test_replay_check_rejects_a_cuda_graph_with_a_frozen_constant(monkeypatch, exact_cuda):
    def scale_head_while_capturing(method):
        method.classifier.head.weight.data.mul_(0.5 if torch.cuda.is_current_stream_capturing() else 1)

    monkeypatch.setattr(FixMatch, "after_step", scale_head_while_capturing)
    fallback, eager = run_graph_and_eager("fixmatch", exact_cuda, "cuda")
    assert fallback.execution.startswith("eager (replay differs")
    assert_same_state(fallback, eager, tolerance=1e-3)


@needs_cuda
def test_cuda_run_resumes_to_the_state_of_an_uninterrupted_one(exact_cuda):
    values = SHORT_RUN | exact_cuda | {"steps": 20, "neck": 8}
    uninterrupted, checkpoint = create_trainer("flexmatch+dst", values, device="cuda"), io.BytesIO()
    for _ in uninterrupted.train():
        if uninterrupted.step == 10:
            torch.save(uninterrupted.state_dict(), checkpoint)
    expected = copy.deepcopy(uninterrupted.optimizer_state.model.state_dict())
    resumed = create_trainer("flexmatch+dst", values, device="cuda")
    resumed.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue()), map_location="cpu"))
    assert train_to_end(resumed).execution == "CUDA graph"
    torch.testing.assert_close(resumed.optimizer_state.model.state_dict(), expected, rtol=1e-4, atol=1e-4)
