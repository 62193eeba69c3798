"""Estimating how long runs have left, and measuring how long a step takes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from statistics import fmean

from grokops.engines.choice import Compute, batch_key, batch_limit
from grokops.execution.pools import Pool, Results
from grokops.specs import limits
from grokops.specs.lineage import departure
from grokops.tracking.run_state import RunState
from grokops.training.jobs import Advance, Job, Segment

_PROBE_SECONDS = 0.5

TimeRange = tuple[float, float]  # the low and the high estimate, in seconds


@dataclass(frozen=True)
class Pace:
    """What a run of one shape costs in time and storage."""

    seconds: float  # for one step of one run, on one worker
    state_bytes: int
    metrics: int  # the number of columns in the curve


def steps_left(run_state: RunState, typical: float | None) -> int:
    """Estimate how many more steps the run will train.

    A run that has not grokked is expected to end at the `typical` step, or 20% beyond its current
    step if that is later. If `typical` is None, it is expected to use its whole budget.
    """
    spec, outcome = run_state.spec, run_state.outcome
    parts = departure(run_state.lineage)
    inherited = min(parts, spec.steps) if parts < math.inf else 0
    reached = outcome.steps or int(inherited)
    end: float = spec.steps
    if spec.grok.tail != "all" and outcome.grok_step is not None:
        end = outcome.grok_step + spec.grok.tail
    elif spec.grok.tail != "all" and typical is not None:
        end = max(typical, 1.2 * reached)
    return max(0, int(min(end, spec.steps)) - reached)


def seconds_left(
    todo: Sequence[RunState], ends: dict[str, float], paces: dict[str, float], slots: int
) -> TimeRange | None:
    """Return a low and a high estimate of the time left, or None without a pace or a worker.

    `paces` has the seconds for a step of each shape trained so far, and other shapes take their
    mean. `ends` has each cohort's typical last step. Those cannot be averaged, as a baseline may
    take fifty times as long as a method. So a cohort without an entry is taken to end between the
    earliest known end and its budget.
    """
    if not (paces and slots):
        return None
    usual = fmean(paces.values())

    def total(unknown: float | None) -> float:
        each = [
            steps_left(s, ends.get(s.cohort, unknown)) * paces.get(s.shape, usual) for s in todo
        ]
        return max([sum(each) / slots, *each])

    return total(min(ends.values(), default=None)), total(None)


def measure(todo: Sequence[RunState], pool: Pool, compute: Compute) -> dict[str, Pace]:
    """Time a few steps of each shape, with its methods switched on. Nothing is stored."""
    groups = defaultdict(list)
    for run_state in todo:
        groups[run_state.shape].append(run_state.spec)
    paces = {}
    for key, specs in groups.items():
        spec = specs[0].model_copy(update={"steps": limits.STEPS, "changes": {}, "probes": ()})
        methods = specs[0].named_methods or dict(zip([""], specs[0].every_method, strict=False))
        on = {name: m.model_copy(update={"start": 0, "ramp": 0}) for name, m in methods.items()}
        spec = spec.model_copy(update={"regularizer": on.pop("", None), "methods": on})
        together = compute.device.startswith("cuda") and batch_key(spec)
        count = min(len(specs), 25, batch_limit(spec)) if together else 1
        # Workers that share a GPU slow each other down, so there all of them take part.
        slots = pool.slots if compute.device.startswith("cuda") else 1
        first = _on_each(slots, pool, Job((Segment(spec, until=2),) * count, compute))  # warms up
        if first.exception() or not isinstance(warm := first.result()[0], Advance):
            continue
        segments = (Segment(spec, warm.state, evaluated=True),) * count
        timed = _on_each(slots, pool, Job(segments, compute, _PROBE_SECONDS))
        if not timed.exception() and isinstance(result := timed.result()[0], Advance):
            size = 3 * sum(array.nbytes for array in result.state.weights.values())
            seconds = result.seconds / max(1, result.state.step - warm.state.step)
            paces[key] = Pace(seconds, size, len(warm.curve.columns))
    return paces


def _on_each(slots: int, pool: Pool, job: Job) -> Future[Results]:
    """Run the job on this many workers at once, and return one of its results."""
    return wait([pool.submit(job) for _ in range(slots)]).done.pop()


def duration(seconds: float) -> str:
    """Format a time in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
