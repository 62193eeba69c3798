"""Choosing the runs that a study's comparison in MLflow shows."""

from grokops.study.stages import Trial, best
from grokops.study.state import StudyState
from grokops.tracking.stored_run import StoredRun
from grokops.tracking.views import MOST_RUNS

_ARMS_WHILE_TRAINING = 10  # more cannot be told apart by their colours


def charted_arms(study_state: StudyState) -> list[list[StoredRun]]:
    """Return the same number of runs of each arm, as far as it has them, fresh seeds first."""
    trials = (study_state.fresh_baseline, *study_state.confirmation.values())
    fresh = [own for trial in trials if trial for own in (trial, trial.plain) if own]
    arms: dict[str, dict[str, StoredRun]] = {}
    for trial in _charted_trials(study_state):
        key = trial.configuration.key
        same = (*(other for other in fresh if other.configuration.key == key), trial)
        runs = (run_state.stored for one in same for run_state in one.runs)
        arms.setdefault(key, {}).update({run.id: run for run in runs if run})
    each = max(1, MOST_RUNS // max(1, len(arms)))
    return [[*runs.values()][:each] for runs in arms.values()][:MOST_RUNS]


def _charted_trials(study_state: StudyState) -> list[Trial]:
    """Return the trials that the study is about, and then those of the stages in training.

    A study is about its baseline and winner, and about each stage that it confirms, labels or has
    as a control. Of such a stage the best trial is shown, or every pair if it is paired.
    """
    confirm = study_state.record.study.confirm
    confirmed = {*study_state.confirmation, *(confirm.stages if confirm else ())}
    shown, training = list(study_state.compared), list[Trial]()
    for name, stage in study_state.stages.items():
        spec = stage.spec
        if spec.paired:
            shown += stage.trials
        elif name in confirmed or spec.label or spec.control:
            shown += filter(None, [stage.carried or best(stage.trials)])
        if not stage.decided:
            training += (trial for trial in stage.trials if trial.started)
    shown += study_state.confirmation.values()
    room = _ARMS_WHILE_TRAINING - len({trial.configuration.key for trial in shown})
    training.sort(key=lambda trial: trial.ended)
    every = (*shown, *training[: max(2, room)])
    return [own for trial in every for own in (trial.plain, trial) if own]
