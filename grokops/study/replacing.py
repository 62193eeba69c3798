"""Continuing or setting aside the study that is already stored under a study's label."""

import logging

from grokops.specs.overrides import digest
from grokops.study.edits import changed_files
from grokops.study.publishing import Presenter, Publisher
from grokops.study.record import IMPORTED, StudyRecord, stored_records
from grokops.study.state import StudyState
from grokops.tracking.naming import differences, parameters, settings_label
from grokops.tracking.pages import StudyHome
from grokops.tracking.registry import RegisteredModel
from grokops.tracking.runs import Runs

log = logging.getLogger("grokops")


def _stored(runs: Runs, label: str) -> StudyRecord | None:
    return stored_records(runs.store, label).get(label)


def _identity(record: StudyRecord) -> str:
    """Return a digest of what identifies a study: its baseline and its grok criterion."""
    spec = record.baseline.spec
    return digest([spec.spec_hash, spec.grok.criterion], 8)


def _own_label(record: StudyRecord) -> str:
    return f"{record.label}-{_identity(record)}"


def is_same_study(one: StudyRecord, other: StudyRecord) -> bool:
    """Return whether two records are of one study, even one since grown, imported or set aside."""
    labels = {(r.superseded or r.label).removeprefix(IMPORTED) for r in (one, other)}
    return len(labels) == 1 and _identity(one) == _identity(other)


def earlier_record(record: StudyRecord, runs: Runs) -> StudyRecord | None:
    """Return the record of the study that this one continues, if there is one.

    The earlier study has the same baseline and grok criterion. It may be stored under this label,
    set aside, or imported and adopted. This study inherits its stages and commands.
    """
    for label in (record.label, _own_label(record), IMPORTED + record.label):
        found = _stored(runs, label)
        if found and _identity(found) == _identity(record):
            pinned = (runs.by_id.get(i) for i in (found.imported_runs or {}).values())
            if found.imported_runs is None or any(r and r.origin == "adopted" for r in pinned):
                return found
    return None


def announce_edits(record: StudyRecord, runs: Runs) -> None:
    stored = _stored(runs, record.label)
    for edit in changed_files(stored, record.study.model_dump()) if stored else ():
        log.warning(f"{edit} since {record.label} was last run, so its runs are trained anew.")


def make_way(record: StudyRecord, runs: Runs, present: Presenter) -> None:
    """Relabel the study stored under this label if it has another baseline or grok criterion."""
    stored = _stored(runs, record.label)
    if stored is None or _identity(stored) == _identity(record):
        return
    kept = stored.model_copy(update={"label": _own_label(stored), "superseded": stored.label})
    changed = settings_label(differences(record.baseline.spec, parameters(stored.baseline.spec)))
    other = f"baseline than this one ({changed})"
    if stored.baseline.spec.spec_hash == record.baseline.spec.spec_hash:
        other = f"grok criterion ({stored.baseline.spec.grok.in_words})"
    log.warning(
        f"The stored study {stored.label} has another {other}. "
        f"Its record and its champion are kept as {kept.label}."
    )
    _set_aside(stored, kept, runs, present)


def _set_aside(stored: StudyRecord, kept: StudyRecord, runs: Runs, present: Presenter) -> None:
    """Publish the stored study under the label of `kept`.

    Its model versions are copied, not moved, so `models:/NAME/3` always means the same weights.
    """
    study_state, publisher = StudyState.read(kept, runs), Publisher(runs, kept.label, present)
    publisher.show(study_state, final=True)
    RegisteredModel(runs.store, stored.label).hand_over(publisher.model, study_state.stored)
    StudyHome(runs.store, stored.label).show_trials([], only=True)


def take_in(record: StudyRecord, runs: Runs, present: Presenter) -> StudyRecord:
    """Return the record to store for an imported one, so that the store loses nothing.

    If the store already has the same study, the larger of the two copies keeps the label. The
    smaller gets a label of its own if it has runs that the larger lacks, as after an edit of the
    grid.
    """
    found = (_stored(runs, label) for label in (record.label, _own_label(record)))
    if stored := next((r for r in found if r and _identity(r) == _identity(record)), None):
        new, old = (StudyState.read(r, runs) for r in (record, stored))
        if _covers(old, new) and _size(old) > _size(new):
            log.info(f"The store has a larger state of {record.label}, and keeps that.")
            names = {"label": record.label, "superseded": record.superseded}
            record = stored.model_copy(update=names)
        elif not _covers(new, old):
            if _size(new) <= _size(old):
                return _apart(new, "The archive")
            _set_aside(stored, _apart(old, "What the store had"), runs, present)
    make_way(record, runs, present)
    return record


def _budgets(study_state: StudyState) -> dict[str, int]:
    return {s.stored.id: s.spec.steps for s in study_state.runs.values() if s.stored}


def _covers(one: StudyState, other: StudyState) -> bool:
    """Return whether `one` has every run of `other`, each with at least the same budget."""
    budgets = _budgets(one)
    return all(budgets.get(run, -1) >= steps for run, steps in _budgets(other).items())


def _size(study_state: StudyState) -> tuple[int, int, int]:
    budgets = _budgets(study_state)
    return len(budgets), sum(budgets.values()), len(list(study_state.groups()))


def _apart(study_state: StudyState, which: str) -> StudyRecord:
    """Return the study's record under a label of its own, and tell the user."""
    record = study_state.record
    label = f"{record.label}-{digest(sorted(_budgets(study_state).items()), 8)}"
    log.warning(
        f"The archive and the stored {record.label} each have runs that the other lacks. "
        f"{which} is kept as {label}."
    )
    return record.model_copy(
        update={"label": label, "superseded": record.superseded or record.label}
    )
