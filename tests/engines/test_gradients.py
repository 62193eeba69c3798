import functools

import numpy as np
import pytest
import torch

from benchmarks.stock import stock_model
from grokops import RunSpec
from grokops.engines.batched.engine import BatchedEngine
from grokops.engines.native.engine import NativeEngine
from grokops.engines.native.library import instruction_sets
from grokops.engines.torch_engine import TorchEngine
from grokops.models.building import build_model
from grokops.specs.files import resolve_run
from grokops.tasks import splits
from grokops.updates.schedules import sampled, strength
from grokops.updates.state import State
from tests import oracle
from tests.lab import GEOMDR, tiny

ON = {"start": 0, "ramp": 0}
ENGINES = ["torch", *instruction_sets()]
BLOCKS = ["pre", "pre-single", "post", "post-single"]
MLP = {"model.kind": "mlp", "model.heads": None, "model.feedforward": None}


def engine_for(name, spec, state=None):
    return TorchEngine(spec, state) if name == "torch" else NativeEngine(spec, state, name)


def gradient_of(name, spec, state):
    """By parameter, with the state at which it was taken."""
    if name != "batched":
        engine = engine_for(name, spec, state)
        engine.compute_gradient()
        return engine.learner.gradients, engine.state()
    # From moments of zero, AdamW's first moment becomes (1 − β₁) times the gradient.
    engine = BatchedEngine([spec], [state and State(state.step, state.weights)], "cpu")
    before = engine.state(0)
    engine.train(1)
    first = engine.packed[1, 0] / (1 - spec.optimizer.betas[0])
    return engine.program.layout.views(first), before


def assert_true_gradient(name, spec, state=None, tolerance=1e-4):
    if name == "batched" and spec.regularizer and spec.regularizer.d_star >= 16:
        tolerance = max(tolerance, 1e-3)  # it finds the eigenvectors in float32
    found, now = gradient_of(name, spec, state)
    true = oracle.stock_gradients(spec, now.weights, strength(spec.regularizer, now.step))
    assert oracle.worst_error(found, true) < tolerance


def test_the_native_engine_was_built():
    assert "baseline" in instruction_sets()


@functools.cache
def trained():
    """The paper's size, until it has memorised."""
    engine = NativeEngine(RunSpec(optimizer={"lr": 3e-3}), None)
    engine.train(500)
    assert engine.evaluate().scores["train/acc"] > 0.99
    return engine.state()


@pytest.mark.parametrize("name", [*ENGINES, "batched"])
@pytest.mark.parametrize("regularizer", [None, ON], ids=["plain", "geomdr"])
@pytest.mark.parametrize("state", [lambda: None, trained], ids=["initial", "trained"])
def test_gradients_at_the_papers_size(name, regularizer, state):
    spec = RunSpec(task={"split_seed": 1}, regularizer=regularizer)  # partly unseen examples
    assert_true_gradient(name, spec, state())


@pytest.mark.parametrize("name", ENGINES)
def test_near_a_minimum_the_gradient_is_as_good_as_float32_allows(name):
    """There the examples' gradients all but cancel, and stock float32 misses 1e-4 as well."""
    engine, weights = engine_for(name, RunSpec(), trained()), trained().weights
    engine.compute_gradient()
    true = oracle.stock_gradients(RunSpec(), weights, 0)
    stock = oracle.worst_error(oracle.stock_gradients(RunSpec(), weights, 0, torch.float32), true)
    assert oracle.worst_error(engine.learner.gradients, true) < max(1e-4, 5 * stock)


@pytest.mark.parametrize("name", [*ENGINES, "batched"])
@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"width": 128, "feedforward": 64, "heads": 4}},
        {"model": {"width": 64, "feedforward": 128, "heads": 8, "depth": 3}},
        {"model": {"width": 21, "feedforward": 13, "heads": 3, "depth": 1}},
        {"regularizer.layers": [0], "regularizer.d_star": 0, "model.init_scale": 2},
        {"loss.kind": "stablemax"},
        {"loss.dtype": "float64"},
        {"loss": {"kind": "stablemax", "dtype": "float64"}},
        {"regularizer.normalize": True},
        {"regularizer.normalize": True, "model.init_scale": 0.1, "regularizer.layers": [1]},
        MLP | {"model.width": 37},
        MLP | {"model": {"width": 256, "depth": 1}, "regularizer.d_star": 40},
        MLP | {"regularizer.layers": [0]},
        MLP | {"model.embedding": 30, "loss.kind": "stablemax"},
        MLP | {"regularizer.normalize": True, "loss.dtype": "float64"},
        MLP | {"regularizer": {"normalize": True, "d_star": 8}, "model.embedding": 4},
    ],
    ids=str,
)
def test_gradients_and_scores_of_other_shapes_and_losses(name, changes):
    document = tiny(regularizer=ON).model_dump(exclude={"model": {"position_std"}})
    spec = resolve_run(document, changes)
    engine = BatchedEngine([spec], [None], "cpu") if name == "batched" else engine_for(name, spec)
    engine.train(5)
    assert_true_gradient(name, spec, engine.state(0))
    found, model = engine.evaluate(), oracle.stock_copy(spec, engine.state(0).weights)
    for split, (pairs, labels) in splits(spec.task).items():
        logits, hidden = model(torch.tensor(pairs))
        loss = oracle.stock_loss(spec, model, 0, split).item()
        assert found.scores[f"{split}/loss"][0].item() == pytest.approx(loss, rel=1e-4)
        assert found.scores[f"{split}/acc"][0].item() == np.mean(logits.argmax(1).numpy() == labels)
        for layer, rows in enumerate(hidden if split == "train" else ()):
            true = rows.T.cov()
            assert (found.covariances[layer][0] - true).norm() < 1e-4 * true.norm()


@functools.cache
def trained_mlp(first, block):
    """The paper's size, part of the way into a collapse."""
    model = {"kind": "mlp", "input": first, "block": block}
    spec = RunSpec(model=model, task={"modulus": 31}, regularizer=ON)
    engine = TorchEngine(spec, None)
    engine.train(60)
    return engine.state()


@pytest.mark.parametrize(
    ("name", "first", "block"),
    [
        *((name, "gelu-norm", "post-single") for name in (*ENGINES, "batched")),
        *(("torch", "linear", block) for block in BLOCKS),
        ("torch", "gelu-norm", "pre"),
        ("batched", "linear", "pre"),
    ],
)
@pytest.mark.parametrize("d_star", [None, 4, 16, 64])
def test_the_mlps_gradient(name, first, block, d_star):
    """At d* = 16 and more, a linear h₀ has no tail, and the paper's has one."""
    method = d_star and ON | {"d_star": d_star}
    model, task = {"kind": "mlp", "input": first, "block": block}, {"modulus": 31, "split_seed": 1}
    spec = RunSpec(model=model, task=task, regularizer=method)
    # So deep in the spectrum, a float32 covariance barely tells neighbouring eigenvalues apart.
    assert_true_gradient(name, spec, trained_mlp(first, block), 3e-3 if d_star == 64 else 1e-4)


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize("kind", ["transformer", "mlp"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.999])
def test_a_sampled_penalty_is_that_of_the_examples_drawn(name, kind, share):
    method = ON | {"sample": share, "d_star": 4}
    spec = RunSpec(model={"kind": kind}, task={"modulus": 31}, regularizer=method)
    engine = engine_for(name, spec)
    engine.train(3)
    engine.compute_gradient()
    drawn = sampled(spec, spec.regularizer, 3, spec.task.sizes[0])
    true = oracle.stock_gradients(spec, engine.state().weights, 1, drawn=drawn)
    assert oracle.worst_error(engine.learner.gradients, true) < 1e-4


def test_a_sample_is_drawn_evenly_and_anew_by_seed_and_step():
    spec = RunSpec(regularizer={"sample": 0.1})
    draws = np.array([sampled(spec, spec.regularizer, step, 200) for step in range(2000)])
    assert set(draws.sum(1)) == {20} and len(np.unique(draws, axis=0)) == 2000
    assert np.abs(draws.mean(0) - 0.1).max() < 4.5 * (0.1 * 0.9 / 2000) ** 0.5
    assert np.array_equal(draws[7], sampled(spec, spec.regularizer, 7, 200))
    other = resolve_run(spec, {"seed": 1})
    assert not np.array_equal(draws[7], sampled(other, spec.regularizer, 7, 200))


@pytest.mark.parametrize("name", [*ENGINES, "batched"])
@pytest.mark.parametrize(
    ("kind", "task"), [("mlp", "add"), ("mlp", "perm"), ("transformer", "perm")]
)
def test_the_gradient_at_the_papers_other_sizes(name, kind, task):
    assert_true_gradient(name, RunSpec(model={"kind": kind}, task={"name": task}, regularizer=ON))


@pytest.mark.parametrize("name", ENGINES)
def test_the_normalised_penalty_of_a_constant_layer_is_zero(name):
    spec = tiny(regularizer=ON | {"normalize": True})
    weights = {key: 0 * array for key, array in engine_for(name, spec).state().weights.items()}
    engine, plain = (engine_for(name, each, State(0, weights)) for each in (spec, tiny()))
    engine.compute_gradient()
    plain.compute_gradient()
    assert torch.allclose(engine.learner.gradient, plain.learner.gradient, atol=1e-7)


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize("clip", [None, 0.05])
def test_twenty_steps_follow_torchs_adamw_on_the_stock_model(name, clip):
    spec = tiny(regularizer=GEOMDR | {"start": 5}, optimizer={"lr": 1e-3, "weight_decay": 2.0})
    spec = resolve_run(spec, {"optimizer.clip_norm": clip})
    engine = engine_for(name, spec)
    model = oracle.stock_copy(spec, engine.state().weights)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=2.0)
    for step in range(20):
        optimizer.zero_grad()
        oracle.stock_loss(
            spec, model, 0.1 * np.sin(np.clip(step - 5, 0, 10) * np.pi / 20) ** 2
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip or 1e9)
        optimizer.step()
    engine.train(20)
    for key, found in engine.state().weights.items():
        if not key.endswith("qkv.bias"):  # Adam blows up the rounding noise in a key's bias
            true = model.state_dict()[oracle.stock_name(spec, key)].numpy()
            np.testing.assert_allclose(found, true, atol=2e-5, err_msg=key)


@pytest.mark.parametrize("kind", ["transformer", "mlp"])
def test_initial_weights_are_drawn_as_stock_pytorch_draws_them(kind):
    spec = RunSpec(model={"kind": kind, "width": 256})
    torch.manual_seed(0)
    stock, ours = stock_model(spec).state_dict(), build_model(spec).state_dict()
    for name, found in ours.items():
        true = stock[oracle.stock_name(spec, name)]
        assert found.norm().item() == pytest.approx(true.norm().item(), rel=0.2), name
    scaled = build_model(resolve_run(spec, {"model.init_scale": 3})).state_dict()
    assert all(torch.equal(scaled[name], 3 * ours[name]) for name in ours)
