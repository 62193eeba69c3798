"""Cores that no run needs go to the native runs that remain, and change no result."""

import shutil
import tomllib

import grokops
from grokops.execution.pools import ExecutorPool
from tests import lab

UNGROKKED = {
    "task.modulus": 23,
    "steps": 20,
    "grok.threshold": 1,
}  # enough examples for two threads


class Counting(lab.Inline):
    def __init__(self):
        super().__init__()
        self.threads = []

    def submit(self, function, job):
        self.threads.append(job.compute.threads)
        return super().submit(function, job)


def test_three_runs_share_eight_cores(store, monkeypatch):
    monkeypatch.setattr(ExecutorPool, "cores", 8)
    study = tomllib.loads(lab.BASE) | {"seeds": [1, 2, 3], "stages": [{"name": "baseline"}]}
    overrides = {f"run.{key}": value for key, value in UNGROKKED.items()}
    grokops.run_study(study, store, overrides=overrides, workers=8, executor=(seen := Counting()))
    assert seen.threads == [3, 3, 2]


def test_a_lone_run_takes_every_core_unless_it_is_on_torch_or_told(store, tmp_path, monkeypatch):
    monkeypatch.setattr(ExecutorPool, "cores", 4)
    seen, stores = Counting(), [shutil.copytree(store, tmp_path / name) for name in "ab"]
    lab.run(lab.tiny(**UNGROKKED), store, seen)
    lab.run(lab.tiny(**UNGROKKED), stores[0], seen, threads=1)
    lab.run(lab.tiny(**UNGROKKED), stores[1], seen, engine="torch")
    assert seen.threads == [4, 1, None]
    assert lab.contents(store) == lab.contents(stores[0])
