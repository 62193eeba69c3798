"""Constraints and EGD, each against its formula."""

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from grokops.engines.choice import Compute, choose_engine
from grokops.engines.native.engine import NativeEngine
from grokops.engines.torch_engine import TorchEngine
from grokops.execution.replay import Replay
from grokops.methods.egd import equalised
from grokops.models.building import build_model
from grokops.storage.location import Location
from grokops.storage.snapshot import Snapshot
from grokops.tasks import splits
from grokops.tracking.opening import reading
from grokops.tracking.runs import Runs
from grokops.training.segments import advance
from grokops.updates.learner import Learner
from tests import lab

LEASH = f"{lab.ROOT}/examples/own_constraint.py:Leash"
OWN = """
import torch, grokops
class Sphere(grokops.Constraint):
    def project(self, weight, state, context):
        return weight.div_(sum(w.square().sum() for w in context.weights.values()).sqrt())
class Restless(grokops.Constraint):
    def project(self, weight, state, context):
        state["mean"] = state.get("mean", context.initial[context.name]).lerp(weight, 0.5)
        return state["mean"] + 1e-3 * torch.randn_like(weight)
class Forgetful(grokops.Constraint):
    def project(self, weight, state):
        weight.clamp_(-1, 1)
class Careless(grokops.Constraint):
    def project(self, weight, state, context):
        return context.initial[context.name].lerp_(weight, 0.5)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return f"{tmp_path}/own.py"


def is_hidden(name, array):
    return name.startswith("blocks.") and array.ndim == 2


@pytest.mark.parametrize("engine", [TorchEngine, NativeEngine])
def test_the_norm_cap_is_scheduled_as_in_a_stock_loop(engine):
    cap = {"kind": "norm_cap", "params": {"k": 0.9}, "lambda_max": 2, "start": 1, "ramp": 4}
    spec = lab.tiny(optimizer={"eps": 1e-3}, regularizer=cap | {"ramp_shape": "linear"})
    assert choose_engine(spec, Compute()).engine == "native"
    model, (pairs, labels) = build_model(spec), map(torch.tensor, splits(spec.task)["train"])
    caps = {p: 0.9 * p.norm().item() for name, p in model.named_parameters() if is_hidden(name, p)}
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1, eps=1e-3)
    for share in (0, 0, 0.5, 1, 1):  # λ is 1.5 at the last step
        optimizer.zero_grad()
        F.cross_entropy(model(pairs), labels).backward()
        optimizer.step()
        for p, limit in caps.items():
            p.data += share * (p.data * min(1, limit / p.norm().item()) - p.data)
    ours = engine(spec, None)
    ours.train(5)
    for name, array in ours.state().weights.items():
        assert array == pytest.approx(model.get_parameter(name).detach().numpy(), abs=2e-5), name


def test_the_norm_cap_never_scales_up_and_spares_frozen_weights():
    def weights(**changes):
        engine = NativeEngine(lab.tiny(**changes), None)
        engine.train(2)
        return lab.as_bytes(engine.state().weights)

    assert weights(regularizer={"kind": "norm_cap", "params": {"k": 2}}) == weights()
    frozen = {"optimizer.groups.blocks": {"match": ["blocks"], "lr": 0}}
    tight = {"kind": "norm_cap", "params": {"k": 0.5}}
    assert weights(regularizer=tight, **frozen) == weights(**frozen)


def test_constraints_apply_in_turn_and_each_sees_one_set_of_weights(own):
    methods = {"a": {"kind": "norm_cap", "params": {"k": 0.1}}, "b": {"kind": f"{own}:Sphere"}}
    engine = NativeEngine(lab.tiny(methods=methods, regularizer=lab.GEOMDR | {"start": 0}), None)
    engine.train(2)
    assert engine.evaluate().weight_norm.item() == pytest.approx(1)


def test_a_constraint_forks_and_resumes_to_the_bit(own):
    spec = lab.tiny(regularizer={"kind": f"{own}:Restless", "start": 2})
    whole, baseline = NativeEngine(spec, None), NativeEngine(lab.tiny(), None)
    whole.train(6)
    baseline.train(2)
    fork = NativeEngine(spec, baseline.state())
    fork.train(2)
    stored = Snapshot.decode(Snapshot(state=fork.state()).noting(step=4).encode())
    resumed = NativeEngine(spec, stored.state)
    resumed.train(2)
    assert lab.as_bytes(resumed.state().weights) == lab.as_bytes(whole.state().weights)


def test_the_example_holds_given_weights_on_a_leash_also_in_a_replay(store, tmp_path):
    name, given = "blocks.0.out.weight", torch.eye(16)
    safetensors.torch.save_file({name: given}, tmp_path / "given")
    leash = {"at": 2, "set.regularizer": {"kind": LEASH, "params": {"length": 0.01}}}
    spec = lab.tiny(steps=10, model={"weights": str(tmp_path / "given")}, changes={"c": leash})
    result = lab.run(spec, store)
    assert result.model().get_parameter(name).dist(given).item() == pytest.approx(0.04, rel=1e-4)
    with reading(Location.of(store)) as opened:
        run = Runs(opened).by_id[result.run_id]
        replay = Replay(run, run.spec, [5])
        weights = replay.accept(advance(replay.job()))
    assert np.linalg.norm(weights[5][name] - given.numpy()) == pytest.approx(0.04, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [("Forgetful", "project must return a tensor"), ("Careless", "changed context.initial")],
)
def test_a_faulty_constraint_is_named(own, name, message):
    with pytest.raises(TypeError, match=message):
        NativeEngine(lab.tiny(regularizer={"kind": f"{own}:{name}"}), None).train(1)


@pytest.mark.parametrize("matrices", ["hidden", "all"])
def test_egd_replaces_a_matrixs_gradient_by_u_vt(matrices):
    spec = lab.tiny(regularizer={"kind": "egd", "params": {"matrices": matrices}})
    learner = Learner(spec, None, "cpu")
    learner.gradient.normal_(std=1e-4, generator=torch.Generator().manual_seed(0))
    before = {name: g.double().numpy() for name, g in learner.gradients.items()}
    learner.shape_gradient()
    for name, expected in before.items():
        if is_hidden(name, expected) or (matrices == "all" and expected.ndim == 2):
            u, _, vt = np.linalg.svd(expected, full_matrices=False)
            expected = u @ vt
        assert learner.gradients[name].numpy() == pytest.approx(expected, abs=1e-6), name


def test_egd_does_not_make_directions_out_of_nothing():
    assert equalised(torch.zeros(3, 5), 1e-9).eq(0).all()
    scaled = equalised(torch.tensor([2.0, 0.01, 1e-4, 0]).diag(), 1e-3)
    assert scaled.diag().tolist() == pytest.approx([1, 1, 0.1, 0])
    left, right = torch.randn(2, 32, 3, generator=torch.Generator().manual_seed(0))
    values = torch.linalg.svdvals(equalised(left @ right.T, 1e-9))
    assert values[:3].tolist() == pytest.approx([1, 1, 1], abs=1e-5)
    assert values[3] < 0.1
    assert equalised(torch.full((2, 2), torch.nan), 1e-9).isnan().all()
