import contextlib
import functools

import numpy as np
import pytest
import torch

from benchmarks.stock import stock_model
from grokops import InputError, RunSpec
from grokops.models import build_model
from grokops.specs.files import load_run
from grokops.specs.run import strength
from grokops.tasks import splits
from grokops.training import choice
from grokops.training.batched import BatchedEngine
from grokops.training.messages import Compute, State
from grokops.training.native.engine import NativeEngine
from grokops.training.native.library import instruction_sets
from grokops.training.onednn import OneDnnLinears
from grokops.training.torch_engine import TorchEngine
from tests import oracle
from tests.lab import GEOMDR, tiny

ON = {"start": 0, "ramp": 0}
ENGINES = ["torch", *instruction_sets()]


def engine_for(name, spec, state=None):
    return TorchEngine(spec, state) if name == "torch" else NativeEngine(spec, state, name)


def assert_true_gradient(name, spec, state=None):
    engine = engine_for(name, spec, state)
    engine.compute_gradient()
    now = engine.state()
    true = oracle.stock_gradients(spec, now.weights, strength(spec, now.step))
    assert oracle.worst_error(engine.learner.gradients, true) < 1e-4


def test_the_native_engine_was_built():
    assert "baseline" in instruction_sets()


@functools.cache
def trained():
    """The paper's size, until it has memorised."""
    engine = NativeEngine(RunSpec(optimizer={"lr": 3e-3}), None)
    engine.train(500)
    assert engine.evaluate().scores["train/acc"] > 0.99
    return engine.state()


@pytest.mark.parametrize("name", ENGINES)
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


@pytest.mark.parametrize("name", ENGINES)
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
    ],
    ids=str,
)
def test_gradients_and_scores_of_other_shapes_and_losses(name, changes):
    spec = load_run(tiny(regularizer=ON), changes)
    engine = engine_for(name, spec)
    engine.train(5)
    assert_true_gradient(name, spec, engine.state())
    found, model = engine.evaluate(), oracle.stock_copy(spec, engine.state().weights)
    for split, (pairs, labels) in splits(spec.task).items():
        logits, hidden = model(torch.tensor(pairs))
        loss = oracle.stock_loss(spec, model, 0, split).item()
        assert found.scores[f"{split}/loss"].item() == pytest.approx(loss, rel=1e-4)
        assert found.scores[f"{split}/acc"].item() == np.mean(logits.argmax(1).numpy() == labels)
        for layer, rows in enumerate(hidden if split == "train" else ()):
            true = rows.T.cov()
            assert (found.covariances[0, layer] - true).norm() < 1e-4 * true.norm()


@pytest.mark.parametrize("d_star", [4, 16, 32])
def test_the_mlps_gradient(d_star):
    changes = {"model.kind": "mlp", "task.modulus": 23, "regularizer": ON | {"d_star": d_star}}
    assert_true_gradient("torch", load_run({}, changes))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("kind", ["transformer", "mlp"])
def test_onednn_gives_torchs_first_and_second_derivatives(kind):
    spec = load_run({}, {"model.kind": kind, "task.modulus": 11})
    model, pairs = build_model(spec), torch.tensor(splits(spec.task)["train"][0])
    weights, found = [*model.parameters()], []
    for linears in (contextlib.nullcontext(), OneDnnLinears()):
        with linears:
            loss = model(pairs).square().mean()
        first = torch.autograd.grad(loss, weights, create_graph=True)
        total = loss + sum(gradient.square().sum() for gradient in first)
        found.append(torch.cat([part.flatten() for part in torch.autograd.grad(total, weights)]))
    assert (found[1] - found[0]).norm() < 1e-5 * found[0].norm()


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize("clip", [None, 0.05])
def test_twenty_steps_follow_torchs_adamw_on_the_stock_model(name, clip):
    spec = tiny(regularizer=GEOMDR | {"start": 5}, optimizer={"lr": 1e-3, "weight_decay": 2.0})
    spec = load_run(spec, {"optimizer.clip_norm": clip})
    engine = engine_for(name, spec)
    model = oracle.stock_copy(spec, engine.state().weights)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=2.0)
    for step in range(20):
        optimizer.zero_grad()
        oracle.stock_loss(spec, model, 0.1 * min(max(step - 5, 0) / 10, 1)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip or 1e9)
        optimizer.step()
    engine.train(20)
    for key, found in engine.state().weights.items():
        if not key.endswith("qkv.bias"):  # Adam blows up the rounding noise in a key's bias
            true = model.state_dict()[oracle.stock_name(spec, key)].numpy()
            np.testing.assert_allclose(found, true, atol=2e-5, err_msg=key)


@pytest.mark.parametrize("kind", ["transformer", "mlp"])
def test_initial_weights_are_drawn_as_stock_pytorch_draws_them(kind):
    spec = RunSpec(model={"kind": kind, "width": 256, "feedforward": 256})
    torch.manual_seed(0)
    stock, ours = stock_model(spec).state_dict(), build_model(spec).state_dict()
    for name, found in ours.items():
        true = stock[oracle.stock_name(spec, name)]
        assert found.norm().item() == pytest.approx(true.norm().item(), rel=0.2), name
    scaled = build_model(load_run(spec, {"model.init_scale": 3})).state_dict()
    assert all(torch.equal(scaled[name], 3 * ours[name]) for name in ours)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize("model", [{}, {"kind": "mlp", "heads": None}], ids=["transformer", "mlp"])
def test_a_batch_follows_its_runs_trained_alone(model, device):
    task = {"name": "add", "modulus": 31, "train_fraction": 0.79}  # three shards, one padded
    base = load_run({"task": task, "model": {"width": 24, "heads": 2}}, {"model": model})
    changes = [
        {"seed": 0},
        {"seed": 1, "regularizer": ON | {"d_star": 0}, "optimizer.weight_decay": 3},
        {"seed": 2, "regularizer": {"d_star": 3, "start": 6, "ramp": 4, "lambda_max": 5}},
        {"seed": 3, "regularizer": ON | {"d_star": 18, "layers": [0]}, "optimizer.lr": 3e-3},
    ]
    specs = [load_run(base, change) for change in changes]
    assert len({choice.batch_key(spec) for spec in specs}) == 1
    alone = [TorchEngine(spec, None) for spec in specs]
    for steps, engine in enumerate(alone):
        engine.train(2 * steps)  # each joins the batch at a step of its own
    batch = BatchedEngine(specs, [engine.state() for engine in alone], device)
    batch.train(8)
    together = batch.evaluate()
    for run, engine in enumerate(alone):
        engine.train(8)
        assert batch.state(run).step == engine.state().step
        first = engine.learner.packed[1]
        assert (batch.packed[1, run].cpu() - first).norm() < 1e-3 * first.norm()
        own = engine.evaluate()
        assert torch.allclose(together.covariances[run].cpu(), own.covariances[0], atol=1e-4)
        for key, score in own.scores.items():
            assert together.scores[key][run].item() == pytest.approx(score.item(), abs=5e-3)


def test_one_diverging_run_leaves_its_batch_alone():
    spec = tiny(regularizer=ON)
    sound = TorchEngine(spec, None).state()
    broken = State(0, {name: array * np.nan for name, array in sound.weights.items()})
    batch = BatchedEngine([spec, spec], [broken, sound], "cpu")
    batch.train(2)
    assert batch.evaluate().scores["train/loss"].isnan().tolist() == [True, False]


def test_the_choice_of_engine(monkeypatch):
    assert choice.choose_engine(tiny(regularizer={"kind": "grokfast"}), Compute()) == "native"
    assert choice.choose_engine(RunSpec(model={"kind": "mlp"}), Compute()) == "torch"
    assert choice.choose_engine(tiny(), Compute(threads=2)) == "torch"
    monkeypatch.setattr(choice, "instruction_sets", tuple)
    assert choice.choose_engine(tiny(), Compute()) == "torch"
    with pytest.raises(InputError, match=r"C\+\+ compiler"):
        choice.choose_engine(tiny(), Compute("native"))
