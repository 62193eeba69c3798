"""Handing segments to workers, and storing what comes back."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from time import sleep

from grokops.engines.choice import Compute, batch_key, batch_limit, choose_engine, rounds_alike
from grokops.errors import GrokopsError
from grokops.execution.forks import fork, inherit
from grokops.execution.pools import Pool, Results
from grokops.outcomes.scoring import grok_step, milestones
from grokops.specs.lineage import shared_until
from grokops.specs.run import RunSpec
from grokops.storage.snapshot import History, Snapshot
from grokops.storage.traces import write_trace
from grokops.tracking.readings import add_readings
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.stored_run import StoredRun
from grokops.training.jobs import Advance, Failure, Job, Segment, Watch

log = logging.getLogger("grokops")
SEGMENT_SECONDS = 10.0  # the most work that a kill can cost each worker
_DEATHS_ALLOWED = 5  # a run fails once this many workers in a row have died on its segment


@dataclass(frozen=True)
class WorkItem:
    """A run that needs another segment, and the limits on that segment."""

    run_state: RunState
    steps: int | None = None  # the most steps to train in one segment
    # The steps at which relatives will fork.
    keep: frozenset[int] = field(default_factory=frozenset)
    until: int | None = None  # the step at which a waiting relative will fork

    @property
    def step(self) -> int:
        return self.run_state.outcome.steps

    @property
    def has_float64_loss(self) -> bool:
        """Whether its arithmetic overrides the spec's `loss.dtype`, which a batch must share."""
        stored = self.run_state.stored
        return any(s.float64_loss for s in stored.history.stretches[-1:]) if stored else False


@dataclass(frozen=True)
class _Flight:
    """A run whose segment has been handed to a worker and has not come back yet."""

    run_state: RunState
    run: StoredRun | None  # None for a new run, which is created when its first segment is back
    before: Snapshot
    parent: StoredRun | None


class Scheduler:
    def __init__(self, runs: Runs, pool: Pool, compute: Compute, baseline: RunSpec | None) -> None:
        self.runs, self.pool, self.compute, self._baseline = runs, pool, compute, baseline
        self._flights: dict[Future[Results], list[_Flight]] = {}
        self._threads: dict[Future[Results], int] = {}
        self._deaths: Counter[str] = Counter()
        self._batch_deaths: Counter[str | None] = Counter()
        self._batch_limits: dict[str | None, int] = {}  # those that workers have met
        self._announced: set[str] = set()
        self._jobs = self._flown = 0
        self._spent: dict[str, tuple[float, int]] = {}  # by shape: seconds and steps

    @property
    def paces(self) -> dict[str, float]:
        """The seconds that a worker has needed for one step in this command, by shape."""
        return {shape: seconds / steps for shape, (seconds, steps) in self._spent.items() if steps}

    @property
    def batched(self) -> bool:
        return self.compute.device.startswith("cuda")

    @property
    def active(self) -> list[RunState]:
        return [flight.run_state for flights in self._flights.values() for flight in flights]

    def has_room(self, slots: int) -> bool:
        """Return whether a job has ended since dispatching, or the pool has outgrown `slots`."""
        return len(self._flights) < self._flown or self.pool.slots > slots

    def dispatch(self, items: Sequence[WorkItem]) -> None:
        """Give each free slot a job, taking the items in order."""
        free = self.pool.slots - len(self._flights)
        ready = self._ready(items)
        queue = (
            list(ready)
            if self.batched
            else [item for _, item in zip(range(free), ready, strict=False)]
        )
        while free > 0 and queue:
            group = self._batch(queue, free)
            queue = [item for item in queue if not any(item is taken for taken in group)]
            flights = [self._begin(item) for item in group]
            segments = tuple(map(_segment, group, flights, strict=True))
            # The first jobs are short, so that there is soon some progress to show.
            self._jobs += 1
            seconds = SEGMENT_SECONDS / (5 if self._jobs <= self.pool.slots else 1)
            compute = self._with_idle_cores(segments[0], waiting=len(queue))
            future = self.pool.submit(Job(segments, compute, seconds))
            self._flights[future], self._threads[future] = flights, compute.threads or 1
            free -= 1
        self._flown = len(self._flights)

    def _with_idle_cores(self, segment: Segment, waiting: int) -> Compute:
        """Give a native run its share of the cores that no other job needs, as threads.

        A run on torch gets none, because its rounding would then depend on what else was running.
        """
        engine = choose_engine(segment.spec, self.compute, segment.begun).engine
        if self.compute.threads or engine != "native":
            return self.compute
        share = math.ceil(self.pool.cores / (len(self._flights) + 1 + waiting))
        idle = self.pool.cores - sum(self._threads.values()) - waiting
        return replace(self.compute, threads=max(1, min(share, idle)))

    def _ready(self, items: Sequence[WorkItem]) -> Iterator[WorkItem]:
        """Yield the items that can start now, in order.

        A new run gives its turn to a relative that is still training their shared prefix.
        """
        busy = {run_state.hash for run_state in self.active}
        families = defaultdict(list)
        for item in items:
            families[item.run_state.family].append(item)
        for item in items:
            run_state, run = item.run_state, item.run_state.stored
            if not (run and run.curve) and run_state.hash not in busy:
                starts = (min(step, run_state.spec.steps) for step in run_state.lineage.steps)
                leaders = (
                    replace(other, until=start)
                    for start in starts
                    for other in families[run_state.family]
                    if self._leads(other, item, start, busy)
                )
                item = next(leaders, item)
            if item.run_state.hash not in busy:
                busy.add(item.run_state.hash)
                yield item

    def _leads(self, relative: WorkItem, item: WorkItem, start: int, busy: set[str]) -> bool:
        """Return whether `relative` is heading for a state at `start` that `item` can fork from."""
        run_state, run = relative.run_state, relative.run_state.stored
        theirs, ours = run_state.lineage, item.run_state.lineage
        if relative is item or not relative.step < start <= shared_until(theirs, ours):
            return False
        # If neither run has begun, the relative leads only if its methods and changes are a strict
        # subset of the item's. Otherwise each run might wait for the other.
        if not theirs.turns < ours.turns and not relative.step and run_state.hash not in busy:
            return False
        spec = item.run_state.spec
        needed = choose_engine(spec, self.compute)
        history = run.history if run else History()
        coming = choose_engine(run_state.spec, self.compute, history.arithmetic_at(history.step))
        alike = rounds_alike(coming, needed, spec, start)
        return alike and history.trained_only_by(needed, spec, until=start)

    def _batch(self, queue: list[WorkItem], free: int) -> list[WorkItem]:
        spec = queue[0].run_state.spec
        if not self.batched or (key := batch_key(spec)) is None:
            return queue[:1]
        alike = [
            item
            for item in queue
            if batch_key(item.run_state.spec) == key
            and item.has_float64_loss == queue[0].has_float64_loss
        ]
        size = min(self._batch_limits.get(key, batch_limit(spec)), -(-len(alike) // free))
        # A batch whose worker died is halved, until the run at fault is alone.
        return alike[: max(1, size >> self._batch_deaths[key])]

    def _begin(self, item: WorkItem) -> _Flight:
        run_state, run, parent = item.run_state, item.run_state.stored, None
        before = run.load() if run else Snapshot()
        if (
            run
            and before.curve
            and not (before.state and before.state.optimizer)
            and before.history.step
        ):
            log.info(f"{run.name} was imported without its state, so it is trained anew.")
            run, before = None, Snapshot()
        if not before.curve:
            before, parent = fork(run_state, self.runs, choose_engine(run_state.spec, self.compute))
        return _Flight(run_state, run, before, parent)

    def collect(self, timeout: float) -> list[StoredRun]:
        """Wait for jobs to end, store their segments, and return the runs that changed."""
        if not self._flights:
            sleep(timeout)
        changed = []
        for future in wait(self._flights, timeout, FIRST_COMPLETED).done:
            flights = self._flights.pop(future)
            del self._threads[future]
            for flight, result in zip(flights, self._results(future, flights), strict=False):
                if flight.run is None or flight.run in self.runs:  # else it was deleted
                    changed.append(self._store(flight, result))
        return changed

    def _results(self, future: Future[Results], flights: list[_Flight]) -> Results:
        error, key = future.exception(), flights[0].run_state.hash
        if error is None:
            self._deaths.pop(key, None)
            return future.result()
        if not self.pool.lost_worker(error):
            raise GrokopsError(f"the executor failed: {error!r}") from error
        if len(flights) > 1:
            self._batch_deaths[batch_key(flights[0].run_state.spec)] += 1
        else:
            self._deaths[key] += 1
        if self._deaths[key] < _DEATHS_ALLOWED:
            log.warning("A worker died; it is replaced, and its segment redone.")
            return []
        reason = f"{error}\nIts worker died {_DEATHS_ALLOWED} times in a row; is memory short?"
        return [Failure(reason)]

    def _store(self, flight: _Flight, result: Advance | Failure) -> StoredRun:
        run, before = (
            flight.run or self.runs.create(flight.run_state, self._baseline),
            flight.before,
        )
        run.adopt_spec(flight.run_state.spec)
        if flight.parent:
            before = inherit(run, flight.run_state.spec, before, flight.parent)
        if isinstance(result, Failure):
            run.save(before.noting(error=result.traceback))
            ending = "".join(result.traceback.rpartition('  File "')[1:]).rstrip()
            log.warning(f"{run.name} failed; MLflow has traceback.txt in run {run.id}:\n{ending}")
        else:
            self._announce(run, before.history, result)
            if result.batch_limit:
                self._batch_limits[batch_key(flight.run_state.spec)] = result.batch_limit
            spans = write_trace(run, result.trace, flight.run_state.spec.trace.every or 1)
            run.append(before.noting(traced=(*before.history.traced, *spans)), result)
            _name_the_grok_step(run, flight.run_state.spec)
            add_readings(run, result.readings)
            seconds, steps = self._spent.get(flight.run_state.shape, (0.0, 0))
            steps += result.state.step - before.history.step
            self._spent[flight.run_state.shape] = (seconds + result.elapsed, steps)
        return run

    def _announce(self, run: StoredRun, before: History, result: Advance) -> None:
        """Log a change of engine, or the use of an engine that a new run would not get.

        The engine's own notices are logged too, and each notice appears only once.
        """
        used, earlier = result.arithmetic, before.arithmetic_at(before.step)
        if earlier and not rounds_alike(earlier, used, run.spec, before.step):
            log.info(
                f"{run.name} goes on with the {used} from step {before.step:,}, "
                f"which the {earlier} reached."
            )
        notices = list(result.notices)
        if earlier == used != choose_engine(run.spec, self.compute):
            notices.append(
                f"Runs begun on the {used} go on with it; raise `replica` to start anew."
            )
        for notice in notices:
            if notice not in self._announced:
                self._announced.add(notice)
                log.warning(notice)


def _name_the_grok_step(run: StoredRun, spec: RunSpec) -> None:
    """Label the grok step's checkpoint `grok` if it has only the label `near`.

    That happens when the criterion began to hold in one segment and was confirmed in a later one.
    """
    step, kept = grok_step(run.curve, spec), run.history.checkpoints
    unnamed = step is not None and ("near", step) in kept and ("grok", step) not in kept
    if unnamed and (found := run.checkpoint(step or 0)) and found.state:
        run.add_checkpoint("grok", found.state)


def _segment(item: WorkItem, flight: _Flight) -> Segment:
    spec, before = flight.run_state.spec, flight.before
    step = before.history.step
    limits = [
        limit for limit in (item.until, item.steps and step + item.steps) if limit and limit > step
    ]
    return Segment(
        spec=spec,
        state=before.state,
        milestones=milestones(before.curve, spec),
        evaluated=step in before.curve["step"][-1:],
        until=min(limits, default=None),
        keep=item.keep,
        begun=before.history.arithmetic_at(step),
        watch=Watch.of(spec),
    )
