"""Users' models, tasks and losses are trained, stored and carried like the built-in ones."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import grokops
from grokops.api.archives import export_study, import_studies
from grokops.api.reporting import write_report
from grokops.api.status import study_status
from grokops.engines.torch_engine import TorchEngine
from grokops.execution import scheduler
from grokops.models.building import build_model
from grokops.plugins import loader
from grokops.specs.files import read_study, resolve_run
from grokops.storage.location import Location
from grokops.tasks import splits
from grokops.training.plugin_checks import try_out
from tests import lab

CODE = """
import os, numpy as np, torch, grokops
from torch import nn
open(os.path.join(os.path.dirname(__file__), "ran"), "a").close()

class Net(nn.Module):
    def __init__(self, task, width):
        super().__init__()
        self.first, self.norm = nn.LazyLinear(width), nn.BatchNorm1d(width)
        self.second, self.third = nn.Linear(width, width), nn.Linear(width, width)
        self.third.weight = self.second.weight
        self.frozen = nn.Linear(width, 5).requires_grad_(False)
        self.idle, self.last = nn.Linear(2, 2), nn.Linear(5, 1)
        self.drop, self.relu = nn.Dropout(0.2), nn.ReLU(inplace=True)
        self.register_buffer("mask", torch.tensor(-torch.inf), persistent=False)
    def forward(self, x):
        h = self.drop(self.relu(self.norm(self.first(x.maximum(self.mask)))))
        return self.last(self.frozen(self.third(self.second(h).tanh())))[:, 0]

class Odd(grokops.Model):
    width: int = 8
    def build(self, task):
        return Net(task, self.width)

class Halves(grokops.Task):
    def examples(self):
        x = torch.randn(200, 3)
        return x, x[:, 0] > 0, x[:, 1] < 0.5

class Focal(grokops.Loss):
    power: float = 1
    def loss(self, logits, labels):
        plain = nn.functional.cross_entropy(logits, labels, reduction="none")
        return plain * (1.5 - (-plain).exp()) ** self.power
"""
STUDY = """
seeds = [0]
[run]
steps = 60
eval_every = 5
task.name = "mine.py:Halves"
model = { kind = "mine.py:Odd", hidden = ["norm", "frozen"] }
loss.kind = "mine.py:Focal"
optimizer = { lr = 0.03, batch_size = 32 }
grok = { threshold = 0.9, tail = 10 }
[[stages]]
name = "geomdr"
set.regularizer = { d_star = 2, start = 3, ramp = 3 }
grid.model.params.width = [8, 6]
"""


@pytest.fixture
def own_study(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    (tmp_path / "own.toml").write_text(STUDY)
    return tmp_path / "own.toml"


@pytest.fixture
def own_spec(own_study):
    return lambda **changes: resolve_run(read_study(own_study)["run"], changes)


def test_an_ordinary_module_trains_as_in_a_stock_loop(own_spec):
    spec = own_spec(loss={"kind": "softmax"}, optimizer={"batch_size": None})
    engine, model = TorchEngine(spec, None), build_model(spec).train()
    engine.model.drop.p = model.drop.p = 0
    inputs, labels = engine.data["train"]
    assert (inputs[:, 1] < 0.5).all()
    assert (engine.data["test"][0][:, 1] >= 0.5).all()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.03, weight_decay=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(inputs), labels.float()).backward()
        optimizer.step()
    engine.train(5)
    found, theirs = engine.state().weights, model.state_dict()
    # Batch norm cancels the first bias, whose gradient is then all rounding.
    for name in theirs.keys() - {"third.weight", "first.bias", "norm.running_mean"}:
        assert found[name] == pytest.approx(theirs[name].numpy(), abs=1e-4), name
    engine.model.eval()
    rows = engine.model.norm(engine.model.first(inputs)).detach()  # before the ReLU overwrites it
    assert engine.evaluate().covariances[0][0] == pytest.approx(rows.T.cov(), abs=1e-5)


def test_a_study_of_them_forks_resumes_and_registers(own_study, store, tmp_path, monkeypatch):
    other = shutil.copytree(store, tmp_path / "other")
    result = lab.study(own_study, store, executor := lab.Inline())
    assert executor.steps == result.runs["steps"].sum() - 3
    assert result.runs["status"].eq("grokked").all()
    assert result.curves["reg/penalty"].gt(0).any()
    champion = grokops.load_run(lab.aliases(store)["own", "champion"]["run_id"], store)
    inputs, _ = splits(champion.spec.task)["test"]
    z = champion.model("grok")(torch.tensor(inputs)).detach().numpy()
    logits = lab.served(store, champion).predict(inputs)
    assert logits == pytest.approx(np.stack([0 * z, z], axis=1), abs=1e-5)

    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    lab.run(champion.spec, other)
    assert lab.contents(other).items() < lab.contents(store).items()


def test_no_stored_code_runs_unasked(own_study, store, tmp_path, monkeypatch, caplog):
    there = shutil.copytree(store, tmp_path / "there")
    run_id = lab.study(
        own_study, store, overrides={"stages.geomdr.grid.model.params.width": [8]}
    ).runs["run_id"][0]
    (label,) = {name for name, _ in lab.aliases(store)}
    monkeypatch.chdir(tmp_path)  # where the bare name in an archive points
    monkeypatch.setattr(loader, "_vouched", set())  # as in another process
    loader._run_source.cache_clear()
    (tmp_path / "mine.py").write_text(CODE + "# edited")
    (tmp_path / "ran").unlink()

    study_status(Location.of(store), own_study, {"stages.geomdr.grid.model.params.width": [8]})
    assert "The model" in caplog.text
    write_report(Location.of(store), label, {}, tmp_path / "report")
    export_study(Location.of(store), label, {}, tmp_path / "own.zip", slim=False)
    import_studies(Location.of(there), [tmp_path / "own.zip"], adopt=False)
    assert "import again with --trust" in caplog.text
    with pytest.raises(grokops.InputError, match="trust=True"):
        grokops.load_run(run_id, store).model()
    assert not lab.aliases(there)
    assert not (tmp_path / "ran").exists()

    assert grokops.load_run(run_id, store).model(trust=True).last.in_features == 5
    (tmp_path / "mine.py").write_text(CODE)
    assert grokops.load_run(run_id, store).model().last.in_features == 5
    (tmp_path / "mine.py").unlink()
    import_studies(Location.of(there), [tmp_path / "own.zip"], adopt=False, trust=True)
    assert (f"imported-{label}", "champion") in lab.aliases(there)


def model_of(forward):
    class Wrong(nn.Module):
        def __init__(self, task):
            super().__init__()
            self.embedding = nn.Embedding(task.vocabulary, task.classes)
            self.spare = nn.ReLU()

        def forward(self, inputs):
            h = self.embedding(inputs)  # noqa: F841
            return eval(forward)

    class Own(grokops.Model):
        def build(self, task):
            return Wrong(task)

    return {"kind": Own}


def task_of(returned):
    class Own(grokops.Task):
        def examples(self):
            x, y = np.indices((5, 5)).reshape(2, -1).T, np.arange(25) % 5  # noqa: F841
            return eval(returned)

    return {"name": Own}


RIGHT = "h.sum(1)"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model": model_of("h")},
            r"returns shape \(67, 2, 11\) for 67 inputs, and should return \(67, 11\)",
        ),
        ({"model": model_of("h.sum(1)[:, :9]")}, "labels go from 0 to 10"),
        ({"model": model_of("h.sum(1), h")}, "a tensor of logits, not tuple"),
        ({"model": model_of("h @ h")}, r"RuntimeError: .*\(in Wrong.forward: return eval"),
        ({"model": model_of("h.sum(1).detach()")}, "the loss has no gradient"),
        (
            {"model": model_of("h.sum(1) * __import__('random').Random().random()")},
            "does not repeat itself",
        ),
        ({"model": model_of(RIGHT) | {"hidden": ["embed"]}}, "submodules are: embedding, spare"),
        ({"model": model_of(RIGHT) | {"hidden": ["spare"]}}, "never calls"),
        ({"model": model_of(RIGHT), "regularizer": {}}, "name their submodules in model.hidden"),
        (
            {"model": model_of(RIGHT) | {"hidden": ["embedding"]}, "regularizer": {"d_star": 11}},
            "below 11, the width of 'embedding'",
        ),
        ({"model": model_of(RIGHT) | {"width": 3}}, "model.width = 3: applies only to"),
        ({"task": task_of("x")}, r"must return \(inputs, labels\)"),
        ({"task": task_of("x, y - 1")}, "labels must be whole numbers from 0 .* one is -1"),
        ({"task": task_of("x, y / 2")}, "one is 0.5"),
        ({"task": task_of("x - 1, y")}, "give real-valued features as floats"),
        ({"task": task_of("x, y[1:]")}, "there are 25 inputs"),
        ({"task": task_of("x[..., None], y")}, "flatten them"),
        ({"task": task_of("x, y, y >= 0")}, "True for some examples"),
        ({"task": task_of("x, y, y > 0") | {"train_fraction": 0.5}}, "without a split of its own"),
        ({"task": task_of("x / 2, y")}, "the transformer reads two tokens, and .* 2 real values"),
        ({"task": task_of("x, np.random.default_rng().permutation(y)")}, "does not seed"),
    ],
)
def test_a_fault_is_named_before_training(changes, message, tmp_path):
    with pytest.raises(grokops.InputError, match=message):
        lab.run(
            {"task": {"name": "add", "modulus": 11, "train_fraction": 0.8}} | changes,
            tmp_path / "store",
        )
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    "forward", ["h.sum(1) if h.sum() > 0 else h[:, 0]", "torch.stack([row.sum(0) for row in h])"]
)
def test_a_model_that_cannot_be_exported_is_announced_and_still_trained(forward, store, caplog):
    model = model_of(
        f"__import__('torch').add(0, {forward})".replace("torch.stack", "__import__('torch').stack")
    )
    easy = {"threshold": 0.01, "tail": 10}
    result = lab.run(lab.TINY | {"model": model, "grok": easy}, store)
    assert "cannot be exported" in caplog.text
    assert (result.status, result.model_uri) == ("grokked", None)


class Slippery(nn.Module):
    def __init__(self, slip):
        super().__init__()
        self.slip, self.embedding, self.out = slip, nn.Embedding(11, 8), nn.Linear(16, 11)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 8, batch_first=slip != "batch_first")
        self.more = (list if slip == "ModuleList" else nn.ModuleList)([nn.Linear(8, 8)])
        self.act = nn.Conv1d(2, 2, 1) if slip == "channels" else nn.ReLU()

    def forward(self, inputs):
        h = self.act(self.more[0](self.encoder(self.embedding(inputs))))
        h = self.act(h) if self.slip == "2 times" else F.dropout(h, 0.5, self.slip == "random")
        logits = self.out(h.flatten(1))
        return logits.softmax(1) if self.slip == "softmax" else logits


@pytest.mark.parametrize(
    "slip", ["", "batch_first", "ModuleList", "channels", "2 times", "random", "softmax", "deeper"]
)
def test_a_common_slip_gets_a_warning(slip):
    class Own(grokops.Model):
        def build(self, task):
            return Slippery(slip)

    hidden = ["act", "encoder"] if slip == "deeper" else ["encoder", "act"]
    found = try_out(grokops.RunSpec(task=lab.TINY["task"], model={"kind": Own, "hidden": hidden}))
    assert {slip in warning for warning in found} == ({True} if slip else set())


def test_a_model_without_hidden_layers_has_a_study_and_a_report(store, tmp_path):
    run = {k: v for k, v in lab.TINY.items() if k != "seed"} | {
        "model": model_of(RIGHT),
        "steps": 20,
    }
    stages = [{"name": "lr", "grid": {"optimizer.lr": [0.1, 0.2]}}]
    result = lab.study(study := {"seeds": [0], "run": run, "stages": stages}, store)
    assert not [name for name in result.curves if "layer" in name]
    assert result.runs["collapse_step"].isna().all()
    assert grokops.load_study(study, store).to_dict() == result.to_dict()
    write_report(Location.of(store), "study", {}, tmp_path / "report")
    assert (tmp_path / "report/figures/dynamics.png").exists()


def test_methods_get_their_context():
    class Decay(grokops.Regularizer):
        def penalty(self, hidden, state, context):
            assert context.logits.shape == (len(context.labels), 11) == (30, 11)
            return context.step * context.weights["position"].square().sum()

    class Push(grokops.GradientTransform):
        def transform(self, weight, grad, state, context):
            return grad + 2 * context.step * context.weights[context.name] * (
                context.name == "position"
            )

    def trained(**changes):
        engine = TorchEngine(lab.tiny(optimizer={"kind": "sgd", "batch_size": 30}, **changes), None)
        engine.train(4)
        return engine.state().weights["position"]

    penalised = trained(regularizer=Decay())
    assert penalised == pytest.approx(trained(regularizer=Push), abs=1e-7)
    assert np.abs(penalised - trained()).max() > 1e-3


SCRIPT = """
import dataclasses, sys
from pathlib import Path
from torch import nn
from torch.nn.functional import gelu
import grokops

SIZES, UNUSED = {"width": 12}, object()

@dataclasses.dataclass
class Sizes:
    width: int

def act(h):
    return gelu(h)

class Base(nn.Module):
    def forward(self, x):
        return self.out(act(self.embedding(x).flatten(1)))

class Net(Base):
    def __init__(self, task):
        super().__init__()
        width = Sizes(**SIZES).width
        self.embedding = nn.Embedding(task.vocabulary, width)
        self.out = nn.Linear(2 * width, task.classes)

class Mine(grokops.Model):
    def build(self, task):
        return Net(task)

print("script ran")
result = grokops.run({"steps": 5, "task": {"modulus": 5}, "model": Mine()}, sys.argv[1])
print(result.steps, result.model().out.in_features, "UNUSED" in result.spec.model.source)
"""


@pytest.mark.slow
def test_a_class_in_a_script_reaches_the_workers_without_the_script(store, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    line = [sys.executable, tmp_path / "script.py", store]
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "script ran\n5 24 False\n", done.stderr
    assert "script ran" not in done.stderr


def test_what_a_class_uses_is_part_of_its_identity():
    def hash_with(scale):
        class Scaled(grokops.Loss):
            def loss(self, logits, labels):
                return scale * F.cross_entropy(logits, labels, reduction="none")

        return grokops.RunSpec(loss=Scaled).spec_hash

    assert hash_with(1) == hash_with(1) != hash_with(2)
    with pytest.raises(ValueError, match="uses scale, a Tensor from outside it"):
        hash_with(torch.ones(1))
