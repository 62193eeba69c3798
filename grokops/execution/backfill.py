"""Filling in the steps that are missing from a run's trace and from its probes' readings."""

import logging
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter, sleep

import numpy as np

from grokops.errors import InputError
from grokops.execution.pools import POLL_SECONDS, Pool, Results
from grokops.execution.replay import Replay, kept_weights
from grokops.execution.scheduler import SEGMENT_SECONDS
from grokops.outcomes.curve import Curve
from grokops.outcomes.scoring import CROSSING, train_fit
from grokops.probes.readings import Readings
from grokops.specs.probe import ProbeSpec
from grokops.specs.run import RunSpec
from grokops.storage.traces import traced_steps, write_trace
from grokops.tracking.readings import add_readings, readings_of
from grokops.tracking.run_state import RunState
from grokops.tracking.stored_run import StoredRun
from grokops.training.jobs import Failure, Inspection, Job
from grokops.updates.state import Arrays

log = logging.getLogger("grokops")


def landmarks(run_state: RunState) -> dict[str, int]:
    """Return the step of each landmark that the run reached. Probes keep pictures at these."""
    outcome = run_state.outcome
    steps = {
        "initialisation": 0,
        "memorisation": outcome.memorize_step,
        "collapse": outcome.collapse_step,
        "grok": outcome.grok_step,
    }
    return {name: step for name, step in steps.items() if step is not None}


@dataclass(frozen=True)
class Missing:
    """What a stored run still lacks of the trace and the readings that its spec asks for."""

    untraced: set[int]  # the steps that the trace lacks
    probed: set[int]  # the steps at which every probe should have a reading
    portrayed: frozenset[int]  # the landmarks, and the run's end
    at_hand: set[int]  # the steps whose weights need no replay
    final: int  # the step whose weights stand for what the run has learnt
    known: dict[str, Readings]  # the stored readings, by probe
    own_model: bool  # whether the model is a user's

    @classmethod
    def of(cls, run_state: RunState, run: StoredRun) -> Missing:
        spec, every = run_state.spec, run_state.spec.trace.every
        # If a run diverged, its weights after the last evaluation are unusable.
        sound = int(run.curve["step"][-1]) if run.history.diverged else run.history.step
        end = min(run_state.outcome.steps, sound)
        grid = set(range(0, end + 1, every or spec.eval_every))
        portrayed, traced = frozenset({*landmarks(run_state).values(), end}), traced_steps(run)
        return cls(
            untraced=grid - traced if every else set(),
            probed=grid | portrayed,
            portrayed=portrayed,
            at_hand=traced.union(run.kept_steps()),
            # Readings belong to the run, so a smaller budget does not change these weights.
            final=last_outside_a_crash(run.curve, spec, sound),
            known=readings_of(run) if spec.probes else {},
            own_model=not spec.model.built_in,
        )

    def unread(self, probe: ProbeSpec, final: int | None) -> set[int]:
        """Return the steps to measure, if the probe is measured against the weights of `final`."""
        readings = self.known.get(probe.short_name)
        if readings is None:
            return set(self.probed)
        wanted = (probe.version(self.own_model), final if probe.needs_last_weights else None)
        # Stale, so measure every stored step again.
        if (readings.version, readings.final) != wanted:
            return self.probed.union(readings.rows)
        # A step that was measured during training may since have turned out to be a landmark.
        recognised = self.at_hand & self.portrayed - readings.landmarks
        return self.probed.difference(readings.rows) | readings.failed | recognised


def last_outside_a_crash(curve: Curve, spec: RunSpec, end: int) -> int:
    """Return `end`, or the last evaluation before the crash if the run is in a crash at `end`.

    A run is in a crash while a training or test accuracy that it had reached has fallen away.
    """
    curve, grok = curve.until(end), spec.grok
    sound = np.ones(len(curve), bool)
    for accuracy, threshold in (
        (train_fit(curve, spec), grok.memorized_at),
        (curve["test/acc"], grok.test_threshold),
    ):
        if (accuracy[sound] >= min(threshold, CROSSING)).any():
            sound &= accuracy >= min(grok.relapse_below, threshold)
    return end if sound[-1] else int(curve["step"][sound][-1])


def steps_to_replay(run_state: RunState, steps_left: int) -> int:
    """Estimate how many steps must be replayed to fill in the run's trace and readings.

    The estimate assumes that the run first trains for `steps_left` more steps.
    """
    spec, run = run_state.spec, run_state.stored
    if not (spec.trace.every or spec.probes):
        return 0
    reached = run_state.outcome.steps
    if steps_left and not spec.trace.every and any(p.needs_last_weights for p in spec.probes):
        return reached + steps_left
    if not (run and run.curve):
        return 0
    lacking = Missing.of(run_state, run)
    unread = set().union(*(lacking.unread(probe, lacking.final) for probe in spec.probes))
    missing = (lacking.untraced | unread - traced_steps(run)).difference(run.kept_steps())
    return min(reached, len(missing) * (spec.trace.every or spec.eval_every))


Errand = Generator[Job | Inspection, Results]  # yields jobs, and is sent each job's results


def fill_in(run_states: Iterable[RunState], pool: Pool, between: Callable[[], None]) -> None:
    """Add the traces and readings that these runs' specs ask for and the runs lack.

    `between` is called whenever it is safe to stop.
    """
    run_errands(
        [_errand(s, s.stored) for s in run_states if s.stored and s.stored.curve], pool, between
    )


def try_probes(run_states: Iterable[RunState], pool: Pool, between: Callable[[], None]) -> None:
    """Refuse the probes if all fail on every checkpoint, so that nothing is replayed in vain."""
    run_errands([_try_on_checkpoints(run_states)], pool, between)


def _try_on_checkpoints(run_states: Iterable[RunState]) -> Errand:
    faults: dict[str, str] = {}
    for spec, run in ((s.spec, s.stored) for s in run_states if s.stored):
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
    """Run the errands to their end, as many at a time as the pool has slots."""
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
            sleep(POLL_SECONDS)  # wait for a cluster's workers to join
        for future in wait(flights, POLL_SECONDS, FIRST_COMPLETED).done:
            error = future.exception()
            go_on(
                flights.pop(future),
                [Failure(f"its worker died: {error}")] if error else future.result(),
            )


def _errand(run_state: RunState, run: StoredRun) -> Errand:
    """Fill in one run's trace and readings, first from stored weights and then by a replay."""
    spec, every = run_state.spec, run_state.spec.trace.every
    if not (every or spec.probes):
        return
    lacking = Missing.of(run_state, run)
    final: tuple[int, Arrays] | None = None
    if any(
        probe.needs_last_weights and lacking.unread(probe, lacking.final) for probe in spec.probes
    ):
        final = yield from _last_weights(run, spec, lacking.final)
    unread = {
        probe: lacking.unread(probe, final[0] if final else lacking.final) for probe in spec.probes
    }
    untraced = lacking.untraced
    # The number of steps that each probe can measure in a segment's time. The readings are stored
    # after each such portion.
    portions = dict.fromkeys(spec.probes, 1)

    def use(weights: dict[int, Arrays]) -> Errand:
        if new := {step: weights[step] for step in untraced & weights.keys()}:
            spans, latest = write_trace(run, new, every or 1), run.load()
            run.save(latest.noting(traced=(*latest.history.traced, *spans)))
        for probe, steps in unread.items():
            while due := sorted(steps & weights.keys())[: portions[probe]]:
                steps.difference_update(due)
                chosen, began = {step: weights[step] for step in due}, perf_counter()
                (result,) = yield Inspection(spec, (probe,), chosen, final, lacking.portrayed)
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
    # A probe that has failed on all the stored weights is not worth a replay.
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
    """Return step `end` and its weights, or else the latest earlier step with stored weights."""
    found = next(kept_weights(run, {end}), {})
    replay = Replay(run, spec, {end} - found.keys())
    while job := replay.job():
        found |= replay.accept((yield job))
    for step in run.kept_steps():
        if not found and step < end:
            found = next(kept_weights(run, {step}), {})
    return next(iter(found.items()), None)
