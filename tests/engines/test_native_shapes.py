"""These tests are run again under the sanitizers, by faults/test_sanitizers.py."""

import ctypes
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from grokops import RunSpec
from grokops.engines.native.library import (
    LOGITS,
    Handover,
    Kernel,
    Penalty,
    declare,
    instruction_sets,
    load,
)
from grokops.engines.torch_engine import TorchEngine
from grokops.plugins.interfaces import TaskShape
from grokops.specs.loss import LossSpec
from grokops.specs.model import ModelSpec
from grokops.specs.optimizer import OptimizerSpec
from grokops.tasks import Examples, splits
from grokops.updates.schedules import sampled

SANITIZED = os.environ.get("GROKOPS_TEST_LIBRARY")
LIBRARIES = [declare(ctypes.CDLL(SANITIZED))] if SANITIZED else list(map(load, instruction_sets()))


@st.composite
def specs(draw):
    modulus, heads = draw(st.integers(2, 37)), draw(st.integers(1, 4))
    examples = min(
        draw(st.sampled_from([1, 2, 3, 7, 8, 9, 31, 32, 33, 48, 49, 65, 600])), modulus**2 - 1
    )
    width = heads * draw(st.integers(5, 18))
    model = {"width": width, "heads": heads, "feedforward": draw(st.integers(1, 70))}
    if draw(st.booleans()):
        embedding = draw(st.sampled_from([1, 3, 8, 25]))
        model = {"kind": "mlp", "width": width, "embedding": embedding}
    if modulus > 2 and draw(st.booleans()):
        model = {"kind": draw(st.sampled_from(["quadratic", "relu"])), "width": width}
    else:
        model["depth"] = draw(st.integers(1, 3))
    d_star = draw(st.integers(0, min(width - 1, 4)))
    normalize = d_star > 0 and draw(st.booleans())
    method = {"start": 0, "ramp": 0, "d_star": d_star, "normalize": normalize}
    method["sample"] = draw(st.sampled_from([1, 0.5, 0.9])) if examples > 30 else 1
    return RunSpec(
        seed=draw(st.integers(0, 9)),
        task={"name": "cubic", "modulus": modulus, "train_fraction": (examples + 0.5) / modulus**2},
        model=model,
        loss={
            "kind": draw(st.sampled_from(["softmax", "stablemax", "mse"])),
            "dtype": draw(st.sampled_from(["float32", "float64"])),
        },
        regularizer=draw(st.sampled_from([None, method])),
    )


@settings(max_examples=150)
@given(specs())
def test_any_shape_agrees_with_the_torch_engine(spec):
    engine = TorchEngine(spec, None)
    objective = engine.compute_gradient().item()
    expected, train = engine.learner.gradient.numpy(), splits(spec.task)["train"]
    method, layers = spec.regularizer, tuple(range(spec.model.hidden_layers))
    penalty = None
    if method:
        drawn = sampled(spec, method, 0, len(train.labels))
        penalty = Penalty(1.0, method.d_star, layers, method.normalize, drawn)
    for library in LIBRARIES:
        kernel = Kernel(spec.model, spec.task.shape, spec.loss, library)
        packed, found = engine.learner.packed.numpy().copy(), np.full_like(expected, np.nan)
        value = kernel.gradient(packed[0], train, found, penalty, with_loss=True)
        assert value == pytest.approx(objective, rel=1e-4)
        assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)
        covariances = np.empty((len(layers), spec.model.width, spec.model.width))
        loss, _ = kernel.evaluate(packed[0], train, covariances)
        assert loss == pytest.approx(engine.evaluate().scores["train/loss"].item(), rel=1e-4)
        kernel.adamw(packed, found, spec.optimizer, 1)
        assert np.isfinite(packed).all()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", ["transformer", "mlp", "quadratic"])
def test_any_number_of_threads_gives_the_same_bits(library, kind):
    chance, model = np.random.default_rng(0), ModelSpec(kind=kind, width=12)
    examples = Examples(chance.integers(0, 11, (5003, 2)), chance.integers(0, 7, 5003))
    geomdr = Penalty(0.5, 3, tuple(range(model.hidden_layers)))
    sampled_geomdr = geomdr._replace(sample=chance.random(5003) < 0.3)
    squares = Handover([0, LOGITS], lambda given: {k: v * 1e-4 for k, v in given.items()})
    steps = [(None, None), (geomdr, None), (sampled_geomdr, None), (sampled_geomdr, squares)]

    def results(threads):
        kernel = Kernel(model, TaskShape(2, 11, 7), LossSpec(), library, threads)
        weights = np.random.default_rng(1).standard_normal(kernel.parameters, np.float32)
        gradient, covariances = np.empty_like(weights), np.empty((model.hidden_layers, 12, 12))
        for penalty, handover in steps:
            yield kernel.gradient(weights, examples, gradient, penalty, handover, with_loss=True)
            weights -= gradient / np.linalg.norm(gradient)
        yield from (weights.tobytes(), kernel.evaluate(weights, examples, covariances))
        yield covariances.tobytes()

    alone = list(results(1))
    assert np.isfinite(alone[:4]).all()
    for threads in (2, 3, 5, 8, 16):
        assert list(results(threads)) == alone


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("kind", ["transformer", "mlp"])
def test_weights_that_are_not_numbers_give_a_loss_that_is_none(library, value, kind):
    kernel = Kernel(ModelSpec(kind=kind), TaskShape(2, 5, 5), LossSpec(), library)
    weights = torch.randn(kernel.parameters, generator=torch.manual_seed(0)).numpy() * np.float32(
        value
    )
    examples = Examples(np.array([[0, 1], [4, 2], [3, 3]]), np.array([1, 2, 3]))
    kernel.gradient(weights, examples, np.empty_like(weights), Penalty(1.0, 4, (0, 1)))
    assert not np.isfinite(kernel.evaluate(weights, examples)[0])


def test_wrong_buffers_raise():
    kernel = Kernel(ModelSpec(), TaskShape(2, 5, 3), LossSpec(), LIBRARIES[0])
    good, pairs, labels = np.zeros(kernel.parameters, np.float32), np.array([[0, 1]]), np.array([2])
    frozen = good.copy()
    frozen.flags.writeable = False
    for bad in (good[:-1], good.astype(np.float64), np.repeat(good, 2)[::2], frozen, None):
        with pytest.raises(ValueError, match="expected"):
            kernel.gradient(good, Examples(pairs, labels), bad)
        with pytest.raises(ValueError, match="expected"):
            kernel.adamw(np.stack([good] * 3), bad, OptimizerSpec(), 1)
    for bad in (
        (pairs + 4, labels),
        (pairs - 1, labels),
        (pairs, labels + 1),
        (pairs[:0], labels[:0]),
        (pairs.astype(np.int32), labels),
        (pairs, np.array([1, 2])),
    ):
        with pytest.raises(ValueError, match="expected"):
            kernel.evaluate(good, Examples(*bad))
    with pytest.raises(ValueError, match="expected"):
        kernel.evaluate(good, Examples(pairs, labels), np.empty((1, 32, 32)))
    with pytest.raises(ValueError, match="does not fit"):
        kernel.gradient(good, Examples(pairs, labels), good.copy(), Penalty(1.0, 32, (0,)))
    wrong = Handover([0], lambda given: {LOGITS: given[0]})
    with pytest.raises(ValueError, match="expected"):
        kernel.gradient(good, Examples(pairs, labels), good.copy(), None, wrong)
