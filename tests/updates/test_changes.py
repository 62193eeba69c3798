"""Changes during a run."""

import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import grokops
from grokops.api.reporting import write_report
from grokops.engines.choice import Compute
from grokops.execution import scheduler
from grokops.models.building import build_model
from grokops.storage.location import Location
from grokops.tasks import splits
from grokops.training.jobs import Job, Segment
from grokops.training.segments import advance
from tests import lab

DECAY = {"at": 13, "set": {"optimizer": {"weight_decay": 2, "lr": 0.02}}}
OFF = {"at": 33, "set": {"regularizer.lambda_max": 0}}
FITTED = {
    "when": {"metric": "train/acc", "above": 0.9},
    "set": {"regularizer": {"d_star": 4, "lambda_max": 0.1, "start": 5, "ramp": 10}},
}
LONG = {"tail": 300}


def trained(*specs, engine="auto"):
    (result, *_) = advance(Job(tuple(map(Segment, specs)), Compute(engine)))
    assert hasattr(result, "state"), result.traceback
    return result


@pytest.mark.parametrize(
    ("kind", "engine"),
    [("adamw", "native"), ("adamw", "torch"), ("adamw", "batched"), ("sgd", "native")],
)
def test_the_optimisers_numbers_change_as_in_a_stock_loop(kind, engine):
    settings = {"eps": 1e-3} if kind == "adamw" else {"momentum": 0.5}
    spec = lab.tiny(
        steps=20, optimizer={"kind": kind, "weight_decay": 0.1} | settings, changes={"decay": DECAY}
    )
    model, (pairs, labels) = build_model(spec), map(torch.tensor, splits(spec.task)["train"])
    stock = torch.optim.AdamW if kind == "adamw" else torch.optim.SGD
    optimizer = stock(model.parameters(), lr=0.01, weight_decay=0.1, **settings)
    for step in range(20):
        if step == 13:
            optimizer.param_groups[0].update(lr=0.02, weight_decay=2)
        optimizer.zero_grad()
        F.cross_entropy(model(pairs), labels).backward()
        optimizer.step()
    beside = [spec.model_copy(update={"changes": {}})] if engine == "batched" else []
    result = trained(spec, *beside, engine=engine.replace("batched", "torch"))
    for name, array in result.state.weights.items():
        assert array == pytest.approx(model.get_parameter(name).detach().numpy(), abs=2e-4), name
    assert result.curve["lr"].tolist() == [0.01, 0.01, 0.02]
    assert result.curve["weight_decay"].tolist() == [0.1, 0.1, 2]


def test_any_optimisers_params_can_change():
    def weights(kind, before, after):
        change = {"at": 3, "set": {"optimizer": after}}
        spec = lab.tiny(steps=6, optimizer={"kind": kind} | before, changes={"c": change})
        return lab.as_bytes(trained(spec, engine="torch").state.weights)

    slow, fast = {"momentum": 0.5}, {"momentum": 0.9}
    own = weights("torch.optim:SGD", {"params": slow}, {"params": fast})
    assert own == weights("sgd", slow, fast) != weights("sgd", slow, slow)


def test_a_condition_starts_a_method_as_its_own_start_would():
    spec = lab.tiny(steps=90, grok=LONG, changes={"geomdr": FITTED})
    result = trained(spec)
    fired = result.curve.first(result.curve["train/acc"] >= 0.9)
    assert 0 < fired < 70
    plain = trained(lab.tiny(steps=90, grok=LONG, regularizer=lab.GEOMDR | {"start": fired + 5}))
    assert lab.as_bytes(result.state.weights) == lab.as_bytes(plain.state.weights)
    for key in ("reg/lambda", "reg/penalty"):
        assert np.array_equal(result.curve[key], plain.curve[key], equal_nan=True)


def test_a_relative_condition_and_a_change_of_method():
    halved = {
        "when": {"metric": "train/loss", "below": 0.5, "relative": True},
        "set": {"regularizer.kind": "none"},
    }
    later = {"at": 50, "set": {"regularizer.kind": "orthograd"}}
    spec = lab.tiny(
        steps=60,
        grok=LONG,
        regularizer={"kind": "grokfast"},
        changes={"halved": halved, "later": later},
    )
    result = trained(spec)
    curve = result.curve
    fired = curve.first(curve["train/loss"] <= curve["train/loss"][0] / 2)
    assert curve["reg/lambda"].tolist() == [float(not fired <= t < 50) for t in range(0, 61, 10)]
    assert not result.state.method


@pytest.mark.parametrize(
    ("parent", "changes", "shared"),
    [
        ({}, {"geomdr": FITTED}, "memorize"),
        ({"changes": {"decay": DECAY}}, {"decay": DECAY | {"at": 17}}, "change"),
        ({"regularizer": lab.GEOMDR}, {"off": OFF | {"at": 15}}, "start"),
    ],
)
def test_it_forks_from_its_parent_and_resumes_to_the_bit(
    parent, changes, shared, store, tmp_path, monkeypatch
):
    empty = shutil.copytree(store, tmp_path / "empty")
    first = lab.run(lab.tiny(steps=80, grok=LONG, **parent), store)
    spec = lab.tiny(steps=80, grok=LONG, **parent | {"changes": changes})
    lab.run(spec, store, fork := lab.Inline())
    assert fork.steps == 80 - (first.checkpoints.get(shared) or DECAY["at"])
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0)
    lab.run(spec, empty)
    assert lab.contents(empty).items() < lab.contents(store).items()


def test_a_study_sweeps_a_change_and_trains_each_prefix_once(store, tmp_path):
    stages = [
        {"name": "on", "set": {"regularizer": lab.GEOMDR}},
        {
            "name": "off",
            "set": {"regularizer": lab.GEOMDR, "changes.off": OFF},
            "grid": {"changes.off.at": [25, 33]},
        },
    ]
    run = {key: value for key, value in lab.TINY.items() if key != "seed"} | {"steps": 40}
    result = lab.study(
        {"seeds": [1], "run": run, "stages": stages}, store, executor := lab.Inline()
    )
    assert executor.steps == 40 + (40 - 15) + (40 - 25) + (40 - 33)
    at_30 = result.curves.query("step == 30").merge(result.runs, on="run_id")
    assert at_30.groupby("changes.off.at")["reg/lambda"].max().to_dict() == {25: 0, 33: 0.1}
    assert "off.at=25" in result.trials["label"][2]
    write_report(Location.of(store), "study", {}, tmp_path / "report")


def test_changes_are_hashed_by_what_they_do():
    def hash_of(**change):
        return lab.tiny(changes={"decay": DECAY | change}).spec_hash

    flat = {"optimizer.weight_decay": 2.0, "optimizer.lr": 0.02}
    assert hash_of() == hash_of(set=flat) != hash_of(at=14) != lab.tiny().spec_hash
    assert lab.tiny(trace={"every": 5}, probes=["fourier"]).spec_hash == lab.tiny().spec_hash


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"set": {"optimizer.lr": 1}}, "one of at and when"),
        ({"at": 1, "set": {"model.width": 8}}, "model.width cannot change"),
        ({"at": 1, "set": {"optimizer.lr": -1}}, "changes.c.set.optimizer.lr = -1"),
        ({"at": 1, "set": {"regularizer.d_star": 16}}, "must be below model.width"),
        (FITTED | {"when": {"metric": "train/accuracy", "above": 1}}, "should be train/"),
        (FITTED | {"when": {"metric": "train/acc", "above": 99}}, "at most 1"),
        (FITTED | {"when": {"metric": "val/acc", "above": 1}}, "needs task.validation_fraction"),
        (FITTED | {"when": {"metric": "effective_dim/layer2", "below": 1}}, "has 2 hidden layers"),
    ],
)
def test_a_wrong_change_is_refused(change, message):
    with pytest.raises(grokops.InputError, match=message):
        lab.tiny(changes={"c": change})
