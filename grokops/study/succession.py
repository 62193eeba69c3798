"""What a study takes over from the one stored under its label, or sets aside."""

import logging

from grokops.specs.dotted import digest
from grokops.specs.naming import differences, parameters, settings_label
from grokops.study.edits import changed_files
from grokops.study.publishing import Presenter, Publisher
from grokops.study.record import IMPORTED, StudyRecord, stored_records
from grokops.study.standing import Standing
from grokops.tracking.registry import RegisteredModel
from grokops.tracking.runs import Runs
from grokops.tracking.summaries import StudyHome

log = logging.getLogger("grokops")


def _stored(runs: Runs, label: str) -> StudyRecord | None:
    return stored_records(runs.store, label).get(label)


def _footing(record: StudyRecord) -> str:
    """A study with another baseline, or another grok criterion, is another study."""
    spec = record.baseline.spec
    return digest([spec.spec_hash, spec.grok.criterion], 8)


def _own_label(record: StudyRecord) -> str:
    return f"{record.label}-{_footing(record)}"


def earlier_record(record: StudyRecord, runs: Runs) -> StudyRecord | None:
    """The study that this one continues, whose stages and commands become its own: one with the
    same footing, stored under its label, set aside, or imported and adopted."""
    for label in (record.label, _own_label(record), IMPORTED + record.label):
        found = _stored(runs, label)
        if found and _footing(found) == _footing(record):
            pinned = (runs.by_id.get(i) for i in (found.imported_runs or {}).values())
            if found.imported_runs is None or any(r and r.origin == "adopted" for r in pinned):
                return found
    return None


def announce_edits(record: StudyRecord, runs: Runs) -> None:
    stored = _stored(runs, record.label)
    for edit in changed_files(stored, record.study.model_dump()) if stored else ():
        log.warning(f"{edit} since {record.label} was last run, so its runs are trained anew.")


def make_way(record: StudyRecord, runs: Runs, present: Presenter) -> None:
    """If the label is that of a study with another footing, give that one a label of its own.

    Its versions are copied, not moved, so that `models:/NAME/3` never comes to mean other weights.
    """
    stored = _stored(runs, record.label)
    if stored is None or _footing(stored) == _footing(record):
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
    standing, publisher = Standing.read(kept, runs), Publisher(runs.store, kept.label, present)
    publisher.show(standing, final=True)
    RegisteredModel(runs.store, stored.label).hand_over(publisher.model, standing.stored)
    StudyHome(runs.store, stored.label).show_trials([], only=True)
