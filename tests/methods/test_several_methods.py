"""A run with `methods.NAME` beside its `regularizer`."""

import pytest
import torch

from grokops.engines.native.engine import NativeEngine
from grokops.engines.torch_engine import TorchEngine
from grokops.updates.learner import Learner
from tests import lab

GROKFAST = {"kind": "grokfast", "start": 0, "ramp": 0, "params": {"alpha": 0.5, "gain": 2}}
ORTHOGRAD = {"kind": "orthograd", "start": 0, "ramp": 0}


@pytest.mark.parametrize("engine", [TorchEngine, NativeEngine])
def test_two_penalties_add_up(engine):
    def gradient(**changes):
        trainer = engine(lab.tiny(**changes), None)
        trainer.train(1)
        return trainer.learner.packed[1].clone()  # AdamW's first moment is a tenth of it

    def geomdr(strength):
        return {"d_star": 4, "lambda_max": strength, "start": 0, "ramp": 0}

    together = {"regularizer": geomdr(1), "methods.more": geomdr(2)}
    if engine is NativeEngine:  # which takes one penalty, and any number of transforms
        together = {"regularizer": ORTHOGRAD | {"lambda_max": 0}, "methods.more": geomdr(3)}
    expected = gradient(regularizer=geomdr(3))
    assert (gradient(**together) - expected).norm() < 1e-5 * expected.norm()
    assert (gradient() - expected).norm() > 0.1 * expected.norm()


@pytest.mark.parametrize(
    "methods",
    [
        {"regularizer": GROKFAST, "methods": {"a": ORTHOGRAD}},
        {"methods": {"b": ORTHOGRAD, "a": GROKFAST}},
    ],
    ids=["the regularizer first", "then by name"],
)
def test_transforms_apply_in_order(methods):
    learner, generator = Learner(lab.tiny(**methods), None, "cpu"), torch.Generator().manual_seed(0)
    first, second = torch.randn(2, len(learner.gradient), generator=generator)
    weights = learner.packed[0].detach()
    for gradient in (first, second):
        learner.gradient.copy_(gradient)
        learner.shape_gradient()
        weights += 0.1  # so that the two orders differ
    name, parameter = next(learner.model.named_parameters())
    size = parameter.numel()
    weight, amplified = weights[:size] - 0.1, (second + 2 * (first + second) / 2)[:size]
    across = amplified - weight * (weight @ amplified) / (weight @ weight)
    expected = across * amplified.norm() / across.norm()
    assert torch.allclose(learner.gradient[:size], expected, atol=1e-4), name


def test_they_fork_and_resume_to_the_bit(store):
    def spec(start, **changes):
        methods = {"fast": GROKFAST | {"start": 5}, "slow": GROKFAST | {"start": start}}
        return lab.tiny(**{"steps": 40, "regularizer": lab.GEOMDR, "methods": methods} | changes)

    straight = lab.run(spec(20, replica=1), store)
    lab.run(spec(20, steps=20, **{"methods.slow.lambda_max": 0.5}), store)
    lab.run(spec(20, steps=27), store, forked := lab.Inline())
    resumed = lab.run(spec(20), store)
    assert forked.steps == 7
    assert lab.same_weights(straight.model(), resumed.model())
    assert not torch.equal(*(run.model().position for run in (resumed, lab.run(spec(30), store))))
