"""Writing a report or an analysis to a folder, without overwriting the user's files."""

import hashlib
from pathlib import Path
from typing import Literal, get_args

from grokops.api.reading import read_study_state
from grokops.api.results import StudyResult
from grokops.errors import InputError
from grokops.reports.findings import findings
from grokops.reports.mlflow_pages import comparison_url
from grokops.reports.tables.conclusions import headline_table, unfinished_table
from grokops.reports.tables.table import Table
from grokops.specs.overrides import Document
from grokops.storage.location import Location, folder_name, write_atomically
from grokops.storage.migration import unlisted_files
from grokops.tracking.opening import reading
lazy from grokops.reports.report import report_files


def write_report(
    location: Location, study: str, overrides: Document, folder: Path | None
) -> tuple[Document, list[Table | str]]:
    """Write the report, and return what `--json` prints and what the terminal shows."""
    with reading(location) as store:
        study_state, rescored = read_study_state(store, study, overrides)
        files = report_files(study_state, rescored)
        document = StudyResult(study_state, comparison_url(store, study_state)).to_dict()
    folder = folder or Path(
        "reports", folder_name(study_state.record.label + ("-rescored" if rescored else ""))
    )
    write_files(folder, files, "report")
    waiting = [
        s.stored.id
        for s in study_state.runs.values()
        if s.stored and s.outcome.status == "unfinished"
    ]
    document |= {"files": [str(folder / name) for name in files], "need_more_steps": waiting}
    shown: list[Table | str] = [headline_table(study_state), " ".join(findings(study_state))]
    return document, [*shown, unfinished_table(study_state)] if rescored else shown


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
