"""How much work a study has left, and how long that takes here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from grokops.specs.naming import arm
from grokops.study.pools import Pool
from grokops.study.results import Scored, Standing
from grokops.training.choice import batch_key, batch_limit
from grokops.training.messages import Advance, Compute, Job, Segment

_PROBE_SECONDS = 0.5
# Measured: a metric's row with its index in SQLite, and what a model holds beside its weights.
_METRIC_BYTES, _MODEL_BYTES = 280, 150_000


@dataclass(frozen=True)
class Pace:
    seconds: float  # a step of one run, on one worker
    state_bytes: int
    metrics: int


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


def steps_left(scored: Scored, typical: float | None) -> int:
    """If it ends at the `typical` step (or, past that, a little later); None: at its budget."""
    spec, outcome = scored.target.spec, scored.outcome
    reached = outcome.steps or (min(spec.regularizer.start, spec.steps) if spec.regularizer else 0)
    if outcome.grok_step is not None:
        end: float = outcome.grok_step + spec.grok.tail
    else:
        end = spec.steps if typical is None else max(typical, 1.2 * reached)
    return max(0, int(min(end, spec.steps)) - reached)


def typical_ends(standing: Standing) -> dict[str, float]:
    """For each arm in which a run has ended, the mean step at which its runs do. The quickest end
    first, so one that has already gone further counts as well."""
    started = defaultdict(list)
    for scored in standing.runs.values():
        started[arm(scored.target.spec)].append(scored)
    ends = {}
    for name, runs in started.items():
        if ended := [scored.outcome.steps for scored in runs if scored.finished]:
            mean = fmean(ended)
            beyond = [s for s in runs if not s.finished and s.outcome.steps > mean]
            ends[name] = fmean(ended + [s.outcome.steps + steps_left(s, mean) for s in beyond])
    return ends


def seconds_left(
    todo: Sequence[Scored], ends: dict[str, float], paces: dict[str, float], slots: int
) -> float | None:
    """`paces` has the seconds a step of each shape trained so far, which stand in for the others,
    as the longest of `ends` does for an arm without one. With no `ends`: up to each budget."""
    if not (paces and slots):
        return None
    usual, longest = fmean(paces.values()), max(ends.values(), default=None)
    each = [
        steps_left(s, ends.get(arm(s.target.spec), longest)) * paces.get(s.target.shape, usual)
        for s in todo
    ]
    return max([sum(each) / slots, *each])


def measure(todo: Sequence[Scored], pool: Pool, compute: Compute) -> dict[str, Pace]:
    """Time a few steps of each shape, with its method on. Nothing is stored."""
    groups = defaultdict(list)
    for scored in todo:
        groups[scored.target.shape].append(scored.target.spec)
    paces = {}
    for key, specs in groups.items():
        spec = specs[0].model_copy(update={"steps": 10**9})
        if spec.regularizer:
            on = spec.regularizer.model_copy(update={"start": 0, "ramp": 0})
            spec = spec.model_copy(update={"regularizer": on})
        together = compute.device.startswith("cuda") and batch_key(spec)
        count = min(len(specs), 25, batch_limit(spec)) if together else 1
        first = pool.submit(Job((Segment(spec, until=2),) * count, compute))  # this warms it up
        if first.exception() or not isinstance(warm := first.result()[0], Advance):
            continue
        timed = pool.submit(
            Job((Segment(spec, warm.state, evaluated=True),) * count, compute, _PROBE_SECONDS)
        )
        if not timed.exception() and isinstance(result := timed.result()[0], Advance):
            size = 3 * sum(array.nbytes for array in result.state.weights.values())
            seconds = result.seconds / max(1, result.state.step - warm.state.step)
            paces[key] = Pace(seconds, size, len(warm.curve.columns))
    return paces


def forecast(standing: Standing, paces: dict[str, Pace], slots: int) -> Forecast:
    """`standing` must guess the undecided stages, so that it has all the work to come."""
    todo, figure = remaining(standing), standing.record.study.paper.best
    # An early grok: at the paper's best, or at a tenth of the budget.
    early = (
        figure and not standing.record.overrides and figure.mean
    ) or standing.record.baseline.spec.steps / 10
    totals = []
    for typical in (early, None):
        steps, seconds, disk, longest = 0, 0.0, 0.0, 0.0
        for scored in todo:
            spec, left = scored.target.spec, steps_left(scored, typical)
            steps += left
            if pace := paces.get(scored.target.shape):
                seconds, longest = seconds + left * pace.seconds, max(longest, left * pace.seconds)
                rows = left // spec.eval_every * pace.metrics
                # Two states and four checkpoints, each with the curve so far; then the model.
                files = 6 * pace.state_bytes + 4 * 8 * rows + pace.state_bytes / 3 + _MODEL_BYTES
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


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
