"""The paper's grok criterion. The expected steps come from evaluating in full at every check."""

import dataclasses
import functools
import logging

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import grokops
from grokops.engines.choice import Compute
from grokops.engines.native.engine import NativeEngine
from grokops.execution import scheduler
from grokops.outcomes.checks import Checks
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import milestones, outcome
from grokops.specs.files import resolve_run
from grokops.specs.grok import GrokSpec
from grokops.training.jobs import Job, Segment
from grokops.training.segments import advance
from tests import lab

# Its accuracy reaches 1 and falls back several times before it stays there.
FLICKERING = {
    "steps": 500,
    "eval_every": 20,
    "task": {"name": "squares", "modulus": 13, "train_fraction": 0.7},
    "model": {"width": 16, "feedforward": 32, "heads": 2},
    "optimizer": {"lr": 0.03, "weight_decay": 1},
    "grok": {"every": 2, "tail": 0, "test_threshold": 0.96},
}


@functools.cache
def seed():
    """Training is chaotic, so which seeds flicker depends on the processor."""
    for candidate in range(30):
        spec = resolve_run(FLICKERING, {"seed": candidate})
        step, touch = expected(spec), expected(resolve_run(spec, {"grok.hold": 1}))
        if step and touch < step - spec.grok.span and step % spec.eval_every and step < 380:
            return candidate
    raise AssertionError("no seed flickers")


def flickering(**changes):
    return resolve_run(FLICKERING, {"seed": seed()} | changes)


def by_hand(accuracies, grok, split="test"):
    """`accuracies` has a dict for each step."""
    steps = [step for step in sorted(accuracies) if step % grok.every == 0]
    met = [
        accuracies[step]["train"] >= grok.train_threshold
        and accuracies[step][split] >= grok.test_threshold
        for step in steps
    ]
    starts = range(len(steps) - grok.hold + 1)
    return next((steps[i] for i in starts if all(met[i : i + grok.hold])), None)


def accuracies_of(curve):
    splits = [key.removesuffix("/acc") for key in curve.columns if key.endswith("/acc")]
    return {
        int(step): {split: curve[f"{split}/acc"][i] for split in splits}
        for i, step in enumerate(curve["step"])
    }


@functools.cache
def _evaluated_at_every_step(text, engine, runs):
    spec = grokops.RunSpec.model_validate_json(text)
    specs = [resolve_run(spec, {"seed": spec.seed + i}) for i in range(runs)]
    results = advance(Job(tuple(map(Segment, specs)), Compute(engine)))
    return [accuracies_of(result.curve) for result in results]


def everywhere(spec, engine="auto", runs=1):
    whole = spec.model_copy(update={"eval_every": 1, "grok": GrokSpec(tail="all", every=10**6)})
    return _evaluated_at_every_step(whole.model_dump_json(), engine, runs)


def expected(spec, split="test"):
    return by_hand(everywhere(spec)[0], spec.grok, split)


def in_segments(specs, length, engine="auto"):
    """Each run's outcome and checkpoints, trained together and cut every `length` steps."""
    curves, states = [Curve()] * len(specs), [None] * len(specs)
    kept = [[] for _ in specs]
    step = 0
    while True:
        scored = [outcome(curve, s, step) for curve, s in zip(curves, specs, strict=True)]
        if step and all(found.status != "unfinished" for found in scored):
            return scored, kept
        endless = [resolve_run(spec, {"grok.tail": "all"}) for spec in specs]
        segments = tuple(
            Segment(spec, state, milestones(curve, spec), step in curve["step"], step + length)
            for spec, state, curve in zip(endless, states, curves, strict=True)
        )
        for i, result in enumerate(advance(Job(segments, Compute(engine)))):
            curves[i], states[i] = curves[i] + result.curve, result.state
            kept[i] += result.checkpoints
        step = states[0].step


def test_the_defaults_are_the_papers():
    assert grokops.RunSpec().grok.criterion == {
        "test_threshold": 0.999,
        "train_threshold": 1,
        "hold": 10,
        "every": 10,
    }


@pytest.mark.parametrize("length", [3, 7, 20, 1000])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"eval_every": 7},
        {"eval_every": 200},
        {"grok.hold": 1, "grok.every": 3},
        {"grok.hold": 2, "grok.every": 30, "grok.test_threshold": 0.8},
        {"grok.train_threshold": 0},
        {"task.validation_fraction": 0.5},
    ],
    ids=str,
)
def test_the_grok_step_is_that_of_evaluating_at_every_check(changes, length):
    spec = flickering(**changes)
    (found,), (kept,) = in_segments([spec], length)
    assert found.grok_step == expected(spec)
    assert not found.lacks_checks
    if spec.task.validation_fraction:
        assert found.validation_step == expected(spec, "val")
    assert found.grok_step in [None, *(c.state.step for c in kept if c.label in ("near", "grok"))]


@pytest.mark.parametrize("runs", [1, 3], ids=["torch", "batched"])
def test_so_it_is_on_the_other_engines(runs):
    spec = flickering(steps=300, **{"grok.test_threshold": 0.8})
    specs = [resolve_run(spec, {"seed": spec.seed + i}) for i in range(runs)]
    found, _ = in_segments(specs, 33, "torch")
    steps = [by_hand(run, spec.grok) for run in everywhere(spec, "torch", runs)]
    assert [one.grok_step for one in found] == steps
    assert any(steps)


def test_the_champion_has_the_weights_of_the_grok_step_across_a_resume(store):
    spec = flickering()
    step = expected(spec)
    assert lab.run(flickering(steps=step + spec.grok.span - 1), store).status == "censored"
    result = lab.run(spec, store, counted := lab.Inline())
    assert (result.grok_step, result.steps, counted.steps) == (step, step + spec.grok.span, 1)
    engine = NativeEngine(spec, None)
    engine.train(step)
    inputs = result.data["test"][0]
    logits = engine.learner.model(inputs).detach()
    assert torch.equal(result.model("grok")(inputs), logits)
    np.testing.assert_allclose(lab.served(store, result).predict(inputs.numpy()), logits, atol=1e-4)
    assert list(store.rglob(f"checkpoints/grok-{step}.safetensors"))


@pytest.mark.parametrize("offset", [-3, 0, 5])
def test_a_fork_near_the_grok_step_needs_no_replay(store, offset, caplog):
    def method(strength):
        start = expected(flickering()) + offset
        return flickering(regularizer={"start": start, "ramp": 0, "lambda_max": strength})

    lab.run(method(1000), store)  # which ruins this run from there on
    with caplog.at_level(logging.INFO, "grokops"):
        fork = lab.run(method(1e-6), store, counted := lab.Inline())
    assert fork.grok_step == expected(method(1e-6))
    assert counted.steps == fork.steps - fork.spec.regularizer.start
    assert fork.model_uri and "Replaying" not in caplog.text


def test_a_race_finds_the_same_steps(store, monkeypatch):
    monkeypatch.setattr("grokops.study.work_queue.RACE_STEPS", 13)
    stages = [{"name": "rate", "grid": {"optimizer.lr": [0.02, 0.03, 0.04]}}]
    study = lab.study({"seeds": [seed()], "run": FLICKERING, "stages": stages}, store, race=True)
    grokked = study.runs.query("status == 'grokked'")
    assert len(grokked)
    for rate, step in zip(grokked["optimizer.lr"], grokked["grok_step"], strict=True):
        assert step == expected(flickering(**{"optimizer.lr": rate}))


def test_mlflow_gets_checks_only_where_a_run_is_near(store):
    result = lab.run(spec := flickering(), store)
    query = "SELECT step, value FROM metrics WHERE key = '{}' ORDER BY step"
    rows = lab.sql(store / "mlflow.db", query.format("test/acc"))
    assert [step for step, _ in rows] == list(range(0, result.steps + 1, spec.eval_every))
    checks = dict(lab.sql(store / "mlflow.db", query.format("check/test/acc")))
    assert checks == {step: everywhere(spec)[0][step]["test"] for step in checks}
    assert result.grok_step in checks and min(checks.values()) >= spec.grok.test_threshold


@pytest.mark.parametrize("first", [{"threshold": 0.9}, {"test_threshold": 1, "every": 4}], ids=str)
def test_a_run_of_another_criterion_is_replayed_for_its_checks(store, first, monkeypatch):
    monkeypatch.setattr(scheduler, "SEGMENT_SECONDS", 0.01)
    monkeypatch.setattr("grokops.execution.replay.SEGMENT_SECONDS", 0.002)
    earlier = lab.run(flickering(steps=400, grok=first | {"tail": "all"}), store)
    result = lab.run(flickering(), store)
    assert (result.run_id, result.grok_step) == (earlier.run_id, expected(flickering()))
    assert result.model_uri
    lab.run(flickering(), store, idle := lab.Inline())
    assert idle.jobs == 0


def test_a_report_never_scores_checks_that_were_not_made(store):
    run = FLICKERING | {"grok": {"threshold": 0.96, "tail": 400}}
    study = {"seeds": [seed()], "run": run, "stages": [{"name": "same"}]}
    lab.study(study, store)
    stricter = {"run.grok.hold": 10, "run.grok.every": 2, "run.grok.train_threshold": 1}
    (row,) = grokops.load_study(study, store, overrides=stricter).runs.itertuples()
    assert (row.status, row.lacks_checks) == ("unfinished", True)
    assert row.steps <= expected(flickering())


def test_where_the_replay_is_refused_the_next_replica_stands_in(store, caplog):
    class Elsewhere(lab.Inline):
        """A processor that rounds otherwise."""

        def submit(self, function, job):
            (segment,) = job.segments
            spec = resolve_run(segment.spec, {"optimizer.lr": 0.0301})
            segments = (dataclasses.replace(segment, spec=spec),)
            return super().submit(function, dataclasses.replace(job, segments=segments))

    earlier = lab.run(flickering(grok={"threshold": 0.9, "tail": "all"}), store, Elsewhere())
    result = lab.run(flickering(), store)
    assert (result.spec.replica, result.grok_step) == (1, expected(flickering()))
    assert "is trained again as replica 1" in caplog.text
    assert grokops.load_run(earlier.run_id, store).grok_step == earlier.grok_step


def test_a_run_that_only_crossed_says_so(store, caplog):
    spec = lab.tiny(**{"grok.hold": 100, "grok.test_threshold": 1, "task.train_fraction": 0.9})
    result = lab.run(spec, store)
    crossing = lab.run(spec, store, overrides={"grok.threshold": 0.99}).grok_step
    assert (result.status, result.to_dict()["crossing_step"]) == ("censored", crossing)
    assert f"crossed 0.99 at step {crossing}" in caplog.text
    assert "add grok.threshold=0.99" in caplog.text


@given(
    st.lists(st.sampled_from(["met", "failed", "unmade"]), min_size=1, max_size=14),
    st.integers(1, 4),
)
def test_a_grok_step_is_certain_exactly_when_no_check_is_undecided(states, hold):
    grok = GrokSpec(hold=hold, every=5)
    made = [i for i, state in enumerate(states) if state != "unmade"]
    accuracies = np.array([[1, 1, states[i] == "met"] for i in made], float).reshape(-1, 3)
    checks = Checks(5 * np.array(made, np.int64), accuracies, np.ones(len(made), bool))

    def if_the_unmade(meet):
        tests = [meet if state == "unmade" else state == "met" for state in states]
        return by_hand({5 * i: {"train": 1, "test": test} for i, test in enumerate(tests)}, grok)

    assert checks.first_held(grok, "test") == if_the_unmade(False)
    undecided = checks.undecided(grok, "test", 5 * len(states) - 1)
    assert bool(undecided) == (if_the_unmade(True) != if_the_unmade(False))


@pytest.mark.parametrize(
    ("document", "overrides", "criterion"),
    [
        ({"grok": {"threshold": 0.9}}, {}, (0.9, 0.9, 1, 100)),
        ({"grok": {"threshold": 0.9}}, {"eval_every": 7}, (0.9, 0.9, 1, 7)),
        (grokops.RunSpec(grok={"threshold": 0.9}), {"eval_every": 7}, (0.9, 0.9, 1, 7)),
        ({"grok": {"threshold": 0.9, "hold": 3}}, {}, (0.9, 0.9, 3, 100)),
        ({"grok": {"threshold": 0.9}}, {"grok.train_threshold": 0}, (0.9, 0, 1, 100)),
        ({"grok": {"hold": 3, "every": 5}}, {"grok.threshold": 0.8}, (0.8, 0.8, 1, 100)),
        ({}, {"grok.every": 5, "grok.threshold": 0.8}, (0.8, 0.8, 1, 5)),
    ],
)
def test_threshold_expands_where_it_is_written(document, overrides, criterion):
    spec = resolve_run(document, overrides)
    assert tuple(spec.grok.criterion.values()) == criterion
    assert "threshold" not in spec.model_dump()["grok"]
