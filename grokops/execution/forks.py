"""Shared prefixes: until its regulariser starts, a run is the same as its relatives."""

import dataclasses

from grokops.outcomes import end_step
from grokops.specs.lineage import shared_until
from grokops.tracking.runs import Runs, StoredRun, Target
from grokops.tracking.snapshot import Snapshot
from grokops.training.jobs import Arithmetic

_INHERITED = ("init", "collapse", "grok")


def fork_points(target: Target, runs: Runs) -> list[tuple[int, StoredRun]]:
    """The kept states that `target` would pass through, latest first."""
    points = []
    for relative in runs.relatives(target):
        if relative.hash == target.hash or not relative.curve:
            continue
        shared = shared_until(target.spec, relative.spec)
        last = min(shared, end_step(relative.curve, target.spec))
        points += [(step, relative) for step in relative.kept_steps() if 0 < step <= last]
    # A relative without a regulariser first: that is the parent a user expects to see.
    return sorted(points, key=lambda point: (-point[0], point[1].spec.regularizer is not None))


def fork(target: Target, runs: Runs, arithmetic: Arithmetic) -> tuple[Snapshot, StoredRun | None]:
    """Where a new run begins, and from which run; without a relative, at initialisation.

    Only a prefix trained with the run's own `arithmetic` will do: from any other it would end
    elsewhere than in an empty store.
    """
    for step, parent in fork_points(target, runs):
        own = parent.history.trained_only_by(arithmetic, until=step)
        found = parent.checkpoint(step) if own else None
        whole = found and found.state and found.state.optimizer  # an archive may hold weights alone
        if found and whole:
            # The row at `step` is made again, since λ may already differ there.
            begun = dataclasses.replace(found, curve=found.curve.until(step - 1))
            kept = tuple(c for c in found.history.checkpoints if c[0] in _INHERITED and c[1] < step)
            return begun.noting(forked_from=parent.id, checkpoints=kept, error=None), parent
    return Snapshot(), None


def inherit(run: StoredRun, begun: Snapshot, parent: StoredRun) -> Snapshot:
    """Copy the parent's checkpoints, so that deleting it takes nothing from the fork."""
    copied = []
    for label, step in begun.history.checkpoints:
        if found := parent.checkpoint(step):
            run.keep(label, found)
            copied.append((label, step))
    return begun.noting(checkpoints=tuple(copied))
