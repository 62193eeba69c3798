"""TPE's proposals, and the time that a study has left."""

import math
import statistics

import optuna
import pytest

from grokops.execution import timing
from grokops.specs.study import StageSpec
from grokops.study.search import Search
from grokops.tracking.run_state import RunState
from tests import lab
from tests.study.test_comparisons import tiny_study

STRENGTH = {"regularizer.lambda_max": {"low": 0.01, "high": 10, "log": True}}


def proposals(ranges, trials, value=lambda point: sum(point.values()), recorded=()):
    stage = StageSpec(name="s", ranges=ranges, trials=trials)
    search, points = Search(stage, lab.tiny(regularizer=lab.GEOMDR), recorded), []
    while len(points) < trials:
        points += search.after([value(point) for point in points])
    return points


def test_no_point_is_repeated_while_there_is_another():
    points = proposals({"regularizer.d_star": {"low": 0, "high": 11}}, trials=14)
    assert sorted(point["regularizer.d_star"] for point in points[:12]) == list(range(12))


@pytest.mark.parametrize("best", [0.03, 3])
def test_a_search_closes_in_on_the_lowest_value(best):
    def distance(point):
        return abs(math.log10(point["regularizer.lambda_max"] / best))

    # Points drawn at random would be over a decade away, in the median.
    assert statistics.median(map(distance, proposals(STRENGTH, 40, distance)[20:])) < 0.5


def test_a_search_goes_on_from_its_record_as_if_never_stopped():
    whole = proposals(STRENGTH, 16)
    assert proposals(STRENGTH, 16, recorded=whole[:8]) == whole
    assert proposals(STRENGTH, 16, lambda point: -sum(point.values()))[4:] != whole[4:]


def test_each_point_is_proposed_once_and_a_resume_proposes_none(store, monkeypatch):
    asked, ask = [], optuna.Study.ask

    def counting(study, space):
        asked.append(isinstance(study.sampler, optuna.samplers.TPESampler))
        return ask(study, space)

    monkeypatch.setattr(optuna.Study, "ask", counting)
    stage = {"name": "s", "ranges": STRENGTH, "trials": 12, "batch": 2}
    for expected in (12 + 2, 2):  # the first batch is also proposed to check the study
        asked.clear()
        lab.study(tiny_study(stage, seeds=[1]), store, overrides={"run.steps": 2})
        assert sum(asked) == expected


def waiting(**changes):
    spec = lab.tiny(steps=10_000, **changes)
    return RunState(spec)


def test_time_left_goes_by_each_shapes_end_and_pace():
    plain, own = waiting(), waiting(regularizer={"start": 0})
    ends = {plain.cohort: 1000, own.cohort: 100}
    paces = {plain.shape: 1, own.shape: 3}
    assert timing.seconds_left([plain, *[own] * 10], ends, paces, slots=2) == (2000, 2000)
    assert timing.seconds_left([plain, own], ends, paces, slots=8) == (1000, 1000)


@pytest.mark.parametrize(
    ("other", "longest"),
    [
        ({"regularizer": None}, 10_100),
        ({"model": {"width": 24}}, 10_100),
        ({"optimizer": {"weight_decay": 0.001}}, 10_100),
        ({"optimizer": {"lr": 1e-5}}, 10_100),
        ({"seed": 7}, 200),
        ({"regularizer": {"start": 0, "d_star": 1}}, 200),
    ],
)
def test_time_left_reaches_to_the_budget_for_a_regime_in_which_no_run_has_ended(other, longest):
    method = {"regularizer": {"start": 0}}
    own = waiting(**method)
    ends, paces = {own.cohort: 100}, {own.shape: 1}
    todo = [own, waiting(**method | other)]
    assert timing.seconds_left(todo, ends, paces, slots=1) == (200, longest)


def test_choices_may_be_lists():
    choices = [[0.9, 0.98], [0.9, 0.999], [0.5, 0.9]]
    ranges = {"optimizer.betas": choices} | STRENGTH

    def value(point):
        return choices.index(point["optimizer.betas"])

    points = proposals(ranges, 24, value)
    assert statistics.mode(map(value, points[8:])) == 0
    assert proposals(ranges, 24, value, recorded=points[:8]) == points
