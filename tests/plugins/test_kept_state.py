"""What users' objects keep on themselves lasts across segments, as it does in a plain loop."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from grokops.engines.torch_engine import TorchEngine
from grokops.errors import InputError
from grokops.models.building import build_model, load_model
from grokops.plugins.interfaces import Context
from grokops.specs.files import resolve_run
from grokops.storage.snapshot import Snapshot
from grokops.tasks import splits
from grokops.training.jobs import Inspection
from grokops.training.probing import inspect_weights
from grokops.updates.state import State
from tests import lab

CODE = """
import collections, grokops, numpy as np, torch
from torch import nn
from torch.optim import Optimizer

class Lookahead(Optimizer):
    def __init__(self, params, lr, k=5):
        self.fast, self.k, self.taken = torch.optim.Adam(params, lr), k, 0
        self.param_groups = self.fast.param_groups
        self.slow = {id(p): p.detach().clone() for p in self.param_groups[0]["params"]}
    def step(self, closure=None):
        self.fast.step(closure)
        self.taken += 1
        for p in self.param_groups[0]["params"] if self.taken % self.k == 0 else ():
            p.data.copy_(self.slow[id(p)].lerp_(p.data, 0.5))

class Soap(Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
    def step(self):
        for p in self.param_groups[0]["params"]:
            g, state = torch.atleast_2d(p.grad), self.state[p]
            if not state:
                state["basis"] = torch.linalg.qr(g @ g.T + torch.eye(len(g))).Q
            q = state["basis"]
            assert len(q) == 1 or q.stride(0) == 1
            p.data -= self.param_groups[0]["lr"] * (q @ (q.T @ g).tanh()).view_as(p)

class Sam(Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.base = torch.optim.SGD(self.param_groups, lr, momentum=0.9)
    def step(self, closure=None):
        before = {p: p.data for p in self.param_groups[0]["params"]}
        for p in before:
            p.data = p.data + 0.5 * p.grad
        self.zero_grad()
        closure()
        for p, data in before.items():
            p.data = data
        self.base.step()

class ScheduleFree(Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "t": 0, "training": False})
    def _towards_z(self, share, training):
        self.param_groups[0]["training"] = training
        for p, state in self.state.items():
            p.data.lerp_(state["z"], share)
    def train(self):
        self._towards_z(0.1, True)
    def eval(self):
        self._towards_z(1 - 1 / 0.9, False)
    def step(self, closure=None):
        (group,) = self.param_groups
        assert group["training"]
        group["t"] += 1
        for p in group["params"]:
            z, c = self.state[p].setdefault("z", p.data.clone()), 1 / group["t"]
            p.data.lerp_(z, c).add_(p.grad, alpha=group["lr"] * (0.9 * (1 - c) - 1))
            z.sub_(p.grad, alpha=group["lr"])

class Net(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.embedding, self.out = nn.Embedding(11, 8), nn.Linear(16, 11)
        self.temperature = nn.Parameter(torch.tensor(2.0))
        self.change, self.scale, self.passes, self.mean = change, 1.0, 0, torch.zeros(16)
        self.generator = torch.Generator()
    def forward(self, x):
        h = self.embedding(x).flatten(1)
        exec(self.change)
        return self.scale * self.out(h - self.mean) / self.temperature

class Model(grokops.Model):
    change: str = ""
    def build(self, task):
        return Net(self.change)

class Annealed(grokops.Loss):
    _calls: int = 0
    def loss(self, logits, labels):
        self._calls += 1
        return nn.functional.cross_entropy(logits, labels, reduction="none") / self._calls

class Window(grokops.GradientTransform):
    _seen: dict = {}
    def transform(self, weight, grad, state, context):
        recent = self._seen.setdefault(context.name, collections.deque(maxlen=3))
        recent.append(grad)
        return sum(recent)

class Drift(grokops.Probe):
    _first: float | None = None
    def measure(self, model, data):
        self._first = self._first or model.temperature.item()
        return {"drift": model.temperature.item() - self._first}
"""
STATEFUL = """
self.passes += self.training
self.last = {"rows": h, "phase": torch.polar(h, h), "on": h.device, "n": np.float32(len(h))}
if self.training:
    self.mean.lerp_(h.detach().mean(0), 0.1)
    self.scale *= 0.5 if self.passes % 5 == 0 else 1
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(CODE)

    def spec(change="", **sections):
        model = {"kind": "own.py:Model", "params": {"change": change}}
        base = {"task": lab.TINY["task"], "optimizer": {"kind": "sgd", "lr": 0.1}}
        return resolve_run(base | {"model": model} | sections, {})

    return spec


def trained(spec, *segments, state=None):
    """Each segment is evaluated on its way, and ends in the stored form."""
    for steps in segments:
        engine = TorchEngine(spec, state)
        engine.evaluate()
        engine.train(steps)
        snapshot = Snapshot(state=engine.state()).noting(step=engine.learner.step)
        state = Snapshot.decode(snapshot.encode()).state
    return state


def plain_loop(spec, steps, with_closure=False):
    model, (x, y) = build_model(spec), map(torch.tensor, splits(spec.task)["train"])
    optimizer = spec.optimizer.torch_class()(model.parameters(), lr=spec.optimizer.lr)
    loss, method = spec.loss.plugin(), spec.regularizer and spec.regularizer.plugin()

    def backward():
        model.zero_grad()
        own = None if spec.loss.built_in else loss.loss(model(x), y).mean()
        (F.cross_entropy(model(x), y) if own is None else own).backward()
        for name, p in model.named_parameters() if method else ():
            p.grad = method.transform(p, p.grad, {}, Context(0, {}, name=name))

    getattr(optimizer, "train", lambda: None)()
    for _ in range(steps):
        backward()
        optimizer.step(*[backward] * with_closure)
    getattr(optimizer, "eval", lambda: None)()
    return model


def assert_like_a_plain_loop(spec, **options):
    whole, cut = trained(spec, 12), trained(spec, 0, 1, 3, 2, 6)
    for part in ("weights", "optimizer", "method"):
        assert lab.as_bytes(getattr(cut, part)) == lab.as_bytes(getattr(whole, part))
    expected = plain_loop(spec, 12, **options)
    for name, parameter in expected.named_parameters():
        assert cut.weights[name] == pytest.approx(parameter.detach().numpy(), abs=1e-5), name
    return cut, expected.eval()


@pytest.mark.parametrize("name", ["Lookahead", "Soap", "Sam", "ScheduleFree"])
def test_an_optimiser_equals_a_plain_loop_wherever_it_is_cut(own, name):
    spec = own(STATEFUL, optimizer={"kind": f"own.py:{name}", "lr": 0.05})
    state, model = assert_like_a_plain_loop(spec, with_closure=name == "Sam")
    x, y = map(torch.tensor, splits(spec.task)["test"])
    found = TorchEngine(spec, state).evaluate().scores["test/loss"].item()
    assert found == pytest.approx(F.cross_entropy(model(x), y).item(), rel=1e-5)
    assert torch.allclose(load_model(spec, state.weights)(x), model(x), atol=1e-4)


def test_a_loss_and_a_method_keep_their_attributes(own):
    spec = own(loss={"kind": "own.py:Annealed"}, regularizer={"kind": "own.py:Window"})
    state, _ = assert_like_a_plain_loop(spec)
    assert state.weights["temperature"].shape == ()
    assert state.weights["temperature"] != 2


def test_new_settings_win_over_what_an_optimiser_has_kept(own):
    def spec(lr, k):
        return own(
            optimizer={"kind": "own.py:Lookahead", "lr": lr, "params": {"k": k}, "warmup": 9}
        )

    optimizer = (
        TorchEngine(spec(0.5, 7), trained(spec(0.1, 5), 3)).learner.optimizer.wrapped[""].optimizer
    )
    assert (optimizer.taken, optimizer.k, optimizer.fast.param_groups[0]["lr"]) == (3, 7, 0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("torch.rand(1, generator=self.generator)", r"Net\.generator has moved on"),
        ("self.out.late = nn.ReLU()", r"Net\._modules\['out'\].*'late'.* holds a ReLU"),
        ("self.source = iter([])", r"Net\.source has changed and holds a list_iterator"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(own, change, message):
    with pytest.raises(InputError, match=message):
        trained(own(f"if self.training: {change}"), 1)


def test_a_probe_that_keeps_something_is_refused_by_name(own):
    spec = own(probes=["own.py:Drift"])
    weights = {0: trained(spec, 0).weights}
    (readings,) = inspect_weights(Inspection(spec, spec.probes, weights)).values()
    assert "_first" in readings.fault
    assert not readings.keys


def test_an_optimiser_state_of_the_first_release_resumes(own):
    spec = own(optimizer={"kind": "sgd", "lr": 0.1, "momentum": 0.5})
    weights = trained(spec, 0).weights
    buffer = ["dict", ["tuple", "momentum_buffer", ["tensor", "torch/0", "float32", True]]]
    group = ["dict", ["tuple", "lr", 0.3], ["tuple", "momentum", 0.5]]
    state = ["dict", ["tuple", ["parameter", "temperature"], buffer]]
    outline = json.dumps(["list", state, ["list", group], ["list", group]]).encode()
    stored = {"torch/0": np.array(4, np.float32), "torch/outline": np.frombuffer(outline, np.uint8)}
    resumed = trained(spec, 0, 1, state=State(0, weights, stored)).weights["temperature"]
    # The momentum adds lr · 0.5 · 4 to the step, at the spec's present learning rate.
    assert resumed == pytest.approx(trained(spec, 1).weights["temperature"] - 0.2)
