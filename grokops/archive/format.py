"""A study as a zip file or folder of JSON and safetensors: its record, curves and weights.

manifest.json                     {"format": 2, "grokops": version, "runs": {hash: tags}}
study.json                        the record, which holds the spec of every run
runs/HASH/run.safetensors         the curve, spectra and, if the run is unfinished, its state
runs/HASH/grok.safetensors        the weights of the grok step, if they were exported
runs/HASH/stable.safetensors      the most accurate weights, if `@stable` names or may yet name them
runs/HASH/probes.safetensors      the probes' measurements, if there are any
"""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from grokops.storage.location import write_atomically

MANIFEST, RECORD = "manifest.json", "study.json"
WEIGHTS = ("grok", "stable")  # each is also the label of the checkpoint that it is imported as
MEMBER = re.compile(
    r"manifest\.json|study\.json|runs/[0-9a-f]{16}/(run|grok|stable|probes)\.safetensors"
)


ARCHIVE_FORMAT = 2
CARRIED_TAGS = ("version.", "commit", "mlflow.source.git.commit")


class Manifest(BaseModel):
    format: int
    grokops: str
    runs: dict[str, dict[str, str]]


class Container(Protocol):
    """The zip file or folder that holds an archive's files."""

    def sizes(self) -> dict[str, int]:
        """Return the unpacked size of each member in bytes, by name."""

    def read(self, name: str) -> bytes: ...

    def close(self) -> None: ...


class Zip:
    def __init__(self, path: Path) -> None:
        self._file = zipfile.ZipFile(path)

    def sizes(self) -> dict[str, int]:
        return {m.filename: m.file_size for m in self._file.infolist() if not m.is_dir()}

    def read(self, name: str) -> bytes:
        return self._file.read(name)

    def close(self) -> None:
        self._file.close()


class Folder:
    """An archive in a folder. Other files there, such as the study's report, are left alone."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def sizes(self) -> dict[str, int]:
        paths = (*self._path.glob("*.json"), *self._path.glob("runs/*/*"))
        named = {path.relative_to(self._path).as_posix(): path for path in paths}
        return {name: path.stat().st_size for name, path in named.items() if MEMBER.fullmatch(name)}

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def close(self) -> None:
        pass


def open_container(path: Path) -> Container:
    return Folder(path) if path.is_dir() else Zip(path)


def write_zip(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members:
                archive.writestr(name, data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_folder(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    """Write only the files that changed, so that version control stores a finished run once."""
    folder = Folder(path)
    stale = set(folder.sizes())
    for name, data in members:
        if name not in stale or folder.read(name) != data:
            write_atomically(path / name, data)
        stale.discard(name)
    for name in stale:
        (path / name).unlink()
        if not any((path / name).parent.iterdir()):
            (path / name).parent.rmdir()
