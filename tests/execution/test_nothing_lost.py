"""What a store has is never replaced by less, and a store stays usable."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

import pytest

import grokops
from grokops.storage.location import Location
from tests import lab

NUMBER = """
from pathlib import Path
import grokops

class Number(grokops.Probe):
    file: str

    def measure(self, model, data):
        return {"number": float(Path(self.file).read_text())}
"""


def test_a_smaller_budget_keeps_the_readings_of_the_longer_run(store):
    spec = lab.tiny(steps=60, probes=["fourier"], **{"task.name": "add"})
    before = lab.run(spec, store).curve.filter(like="probe/")
    shorter = lab.run(spec, store, idle := lab.Inline(), overrides={"steps": 20})
    assert grokops.load_run(shorter.run_id, store).curve.filter(like="probe/").equals(before)
    assert (before["probe/restricted_loss"].count(), idle.jobs) == (7, 0)


def test_a_probe_that_failed_is_tried_again_and_replayed_only_once_it_works(store, tmp_path):
    (tmp_path / "number.py").write_text(NUMBER)
    probe = {"kind": f"{tmp_path}/number.py:Number", "params": {"file": str(tmp_path / "n")}}
    spec = lab.tiny(steps=30, probes=[probe], **{"optimizer.lr": 1e-5})
    assert "probe/number" not in lab.run(spec, store, counted := lab.Inline()).curve
    assert counted.steps == 30
    (tmp_path / "n").write_text("5")
    assert list(lab.run(spec, store).curve["probe/number"]) == [5] * 4
    lab.run(spec, store, idle := lab.Inline())
    assert idle.jobs == 0


def test_a_run_is_loaded_with_all_its_steps(store):
    first = lab.run(lab.tiny(**{"grok.tail": 0}), store)
    further = lab.run(lab.tiny(**{"grok.tail": 70}), store)
    loaded = grokops.load_run(first.run_id, store)
    assert (loaded.status, loaded.steps) == ("grokked", first.steps + 70)
    assert loaded.curve.equals(further.curve)


def test_a_fork_after_its_start_has_the_weights_of_that_start(store):
    parent = lab.run(lab.tiny(steps=30, regularizer=lab.GEOMDR), store)
    change = {"slower": {"at": 30, "set": {"optimizer": {"lr": 1e-4}}}}
    spec = lab.tiny(steps=35, regularizer=lab.GEOMDR, changes=change)
    fork = lab.run(spec, store, counted := lab.Inline())
    assert counted.steps == 5
    assert lab.same_weights(parent.model(15), fork.model("start"))
    assert len(list(store.rglob("checkpoints/start-15.safetensors"))) == 2


def test_a_store_opens_and_moves_without_the_default_experiment(store, tmp_path):
    result = lab.run(lab.tiny(steps=10), store)
    lab.client_of(store).delete_experiment("0")
    uri = Location.of(store).uri
    gc = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", uri, "--tracking-uri", uri]
    subprocess.run(gc, check=True, capture_output=True, cwd=tmp_path)
    assert not lab.sql(store / "mlflow.db", "SELECT 1 FROM experiments WHERE experiment_id = 0")
    moved = shutil.move(store, tmp_path / "moved")
    lab.run(lab.tiny(steps=20), moved, counted := lab.Inline())
    assert (counted.steps, grokops.load_run(result.run_id, moved).steps) == (10, 20)


def test_a_deleted_store_can_be_used_again_in_one_process(store, empty_store):
    first = lab.run(lab.tiny(steps=10), store)
    shutil.rmtree(store)
    shutil.copytree(empty_store, store)
    assert lab.run(lab.tiny(steps=10), store).run_id != first.run_id


@pytest.mark.parametrize("fault", ["text", "torn", "schema"])
def test_an_unusable_optuna_database_is_built_again(finished, study_file, fault):
    def values():
        return {
            name: sorted(t.value for t in trials)
            for name, trials in lab.optuna_trials(finished).items()
        }

    before, path = values(), finished / "optuna.db"
    if fault == "schema":
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE alembic_version SET version_num = 'v99.0.0.a'")
    else:
        path.write_bytes(b"no database" * 99 if fault == "text" else path.read_bytes()[:9000])
    lab.study(study_file, finished, idle := lab.Inline())
    assert (values(), idle.jobs) == (before, 0)
