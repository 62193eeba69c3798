"""What a study takes over from the one stored under its label, or sets aside."""

import logging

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


def _own_label(record: StudyRecord) -> str:
    return f"{record.label}-{record.baseline.spec.spec_hash[:8]}"


def earlier_record(record: StudyRecord, runs: Runs) -> StudyRecord | None:
    """The study that this one continues, whose stages and commands become its own: one with the
    same baseline, stored under its label, set aside, or imported and adopted."""
    for label in (record.label, _own_label(record), IMPORTED + record.label):
        found = _stored(runs, label)
        if found and found.baseline.spec.spec_hash == record.baseline.spec.spec_hash:
            pinned = (runs.by_id.get(i) for i in (found.imported_runs or {}).values())
            if found.imported_runs is None or any(r and r.origin == "adopted" for r in pinned):
                return found
    return None


def announce_edits(record: StudyRecord, runs: Runs) -> None:
    stored = _stored(runs, record.label)
    for edit in changed_files(stored, record.study.model_dump()) if stored else ():
        log.warning(f"{edit} since {record.label} was last run, so its runs are trained anew.")


def make_way(record: StudyRecord, runs: Runs, present: Presenter) -> None:
    """If the label is that of a study with another baseline, give that one a label of its own.

    Its versions are copied, not moved, so that `models:/NAME/3` never comes to mean other weights.
    """
    stored = _stored(runs, record.label)
    if stored is None or stored.baseline.spec.spec_hash == record.baseline.spec.spec_hash:
        return
    kept = stored.model_copy(update={"label": _own_label(stored), "superseded": stored.label})
    changed = settings_label(differences(record.baseline.spec, parameters(stored.baseline.spec)))
    log.warning(
        f"The stored study {stored.label} has another baseline than this one ({changed}). "
        f"Its record and its champion are kept as {kept.label}."
    )
    standing, publisher = Standing.read(kept, runs), Publisher(runs.store, kept.label, present)
    publisher.show(standing, final=True)
    RegisteredModel(runs.store, stored.label).hand_over(publisher.model, standing.stored)
    StudyHome(runs.store, stored.label).show_trials([], only=True)
