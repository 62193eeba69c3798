"""Finding the stored study that a name, a label or a file refers to."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from grokops.errors import InputError
from grokops.plugins.registries import REGISTRIES
from grokops.plugins.script_classes import with_names
from grokops.specs.across import (
    Setting,
    chosen_settings,
    setting_document,
    setting_overrides,
    written_settings,
)
from grokops.specs.files import StudySource, find_file, label_with, read_study, study_label
from grokops.specs.overrides import Document, flatten, override
from grokops.specs.run import RunSpec
from grokops.specs.study import StudySpec
from grokops.specs.validation import validate
from grokops.study.edits import changed_files
from grokops.study.record import CRITERION, IMPORTED, StudyRecord, stored_records
from grokops.tracking.store import Store

log = logging.getLogger("grokops")
Found = tuple[StudyRecord, Document]  # a record, and the changes of criterion that rescored it


def find_record(store: Store, study: StudySource, overrides: Document) -> Found:
    """Return a stored study's record, and the changes of grok criterion that rescored it.

    `overrides` are those that the study was run with. Any further `run.grok.*` override rescores
    the study. The records alone decide which studies match, because the study file may have been
    edited since. The file only helps to choose among the matches.
    """
    records, overrides = stored_records(store), flatten(with_names(overrides))
    document, name = _document_and_name(study, overrides)
    if found := _best_match(records, study, name, document, overrides):
        return found
    words = [str(name if isinstance(study, Mapping) else study)]
    asked = " ".join(words + [f"{key}={value}" for key, value in overrides.items()])
    known = ", ".join(records) or "none"
    if any(record.setting and record.setting.study == name for record in records.values()):
        known += ". Each setting of [across] is a study of its own, which you can name here"
    raise InputError(f"the store {store.location} has no study `{asked}`; it has {known}")


def find_settings(
    store: Store, study: StudySource, overrides: Document
) -> tuple[str, dict[str, Found | None]] | None:
    """Return the name of a study with `[across]`, and what the store has of each setting.

    The result is None for any other study. The settings are those of the file, if one is given, or
    else those that it had when they were trained.
    """
    records, overrides = stored_records(store), flatten(with_names(overrides))
    document, name = _document_and_name(study, overrides)
    parts = [
        (record, record.setting)
        for record in records.values()
        if record.setting
        if name == record.setting.study
        or (name == IMPORTED + record.setting.study and record.imported_runs is not None)
    ]
    if not parts:
        return None
    # A study that gained or lost `[across]` is stored in both forms. Its name means the newer one.
    labels = list(records)
    if not document and name in records and labels.index(name) > labels.index(parts[-1][0].label):
        return None
    stored = (other for _, setting in parts for other in setting.among)
    # A bundled study's name may also be that of a user's copy, which has other settings.
    is_given = isinstance(study, Mapping) or find_file(study, "studies") == Path(study)
    written = written_settings(document) if document and is_given else tuple(dict.fromkeys(stored))
    if document and not is_given and written != written_settings(document):
        document = None
    found: dict[str, Found | None] = {}
    for chosen in chosen_settings(written, overrides):
        setting = Setting(study=parts[0][1].study, name=chosen, among=written)
        found[chosen] = _best_match(
            {record.label: record for record, its in parts if its.name == chosen},
            None,
            f"{setting.study}-{chosen}",
            document and setting_document(document, setting),
            setting_overrides(overrides, chosen),
        )
    return (name, found) if any(found.values()) else None


def _document_and_name(study: StudySource, overrides: Document) -> tuple[Document | None, str]:
    document = (
        read_study(study) if isinstance(study, Mapping) or find_file(study, "studies") else None
    )
    return document, str(overrides.get("name", document["name"] if document else study))


def _best_match(
    records: dict[str, StudyRecord],
    study: StudySource | None,
    name: str,
    document: Document | None,
    given: Document,
) -> Found | None:
    overrides = {key: value for key, value in given.items() if key != "reference"}
    criterion = {key: value for key, value in overrides.items() if key.startswith(CRITERION)}
    baseline = _baseline_hash(document, overrides)
    files_label = _label(document, overrides) if document else None
    matches = []
    for record in records.values():
        named = record.label == study
        if not (named or record.study.name == name):
            continue
        changes = _changes(record, (record.overrides if named else {}) | overrides, files_label)
        if changes is not None:
            preference = (
                record.imported_runs is not None,
                sum(record.overrides.get(key) != value for key, value in criterion.items()),
                not named and record.baseline.spec.spec_hash != baseline,
                record.superseded is not None,
                record.label != files_label,
                -changes,
            )
            matches.append((preference, record.label))
    if not matches:
        return None
    (_, rescored, *_), label = min(matches)
    record = records[label]
    _warn_of_edits(record, document, baseline)
    if "reference" in given:
        record = record.with_reference(given["reference"])
    changed = {key.removeprefix(CRITERION): value for key, value in criterion.items()}
    return (record.rescored(changed), changed) if rescored else (record, {})


def _label(document: Document, overrides: Document) -> str | None:
    with suppress(InputError):  # an override may name a stage that the file no longer has
        return study_label(document, overrides)
    return None


def _baseline_hash(document: Document | None, overrides: Document) -> str | None:
    """Return the hash of the file's current baseline, or None if that would run user code."""
    with suppress(InputError):
        run = override(document, overrides).get("run", {}) if document else None
        if isinstance(run, dict) and "regularizer" not in run and not _names_a_class(run):
            return validate(RunSpec, run).spec_hash
    return None


def _names_a_class(run: Document) -> bool:
    flat = flatten(run)
    return any(":" in str(flat.get(f"{r.section}.{r.key}")) for r in REGISTRIES.values())


def _changes(record: StudyRecord, wanted: Document, files_label: str | None) -> int | None:
    """Return how many overrides went into the record's label, or None if it does not match.

    A record matches if every override in its label is wanted and every wanted setting holds in its
    study. Only the grok criterion may differ.
    """
    if not all(key.startswith(CRITERION) or _holds(record, key, v) for key, v in wanted.items()):
        return None
    label = (record.superseded or record.label).removeprefix(IMPORTED)
    shared = {key: value for key, value in record.overrides.items() if key in wanted}
    if label == label_with(record.study.name, {}).removeprefix(IMPORTED):
        return 0
    # An override that repeated the file's value is not in the label, so it need not be wanted.
    made = label_with(record.study.name, shared).removeprefix(IMPORTED)
    return len(shared) if shared == record.overrides or label in (made, files_label) else None


def _holds(record: StudyRecord, key: str, value: object) -> bool:
    """Return whether the stored study already has this setting."""
    if key in record.overrides and record.overrides[key] == value:
        return True
    try:
        stored = record.study.model_dump(mode="json")
        return StudySpec.model_validate(override(stored, {key: value})) == record.study
    except InputError, ValidationError:
        return False


def _warn_of_edits(record: StudyRecord, document: Document | None, baseline: str | None) -> None:
    if record.imported_runs is not None:
        return
    edits = changed_files(record, document or {})
    if not edits and baseline not in (None, record.baseline.spec.spec_hash):
        edits = ["The study file's baseline has changed"]
    for edit in edits:
        log.warning(f"{edit} since {record.label} was trained: these are the earlier results.")
