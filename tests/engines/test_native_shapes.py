"""Run again under AddressSanitizer and UBSan by faults/test_sanitizers.py, which sets LIBRARY."""

import ctypes
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from grokops import RunSpec
from grokops.engines.native.library import Kernel, Penalty, declare, instruction_sets, load
from grokops.engines.torch_engine import TorchEngine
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
    d_star = draw(st.integers(0, min(width - 1, 4)))
    normalize = d_star > 0 and draw(st.booleans())
    method = {"start": 0, "ramp": 0, "d_star": d_star, "normalize": normalize}
    method["sample"] = draw(st.sampled_from([1, 0.5, 0.9])) if examples > 30 else 1
    return RunSpec(
        seed=draw(st.integers(0, 9)),
        task={"name": "cubic", "modulus": modulus, "train_fraction": (examples + 0.5) / modulus**2},
        model=model | {"depth": draw(st.integers(1, 3))},
        loss={
            "kind": draw(st.sampled_from(["softmax", "stablemax"])),
            "dtype": draw(st.sampled_from(["float32", "float64"])),
        },
        regularizer=draw(st.sampled_from([None, method])),
    )


@settings(max_examples=100)
@given(specs())
def test_any_shape_agrees_with_the_torch_engine(spec):
    engine = TorchEngine(spec, None)
    engine.compute_gradient()
    expected, train = engine.learner.gradient.numpy(), splits(spec.task)["train"]
    method, layers = spec.regularizer, tuple(range(spec.model.hidden_layers))
    penalty = None
    if method:
        drawn = sampled(spec, method, 0, len(train.labels))
        train = Examples(*(column[np.argsort(~drawn)] for column in train))
        penalty = Penalty(1.0, method.d_star, layers, method.normalize, int(drawn.sum()))
    for library in LIBRARIES:
        kernel = Kernel(spec.model, spec.task.vocabulary, spec.loss, library)
        packed, found = engine.learner.packed.numpy().copy(), np.full_like(expected, np.nan)
        kernel.gradient(packed[0], train, found, penalty)
        assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)
        covariances = np.empty((len(layers), spec.model.width, spec.model.width))
        loss, _ = kernel.evaluate(packed[0], train, covariances)
        assert loss == pytest.approx(engine.evaluate().scores["train/loss"].item(), rel=1e-4)
        kernel.adamw(packed, found, spec.optimizer, 1)
        assert np.isfinite(packed).all()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("kind", ["transformer", "mlp"])
def test_weights_that_are_not_numbers_give_a_loss_that_is_none(library, value, kind):
    kernel = Kernel(ModelSpec(kind=kind), 5, LossSpec(), library)
    weights = torch.randn(kernel.parameters, generator=torch.manual_seed(0)).numpy() * np.float32(
        value
    )
    examples = Examples(np.array([[0, 1], [4, 2], [3, 3]]), np.array([1, 2, 3]))
    kernel.gradient(weights, examples, np.empty_like(weights), Penalty(1.0, 4, (0, 1)))
    assert not np.isfinite(kernel.evaluate(weights, examples)[0])


def test_wrong_buffers_raise():
    kernel = Kernel(ModelSpec(), 5, LossSpec(), LIBRARIES[0])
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
        (pairs, labels + 3),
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
