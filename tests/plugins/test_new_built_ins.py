"""A new built-in model or task needs only its class and a line in the registry."""

import numpy as np
import pytest
from torch import nn

import grokops
from grokops.plugins.registries import MODELS, TASKS, BuiltIn
from grokops.specs.files import resolve_run
from grokops.tasks import splits
from grokops.tasks.operations import Add
from grokops.training.jobs import Job, Segment
from grokops.training.plugin_checks import try_out
from grokops.training.segments import advance
from tests import lab


class Noisy(grokops.Model):
    width: int

    def build(self, task):
        embed = nn.EmbeddingBag(task.vocabulary, self.width)
        head = nn.Linear(self.width, task.classes)
        return nn.Sequential(embed, nn.BatchNorm1d(self.width), nn.Dropout(), head)


class Sums(grokops.Task):
    modulus: int
    terms: int = 3

    def examples(self):
        inputs = np.indices([self.modulus] * self.terms).reshape(self.terms, -1).T
        return inputs, inputs.sum(1) % self.modulus


class Triangle(Add):
    def results(self):
        return np.where(np.tri(self.modulus, dtype=bool), super().results(), -1)


def test_a_model_with_batch_norm_and_dropout_repeats_itself(monkeypatch):
    line = BuiltIn(f"{__name__}:Noisy", ("width",), hidden=("1",))
    monkeypatch.setitem(MODELS.built_in, "noisy", line)
    spec = resolve_run({"steps": 2, "task": {"modulus": 7}, "model": {"kind": "noisy"}}, {})
    assert try_out(spec) == []
    first, second = (advance(Job((Segment(spec),)))[0].state.weights for _ in range(2))
    assert lab.as_bytes(first) == lab.as_bytes(second)
    in_a_batch = advance(Job((Segment(spec),) * 2))[1].state.weights
    assert lab.as_bytes(in_a_batch) == lab.as_bytes(first)


@pytest.mark.parametrize(("name", "examples"), [("Sums", 4**3), ("Triangle", 4 * 5 // 2)])
def test_a_task_is_split_by_its_true_size(name, examples, monkeypatch):
    line = BuiltIn(f"{__name__}:{name}", ("modulus",), params=name == "Sums")
    monkeypatch.setitem(TASKS.built_in, name, line)
    task = {"name": name, "modulus": 4, "train_fraction": 0.5}
    spec = resolve_run({"task": task, "model": {"kind": "relu"}}, {})
    assert [len(part.labels) for part in splits(spec.task).values()] == [examples // 2] * 2
    with pytest.raises(grokops.InputError, match=r"task\.modulus = 1000000: should be less"):
        resolve_run({"task": task | {"modulus": 10**6}}, {})
