"""What a change means does not depend on where it is written."""

import itertools

import pytest

import grokops
from grokops.outcomes.curve import Curve
from grokops.specs.base import STORED
from grokops.updates.periods import in_force
from tests import lab

FITTED = {"metric": "train/acc", "above": 0.6}
CURVE = Curve.from_rows([{"step": step, "train/acc": step / 50} for step in range(0, 60, 10)])
WEAKEN = {"set": {"regularizer.lambda_max": 0.5}}
BEGIN = {"set": {"regularizer": {"kind": "grokfast", "params": {"alpha": 0.5}}}}
STOP = {"set": {"regularizer.kind": "none"}}


@pytest.mark.parametrize(
    "changes",
    [
        {"a": WEAKEN | {"when": FITTED}, "b": BEGIN | {"at": 10}},
        {"a": WEAKEN | {"at": 40}, "b": BEGIN | {"when": FITTED}},
        {"a": WEAKEN | {"at": 40}, "b": BEGIN | {"at": 10}, "c": STOP | {"at": 20}},
    ],
)
def test_a_change_of_strength_keeps_the_method(changes):
    specs = [lab.tiny(changes=dict(order)) for order in itertools.permutations(changes.items())]
    assert len({spec.spec_hash for spec in specs}) == 1
    method = in_force(specs[0], CURVE, 50).regularizer
    assert (method.kind, method.lambda_max, method.params["alpha"]) == ("grokfast", 0.5, 0.5)


def test_a_change_takes_nothing_from_one_that_has_not_fired():
    changes = {"a": WEAKEN | {"when": FITTED}, "b": {"at": 10, "set": {"regularizer.d_star": 2}}}
    assert in_force(lab.tiny(changes=changes), CURVE, 20).regularizer.lambda_max == 1


def test_a_change_that_could_mean_two_methods_is_refused():
    changes = {"a": WEAKEN | {"when": FITTED}, "b": BEGIN | {"at": 10}}
    with pytest.raises(grokops.InputError, match=r"changes\.a\.set.*needs a kind"):
        lab.tiny(regularizer=lab.GEOMDR, changes=changes)


def test_a_stored_change_keeps_the_method_that_it_was_given():
    document = lab.tiny(changes={"a": WEAKEN | {"when": FITTED}}).model_dump()
    document["changes"] |= lab.tiny(changes={"b": BEGIN | {"at": 10}}).model_dump()["changes"]
    stored = grokops.RunSpec.model_validate(document, context=STORED)
    assert in_force(stored, CURVE, 50).regularizer.kind == "geomdr"
