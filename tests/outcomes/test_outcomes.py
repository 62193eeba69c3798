import numpy as np

from grokops import RunSpec
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import end_step, outcome

COLUMNS = {
    "step": np.arange(12) * 100,
    "train/acc": [0, 0.99, 1, 0.5, 1, 1, 1, 1, 1, 1, 1, 1],
    "test/acc": [0, 0, 0.3, 1, 0.99, 0.08, 0.98, 1, 1, 1, 0.5, 1],
    "val/acc": [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1],
    "effective_dim/layer1": [20, 10, 9.9, 15, 4, 4, 4, 4, 4, 4, 4, 4],
}
CURVE = Curve({key: np.array(column, float) for key, column in COLUMNS.items()})


def crossing(tail=1000, sustain=5, **keys):
    return RunSpec(grok={"threshold": 0.99, "tail": tail, "sustain": sustain}, **keys)


def test_every_outcome_of_a_known_curve():
    found = outcome(CURVE, crossing(tail=700, sustain=3), 1100)
    assert (found.status, found.steps, found.memorize_step) == ("grokked", 1100, 100)
    assert (found.collapse_step, found.grok_step, found.lag) == (200, 400, 200)
    assert (found.sustained_step, found.relapses) == (700, 2)


def test_rows_past_the_end_do_not_count():
    found = outcome(CURVE, crossing(tail=250, sustain=3), 1100)
    assert (found.steps, found.sustained_step, found.relapses) == (650, None, 1)
    found = outcome(CURVE, crossing(steps=399), 1100, diverged=True)
    assert (found.status, found.steps, found.grok_step, found.lag) == ("censored", 399, None, None)


def test_the_statuses_stay_apart():
    early, spec = CURVE.until(200), crossing()
    assert outcome(early, spec, 250).status == "unfinished"
    assert outcome(early, spec, 250, failed=True).status == "failed"
    assert outcome(early, spec, 300, diverged=True).status == "diverged"
    assert outcome(CURVE, spec, 1100).status == "unfinished"  # grokked, but its tail is not done


def test_a_run_waits_for_both_crossings():
    spec = crossing(task={"validation_fraction": 0.5}, tail=50)
    assert end_step(CURVE, spec) == 850
    assert end_step(CURVE.until(700), spec) == spec.steps


def test_grokking_before_the_regulariser_is_flagged():
    specs = [crossing(regularizer={"start": start}) for start in (300, 400)]
    assert [outcome(CURVE, spec, 1100).grokked_before_start for spec in specs] == [False, True]


def test_a_passing_dip_is_no_lasting_collapse_and_crashes_are_counted():
    found = outcome(CURVE, RunSpec(grok={"tail": 700, "sustain": 3, "threshold": 1}), 1100)
    assert (found.collapse_step, found.lasting_collapse_step, found.grok_step) == (200, 400, 700)
    assert (found.lag, found.lasting_lag, found.crashes) == (500, 300, 1)
