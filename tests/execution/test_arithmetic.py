"""What a replay and a fork may rely on when torch changes."""

import logging

import pytest
import torch

from grokops.engines import choice
from grokops.engines.native.engine import NativeEngine
from tests import lab


def test_a_replay_is_not_judged_by_what_torch_only_measures(store, monkeypatch):
    result = lab.run(spec := lab.tiny(steps=30), store)
    norm = torch.Tensor.norm
    monkeypatch.setattr(torch.Tensor, "norm", lambda *a, **k: norm(*a, **k) * 1.001)
    other = lab.run(spec, store, overrides={"replica": 1})
    assert other.curve["weight_norm"][0] != result.curve["weight_norm"][0]
    engine = NativeEngine(spec, None)
    engine.train(7)
    assert lab.same_weights(result.model(7), engine.learner.model)


@pytest.mark.parametrize(
    ("changes", "engine", "shared"),
    [({}, "auto", 15), ({"optimizer.clip_norm": 1}, "auto", 0), ({}, "torch", 0)],
    ids=["native", "clipped", "torch"],
)
def test_no_run_forks_from_steps_that_another_torch_took(
    store, monkeypatch, changes, engine, shared
):
    def spec(d_star):
        return lab.tiny(steps=30, regularizer=lab.GEOMDR | {"d_star": d_star}, **changes)

    with monkeypatch.context() as patch:
        patch.setattr(choice, "_torch_version", lambda: "2.0.0")
        lab.run(spec(2), store, engine=engine)
    lab.run(spec(4), store, counted := lab.Inline(), engine=engine)
    assert counted.steps == 30 - shared


def test_a_resume_names_both_versions(store, monkeypatch, caplog):
    for version, steps in (("2.0.0", 10), ("3.0.0", 20)):
        monkeypatch.setattr(choice, "_torch_version", lambda version=version: version)
        with caplog.at_level(logging.INFO, "grokops"):
            lab.run(lab.tiny(steps=steps), store, engine="torch")
    assert "torch 3.0.0) from step 10, which the torch engine (revision 2, torch 2.0" in caplog.text


def test_no_run_forks_from_an_earlier_revision_of_the_torch_engine(store, monkeypatch):
    def spec(d_star):
        return lab.tiny(steps=30, regularizer=lab.GEOMDR | {"d_star": d_star})

    with monkeypatch.context() as patch:
        patch.setattr(choice, "TORCH_REVISION", 1)
        lab.run(spec(2), store, engine="torch")
    lab.run(spec(4), store, counted := lab.Inline(), engine="torch")
    assert counted.steps == 30
