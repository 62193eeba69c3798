"""Importing an archive into a store, where its runs stay separate from those trained locally."""

import logging
from dataclasses import dataclass

import numpy as np

from grokops.archive.reading import Archive, ArchivedRun
from grokops.outcomes.curve import Curve
from grokops.storage.snapshot import Snapshot
from grokops.study.publishing import Presenter, Publisher
from grokops.study.record import IMPORTED
from grokops.study.replacing import take_in
from grokops.study.state import StudyState
from grokops.tracking.mirror import mirror
from grokops.tracking.readings import add_readings, readings_of
from grokops.tracking.runs import Runs
from grokops.tracking.store import Store
from grokops.tracking.stored_run import StoredRun

log = logging.getLogger("grokops")


@dataclass(frozen=True)
class Imported:
    """The result of an import: the study, and counts of its runs."""

    study_state: StudyState
    store_runs: Runs
    runs: int
    changed: int
    without_weights: int


def import_archive(archive: Archive, store: Store, adopt: bool, present: Presenter) -> Imported:
    """Add an archive's study and runs to the store. With `adopt`, studies may reuse the runs."""
    label = IMPORTED + archive.record.label.removeprefix(IMPORTED)
    runs, pinned, changed = Runs(store), {}, 0
    for archived in archive.runs():
        # Look for this very run, perhaps at another step. A matching spec alone is not enough.
        twins = (
            run
            for run in runs.imported(archived.run_state)
            if _agree(run.curve, archived.snapshot.curve)
        )
        run = next(twins, None) or runs.create(
            archived.run_state, archive.record.baseline.spec, "imported"
        )
        changed += _update(run, archived)
        run.set_tags(archived.tags)
        if adopt:
            run.adopt()
        mirror(run, label)
        known = readings_of(run) if archived.readings else {}
        lacking = {
            name: one
            for name, one in archived.readings.items()
            if name not in known or one.adds_to(known[name])
        }
        add_readings(run, lacking)
        pinned[archived.run_state.hash] = run.id
    record = archive.record.model_copy(update={"label": label, "imported_runs": pinned})
    record = take_in(record, runs, present)
    study_state, publisher = StudyState.read(record, runs), Publisher(runs, record.label, present)
    publisher.show(study_state, final=True)
    missing = withheld = 0
    for run_state in list(publisher.unregistered(study_state)):
        grokked, spec, step = run_state.stored, run_state.spec, run_state.outcome.grok_step
        assert grokked and step is not None
        if publisher.model.register(grokked, spec, step):
            continue
        if grokked.checkpoint(step) is None:
            missing += 1
        else:
            withheld += not grokked.may_build(spec)
    publisher.set_aliases(study_state)
    if missing:
        log.info(f"{missing} grokked run(s) came without weights, and get no model version.")
    if withheld:
        log.warning(
            f"{withheld} grokked run(s) get no model version, as that would run a model's or a "
            "task's code from the archive. If you trust it, import again with --trust."
        )
    return Imported(study_state, runs, len(pinned), changed, missing)


def _agree(one: Curve, other: Curve) -> bool:
    """Return whether two curves have the same training loss as far as both go."""
    shared = min(len(one), len(other))
    return np.array_equal(one["train/loss"][:shared], other["train/loss"][:shared])


def _extent(snapshot: Snapshot) -> tuple[int, int, bool, bool, int]:
    """Return a key that is greater for the more complete of two snapshots of a run."""
    history, curve = snapshot.history, snapshot.curve
    return history.step, len(curve), bool(snapshot.state), bool(history.error), len(curve.checks)


def _update(run: StoredRun, archived: ArchivedRun) -> bool:
    """Copy from the archive whatever the stored run lacks, and return whether it changed."""
    run.adopt_spec(archived.run_state.spec)
    known, offered = run.load(), archived.snapshot
    further = _extent(offered) > _extent(known)
    snapshot = offered if further or not known.history.serial else known
    kept = known.history.checkpoints
    for label, weights in archived.weights.items():
        if (label, weights.history.step) not in kept:
            run.keep(label, weights)
            kept = (*kept, (label, weights.history.step))
    if snapshot is known and kept == known.history.checkpoints:
        return False
    run.save(snapshot.noting(checkpoints=kept))
    return True
