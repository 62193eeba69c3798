"""Estimating how much work a study has left, and how long it will take on this machine."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from grokops.execution.backfill import steps_to_replay
from grokops.execution.timing import Pace, steps_left
from grokops.study.state import StudyState
from grokops.tracking.run_state import RunState

# The measured sizes of a curve's value in MLflow's database, on average over those that are thinned
# there, and of a model apart from its weights.
_METRIC_BYTES, _MODEL_BYTES = 45, 150_000


@dataclass(frozen=True)
class Forecast:
    """The work that a study has left. Each pair is (if all runs grok early, if none groks)."""

    runs: int
    finished: int
    started: int
    steps: tuple[int, int]
    hours: tuple[float, float]
    disk_bytes: tuple[int, int]


def remaining(study_state: StudyState) -> list[RunState]:
    """Return the distinct unfinished runs of the trials that have not been pruned."""
    wanted = (s for _, trial in study_state.groups() if not trial.pruned for s in trial.runs)
    return list({s.hash: s for s in wanted if not s.finished}.values())


def with_replays(study_state: StudyState) -> list[RunState]:
    """Return the remaining runs, and the finished ones that a trace or a probe must replay."""
    ended = (run_state for run_state in study_state.runs.values() if run_state.finished)
    return remaining(study_state) + [
        run_state for run_state in ended if steps_to_replay(run_state, 0)
    ]


def typical_ends(study_state: StudyState) -> dict[str, float]:
    """Return the mean step at which runs end, for each cohort in which a run has ended.

    The quickest runs end first, so their mean alone would be too low. An unfinished run that has
    passed that mean therefore counts too, at its estimated end.
    """
    started = defaultdict(list)
    for run_state in study_state.runs.values():
        started[run_state.cohort].append(run_state)
    ends = {}
    for cohort, runs in started.items():
        if ended := [run_state.outcome.steps for run_state in runs if run_state.finished]:
            mean = fmean(ended)
            beyond = [s for s in runs if not s.finished and s.outcome.steps > mean]
            ends[cohort] = fmean(ended + [s.outcome.steps + steps_left(s, mean) for s in beyond])
    return ends


def forecast(study_state: StudyState, paces: dict[str, Pace], slots: int) -> Forecast:
    """Estimate the steps, hours and disk space that the study still needs.

    `study_state` must be made with `guess=True`, so that it includes all the work to come.
    """
    todo, figure = with_replays(study_state), study_state.record.study.paper.best
    # An early grok comes at the paper's best mean step, or else at a tenth of the budget.
    early = (
        figure and not study_state.record.overrides and figure.mean
    ) or study_state.record.baseline.spec.steps / 10
    totals = []
    for typical in (early, None):
        steps, seconds, disk, longest = 0, 0.0, 0.0, 0.0
        for run_state in todo:
            spec, left = run_state.spec, 0 if run_state.finished else steps_left(run_state, typical)
            trained = left + steps_to_replay(run_state, left)
            steps += trained
            if pace := paces.get(run_state.shape):
                seconds += trained * pace.seconds
                longest = max(longest, trained * pace.seconds)
                rows = left // spec.eval_every * pace.metrics
                # A run stores two states and four checkpoints with the curve so far, and a model.
                files = 6 * pace.state_bytes + 4 * 5 * rows + pace.state_bytes / 3 + _MODEL_BYTES
                if every := spec.trace.every:
                    disk += trained // every * pace.state_bytes / 3
                disk += rows * _METRIC_BYTES + (0 if run_state.stored else files)
        totals.append((steps, max(seconds / max(slots, 1), longest) / 3600, int(disk)))
    runs = study_state.runs.values()
    low, high = totals
    return Forecast(
        runs=len(runs),
        finished=sum(run_state.finished for run_state in runs),
        started=sum(run_state.stored is not None and not run_state.finished for run_state in runs),
        steps=(low[0], high[0]),
        hours=(low[1], high[1]),
        disk_bytes=(low[2], high[2]),
    )
