"""Writing a report or an analysis into a folder that may also hold a user's files.

A hidden list in the folder has the checksum of each file that we wrote. A file is ours only while
it matches, so one that the user has edited is theirs.
"""

import hashlib
from pathlib import Path
from typing import Literal, get_args

from grokops.errors import InputError
from grokops.tracking.location import write_atomically
from grokops.tracking.migration.reports import unlisted_files

Kind = Literal["report", "analysis"]


def write_files(folder: Path, files: dict[str, bytes], kind: Kind) -> None:
    """Replace the earlier report or analysis, whole. Refuse if a user's file is in the way."""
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
        # Both are listed while we write, so that after a kill every file is still known as ours.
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
    """Return a line of the list, as `sha256sum` writes it."""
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
