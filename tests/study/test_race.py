from dataclasses import replace
from statistics import fmean

from hypothesis import given, settings
from hypothesis import strategies as st

from grokops import RunSpec
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import outcome
from grokops.study import work_queue
from grokops.study.record import Configuration
from grokops.study.stages import Trial, best, race
from grokops.tracking.run_state import RunState
from tests import lab

BUDGET, TAIL = 8, 2
SPEC = RunSpec(steps=BUDGET)
BLANK = outcome(Curve(), SPEC, 0)


def scored(grok, reached):
    """A run that will grok at `grok` (None: never), as it looks at step `reached`."""
    end = BUDGET if grok is None else min(grok + TAIL, BUDGET)
    seen = grok if grok is not None and grok <= reached else None
    status = "unfinished" if reached < end else "censored" if grok is None else "grokked"
    run_state = RunState(SPEC)
    run_state.outcome = replace(BLANK, status=status, steps=min(reached, end), grok_step=seen)
    return run_state


@settings(max_examples=300)
@given(st.data(), st.integers(1, 3))
def test_the_race_is_won_by_the_exhaustive_winner_in_any_order_of_work(data, seeds):
    one_trial = st.lists(st.none() | st.integers(1, BUDGET), min_size=seeds, max_size=seeds)
    truth = data.draw(st.lists(one_trial, min_size=1, max_size=5))
    reached = [[0] * seeds for _ in truth]
    named = [Configuration.model_construct(params={"i": i}, spec=SPEC) for i in range(len(truth))]
    while True:
        trials = race(
            [
                Trial(c, tuple(map(scored, g, r, strict=False)))
                for c, g, r in zip(named, truth, reached, strict=True)
            ]
        )
        alive = [
            (i, j)
            for i, t in enumerate(trials)
            for j, s in enumerate(t.runs)
            if not (t.pruned or s.finished)
        ]
        if not alive:
            break
        i, j = data.draw(st.sampled_from(alive))
        reached[i][j] += data.draw(st.integers(1, 4))
    means = [fmean(grok or BUDGET for grok in groks) for groks in truth]
    ranked = sorted((means[i], groks.count(None), i) for i, groks in enumerate(truth) if any(groks))
    winner = best(trials)
    assert (winner.configuration.params["i"] if winner else None) == (
        ranked[0][2] if ranked else None
    )
    assert all(trial.value <= mean for trial, mean in zip(trials, means, strict=True))


def test_dropped_trials_are_pruned_and_a_plain_rerun_completes_them(store, study_file, monkeypatch):
    monkeypatch.setattr(work_queue, "RACE_STEPS", 20)
    study_file.write_text(lab.BASE + '[[stages]]\nname = "rate"\ngrid.optimizer.lr = [1e-5, 0.01]')

    def states():
        (trials,) = lab.optuna_trials(store).values()
        return sorted(trial.state.name for trial in trials)

    raced = lab.study(study_file, store, race=True)
    slow, fast = raced.to_dict()["stages"][0]["trials"]
    assert (slow["state"], states()) == ("PRUNED", ["COMPLETE", "PRUNED"])
    assert fast["value"] < slow["value"] < 300
    assert set(raced.runs.set_index("run_id").loc[slow["run_ids"], "status"]) == {"unfinished"}
    lab.assert_tidy(store)
    whole = lab.study(study_file, store)
    completed = whole.to_dict()["stages"][0]["trials"][0]
    assert (completed["run_ids"], completed["value"]) == (slow["run_ids"], 300)
    assert (whole.winner, states()) == (raced.winner, ["COMPLETE", "COMPLETE"])
