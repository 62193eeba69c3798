"""A user's own task, loss, penalty or optimiser stays native, and trains as it does on torch."""

import pytest
import torch

from grokops.engines.choice import Compute, choose_engine
from grokops.engines.native.engine import NativeEngine
from grokops.engines.native.library import instruction_sets
from grokops.engines.torch_engine import TorchEngine
from grokops.specs.files import resolve_run
from tests import lab

OWN = f"{lab.ROOT}/tests/engines/own_ideas.py:"
GEOMDR = {"methods.geomdr": {"kind": "geomdr", "start": 0, "ramp": 0, "d_star": 2, "sample": 0.4}}
MLP = {"model.kind": "mlp"}
IDEAS = [
    {"task": {"name": OWN + "FewClasses", "modulus": None}},
    {"task": {"name": OWN + "ManyClasses", "modulus": None}} | MLP,
    {"loss.kind": OWN + "Smoothed"} | GEOMDR,
    {"loss.kind": "hinge", "regularizer.kind": OWN + "ByRow"} | MLP,
    {"loss.kind": "mse", "regularizer.kind": OWN + "ByRow", "model.kind": "relu"} | GEOMDR,
    {"regularizer.kind": OWN + "ByRow"} | GEOMDR,
    {"regularizer": {"kind": OWN + "OnEverything", "layers": [1]}},
    {"regularizer.kind": OWN + "OnWeights"},
    {"regularizer.kind": OWN + "OnAGradient"},
    {"regularizer.kind": OWN + "BetweenLayers"} | MLP,
    {"optimizer.kind": OWN + "LooksAhead", "regularizer.kind": OWN + "ByRow"} | GEOMDR,
]


@pytest.mark.parametrize("idea", IDEAS, ids=lambda idea: str(idea).replace(OWN, ""))
def test_an_idea_trains_natively_as_it_does_on_torch(idea):
    small = {"task": {"modulus": 23, "train_fraction": 0.9}, "model": {"width": 12}}
    spec = resolve_run(small | {"optimizer": {"kind": "sgd", "lr": 0.1}}, idea)
    assert choose_engine(spec, Compute()).engine == "native"
    reference = TorchEngine(spec, None)
    start = reference.learner.packed[0].clone()
    reference.train(3)
    expected = reference.evaluate()
    for instruction_set in instruction_sets():
        engine = NativeEngine(spec, None, instruction_set, threads=2)
        engine.train(3)
        error = engine.learner.packed[0] - reference.learner.packed[0]
        assert error.norm() < 1e-4 * (reference.learner.packed[0] - start).norm()
        found = engine.evaluate()
        torch.testing.assert_close(found.scores, expected.scores, rtol=1e-4, atol=0)
        assert found.own_penalties == pytest.approx(expected.own_penalties, rel=1e-3)


def test_after_its_first_step_a_penalty_needs_no_pass_through_torchs_network(monkeypatch):
    engine = NativeEngine(resolve_run(lab.tiny(), {"regularizer.kind": OWN + "OnEverything"}), None)
    engine.train(1)
    monkeypatch.delattr(TorchEngine, "compute_gradient")
    engine.train(2)
    assert engine.learner.step == 3
