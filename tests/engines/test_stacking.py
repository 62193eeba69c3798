"""Every kind of run that a batch takes goes as it does alone, compiled or not."""

import functools

import numpy as np
import pytest
import torch

from grokops.engines import devices
from grokops.engines.base import CannotStack
from grokops.engines.batched import compiling, feed, stepper
from grokops.engines.batched import engine as batches
from grokops.engines.batched.engine import BatchedEngine
from grokops.engines.torch_engine import TorchEngine
from grokops.models import fast_decoder
from grokops.specs.files import resolve_run
from tests import lab

OWN = f"{lab.ROOT}/tests/engines/stacked_models.py"
# A large `eps` keeps Adam from turning the rounding of a zero gradient into a whole step.
BASE = {"task": {"name": "add", "modulus": 7, "train_fraction": 0.7}, "optimizer": {"eps": 1e-3}}
DECODER = {"kind": "decoder", "width": 8, "heads": 2, "feedforward": 12}
POWER = {"norm": "post", "positions": "sinusoidal", "operator": True}


def own(quirk):
    model = {"kind": f"{OWN}:Quirky", "params": {"quirk": quirk}, "hidden": ["wide", "encoder"]}
    return {"model": model}


CASES = {
    "transformer": {"model": {"width": 8, "heads": 2, "depth": 1}, "task.split_seed": "seed"},
    "mlp": {"model": {"kind": "mlp", "width": 8, "depth": 1}, "optimizer.kind": "adam"},
    "nanda": {"model": DECODER | {"depth": 1}, "loss.dtype": "float64"},
    "power": {"model": DECODER | {"params": POWER}, "optimizer": {"batch_size": 9, "warmup": 5}},
    "gromov": {"model": {"kind": "quadratic", "width": 8}, "loss.kind": "mse"},
    "parity": {
        "task": {"name": "parity", "params": {"bits": 6, "size": 40}},
        "model": {"kind": "relu", "width": 8},
        "optimizer": {"kind": "sgd", "momentum": 0.9, "batch_size": 8},
        "loss.kind": "hinge",
    },
    "own": own("none") | {"loss.kind": f"{OWN}:Smoothed"},
    "batch statistics": own("batch statistics"),
}
RUNS = [
    {"seed": 0, "optimizer.weight_decay": 0.5},
    {"seed": 1, "optimizer.lr": 3e-3, "regularizer": {"d_star": 2, "start": 4, "ramp": 2}},
    {"seed": 2, "regularizer": {"d_star": 3, "start": 6, "ramp": 0, "normalize": True}},
]


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(batches, "_programs", {})
    monkeypatch.setattr(fast_decoder, "_MANY_ENTRIES", 0)  # as at full size


def specs_of(case):
    return [resolve_run({}, BASE | case | run) for run in RUNS]


def is_close(found, true):
    return np.linalg.norm(np.asarray(found) - np.asarray(true)) <= 1e-3 * np.linalg.norm(true)


def assert_goes_as_alone(specs):
    """Each run joins the batch at a step of its own, and leaves it for the torch engine again."""
    alone = [TorchEngine(spec, None) for spec in specs]
    for steps, engine in enumerate(alone):
        engine.train(steps)
    batch = BatchedEngine(specs, [engine.state() for engine in alone], "cpu")
    batch.train(6)
    together, chosen = batch.evaluate(), np.array([3, 0, 5])
    mistakes = batch.mistakes("test", chosen)
    for run, engine in enumerate(alone):
        start = engine.learner.packed[0].clone()
        engine.train(6)
        assert is_close(batch.packed[0, run] - start, engine.learner.packed[0] - start)
        true = engine.evaluate()
        for key, score in true.scores.items():
            assert together.scores[key][run].item() == pytest.approx(score.item(), rel=1e-4)
        for ours, theirs in zip(together.covariances, true.covariances, strict=True):
            assert is_close(ours[run], theirs[0])
        assert [mistakes[run]] == engine.mistakes("test", chosen)
        resumed, start = TorchEngine(specs[run], batch.state(run)), engine.learner.packed[0].clone()
        resumed.train(2)
        engine.train(2)
        assert is_close(resumed.learner.packed[0] - start, engine.learner.packed[0] - start)
    assert not batch.notices


@pytest.mark.parametrize("case", CASES)
def test_a_batch_goes_as_its_runs_do_alone(case, monkeypatch):
    monkeypatch.setattr(stepper, "STACK_SIZES", (2,))
    monkeypatch.setattr(feed, "_STEPS_AHEAD", 4)
    assert_goes_as_alone(specs_of(CASES[case]))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["mlp", "nanda", "power", "gromov", "parity", "own"])
def test_a_traced_batch_goes_as_its_runs_do_alone(case, monkeypatch):
    """All of `torch.compile` but the making of kernels, which takes too long for every case."""
    monkeypatch.setattr(compiling, "is_wanted", lambda device: True)
    monkeypatch.setattr(compiling, "_PIECE", 4)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    compiling._compiled_purify.cache_clear()
    assert_goes_as_alone(specs_of(CASES[case]))
    if case == "gromov":  # the same sizes with another loss must not reuse that compilation
        assert_goes_as_alone(specs_of(CASES[case] | {"loss.kind": "softmax"}))


@pytest.mark.slow
def test_a_compiled_batch_goes_as_its_runs_do_alone(monkeypatch):
    monkeypatch.setattr(compiling, "is_wanted", lambda device: True)
    monkeypatch.setattr(compiling, "_PIECE", 4)
    monkeypatch.setattr(stepper, "STACK_SIZES", (2,))
    compiling._compiled_purify.cache_clear()
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert_goes_as_alone(specs_of(CASES["transformer"]))
    # Both stacks share a graph without a penalty, one with, and the projector's. torch may compile
    # the last twice.
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] - graphs in (3, 4)


@pytest.mark.parametrize("terms", [2793, 3001])
def test_a_long_sum_in_pieces_is_the_same_product(terms):
    a, b = torch.randint(9, (3, terms)), torch.randint(9, (terms, 5))
    assert torch.equal(compiling._product(a, b), a @ b)


def test_a_run_is_the_same_to_the_bit_beside_any_neighbours():
    def first_of(specs):
        batch = BatchedEngine(specs, [None] * 3, "cpu")
        batch.train(8)
        return lab.as_bytes(batch.state(0).weights)

    first, *others = specs_of(CASES["power"])
    wild = resolve_run(others[0], {"seed": 7, "model.init_scale": 1e30})
    assert first_of([first, *others]) == first_of([first, wild, first])


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        ("dropout", "random"),
        ("python draw", "it draws random numbers"),
        ("numpy draw", "it draws random numbers"),
        ("batch norm", r"norm\.\w+ changes as it runs"),
        ("counter", "calls changes as it runs"),
        ("clamped buffer", "gain changes as it runs"),
        ("new buffer", "gain changes as it runs"),
        ("renorm", "embedding.weight changes as it runs"),
        ("clamped data", "data"),
        ("assigned data", "data"),
        ("branch", "control flow"),
        ("unused", "does not depend on spare"),
        ("hook", "has a hook"),
        ("alias", "more than its own parameters"),
        ("random constant", "more than its own parameters"),
    ],
)
def test_a_model_that_a_batch_would_get_wrong_is_refused(quirk, reason):
    with pytest.raises(CannotStack, match=reason):
        BatchedEngine(specs_of(own(quirk)), [None] * 3, "cpu")


@pytest.mark.parametrize(("gigabytes", "sizes"), [(80, [1, 4, 16]), (1, [1, 4, 4]), (0.2, [1] * 3)])
def test_a_stack_is_sized_by_the_cards_memory(gigabytes, sizes, monkeypatch):
    monkeypatch.setattr(devices, "memory_of", lambda device: gigabytes * 2**30)
    spec = resolve_run("nanda", {})  # a step holds about 70 MB
    assert [stepper.stack_size(spec, "cuda", runs) for runs in (1, 5, 64)] == sizes
