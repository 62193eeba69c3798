"""How much work a study has left, and how long that takes here."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from grokops.execution.backfill import steps_to_replay
from grokops.execution.timing import Pace, steps_left
from grokops.study.state import StudyState
from grokops.tracking.run_state import RunState

# Measured: a metric's row with its index in SQLite, and what a model holds beside its weights.
_METRIC_BYTES, _MODEL_BYTES = 280, 150_000


@dataclass(frozen=True)
class Forecast:
    """Each pair runs from an early grok in every run to no grok in any."""

    runs: int
    finished: int
    started: int
    steps: tuple[int, int]
    hours: tuple[float, float]
    disk_bytes: tuple[int, int]


def remaining(study_state: StudyState) -> list[RunState]:
    wanted = (s for _, trial in study_state.groups() if not trial.pruned for s in trial.runs)
    return list({s.hash: s for s in wanted if not s.finished}.values())


def with_replays(study_state: StudyState) -> list[RunState]:
    """Those that remain, and the finished ones that a trace or a probe will have trained again."""
    ended = (run_state for run_state in study_state.runs.values() if run_state.finished)
    return remaining(study_state) + [
        run_state for run_state in ended if steps_to_replay(run_state, 0)
    ]


def typical_ends(study_state: StudyState) -> dict[str, float]:
    """For each regime in which a run has ended, the mean step at which its runs do. The quickest
    end first, so one that has already gone further counts as well."""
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
    """`standing` must guess the undecided stages, so that it has all the work to come."""
    todo, figure = with_replays(study_state), study_state.record.study.paper.best
    # An early grok: at the paper's best, or at a tenth of the budget.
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
                # Two states and four checkpoints, each with the curve so far; then the model.
                files = 6 * pace.state_bytes + 4 * 8 * rows + pace.state_bytes / 3 + _MODEL_BYTES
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
