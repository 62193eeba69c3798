"""Shared prefixes: until its regulariser starts or a change fires, a run is its relatives."""

import dataclasses
import math

from grokops.engines.choice import Arithmetic
from grokops.outcomes.scoring import condition_step, end_step
from grokops.specs.changes import Condition
from grokops.specs.lineage import shared_until
from grokops.specs.run import RunSpec
from grokops.storage.snapshot import Snapshot, TraceSpan
from grokops.storage.traces import read_trace, write_trace
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.stored_run import StoredRun
from grokops.updates.periods import as_own


def _shared_until(run_state: RunState, relative: StoredRun) -> float:
    def fires(condition: Condition) -> float:
        step = condition_step(relative.curve, condition)
        return math.inf if step is None else step

    return shared_until(run_state.lineage, relative.lineage, fires)


def fork_points(run_state: RunState, runs: Runs) -> list[tuple[int, StoredRun]]:
    """The kept states that `target` would pass through, latest first."""
    points = []
    for relative in runs.relatives(run_state):
        if relative.hash == run_state.hash or not relative.curve:
            continue
        shared = _shared_until(run_state, relative)
        last = min(shared, end_step(relative.curve, run_state.spec))
        points += [(step, relative) for step in relative.kept_steps() if 0 < step <= last]
    # The plainest relative first: that is the parent a user expects to see.
    return sorted(
        points,
        key=lambda point: (-point[0], len(point[1].spec.every_method) + len(point[1].spec.changes)),
    )


def fork(
    run_state: RunState, runs: Runs, arithmetic: Arithmetic
) -> tuple[Snapshot, StoredRun | None]:
    """Where a new run begins, and from which run; without a relative, at initialisation.

    Only a prefix trained with the run's own `arithmetic` will do: from any other it would end
    elsewhere than in an empty store.
    """
    for step, parent in fork_points(run_state, runs):
        own = parent.history.trained_only_by(arithmetic, run_state.spec, until=step)
        found = parent.checkpoint(step) if own else None
        whole = found and found.state and found.state.optimizer  # an archive may hold weights alone
        if found and whole:
            # The row at `step` is made again, since λ may already differ there.
            begun = dataclasses.replace(
                found, curve=as_own(found.curve.until(step - 1), run_state.spec)
            )
            kept = tuple(
                (label, at)
                for label, at in found.history.checkpoints
                if label != "fork" and at < step  # the parent kept those for its other relatives
            )
            return begun.noting(
                forked_from=parent.id, checkpoints=kept, error=None, traced=()
            ), parent
    return Snapshot(), None


def inherit(run: StoredRun, spec: RunSpec, begun: Snapshot, parent: StoredRun) -> Snapshot:
    """Copy the parent's checkpoints and trace, so that deleting it takes nothing from the fork."""
    copied = []
    for label, step in begun.history.checkpoints:
        if found := parent.checkpoint(step):
            run.keep(label, found)
            copied.append((label, step))
    spans: list[TraceSpan] = []
    if every := spec.trace.every:
        for weights in read_trace(parent, range(0, begun.history.step, every)):
            spans += write_trace(run, weights, every)
    return begun.noting(checkpoints=tuple(copied), traced=tuple(spans))
