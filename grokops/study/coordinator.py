"""The loop that trains a study to its end, starting from what the store already has."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from grokops.execution import timing
from grokops.execution.pools import POLL_SECONDS
from grokops.execution.session import Session
from grokops.study import forecast
from grokops.study.planner import Planner
from grokops.study.publishing import Presenter, Publisher
from grokops.study.record import Invocation, StudyRecord
from grokops.study.replacing import announce_edits, earlier_record, make_way
from grokops.study.state import StudyState
from grokops.study.work_queue import work_queue
from grokops.tracking.run_state import RunState

log = logging.getLogger("grokops")
_LONG_STUDY_STEPS = 100_000  # below this, timing the runs would take much of the study's time


@dataclass(frozen=True)
class Progress:
    """What the progress display is told while a run or a study trains."""

    active: list[RunState]
    study_state: StudyState | None  # with its later stages guessed; None for a single run
    seconds_left: timing.TimeRange | None


Watcher = Callable[[Progress], None]


def train_study(
    planner: Planner,
    session: Session,
    invocation: Invocation,
    watch: Watcher,
    present: Presenter,
    announce: Callable[[StudyState], None],
) -> StudyState:
    """Train the stages that this command asked for, and return their final state.

    Before any training, `announce` is given the state that is expected, unless all is done.
    """
    label, find = planner.blank.label, session.runs.find
    planner.recall(earlier := earlier_record(planner.blank, session.runs))
    session.check_access(planner.study_state(find, guess=True).runs.values(), label)
    announce_edits(planner.blank, session.runs)
    make_way(planner.blank, session.runs, present)
    planner.blank = _invoked(planner.blank, earlier, invocation)
    publisher = Publisher(session.runs, label, present)
    publisher.prepare(expected := planner.study_state(find, guess=True))
    publisher.show(planner.study_state(find, also=earlier))
    if not expected.finished:
        announce(expected)
    _announce_duration(expected, session)
    deferred: set[str] = set()  # runs that need a replay, and so are registered at the end
    while True:
        study_state = planner.study_state(find)
        if session.supply_checks(study_state.runs.values()):
            unscorable = tuple(sorted({*planner.blank.unscorable, *session.unscorable}))
            planner.blank = planner.blank.model_copy(update={"unscorable": unscorable})
            continue
        if session.meet(study_state.runs.values()):
            continue
        todo = work_queue(study_state, session.pool.slots)
        if not session.advance(todo):
            continue
        whole = planner.study_state(find, also=earlier) if earlier else study_state
        publisher.show(whole)
        if not todo and not session.scheduler.active:
            break
        watch(_progress(planner.study_state(find, guess=True), session))
        # While the workers are busy, export one model at a time and check on them in between.
        pending = (s for s in publisher.unregistered(study_state) if s.hash not in deferred)
        slots = session.pool.slots
        while not session.collect(0):
            if run_state := next(pending, None):
                if not session.register(publisher.model, run_state):
                    deferred.add(run_state.hash)
            elif session.collect(POLL_SECONDS) or session.scheduler.has_room(slots):
                break
    session.register_all(publisher.model, list(publisher.unregistered(whole)))
    publisher.show(whole, final=True)
    publisher.set_aliases(whole)
    session.fill_in(run_state for run_state in study_state.runs.values() if run_state.finished)
    return study_state


def _invoked(
    record: StudyRecord, earlier: StudyRecord | None, invocation: Invocation
) -> StudyRecord:
    """Return the record with the earlier commands and this one, each listed once."""
    past = earlier.invocations if earlier else ()
    return record.model_copy(
        update={"invocations": past if invocation in past else (*past, invocation)}
    )


def _announce_duration(guessed: StudyState, session: Session) -> None:
    todo = forecast.remaining(guessed)
    if sum(timing.steps_left(run_state, None) for run_state in todo) < _LONG_STUDY_STEPS:
        return
    if not (slots := session.pool.slots):
        return
    paces = timing.measure(todo, session.pool, session.compute)
    low, high = (timing.duration(h * 3600) for h in forecast.forecast(guessed, paces, slots).hours)
    log.info(
        f"{len(todo)} of {len(guessed.runs)} runs to train on {slots} worker(s): "
        f"from {low} if all grok early to {high} if none does."
    )


def _progress(guessed: StudyState, session: Session) -> Progress:
    active = [session.runs.latest(run_state) for run_state in session.scheduler.active]
    # Until a run has ended, only the budget is known, which says little about the time left.
    if not (ends := forecast.typical_ends(guessed)):
        return Progress(active, guessed, None)
    todo, paces = forecast.remaining(guessed), session.scheduler.paces
    return Progress(active, guessed, timing.seconds_left(todo, ends, paces, session.pool.slots))
