"""Engines differ only in speed, and a run's result does not depend on what the store held."""

import importlib.metadata
import re
import shutil

import pytest

from grokops import InputError, RunSpec
from grokops.engines import capabilities, choice
from grokops.engines.batched.engine import BatchedEngine
from grokops.engines.choice import Arithmetic, Compute
from grokops.engines.native.engine import NativeEngine
from grokops.engines.native.library import instruction_sets
from grokops.engines.torch_engine import TorchEngine
from grokops.outcomes.curve import Curve
from grokops.plugins.registries import REGISTRIES
from grokops.specs.files import resolve_run
from grokops.specs.hashing import hashed_settings
from grokops.specs.overrides import flatten
from grokops.specs.validation import keys_of
from grokops.training.jobs import Job, Segment
from grokops.training.segments import advance
from grokops.updates.periods import in_force
from tests import lab

PENALTY = {"kind": f"{lab.ROOT}/examples/own_regularizer.py:Decorrelate", "start": 20}
SMALL = {
    "task": {"name": "cubic", "modulus": 7},
    "model": {"width": 12},
    "regularizer": {"start": 0, "ramp": 3},
}
MLP = {"model.kind": "mlp", "regularizer.d_star": 4}
# For each hashed key that shapes a step: a run in which it counts, and another value.
OTHER_VALUES = {
    "seed": ({}, 1),
    "task.name": ({}, "add"),
    "task.modulus": ({}, 8),
    "task.degree": ({"task": {"name": "perm", "modulus": None, "degree": 3}}, 4),
    "task.train_fraction": ({}, 0.5),
    "task.split_seed": ({}, 1),
    "task.label_noise": ({}, 0.5),
    "model.kind": ({"regularizer.d_star": 4}, "mlp"),
    "model.width": ({}, 16),
    "model.depth": ({}, 1),
    "model.heads": ({}, 2),
    "model.feedforward": ({}, 5),
    "model.input": (MLP, "linear"),
    "model.block": (MLP, "post"),
    "model.embedding": (MLP, 3),
    "model.position_std": ({}, 1),
    "model.init_scale": ({}, 2),
    "optimizer.kind": ({}, "muon"),
    "optimizer.lr": ({}, 0.01),
    "optimizer.weight_decay": ({}, 1),
    "optimizer.betas": ({}, [0.5, 0.6]),
    "optimizer.eps": ({}, 0.01),
    "optimizer.momentum": ({"optimizer.kind": "muon"}, 0.5),
    "optimizer.clip_norm": ({}, 1e-6),
    "optimizer.batch_size": ({}, 5),
    "optimizer.warmup": ({}, 5),
    "optimizer.schedule": ({"optimizer": {"schedule": "linear", "horizon": 5}}, "cosine"),
    "optimizer.horizon": ({"optimizer": {"schedule": "linear", "horizon": 5}}, 9),
    "optimizer.no_decay": ({}, ["embedding"]),
    "optimizer.groups": ({}, {"first": {"match": ["embedding"], "lr": 0}}),
    "optimizer.params": ({"optimizer.kind": "torch.optim:RMSprop"}, {"alpha": 0.5}),
    "model.hidden": ({}, ["blocks.0.feedforward.up"]),
    "model.params": ({"model.kind": "decoder"}, {"norm": "pre"}),
    "task.params": ({"task": {"name": "parity"}, "model.kind": "relu"}, {"relevant": 2}),
    "changes": ({}, {"decay": {"at": 2, "set": {"optimizer.weight_decay": 5}}}),
    "loss.kind": ({}, "stablemax"),
    "loss.dtype": ({}, "float64"),
    "regularizer.kind": ({}, "orthograd"),
    "regularizer.d_star": ({}, 2),
    "regularizer.normalize": ({}, True),
    "regularizer.lambda_max": ({}, 3),
    "regularizer.start": ({}, 1),
    "regularizer.ramp": ({}, 2),
    "regularizer.ramp_shape": ({}, "linear"),
    "regularizer.sample": ({"regularizer.d_star": 2}, 0.5),
    "methods": ({}, {"fast": {"kind": "grokfast"}}),
    "regularizer.layers": ({}, [0]),
    "regularizer.params": ({"regularizer.kind": "grokfast"}, {"gain": 9}),
}
NOT_IN_A_STEP = {"replica", "eval_every", "task.validation_fraction"}
READ_FROM_A_FILE = {"task.table", "task.data", "model.loaded", "loss.params"} | {
    f"{section}.source" for section in REGISTRIES.keys() - {"probes"}
}
ONLY_ON_TORCH = {"optimizer.params", "model.hidden", "model.params", "task.params"}
DECLINED = {
    "torch": set(),
    "native": {"model.hidden", "model.params", "model.input", "model.block", "task.params"},
    "batched": {"model.hidden"}
    | {f"optimizer.{key}" for key in ("kind", "momentum", "clip_norm", "no_decay", "params")}
    | {"regularizer.kind", "regularizer.params", "regularizer.sample", "methods"}
    | {"optimizer.groups"},
}
ENGINES = {
    "torch": (capabilities.TORCH, lambda spec: TorchEngine(spec, None)),
    "native": (capabilities.NATIVE, lambda spec: NativeEngine(spec, None)),
    "batched": (capabilities.BATCHED, lambda spec: BatchedEngine([spec], [None], "cpu")),
}


def hashed_keys():
    named = ("changes.", "methods.")
    keys = {".".join(key.split(".")[:2]) for key in keys_of(RunSpec) if not key.startswith(named)}
    leaves = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    unhashed = (
        "trace",
        "probes",
        "name",
        "steps",
        "grok.",
        "task.path",
        "task.layout",
        "task.split_column",
        "model.weights",
    )
    return {key for key in leaves if not key.startswith(unhashed)}


@pytest.mark.parametrize("name", ENGINES)
def test_every_hashed_key_is_honoured_or_declined(name):
    declared, start = ENGINES[name]
    assert declared.rules.keys() == hashed_keys()
    assert OTHER_VALUES.keys() | NOT_IN_A_STEP | READ_FROM_A_FILE == hashed_keys()

    def trained(spec):
        engine = start(in_force(spec, Curve(), 2))
        engine.train(3)
        return lab.as_bytes(engine.state(0).weights)

    declined = set()
    for key, (context, value) in OTHER_VALUES.items():
        one, other = (resolve_run(SMALL, context | change) for change in ({}, {key: value}))
        assert one.spec_hash != other.spec_hash, key
        if declared.accepts(one) and declared.accepts(other):
            assert trained(one) != trained(other), key
        else:
            declined.add(key)
    assert declined == DECLINED[name]


def test_a_key_that_no_engine_knows_is_declined(monkeypatch):
    newer = flatten(hashed_settings(RunSpec())) | {"optimizer.lookahead": 10}
    monkeypatch.setattr(capabilities, "hashed_settings", lambda spec: newer)
    assert choice.batch_key(RunSpec()) is None
    with pytest.raises(InputError, match=r"optimizer\.lookahead = 10: it does not implement"):
        choice.choose_engine(RunSpec(), Compute())


def test_the_choice_of_engine(monkeypatch):
    def chosen(changes, compute=Compute(), begun=None):  # noqa: B008
        return choice.choose_engine(resolve_run({}, changes), compute, begun)

    version = importlib.metadata.version("torch")
    native, torch = Arithmetic("native", 3), Arithmetic("torch", 2, torch=version)
    partly_torch = Arithmetic("native", 3, torch=version)
    assert chosen({"regularizer.kind": "grokfast"}) == partly_torch
    assert chosen({"model": {"kind": "mlp", "width": 256}}) == native
    assert chosen({"model.width": 256}) == torch
    assert chosen({"regularizer": PENALTY}) == chosen({"loss.kind": "hinge"}) == partly_torch
    assert chosen({"model": {"kind": "mlp", "input": "linear", "block": "pre"}}) == torch
    assert chosen({}, Compute(threads=2), native) == native
    assert chosen({}, Compute("torch", threads=2)).threads == 2
    assert chosen({}, begun=torch) == chosen({}, Compute("torch"), native) == torch
    assert chosen({}, Compute("native"), torch) == native
    monkeypatch.setattr(choice, "instruction_sets", tuple)
    assert chosen({}) == chosen({}, begun=native) == torch
    with pytest.raises(InputError, match=r"C\+\+ compiler"):
        chosen({}, Compute("native"))


def slingshots(engine):
    """Whether the loss spikes after the train set is fitted, and the weights' norm at the end or
    once it has spiked and passed 40."""
    engine.train(500)
    worst = norm = 0
    for _ in range(250):
        if worst < 1e-3 or norm < 40:
            engine.train(10)
            found = engine.evaluate()
            worst, norm = max(worst, found.scores["train/loss"].item()), found.weight_norm.item()
    return worst > 1e-3, norm


def undecayed(dtype):
    return RunSpec(
        task={"modulus": 13, "train_fraction": 0.4},
        optimizer={"lr": 0.01, "weight_decay": 0, "betas": [0.9, 0.98]},
        loss={"dtype": dtype},
    )


@pytest.mark.parametrize("name", ["torch", *instruction_sets()])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float32_loss_slingshots_and_a_float64_one_does_not(name, dtype):
    spec = undecayed(dtype)
    engine = TorchEngine(spec, None) if name == "torch" else NativeEngine(spec, None, name)
    spiked, norm = slingshots(engine)
    if dtype == "float32":
        assert spiked
        assert norm > 40
    else:
        assert not spiked
        assert norm == pytest.approx(34.0, abs=0.2)


def test_a_run_of_the_first_revision_goes_on_with_a_float64_loss():
    def weights(dtype, begun=None):
        (result,) = advance(Job((Segment(undecayed(dtype), until=600, begun=begun),)))
        return lab.as_bytes(result.state.weights)

    first_revision = Arithmetic("native", 1, float64_loss=True)
    assert choice.choose_engine(RunSpec(), Compute(device="cuda"), first_revision).float64_loss
    assert weights("float32", first_revision) == weights("float64") != weights("float32")


@pytest.mark.parametrize(
    "held",
    [
        {"overrides": {"regularizer": PENALTY}},
        {"overrides": {"regularizer": lab.GEOMDR | {"d_star": 2}}, "engine": "torch"},
    ],
    ids=["a penalty", "geomdr on torch"],
)
def test_a_run_is_the_same_whatever_the_store_held(held, store, tmp_path):
    empty = shutil.copytree(store, tmp_path / "empty")
    lab.run(lab.tiny(steps=30), store, **held)
    for spec in (lab.tiny(steps=30, regularizer=lab.GEOMDR | {"start": 20}), lab.tiny(steps=30)):
        lab.run(spec, store)
        lab.run(spec, empty)
    assert lab.contents(empty).items() <= lab.contents(store).items()


def test_a_penalty_forks_from_its_baseline(store, tmp_path):
    empty = shutil.copytree(store, tmp_path / "empty")
    lab.run(lab.tiny(steps=20), store)
    lab.run(lab.tiny(steps=30, regularizer=PENALTY), store, fork := lab.Inline())
    lab.run(lab.tiny(steps=30, regularizer=PENALTY), empty)
    assert lab.contents(empty).items() <= lab.contents(store).items()
    assert fork.steps == 10


def test_a_run_goes_on_with_its_engine_unless_told_otherwise(store, caplog):
    caplog.set_level("INFO", "grokops")

    def engine(steps, **options):
        return lab.run(lab.tiny(steps=steps), store, **options).to_dict()["engine"]

    assert engine(10, engine="torch") == engine(10) == "torch"
    assert "Reusing 1 run(s) of the torch engine" in caplog.text
    assert engine(20) == "torch"
    assert re.search(r"Runs begun on the torch engine .* go on with it", caplog.text)
    assert engine(30, engine="native") == "native+torch"
    assert "goes on with the native engine (revision 3) from step 20" in caplog.text


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_stablemax_in_float32_gets_a_notice(dtype, store, caplog):
    lab.run(lab.tiny(steps=1, loss={"kind": "stablemax", "dtype": dtype}), store)
    assert ("add loss.dtype=float64" in caplog.text) == (dtype == "float32")
