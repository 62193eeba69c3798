"""Filling in a run's trace and its probes' readings, in the workers."""

import logging
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from time import perf_counter, sleep

from grokops.errors import InputError
from grokops.execution.gaps import Gaps, landmarks
from grokops.execution.pools import POLL_SECONDS, Pool, Results
from grokops.execution.replay import Replay, kept_weights
from grokops.execution.scheduler import SEGMENT_SECONDS
from grokops.execution.wants import Scored
from grokops.specs.run import RunSpec
from grokops.tracking.probed import add_readings, readings_of
from grokops.tracking.runs import StoredRun
from grokops.tracking.traces import write_trace
from grokops.training.jobs import Arrays, Failure, Inspection, Job

log = logging.getLogger("grokops")
Errand = Generator[Job | Inspection, Results]  # is sent each job's results


def fill_in(scored_runs: Iterable[Scored], pool: Pool, between: Callable[[], None]) -> None:
    """Whatever their specs ask for and they lack. `between` is called where it is safe to stop."""
    run_errands([_errand(s, s.run) for s in scored_runs if s.run and s.run.curve], pool, between)


def try_probes(scored_runs: Iterable[Scored], pool: Pool, between: Callable[[], None]) -> None:
    """Refuses unless some probe works on some checkpoint, so that nothing is replayed in vain."""
    run_errands([_trial(scored_runs)], pool, between)


def _trial(scored_runs: Iterable[Scored]) -> Errand:
    faults: dict[str, str] = {}
    for spec, run in ((s.target.spec, s.run) for s in scored_runs if s.run):
        for weights in kept_weights(run, set(run.kept_steps())):
            for probe in spec.probes:
                (result,) = yield Inspection(spec, (probe,), weights, next(iter(weights.items())))
                if isinstance(result, dict):
                    readings = result[probe.short_name]
                    if readings.keys or not readings.fault:
                        return
                    faults.setdefault(probe.short_name, readings.fault)
    if faults:
        causes = "".join(f"\n{name}: {fault}" for name, fault in faults.items())
        raise InputError(f"no probe could measure anything; name another with --probe.{causes}")


def run_errands(errands: list[Errand], pool: Pool, between: Callable[[], None]) -> None:
    """As many at a time as the pool has room for."""
    waiting = errands[::-1]
    flights: dict[Future[Results], Errand] = {}

    def go_on(errand: Errand, results: Results | None) -> None:
        with suppress(StopIteration):
            flights[pool.submit(next(errand) if results is None else errand.send(results))] = errand

    while waiting or flights:
        between()
        while waiting and len(flights) < pool.slots:
            go_on(waiting.pop(), None)
        if waiting and not flights:
            sleep(POLL_SECONDS)  # for a cluster's workers to join
        for future in wait(flights, POLL_SECONDS, FIRST_COMPLETED).done:
            error = future.exception()
            go_on(
                flights.pop(future),
                [Failure(f"its worker died: {error}")] if error else future.result(),
            )


def _errand(scored: Scored, run: StoredRun) -> Errand:
    spec, every = scored.target.spec, scored.target.spec.trace.every
    if not (every or spec.probes):
        return
    gaps, portrayed = Gaps.of(scored, run), frozenset(landmarks(scored).values())
    final: tuple[int, Arrays] | None = None
    if any(probe.needs_last_weights and gaps.unread(probe, gaps.final) for probe in spec.probes):
        final = yield from _last_weights(run, spec, gaps.final)
    unread = {probe: gaps.unread(probe, final[0] if final else gaps.final) for probe in spec.probes}
    untraced = gaps.untraced
    # For each probe, how many steps it measures in a segment's time. They are then stored.
    portions = dict.fromkeys(spec.probes, 1)

    def use(weights: dict[int, Arrays]) -> Errand:
        if new := {step: weights[step] for step in untraced & weights.keys()}:
            spans, latest = write_trace(run, new, every or 1), run.load()
            run.save(latest.noting(traced=(*latest.history.traced, *spans)))
        for probe, steps in unread.items():
            while due := sorted(steps & weights.keys())[: portions[probe]]:
                steps.difference_update(due)
                chosen, began = {step: weights[step] for step in due}, perf_counter()
                (result,) = yield Inspection(spec, (probe,), chosen, final, portrayed)
                portions[probe] = max(1, int(len(due) * SEGMENT_SECONDS / (perf_counter() - began)))
                if isinstance(result, Failure):
                    log.warning(f"The probe {probe.short_name} on {run.name}: {result.traceback}")
                    steps.clear()
                else:
                    add_readings(run, result)

    missing = untraced.union(*unread.values())
    for weights in kept_weights(run, missing):
        missing -= weights.keys()
        yield from use(weights)
    # A probe that has failed on all the weights at hand is not worth a replay.
    known = readings_of(run)
    for probe, steps in unread.items():
        if (readings := known.get(probe.short_name)) and readings.fault and not readings.keys:
            steps.clear()
    missing &= untraced.union(*unread.values())
    if missing:
        log.info(f"Replaying {run.name} for its weights at {len(missing):,} steps.")
    replay = Replay(run, spec, missing)
    while job := replay.job():
        yield from use(replay.accept((yield job)))
    if replay.fault:
        log.warning(
            f"{run.name} lacks its weights at {len(replay.missing):,} steps, so only those kept "
            f"are used: {replay.fault}."
        )


def _last_weights(
    run: StoredRun, spec: RunSpec, end: int
) -> Generator[Job, Results, tuple[int, Arrays] | None]:
    """Those of step `end`; failing that, the latest kept before it."""
    found = next(kept_weights(run, {end}), {})
    replay = Replay(run, spec, {end} - found.keys())
    while job := replay.job():
        found |= replay.accept((yield job))
    for step in run.kept_steps():
        if not found and step < end:
            found = next(kept_weights(run, {step}), {})
    return next(iter(found.items()), None)
