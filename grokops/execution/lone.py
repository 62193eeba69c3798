"""The loop that takes a lone run from what the store has to its end."""

import logging
from collections.abc import Callable

from grokops.execution import timing
from grokops.execution.pools import POLL_SECONDS
from grokops.execution.session import Session
from grokops.execution.wants import Scored, Want
from grokops.outcomes import CROSSING
from grokops.specs.naming import experiment_name
from grokops.specs.run import RunSpec
from grokops.tracking.registry import RegisteredModel, Version
from grokops.tracking.runs import Target

log = logging.getLogger("grokops")


def train_run(
    spec: RunSpec, session: Session, watch: Callable[[Scored, timing.Span | None], None]
) -> tuple[Scored, Version | None]:
    """`watch` is told of the run, and of the time left to its budget."""
    target, model_name = Target(spec), f"{experiment_name(spec)}-runs"
    if not (scored := Scored.of(target, session.runs.find(target))).finished:
        session.check_access([scored], model_name)
    while True:
        if target.hash in session.unscorable:
            target = target.next_replica
        scored = Scored.of(target, session.runs.find(target))
        todo = [Want(scored)] if scored.outcome.status == "unfinished" else []
        if session.supply_checks([scored]) or session.meet([scored]) or not session.advance(todo):
            continue
        if not todo:
            model = RegisteredModel(session.store, model_name)
            versions = session.register_all(model, [scored] if scored.finished else [])
            session.fill_in([scored] if scored.finished else [])
            model.describe(session.runs.by_id)
            if scored.only_crossed:
                log.warning(
                    f"The run crossed {CROSSING} at step {scored.outcome.crossing_step:,}, but "
                    f"never had {spec.grok.in_words}. To score the crossing, add "
                    f"grok.threshold={CROSSING}."
                )
            return scored, next(iter(versions), None)
        left = timing.seconds_left([scored], {}, session.scheduler.paces, slots=1)
        watch(scored, left)
        while not (session.collect(POLL_SECONDS) or session.scheduler.has_room(1)):
            pass
