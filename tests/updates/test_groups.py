"""Parameter groups, against plain torch loops."""

import pytest
import torch
import torch.nn.functional as F

import grokops
from grokops.api.before_training import check_plugins
from grokops.engines.choice import Compute, choose_engine
from grokops.engines.native.engine import NativeEngine
from grokops.engines.torch_engine import TorchEngine
from grokops.models.building import build_model
from grokops.specs.base import STORED, Files
from grokops.specs.files import read_toml, resolve_run, resolve_study
from grokops.specs.lineage import Lineage, shared_until
from grokops.storage.snapshot import Snapshot
from grokops.tasks import splits
from grokops.tracking.naming import parameters, trial_label
from grokops.training.jobs import Job, Segment
from grokops.training.segments import advance
from tests import lab

FIRST = ["embedding", "position"]
OWN = """
import torch
class Shrinking(torch.optim.Optimizer):
    def __init__(self, params, lr):
        assert lr > 0
        super().__init__(params, {"lr": lr, "count": 0})
    def step(self):
        for group in self.param_groups:
            group["count"] += 1
            for p in group["params"]:
                p.data = 0.9 * p.data - group["lr"] * p.grad / group["count"]
"""


def named(model, *starts):
    return [p for name, p in model.named_parameters() if name.startswith(starts)]


def stock_steps(spec, model, optimizers, shares):
    """Take a step for each share of the learning rates."""
    pairs, labels = map(torch.tensor, splits(spec.task)["train"])
    for share in shares:
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            group["lr"] = group.setdefault("peak", group["lr"]) * share
        model.zero_grad()
        F.cross_entropy(model(pairs), labels).backward()
        for optimizer in optimizers:
            optimizer.step()


def assert_alike(state, model, within=2e-5):
    for name, array in state.weights.items():
        assert array == pytest.approx(model.get_parameter(name).detach().numpy(), abs=within), name


@pytest.mark.parametrize("engine", [TorchEngine, NativeEngine])
@pytest.mark.parametrize(
    ("section", "stock", "settings", "own"),
    [
        ({"eps": 1e-3}, torch.optim.AdamW, {"eps": 1e-3}, {"betas": [0.5, 0.6]}),
        ({"kind": "sgd", "momentum": 0.8}, torch.optim.SGD, {"momentum": 0.8}, {"momentum": 0.3}),
    ],
    ids=["adamw", "sgd"],
)
def test_groups_are_torchs_parameter_groups(engine, section, stock, settings, own):
    groups = {
        "first": {"match": FIRST, "lr": 0.05, "params": own},
        "last": {"match": ["classifier"], "weight_decay": 2},
        "frozen": {"match": ["blocks.0"], "lr": 0},
    }
    more = {"weight_decay": 0.3, "warmup": 2, "no_decay": ["classifier.bias"], "groups": groups}
    spec = lab.tiny(optimizer=section | more)
    model = build_model(spec)
    torch_groups = [
        {"params": named(model, *FIRST), "lr": 0.05} | own,
        {"params": named(model, "classifier.weight"), "weight_decay": 2},
        {"params": named(model, "classifier.bias"), "weight_decay": 0},
        {"params": named(model, "blocks.1", "norm")},
    ]
    optimizer = stock(torch_groups, lr=0.01, weight_decay=0.3, **settings)
    stock_steps(spec, model, [optimizer], [0.5, 1, 1, 1])
    ours = engine(spec, None)
    ours.train(4)
    assert_alike(ours.state(), model)


def test_a_group_with_a_kind_has_an_optimiser_of_its_own():
    groups = {
        "first": {"match": FIRST, "kind": "sgd", "lr": 0.5},
        "last": {"match": ["classifier"], "kind": "torch.optim:RMSprop", "params": {"eps": 0.01}},
        "mixing": {"match": ["qkv.weight"], "kind": "muon", "lr": 0.002},
    }
    spec = lab.tiny(optimizer={"eps": 1e-3, "weight_decay": 0.3, "groups": groups})
    model = build_model(spec)
    mixing = named(model, "blocks.0.qkv.weight", "blocks.1.qkv.weight")
    rest = [p for p in named(model, "blocks", "norm") if p not in set(mixing)]
    optimizers = [
        torch.optim.SGD(named(model, *FIRST), lr=0.5),
        torch.optim.RMSprop(named(model, "classifier"), lr=0.01, eps=0.01),
        torch.optim.Muon(mixing, lr=0.002, weight_decay=0.3, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, lr=0.01, eps=1e-3, weight_decay=0.3),
    ]
    stock_steps(spec, model, optimizers, [1, 1, 1])
    ours = TorchEngine(spec, None)
    ours.train(3)
    assert_alike(ours.state(), model, 2e-4)  # Muon computes in bfloat16
    assert choose_engine(spec, Compute()).engine == "native"


@pytest.mark.parametrize("kind", ["adamw", "adam"])
@pytest.mark.parametrize("declared", [True, False])
def test_changes_freeze_and_thaw_a_group(kind, declared):
    match = {} if declared else {"match": FIRST}
    changes = {
        "freeze": {"at": 2, "set.optimizer.groups.first": match | {"lr": 0}},
        "thaw": {"at": 4, "set.optimizer.groups.first": match | {"lr": 0.03}},
    }
    section = {"kind": kind, "eps": 1e-3, "weight_decay": 0.1, "warmup": 2}
    plain = lab.tiny(steps=6, optimizer=section)
    groups = {"first": {"match": FIRST}} if declared else {}
    spec = resolve_run(plain, {"optimizer.groups": groups, "changes": changes})
    model = build_model(spec)
    stock = torch.optim.AdamW if kind == "adamw" else torch.optim.Adam
    parts = [named(model, *FIRST), named(model, "blocks", "norm", "classifier")]
    optimizer = stock([{"params": part} for part in parts], lr=0.01, eps=1e-3, weight_decay=0.1)
    for rate, shares in ((0.01, [0.5, 1]), (0, [1, 1]), (0.03, [1, 1])):
        optimizer.param_groups[0]["peak"] = rate
        stock_steps(spec, model, [optimizer], shares)
    (result,) = advance(Job((Segment(spec),)))
    assert_alike(result.state, model)
    assert shared_until(Lineage.of(plain), Lineage.of(spec)) == (0 if declared else 2)


@pytest.mark.parametrize("kind", ["muon", "adam", "own.py:Shrinking"])
def test_groups_resume_to_the_bit_and_frozen_ones_never_move(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    groups = {
        "a": {"match": ["embedding"], "kind": "own.py:Shrinking"},
        "b": {"match": ["classifier"], "kind": "own.py:Shrinking", "lr": 0},
        "c": {"match": ["up"], "kind": "sgd", "params": {"momentum": 0.9}},
        "d": {"match": ["qkv"], "lr": 0.003},
        "e": {"match": ["out"], "lr": 0},
    }
    spec = lab.tiny(optimizer={"kind": kind, "warmup": 4, "groups": groups})
    whole, first = TorchEngine(spec, None), TorchEngine(spec, None)
    before = lab.as_bytes(whole.state().weights)
    whole.train(5)
    first.train(2)
    stored = Snapshot.decode(Snapshot(state=first.state()).noting(step=2).encode())
    resumed = TorchEngine(
        spec.model_validate_json(spec.model_dump_json(), context=STORED), stored.state
    )
    resumed.train(3)
    after = lab.as_bytes(whole.state().weights)
    assert lab.as_bytes(resumed.state().weights) == after
    frozen = {name for name in before if "classifier" in name or ".out." in name}
    assert {name for name in before if before[name] == after[name]} == frozen


def test_a_groups_own_optimiser_is_known_by_its_text(tmp_path):
    def spec(folder, text):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "own.py").write_text(text)
        lines = ["[optimizer.groups.a]", 'match = ["position"]', 'kind = "own.py:Shrinking"']
        (tmp_path / folder / "run.toml").write_text("\n".join(lines))
        return resolve_run(tmp_path / folder / "run.toml", {})

    one, copy, edited = spec("one", OWN), spec("copy", OWN), spec("edited", OWN + "# edited")
    assert one.spec_hash == copy.spec_hash != edited.spec_hash
    assert [plugin.own_text for plugin in one.plugins if plugin.own_text] == [OWN]
    assert len(parameters(one)["optimizer.groups.a.source"]) == 16


def test_a_grid_reaches_a_group(tmp_path):
    stage = """[[stages]]
name = "rates"
set.optimizer.groups.first.match = ["position"]
grid.optimizer.groups.first.lr = [0, 0.1]
"""
    (tmp_path / "study.toml").write_text(lab.BASE + stage)
    (rates,) = resolve_study(read_toml(tmp_path / "study.toml"), {}, Files()).stages
    trials = [lab.tiny(**rates.set | point) for point in rates.points()]
    labels = [trial_label(trial, lab.tiny()) for trial in trials]
    assert labels == [f"first.match=['position'] first.lr={lr}" for lr in (0, 0.1)]
    assert resolve_run(trials[0], {"optimizer.groups.first": None}) == lab.tiny()


A = "optimizer.groups.a"
RMSPROP = {"optimizer.kind": "torch.optim:RMSprop"}


def change(**group):
    return {"changes.c": {"at": 5, "set.optimizer.groups": group}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({f"{A}.match": ["embeding"]}, "a.match has 'embeding', which is none of: position"),
        (
            {"optimizer.groups.b.match": ["*"]},
            "groups.a and optimizer.groups.b both match position",
        ),
        ({"optimizer.groups.b.lr": 1}, "groups.b.match is required"),
        ({f"{A}.lr": -1}, "groups.a.lr = -1"),
        ({f"{A}.wd": 1}, "groups.a.wd = 1: unknown key"),
        ({f"{A}.eps": 1}, "did you mean optimizer.groups.a.params.eps"),
        ({f"{A}.kind": "lion"}, "groups.a.kind = 'lion': should be adamw"),
        ({f"{A}.params.momentum": 0.5}, "adamw has only betas, eps"),
        ({f"{A}.params.betas": [1, 2]}, "groups.a.params.betas.0 = 1"),
        ({f"{A}.match": ["bias"], f"{A}.kind": "muon"}, "the group has no matrix"),
        (RMSPROP | {f"{A}.params.alfa": 0.5}, "groups.a sets alfa, but a group of RMSprop"),
        (change(b={"lr": 0}), r"groups.b = .*needs a match, .* optimizer.groups \(a\)"),
        (change(a={"match": ["bias"]}), "a group keeps its parameters"),
        (change(a={"kind": "sgd"}), "groups.a.kind cannot change"),
        (change(b={"match": ["bias"]}) | RMSPROP, "RMSprop needs its groups from step 0"),
        (change(b={"match": ["position"]}), "both match position"),
    ],
)
def test_a_wrong_group_is_refused_before_training(keys, message):
    with pytest.raises(grokops.InputError, match=message):
        check_plugins([lab.tiny(**{f"{A}.match": ["position"]} | keys)])
