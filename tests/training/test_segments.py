import subprocess
import sys

import numpy as np
import pytest

from grokops.engines.choice import Compute
from grokops.outcomes.scoring import milestones, outcome
from grokops.storage.snapshot import Snapshot
from grokops.training.jobs import Job, Segment
from grokops.training.segments import advance
from tests.lab import GEOMDR, as_bytes, tiny


def train(spec, engine="auto", cuts=()):
    """To the run's end, going through the stored form at each cut."""
    snapshot = Snapshot()
    for until in (*cuts, None):
        curve = milestones(snapshot.curve, spec)
        segment = Segment(spec, snapshot.state, curve, bool(snapshot.curve), until)
        (result,) = advance(Job((segment,), Compute(engine)))
        snapshot = Snapshot.decode(snapshot.after(result).encode())
    return snapshot


def fingerprint(snapshot):
    curve = {key: column for key, column in snapshot.curve.columns.items() if key != "seconds"}
    state = snapshot.state
    arrays = (curve, state.weights, state.optimizer, state.method, snapshot.spectra)
    return [*map(as_bytes, arrays), sorted(snapshot.history.checkpoints)]


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize(
    "changes",
    [
        {"regularizer": GEOMDR},
        {"regularizer": GEOMDR | {"normalize": True}},
        {"regularizer": {"kind": "grokfast", "start": 4}},
        {"regularizer": {"kind": "orthograd", "ramp": 9}},
        {"optimizer.kind": "muon"},
    ],
    ids=["geomdr", "normalised", "grokfast", "orthograd", "muon"],
)
@pytest.mark.parametrize(
    "model", [{}, {"kind": "mlp", "heads": None, "feedforward": None}], ids=["transformer", "mlp"]
)
def test_a_run_is_bit_identical_wherever_it_is_cut(engine, changes, model):
    spec = tiny(steps=65, model=model, **changes)
    assert fingerprint(train(spec, engine)) == fingerprint(train(spec, engine, (1, 10, 15, 33)))


def test_a_run_ends_exactly_at_grok_plus_tail_or_at_its_budget():
    spec = tiny(regularizer=GEOMDR, grok={"tail": 17})
    snapshot = train(spec)
    found = outcome(snapshot.curve, spec, snapshot.history.step)
    assert snapshot.history.step == found.grok_step + 17
    assert {("init", 0), ("start", 15), ("grok", found.grok_step)} <= {
        *snapshot.history.checkpoints
    }
    short = train(tiny(steps=13))
    assert (short.history.step, short.curve["step"].tolist()) == (13, [0, 10])


def test_the_penalty_is_recorded_only_where_it_acts():
    snapshot = train(tiny(steps=30, regularizer=GEOMDR))
    assert snapshot.curve["reg/lambda"].tolist() == pytest.approx([0, 0, 0.05, 0.1])
    assert np.isnan(snapshot.curve["reg/penalty"][:2]).all()
    assert snapshot.curve.at(30, "reg/penalty") == pytest.approx(snapshot.spectra[30][:, 4:].sum())
    snapshot = train(tiny(steps=30, regularizer=GEOMDR | {"normalize": True}))
    shares = [layer[4:].sum() / layer.sum() for layer in snapshot.spectra[30]]
    assert snapshot.curve.at(30, "reg/penalty") == pytest.approx(sum(shares))


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_divergence_ends_a_run(engine):
    snapshot = train(tiny(optimizer={"lr": 1e6}, regularizer=GEOMDR | {"start": 0}), engine)
    assert snapshot.history.diverged
    assert snapshot.history.step < 300
    assert np.isfinite(snapshot.curve["train/loss"]).all()


def test_a_batch_of_two_stops_at_the_evaluation_after_one_of_its_runs():
    specs = [tiny(steps=25, regularizer=GEOMDR), tiny(seed=2)]
    first, second = advance(Job(tuple(map(Segment, specs)), Compute("torch")))
    assert (first.state.step, second.state.step) == (25, 30)
    alone = train(specs[0], "torch").curve
    np.testing.assert_allclose(first.curve["train/loss"], alone["train/loss"], rtol=1e-3)


def test_a_worker_loads_neither_mlflow_nor_optuna():
    script = "import sys, grokops.training.worker, grokops.training.segments; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "torch" in loaded
    assert not {"mlflow", "optuna", "pandas"} & set(loaded)
