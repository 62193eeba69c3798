"""What the tests share: a task that groks in tens of steps, and ways to look inside a store."""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import time
from concurrent.futures import Executor, Future
from contextlib import closing
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import optuna
import torch
from mlflow import MlflowClient

import grokops
from grokops.api.status import list_models
from grokops.specs.files import resolve_run
from grokops.storage.location import Location, sqlite_uri
from grokops.tracking.opening import reading
from grokops.tracking.runs import Runs

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
GROKOPS = [sys.executable, "-m", "grokops"]

# x² + y² mod 11 depends on x² and y² alone, so it generalises almost as soon as it is memorised.
TINY = {
    "seed": 1,
    "steps": 300,
    "eval_every": 10,
    "task": {"name": "squares", "modulus": 11, "train_fraction": 0.8},
    "model": {"width": 16, "feedforward": 32, "heads": 2},
    "optimizer": {"lr": 0.01},
    "grok": {"threshold": 0.9, "tail": 40},
}
GEOMDR = {"d_star": 4, "lambda_max": 0.1, "start": 15, "ramp": 10}
BASE = """
name = "tiny"
seeds = [1, 2]
[run]
steps = 300
eval_every = 10
task = { name = "squares", modulus = 11, train_fraction = 0.8 }
model = { width = 16, feedforward = 32, heads = 2 }
optimizer.lr = 0.01
grok = { threshold = 0.9, tail = 40 }
"""
STAGES = """
[[stages]]
name = "dimension"
set.regularizer = { lambda_max = 0.1, start = 15, ramp = 10 }
grid.regularizer.d_star = [2, 8]
[[stages]]
name = "start"
after = "dimension"
grid.regularizer.start = [5, 15]
[confirm]
stages = ["start"]
seeds = [4, 5]
[paper]
winner.regularizer = { d_star = 8, lambda_max = 0.1, start = 5, ramp = 10 }
baseline = { mean = 12345, sd = 678 }
"""
RIVALS = """
[[stages]]
name = "decay"
label = "Tuned weight decay"
grid.optimizer.weight_decay = [0.3, 1]
[[stages]]
name = "geomdr"
set.regularizer = { d_star = 8, lambda_max = 0.1, start = 15, ramp = 10 }
[[stages]]
name = "shrinkage"
set.regularizer = { d_star = 0, lambda_max = 0.1, start = 15, ramp = 10 }
[confirm]
stages = ["decay", "geomdr", "shrinkage"]
seeds = [4]
"""
DISTINCT_RUNS = 8  # 2 baselines and 4 trials of 2 seeds, one trial twice


def unpacked(fixture, folder):
    with tarfile.open(FIXTURES / fixture) as archive:
        archive.extractall(folder)
    return folder


def tiny(**changes):
    return resolve_run(TINY, changes)


class Inline(Executor):
    """Runs each job at once, and counts the steps trained."""

    def __init__(self, interrupt_after=None):
        self.jobs, self.steps, self.interrupt_after = 0, 0, interrupt_after

    def submit(self, function, job):
        if self.jobs == self.interrupt_after:
            raise KeyboardInterrupt
        self.jobs += 1
        future = Future()
        future.set_result(results := function(job))
        for segment, result in zip(getattr(job, "segments", ()), results, strict=False):
            if hasattr(result, "state"):
                self.steps += result.state.step - (segment.state.step if segment.state else 0)
        return future


def study(file, store, executor=None, **options):
    return grokops.run_study(file, store, executor=executor or Inline(), workers=1, **options)


def run(spec, store, executor=None, **options):
    return grokops.run(spec, store, executor=executor or Inline(), **options)


def command(*words, code=0, prefix=(), **options):
    """Run the real command in a process of its own."""
    line = [*prefix, *GROKOPS, *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def command_json(*words, **options):
    return json.loads(command(*words, "--json", **options).stdout)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def environment(**changes):
    return os.environ | changes


def sql(database, query):
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        return connection.execute(query).fetchall()


def client_of(store):
    return MlflowClient(Location.of(store).uri, Location.of(store).uri)


def aliases(store):
    models = list_models(Location.of(store))["models"]
    return {(entry["name"], alias): entry for entry in models for alias in entry["aliases"]}


def contents(store, tracking_uri=None):
    """Each run's final weights and curve, as bytes, by spec hash."""
    with reading(Location.of(store, tracking_uri)) as opened:
        found = {}
        for stored in Runs(opened).by_id.values():
            snapshot = stored.load()
            curve = {k: v for k, v in snapshot.curve.columns.items() if k != "seconds"}
            assert stored.tags["spec_hash"] not in found, "a run is there twice"
            found[stored.tags["spec_hash"]] = as_bytes(snapshot.state.weights), as_bytes(curve)
        return found


def same_weights(one, other):
    return all(map(torch.equal, one.parameters(), other.parameters(), strict=True))


def as_bytes(arrays):
    return {name: np.asarray(array).tobytes() for name, array in arrays.items()}


def optuna_trials(store):
    storage = sqlite_uri(store / "optuna.db")
    names = optuna.get_all_study_names(storage)
    return {name: optuna.load_study(study_name=name, storage=storage).trials for name in names}


def assert_tidy(store, database=None):
    """Nothing is logged twice, and nothing is left running."""
    database = database or store / "mlflow.db"
    assert not sql(
        database, "SELECT 1 FROM metrics GROUP BY run_uuid, key, step HAVING count(*) > 1"
    )
    assert not sql(database, "SELECT 1 FROM runs WHERE status = 'RUNNING'")
    assert not sql(
        database, "SELECT 1 FROM model_versions GROUP BY name, source HAVING count(*) > 1"
    )
    for trials in optuna_trials(store).values() if (store / "optuna.db").exists() else ():
        assert all(trial.state.is_finished() for trial in trials)
        assert len({json.dumps(trial.params) for trial in trials}) == len(trials)


def without_ids(document):
    """A study's JSON, less what differs from one store to another."""
    if isinstance(document, list):
        return [without_ids(item) for item in document]
    if isinstance(document, dict):
        local = ("run_ids", "comparison_url", "model_name")
        return {key: without_ids(value) for key, value in document.items() if key not in local}
    return document


def served(store, result):
    """The run's registered model, as MLflow loads it."""
    _, name, version = result.model_uri.split("/")
    return mlflow.pyfunc.load_model(client_of(store).get_model_version(name, version).source)
