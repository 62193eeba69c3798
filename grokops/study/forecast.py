"""How much work a study has left, and how long that takes here."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from grokops.execution.gaps import steps_to_replay
from grokops.execution.timing import Pace, steps_left
from grokops.execution.wants import Scored
from grokops.study.standing import Standing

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


def remaining(standing: Standing) -> list[Scored]:
    wanted = (s for _, trial in standing.groups() if not trial.pruned for s in trial.runs)
    return list({s.target.hash: s for s in wanted if not s.finished}.values())


def with_replays(standing: Standing) -> list[Scored]:
    """Those that remain, and the finished ones that a trace or a probe will have trained again."""
    ended = (scored for scored in standing.runs.values() if scored.finished)
    return remaining(standing) + [scored for scored in ended if steps_to_replay(scored, 0)]


def typical_ends(standing: Standing) -> dict[str, float]:
    """For each regime in which a run has ended, the mean step at which its runs do. The quickest
    end first, so one that has already gone further counts as well."""
    started = defaultdict(list)
    for scored in standing.runs.values():
        started[scored.target.regime].append(scored)
    ends = {}
    for regime, runs in started.items():
        if ended := [scored.outcome.steps for scored in runs if scored.finished]:
            mean = fmean(ended)
            beyond = [s for s in runs if not s.finished and s.outcome.steps > mean]
            ends[regime] = fmean(ended + [s.outcome.steps + steps_left(s, mean) for s in beyond])
    return ends


def forecast(standing: Standing, paces: dict[str, Pace], slots: int) -> Forecast:
    """`standing` must guess the undecided stages, so that it has all the work to come."""
    todo, figure = with_replays(standing), standing.record.study.paper.best
    # An early grok: at the paper's best, or at a tenth of the budget.
    early = (
        figure and not standing.record.overrides and figure.mean
    ) or standing.record.baseline.spec.steps / 10
    totals = []
    for typical in (early, None):
        steps, seconds, disk, longest = 0, 0.0, 0.0, 0.0
        for scored in todo:
            spec, left = scored.target.spec, 0 if scored.finished else steps_left(scored, typical)
            trained = left + steps_to_replay(scored, left)
            steps += trained
            if pace := paces.get(scored.target.shape):
                seconds += trained * pace.seconds
                longest = max(longest, trained * pace.seconds)
                rows = left // spec.eval_every * pace.metrics
                # Two states and four checkpoints, each with the curve so far; then the model.
                files = 6 * pace.state_bytes + 4 * 8 * rows + pace.state_bytes / 3 + _MODEL_BYTES
                if every := spec.trace.every:
                    disk += trained // every * pace.state_bytes / 3
                disk += rows * _METRIC_BYTES + (0 if scored.run else files)
        totals.append((steps, max(seconds / max(slots, 1), longest) / 3600, int(disk)))
    runs = standing.runs.values()
    low, high = totals
    return Forecast(
        runs=len(runs),
        finished=sum(scored.finished for scored in runs),
        started=sum(scored.run is not None and not scored.finished for scored in runs),
        steps=(low[0], high[0]),
        hours=(low[1], high[1]),
        disk_bytes=(low[2], high[2]),
    )
