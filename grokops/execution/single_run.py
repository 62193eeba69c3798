"""The loop that trains a lone run to its end, resuming from whatever the store already has."""

import logging
from collections.abc import Callable

from grokops.execution import timing
from grokops.execution.pools import POLL_SECONDS
from grokops.execution.scheduler import WorkItem
from grokops.execution.session import Session
from grokops.outcomes.scoring import CROSSING
from grokops.specs.run import RunSpec
from grokops.tracking.naming import experiment_name
from grokops.tracking.registry import RegisteredModel, Version, lone_model
from grokops.tracking.run_state import RunState

log = logging.getLogger("grokops")


def train_run(
    spec: RunSpec, session: Session, watch: Callable[[RunState, timing.TimeRange | None], None]
) -> tuple[RunState, Version | None]:
    """Train a run to its end, and return its state and its model version, if it has one.

    Before each wait for a segment, `watch` is called with the run and the time that it has left.
    """
    run_state, model_name = RunState(spec), lone_model(experiment_name(spec))
    if not (run_state := session.runs.latest(run_state)).finished:
        session.check_access([run_state], model_name)
    while True:
        if run_state.hash in session.unscorable:
            run_state = run_state.next_replica
        run_state = session.runs.latest(run_state)
        todo = [WorkItem(run_state)] if run_state.outcome.status == "unfinished" else []
        if (
            session.supply_checks([run_state])
            or session.meet([run_state])
            or not session.advance(todo)
        ):
            continue
        if not todo:
            versions = []
            if run_state.finished and run_state.outcome.grok_step is not None:
                model = RegisteredModel(session.store, model_name)
                versions = session.register_all(model, [run_state])
                model.describe(session.runs.by_id)
            session.fill_in([run_state] if run_state.finished else [])
            if run_state.only_crossed:
                log.warning(
                    f"The run crossed {CROSSING} at step {run_state.outcome.crossing_step:,}, but "
                    f"never had {spec.grok.in_words}. To score the crossing, add "
                    f"grok.threshold={CROSSING}."
                )
            return run_state, next(iter(versions), None)
        left = timing.seconds_left([run_state], {}, session.scheduler.paces, slots=1)
        watch(run_state, left)
        slots = session.pool.slots
        while not (session.collect(POLL_SECONDS) or session.scheduler.has_room(slots)):
            pass
