"""Label noise, and the splits that a task names."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from grokops import InputError
from grokops.engines.batched.engine import BatchedEngine
from grokops.engines.native.engine import NativeEngine
from grokops.engines.torch_engine import TorchEngine
from grokops.execution.backfill import last_outside_a_crash
from grokops.models.building import build_model
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import outcome
from grokops.reports.statistics import regime_of
from grokops.specs.base import Files
from grokops.specs.files import resolve_run, resolve_study
from grokops.specs.probe import ProbeSpec
from grokops.specs.task import TaskSpec
from grokops.study.record import Configuration
from grokops.tasks import splits
from grokops.training.jobs import Inspection, Job, Segment
from grokops.training.probing import inspect_weights
from grokops.training.segments import advance
from grokops.updates.layout import initial_state
from tests import lab

NOISE = {"task.label_noise": 0.2}
TASK = """
import numpy as np
import grokops

class Mine(grokops.Task):
    def examples(self):
        x = np.indices((5, 5)).reshape(2, -1).T
        return x, x.sum(1) % 5, {}
"""
BY_ROW = '[["train", "train", "test", "val", "ood"][a] for a, b in x]'


def wrong_labels(**task):
    parts = splits(TaskSpec(name="add", modulus=20, train_fraction=0.25, **task), seed=5)
    return {
        name: {(a, b, c) for (a, b), c in zip(x.tolist(), y, strict=True) if (a + b) % 20 != c}
        for name, (x, y) in parts.items()
    }


def test_noise_replaces_its_share_of_the_train_labels_by_the_splits_seed():
    less, more = (wrong_labels(label_noise=n, validation_fraction=0.5) for n in (0.29, 0.6))
    assert {name: len(found) for name, found in less.items()} == {"train": 29, "val": 0, "test": 0}
    assert less["train"] < more["train"]
    assert len({(c - a - b) % 20 for a, b, c in more["train"]}) > 10
    by_seed = wrong_labels(label_noise=0.29, split_seed="seed")
    assert by_seed == wrong_labels(label_noise=0.29, split_seed=5) != wrong_labels(label_noise=0.29)
    plain, noisy = (splits(TaskSpec(label_noise=share))["train"] for share in (0, 0.5))
    assert np.array_equal(plain.inputs, noisy.inputs)
    with pytest.raises(InputError, match="replaces no label; there are 96"):
        lab.tiny(**{"task.label_noise": 0.01})


@pytest.mark.parametrize(
    ("source", "overrides", "expected"),
    [
        ({}, {}, 0),
        (lab.TINY, {}, 0),
        ({}, {"grok.threshold": 0.9}, 0),
        (resolve_run({}, {}), {}, 0),
        (lab.tiny(), {}, 0),
        ({}, {"grok.train_threshold": 1}, 1),
        (lab.TINY, {"grok.train_threshold": 0.9}, 0.9),
        (lab.tiny(**NOISE, grok={"train_threshold": 0.9}), {}, 0.9),
        (lab.TINY, {"task.label_noise": 0}, 0.9),
    ],
)
def test_noise_goes_by_the_test_set_unless_a_train_threshold_is_written(
    source, overrides, expected
):
    assert resolve_run(source, NOISE | overrides).grok.train_threshold == expected


def test_a_study_may_sweep_the_noise_and_be_rescored():
    stage = {"name": "noise", "survey": True, "grid": {"task.label_noise": [0, 0.2]}}
    resolve_study({"name": "s", "stages": [stage]}, {}, Files())
    with pytest.raises(InputError, match="every trial is measured as the baseline is"):
        resolve_study(
            {"name": "s", "stages": [stage | {"set": {"grok.train_threshold": 0.5}}]}, {}, Files()
        )
    grok = Configuration(params={}, spec=lab.tiny(**NOISE)).rescored({"threshold": 0.5}).spec.grok
    assert (grok.train_threshold, grok.test_threshold) == (0, 0.5)


@pytest.mark.parametrize(
    ("train", "test", "grok", "expected"),
    [
        ([0, 1, 1, 0.8, 0.8], [0, 0, 0, 1, 1], {}, "grokked late"),
        ([0, 0.8, 0.8, 0.8, 0.8], [0, 0, 0, 1, 1], {}, "grokked late"),
        ([0, 0.8, 0.8, 0.8, 0.8], [0, 1, 1, 1, 1], {}, "generalised at once"),
        ([0, 1, 1, 0.8, 0.8], [0, 0, 0, 1, 1], {"train_threshold": 1}, "grokked late"),
        ([0, 1, 1, 1, 0.8], [0, 0, 0, 0, 1], {}, "grokked late"),
        ([0, 1, 1, 1, 1], [0, 0, 0, 0, 0.9], {}, "memorised"),
    ],
)
def test_a_noisy_run_that_reaches_its_test_accuracy_has_not_just_memorised(
    train, test, grok, expected
):
    task = {"name": "add", "modulus": 10, "train_fraction": 0.5, "label_noise": 0.2}
    spec = resolve_run({"steps": 40, "eval_every": 10, "task": task}, {"grok": grok | {"hold": 2}})
    columns = {"step": range(0, 50, 10), "train/acc": train, "test/acc": test}
    columns |= {"effective_dim/layer1": [1] * 5}
    curve = Curve({key: np.array(values, float) for key, values in columns.items()})
    scored = outcome(curve, spec, 40)
    run = SimpleNamespace(spec=spec, outcome=scored, stored=SimpleNamespace(curve=curve))
    assert regime_of(run) == expected
    assert (scored.crashes, last_outside_a_crash(curve, spec, 40)) == (0, 40)


def test_fourier_finds_the_operation_under_noise():
    def reading(**changes):
        spec = lab.tiny(**{"task.name": "add"} | changes)
        weights = {0: initial_state(spec).weights}
        return inspect_weights(Inspection(spec, (ProbeSpec(kind="fourier"),), weights))["fourier"]

    assert lab.as_bytes(reading(**NOISE).rows[0]) == lab.as_bytes(reading().rows[0])


def own_task(tmp_path, split=BY_ROW, **changes):
    (tmp_path / "mine.py").write_text(TASK.format(split))
    task = {"name": f"{tmp_path}/mine.py:Mine"}
    return resolve_run({"task": task, "eval_every": 2, "model": {"width": 8}}, changes)


def table_task(tmp_path):
    names = ("train", "train", "test", "val", "OOD")
    lines = (f"{a},{b},{(a + b) % 5},{names[a]}\n" for a in range(5) for b in range(5))
    (tmp_path / "t.csv").write_text("a,b,result,fold\n" + "".join(lines))
    return resolve_run({"task": {"name": "table", "path": tmp_path / "t.csv"}}, NOISE)


@pytest.mark.parametrize(
    ("make", "start"),
    [
        (own_task, TorchEngine),
        (table_task, TorchEngine),
        (table_task, NativeEngine),
        (table_task, lambda spec, state: BatchedEngine([spec], [state], "cpu")),
    ],
)
def test_each_engine_measures_the_named_splits(make, start, tmp_path):
    spec = make(tmp_path)
    scores = start(spec, None).evaluate().scores
    assert (spec.task.sizes, spec.task.has_validation) == ((10, 5, 5), True)
    for name, a in (("test", 2), ("val", 3), ("ood", 4)):
        pairs = torch.tensor([[a, b] for b in range(5)])
        logits, labels = build_model(spec)(pairs), pairs.sum(1) % 5
        loss = F.cross_entropy(logits, labels).item()
        assert scores[f"{name}/loss"][0].item() == pytest.approx(loss, rel=1e-4)
        assert scores[f"{name}/acc"][0].item() == (logits.argmax(1) == labels).sum().item() / 5


def test_a_named_split_is_in_the_curve_and_can_fire_a_change(tmp_path):
    change = {"when": {"metric": "ood/loss", "above": 0}, "set": {"optimizer.lr": 0.5}}
    (result,) = advance(Job((Segment(own_task(tmp_path, changes={"c": change}), until=4),)))
    assert len(result.curve["ood/acc"]) == 3
    assert result.curve["lr"].tolist() == [0.5] * 3
    change["when"]["metric"] = "far/loss"
    with pytest.raises(InputError, match="the task has no split far"):
        own_task(tmp_path, changes={"c": change})


def test_a_validation_share_comes_out_of_the_test_set_alone(tmp_path):
    spec = own_task(tmp_path, BY_ROW.replace("val", "test"), task={"validation_fraction": 0.4})
    rows = {name: sorted(x[:, 0].tolist()) for name, (x, _) in splits(spec.task).items()}
    assert (len(rows["val"]), rows["ood"]) == (4, [4] * 5)
    assert sorted(rows["val"] + rows["test"]) == [2] * 5 + [3] * 5


@pytest.mark.parametrize(
    ("split", "changes", "cause"),
    [
        (BY_ROW.replace("test", "tset"), {}, "must say both train and test"),
        (BY_ROW.replace("ood", "a/b"), {}, "the split is 'a/b'"),
        (BY_ROW.replace("ood", "probe"), {}, "other metrics already have"),
        (BY_ROW.replace('"ood"', "None"), {}, "or else text for all"),
        (BY_ROW, {"task.validation_fraction": 0.5}, "validation set of its own"),
    ],
)
def test_a_doubtful_split_is_refused(tmp_path, split, changes, cause):
    with pytest.raises(InputError, match=cause):
        own_task(tmp_path, split, **changes)
