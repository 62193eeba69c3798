"""Which stored study a name, a label or a file means."""

from pathlib import Path

from grokops.errors import InputError
from grokops.specs.dotted import Document, flatten
from grokops.specs.files import find_study, study_document, study_label
from grokops.study.record import CRITERION, StudyRecord, stored_records
from grokops.tracking.store import Store


def find_record(
    store: Store, study: str | Path, overrides: Document
) -> tuple[StudyRecord, Document]:
    """Overrides are those that the study was run with; further `run.grok.*` ones rescore it.

    Also returns that change of criterion.
    """
    records, overrides = stored_records(store), flatten(overrides)
    named = study_document(study) if find_study(study) else None
    name = overrides.get("name", named["name"] if named else str(study))
    matches = []
    for record in records.values():
        imported = record.imported_runs is not None
        if record.label == str(study) and (record.overrides or imported):
            wanted = record.overrides | overrides
        elif record.study.name == name:
            wanted = overrides
        else:
            continue
        document = named if named and not imported else {"name": record.study.name}
        if _alike_but_for_criterion(document, wanted, record.overrides):
            differences = sum(record.overrides.get(k) != v for k, v in _criterion(wanted).items())
            matches.append((imported, differences, record.label))
    if not matches:
        asked = " ".join([str(study), *(f"{key}={value}" for key, value in overrides.items())])
        known = ", ".join(records) or "none"
        raise InputError(f"the store {store.location} has no study `{asked}`; it has {known}")
    _, differences, label = min(matches)
    changes = {key.removeprefix(CRITERION): value for key, value in _criterion(overrides).items()}
    return (records[label].rescored(changes), changes) if differences else (records[label], {})


def _criterion(overrides: Document) -> Document:
    return {key: value for key, value in overrides.items() if key.startswith(CRITERION)}


def _alike_but_for_criterion(document: Document, wanted: Document, stored: Document) -> bool:
    rest = {key: value for key, value in wanted.items() if not key.startswith(CRITERION)}
    replaced = {key: value for key, value in _criterion(stored).items() if key in wanted}
    return study_label(document, rest | replaced) == study_label(document, stored)
