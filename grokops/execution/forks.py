"""Starting a new run from a relative's checkpoint.

A run is identical to its relatives until one of its methods starts or a change fires, so that
shared prefix needs to be trained only once.
"""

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
    """Return the relatives' kept states that this run would pass through, latest first."""
    points = []
    for relative in runs.relatives(run_state):
        if relative.hash == run_state.hash or not relative.curve:
            continue
        shared = _shared_until(run_state, relative)
        last = min(shared, end_step(relative.curve, run_state.spec))
        points += [(step, relative) for step in relative.kept_steps() if 0 < step <= last]
    # At equal steps, the relative with the fewest methods and changes comes first, because that is
    # the parent a user expects to see.
    return sorted(
        points,
        key=lambda point: (-point[0], len(point[1].spec.every_method) + len(point[1].spec.changes)),
    )


def fork(
    run_state: RunState, runs: Runs, arithmetic: Arithmetic
) -> tuple[Snapshot, StoredRun | None]:
    """Return the snapshot that a new run starts from, and its parent if it has one.

    Without a suitable relative, the run starts at initialisation. The prefix must have been trained
    with the run's own `arithmetic`, or the result would differ from that in an empty store.
    """
    for step, parent in fork_points(run_state, runs):
        own = parent.history.trained_only_by(arithmetic, run_state.spec, until=step)
        found = parent.checkpoint(step) if own else None
        whole = found and found.state and found.state.optimizer  # an archive may hold weights alone
        if found and whole:
            # The evaluation at `step` is made again, since λ may already differ there.
            begun = dataclasses.replace(
                found, curve=as_own(found.curve.until(step - 1), run_state.spec)
            )
            kept = tuple(
                (label, at)
                for label, at in found.history.checkpoints
                if label != "fork" and at < step  # the parent's fork points serve other runs
            )
            return begun.noting(
                forked_from=parent.id, checkpoints=kept, error=None, traced=()
            ), parent
    return Snapshot(), None


def inherit(run: StoredRun, spec: RunSpec, begun: Snapshot, parent: StoredRun) -> Snapshot:
    """Copy the parent's checkpoints and trace, so that the fork survives the parent's deletion."""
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
