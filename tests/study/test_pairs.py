"""The baseline that each trial of a paired stage gets."""

import json

import pytest

from grokops import InputError
from grokops.specs.base import Files
from grokops.specs.overrides import override
from grokops.specs.pairing import pair_of
from grokops.specs.study import StageSpec
from grokops.study.planner import Planner
from grokops.study.record import StudyRecord
from grokops.study.request import StudyRequest
from grokops.study.state import StudyState
from tests import lab
from tests.study.test_comparisons import tiny_study

MUON, METHOD = {"optimizer.kind": "muon"}, {"regularizer": lab.GEOMDR}
WIDTH, RATE = {"model.width": 8}, {"optimizer.lr": 0.5}


@pytest.mark.parametrize(
    ("inherited", "fixed", "swept", "shared"),
    [
        ({}, METHOD, RATE, RATE),
        ({}, METHOD | WIDTH, {}, WIDTH),
        (RATE, METHOD, WIDTH, RATE | WIDTH),
        ({}, MUON, WIDTH | RATE, WIDTH | RATE),
        ({}, MUON | METHOD | {"task.name": "add"}, WIDTH, WIDTH | {"task.name": "add"}),
        ({}, MUON, {"optimizer.momentum": 0.5} | RATE, RATE),
        ({}, {"optimizer.schedule": "linear"}, {"optimizer.horizon": 9}, {}),
        ({}, {"loss.kind": "stablemax"}, WIDTH, WIDTH),
        ({}, {"changes.c.set": RATE}, {"changes.c.at": 5} | WIDTH, WIDTH),
        (MUON | RATE, {}, WIDTH, WIDTH),
        ({}, {"model.init_scale": 0.1}, RATE, RATE),
        ({}, {}, MUON | WIDTH, WIDTH),
    ],
)
def test_a_pair_leaves_out_what_the_stage_changes(inherited, fixed, swept, shared):
    stage = StageSpec(name="s", paired=True, set=fixed)
    _, pair = pair_of(stage, lab.TINY, override(lab.TINY, inherited), swept, Files())
    assert pair.spec_hash == lab.tiny(**shared).spec_hash


def test_a_stage_with_nothing_to_leave_out_is_refused():
    with pytest.raises(InputError, match="each trial would be its own baseline"):
        StudyRequest.of(tiny_study({"name": "s", "paired": True, "grid": {"model.width": [8]}}))


def test_a_record_holds_its_pairs_and_an_earlier_one_keeps_its_meaning():
    stage = {"name": "s", "paired": True, "steps": 50, "set": METHOD | RATE}
    request = StudyRequest.of(tiny_study(stage))

    def planned(earlier):
        (planner := Planner(request)).recall(earlier)
        return planner.study_state(lambda run_state: None).record

    def pair(record):
        spec = StudyState(record, lambda run_state: None).stages["s"].trials[0].plain.spec
        return spec.regularizer, spec.optimizer.lr, spec.steps, spec.grok.test_threshold

    stored = planned(None).encode()
    assert pair(StudyRecord.decode(stored).rescored({"threshold": 0.5})) == (None, 0.01, 50, 0.5)
    document = json.loads(stored)
    del document["trials"]["s"][0]["pair"]
    earlier = StudyRecord.decode(json.dumps(document).encode())
    assert pair(earlier) == pair(planned(earlier)) == (None, 0.5, 50, 0.9)
