"""Writing a report or an analysis to a folder, without overwriting the user's files."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from grokops.api.reading import read_stored, result_of
from grokops.errors import InputError
from grokops.reports.findings import findings, joint_findings
from grokops.reports.glossary import MARKS
from grokops.reports.joint import JointStudy
from grokops.reports.tables import opening_tables
from grokops.reports.tables.conclusions import unfinished_table
from grokops.reports.tables.joint import joint_tables
from grokops.reports.tables.table import Table
from grokops.specs.files import label_with
from grokops.specs.overrides import Document
from grokops.storage.location import Location, folder_name, write_atomically
from grokops.storage.migration import unlisted_files
from grokops.study.state import StudyState
from grokops.tracking.opening import reading
from grokops.tracking.store import Store
lazy from grokops.reports.report import joint_report_files, report_files


def write_report(
    location: Location,
    study: str,
    overrides: Document,
    folder: Path | None,
    others: Sequence[str] = (),
) -> tuple[Document, list[Table | str]]:
    """Write the report, and return what `--json` prints and what the terminal shows.

    With `others`, it is the joint report on all these studies.
    """
    with reading(location) as store:
        if others:
            stored, rescored = _side_by_side(store, [study, *others], overrides)
        else:
            stored, rescored = read_stored(store, study, overrides)
        if isinstance(stored, JointStudy):
            files, states = joint_report_files(stored, rescored), [*stored.started.values()]
            label = label_with(stored.name, overrides)
        else:
            files, states, label = report_files(stored, rescored), [stored], stored.record.label
        document, shown = result_of(store, stored).to_dict(), summary(stored)
    folder = folder or Path("reports", folder_name(label + ("-rescored" if rescored else "")))
    write_files(folder, files, "report")
    waiting = [
        s.stored.id
        for study_state in states
        for s in study_state.runs.values()
        if s.stored and s.outcome.status == "unfinished"
    ]
    document |= {"files": [str(folder / name) for name in files], "need_more_steps": waiting}
    return document, [*shown, *map(unfinished_table, states)] if rescored else shown


def summary(stored: StudyState | JointStudy) -> list[Table | str]:
    """Return a report's opening for the terminal. The finding is last, and so stays in sight."""
    if isinstance(stored, JointStudy):
        return [*joint_tables(stored), MARKS, *joint_findings(stored)]
    return [*opening_tables(stored), MARKS, *findings(stored)]


def _side_by_side(
    store: Store, studies: Sequence[str], overrides: Document
) -> tuple[StudyState | JointStudy, Document]:
    """Return the studies as the settings of one, and any changes that rescored them."""
    settings: dict[str, StudyState | None] = {}
    rescored: Document = {}
    names = []
    for study in studies:
        stored, changes = read_stored(store, study, overrides)
        if isinstance(stored, JointStudy):
            names.append(stored.name)
            parts = {
                s.record.label if s else f"{stored.name}-{name}": s
                for name, s in stored.settings.items()
            }
        else:
            names.append(stored.record.label)
            parts = {stored.record.label: stored}
        for label in parts.keys() & settings.keys():
            raise InputError(f"the study {label} is named twice")
        settings |= parts
        rescored |= changes
    return JointStudy("-and-".join(names), settings), rescored


Kind = Literal["report", "analysis"]


def write_files(folder: Path, files: dict[str, bytes], kind: Kind) -> None:
    """Replace the whole earlier report or analysis, or refuse if a user's file is in the way."""
    try:
        written = {other: _written(folder, other) for other in get_args(Kind)}
        new = {_entry(name, data) for name, data in files.items()}
        ours = new.union(*written.values())
        present = (name for name in files if (folder / name).exists())
        if theirs := [name for name in present if _entry_of(folder, name) not in ours]:
            raise InputError(
                f"{folder} has files that grokops did not write, or that were edited since: "
                f"{', '.join(theirs)}. Nothing was written; move them, or choose another --out"
            )
        # List both the old and the new files while writing, so that all are known after a kill.
        _list(folder, kind, written[kind] | new)
        for name, data in files.items():
            write_atomically(folder / name, data)
        outdated = written[kind] - new
        for path in [path for path in folder.glob("figures/*") if path.is_file()]:
            if _entry_of(folder, f"figures/{path.name}") in outdated:
                path.unlink()
        _list(folder, kind, new)
    except OSError as error:
        raise InputError(f"could not write to {folder}: {error.strerror}") from None


def _entry(name: str, data: bytes) -> str:
    """Return a file's line in the list of written files, in the format of `sha256sum`."""
    return f"{hashlib.sha256(data).hexdigest()}  {name}"


def _entry_of(folder: Path, name: str) -> str:
    return _entry(name, (folder / name).read_bytes())


def _list_file(folder: Path, kind: Kind) -> Path:
    return folder / f".grokops-{kind}.sha256"


def _written(folder: Path, kind: Kind) -> set[str]:
    if (path := _list_file(folder, kind)).exists():
        return set(path.read_text(encoding="utf-8", errors="replace").splitlines())
    return {_entry_of(folder, name) for name in unlisted_files(folder, kind)}


def _list(folder: Path, kind: Kind, entries: set[str]) -> None:
    write_atomically(_list_file(folder, kind), "".join(f"{e}\n" for e in sorted(entries)).encode())
