"""The loops that take a lone run, or a study, from what the store has to its end."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from grokops.specs.naming import experiment_name
from grokops.specs.run import RunSpec
from grokops.study import forecast
from grokops.study.planner import Planner
from grokops.study.priorities import Want, wants
from grokops.study.publishing import Publisher
from grokops.study.record import IMPORTED, Invocation, StudyRecord, stored_records
from grokops.study.results import Scored, Standing
from grokops.study.session import Session
from grokops.tracking.registry import RegisteredModel, Version
from grokops.tracking.runs import Target

log = logging.getLogger("grokops")
_LONG_STUDY_STEPS = 100_000  # below this, timing a study would take much of its time
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Progress:
    active: list[Scored]
    standing: Standing | None  # of a study, with its later stages guessed
    seconds_left: float | None


Watcher = Callable[[Progress], None]


def train_run(spec: RunSpec, session: Session, watch: Watcher) -> tuple[Scored, Version | None]:
    target, clock = Target(spec), _Clock()
    while True:
        scored = Scored.of(target, session.runs.find(target))
        todo = [Want(scored)] if scored.outcome.status == "unfinished" else []
        if session.meet([scored]) or not session.advance(todo):
            continue
        if not todo:
            model = RegisteredModel(session.store, f"{experiment_name(spec)}-runs")
            versions = session.register_all(model, [scored] if scored.finished else [])
            return scored, next(iter(versions), None)
        watch(
            Progress(
                [scored],
                None,
                clock.left(session.scheduler.steps_trained, forecast.steps_left(scored, None)),
            )
        )
        while not (session.collect(_POLL_SECONDS) or session.scheduler.has_room(1)):
            pass


def train_study(
    planner: Planner, session: Session, invocation: Invocation, watch: Watcher
) -> Standing:
    """Returns the standing of the stages that this command asked for."""
    label, find = planner.blank.label, session.runs.find
    earlier = stored_records(session.store, label).get(label)
    earlier = earlier or _adopted_record(planner.standing(find), session)
    planner.blank = _invoked(planner.blank, earlier, invocation)
    publisher, clock = Publisher(session.store, label), _Clock()
    publisher.show(planner.standing(find, also=earlier))
    _announce_duration(planner.standing(find, guess=True), session)
    deferred: set[str] = set()  # runs whose weights need a replay, which waits for the end
    while True:
        standing = planner.standing(find)
        if session.meet(standing.runs.values()):
            continue
        todo = wants(standing, session.pool.slots)
        if not session.advance(todo):
            continue
        whole = planner.standing(find, also=earlier) if earlier else standing
        publisher.show(whole)
        if not todo and not session.scheduler.active:
            break
        watch(_progress(planner.standing(find, guess=True), session, clock))
        # Models are exported while the workers are busy, one between two looks at them.
        pending = (s for s in publisher.unregistered(standing) if s.target.hash not in deferred)
        slots = session.pool.slots
        while not session.collect(0):
            if scored := next(pending, None):
                if not session.register(publisher.model, scored):
                    deferred.add(scored.target.hash)
            elif session.collect(_POLL_SECONDS) or session.scheduler.has_room(slots):
                break
    session.register_all(publisher.model, list(publisher.unregistered(whole)))
    publisher.show(whole, final=True)
    publisher.set_aliases(whole)
    return standing


def _adopted_record(standing: Standing, session: Session) -> StudyRecord | None:
    """The imported study that this one continues, whose stages and commands become its own."""
    if not any(s.run and s.run.tags["origin"] == "adopted" for s in standing.runs.values()):
        return None
    label = IMPORTED + standing.record.label
    return stored_records(session.store, label).get(label)


def _invoked(
    record: StudyRecord, earlier: StudyRecord | None, invocation: Invocation
) -> StudyRecord:
    past = earlier.invocations if earlier else ()
    return record.model_copy(
        update={"invocations": past if invocation in past else (*past, invocation)}
    )


def _announce_duration(guessed: Standing, session: Session) -> None:
    todo = forecast.remaining(guessed)
    if sum(forecast.steps_left(scored, None) for scored in todo) < _LONG_STUDY_STEPS:
        return
    if not (slots := session.pool.slots):
        return
    paces = forecast.measure(todo, session.pool, session.compute)
    low, high = (
        forecast.duration(h * 3600) for h in forecast.forecast(guessed, paces, slots).hours
    )
    log.info(
        f"{len(todo)} of {len(guessed.runs)} runs to train on {slots} worker(s): "
        f"from {low} if all grok early to {high} if none does."
    )


def _progress(guessed: Standing, session: Session, clock: "_Clock") -> Progress:
    active = [Scored.of(target, session.runs.find(target)) for target in session.scheduler.active]
    typical = forecast.typical_end(guessed)
    left = sum(forecast.steps_left(scored, typical) for scored in forecast.remaining(guessed))
    return Progress(active, guessed, clock.left(session.scheduler.steps_trained, left))


class _Clock:
    """Time left, at the pace kept since the first segment came back."""

    def __init__(self) -> None:
        self._origin: tuple[float, int] | None = None

    def left(self, steps_done: int, steps_left: int) -> float | None:
        now = time.monotonic()
        if self._origin is None and steps_done:
            self._origin = (now, steps_done)
        if self._origin is None or steps_done <= self._origin[1]:
            return None
        return steps_left * (now - self._origin[0]) / (steps_done - self._origin[1])
