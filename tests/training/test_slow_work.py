"""Segments end on time, whatever takes it. The clock here moves only when the test says so."""

from types import SimpleNamespace

import pytest

import grokops
from grokops.engines.choice import Compute
from grokops.engines.torch_engine import TorchEngine
from grokops.execution import backfill
from grokops.training import probing, segments
from grokops.training.jobs import Job, Segment, Watch
from tests import lab


@pytest.fixture
def slow_down(monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(perf_counter=lambda: now[0], thread_time=lambda: now[0])
    monkeypatch.setattr(segments, "time", clock)
    monkeypatch.setattr(backfill, "perf_counter", clock.perf_counter)

    def slow(owner, name, seconds):
        original = getattr(owner, name)

        def slowly(*arguments):
            now[0] += seconds
            return original(*arguments)

        monkeypatch.setattr(owner, name, slowly)

    return slow


def ten_seconds_of(spec):
    segment = Segment(spec, watch=Watch.of(spec))
    return segments.advance(Job((segment,), Compute("torch"), 10))[0]


def test_a_slow_probe_ends_a_segment_and_is_no_training_time(slow_down):
    slow_down(probing, "load_model", 4)
    result = ten_seconds_of(lab.tiny(probes=["neighbors"]))
    assert (result.state.step, result.seconds) == (20, 0)
    assert list(result.readings["neighbors"].rows) == [0, 10, 20]


def test_slow_steps_end_a_segment_between_two_checks(slow_down):
    slow_down(TorchEngine, "compute_gradient", 7)
    assert ten_seconds_of(lab.tiny()).state.step == 2


def test_an_interrupt_keeps_what_a_slow_probe_has_read_of_a_stored_run(slow_down, store):
    run_id = lab.run(lab.tiny(steps=40, trace={"every": 10}), store).run_id
    slow_down(probing, "load_model", 4)
    spec = lab.tiny(steps=40, trace={"every": 10}, probes=["neighbors"])
    with pytest.raises(KeyboardInterrupt):
        lab.run(spec, store, lab.Inline(interrupt_after=2))
    read = grokops.load_run(run_id, store).curve["probe/rho/layer0"]
    assert 1 <= read.notna().sum() <= 3
