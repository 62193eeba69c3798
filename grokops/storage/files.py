"""Access to a run's files, and the checksummed format in which arrays are written."""

import json
import re
import shutil
import zlib
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy

from grokops.storage.location import STORE_FORMAT, check_format, write_atomically
from grokops.updates.state import Arrays


class Artifacts(Protocol):
    """A run's files, by relative name. `read` returns None for a file that does not exist."""

    def read(self, name: str) -> bytes | None: ...

    def on_disk(self, name: str) -> AbstractContextManager[Path | None]:
        """Lend the path of the file or of a copy, so that a part of it can be read."""

    def write(self, name: str, data: bytes) -> None: ...

    def names(self, folder: str) -> list[str]: ...

    def remove(self, name: str) -> None: ...


def replace_files(artifacts: Artifacts, folder: str, files: Mapping[str, bytes]) -> None:
    """Write a report or an analysis into `folder`, and remove the figures that it no longer has."""
    for name, data in files.items():
        artifacts.write(f"{folder}/{name}", data)
    earlier = [*artifacts.names(folder), *artifacts.names(f"{folder}/figures")]
    for path in earlier:
        name = path.removeprefix(f"{folder}/")
        if name not in files and re.fullmatch(r"page\.png|figures/.*\.(png|pdf)", name):
            artifacts.remove(path)


class FolderArtifacts:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> bytes | None:
        path = self.folder / name
        return path.read_bytes() if path.exists() else None

    def on_disk(self, name: str) -> AbstractContextManager[Path | None]:
        path = self.folder / name
        return nullcontext(path if path.exists() else None)

    def write(self, name: str, data: bytes) -> None:
        write_atomically(self.folder / name, data)

    def names(self, folder: str) -> list[str]:
        return [f"{folder}/{path.name}" for path in (self.folder / folder).glob("*")]

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def size(self) -> int:
        return sum(path.lstat().st_size for path in self.folder.rglob("*") if path.is_file())

    def delete(self) -> None:
        """Delete the folder, and then the run's and the experiment's folders if they are empty."""
        if self.folder.is_symlink():
            self.folder.unlink()
        elif self.folder.exists():
            shutil.rmtree(self.folder)
        for above in self.folder.parents[:2]:
            with suppress(OSError):
                above.rmdir()


class DamagedFile(Exception):
    pass


def encode_arrays(arrays: Arrays, text: str) -> bytes:
    """Return a safetensors file that holds the arrays, the text and a checksum of both."""
    whole = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    crc32 = checksum(text, sorted(whole.items()))
    header = {"format": STORE_FORMAT, "history": text, "crc32": crc32}
    return safetensors.numpy.save(whole, {"grokops": json.dumps(header)})


def header_of(data: bytes) -> dict[str, Any]:
    """Return the header that `encode_arrays` put into a safetensors file's metadata.

    safetensors reads metadata only from a path, so this parses the JSON after the 8-byte length.
    """
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    return dict(json.loads(metadata["grokops"]))


def decode_arrays(data: bytes) -> tuple[dict[str, np.ndarray], str]:
    """Return the arrays and the text given to `encode_arrays`, or raise `DamagedFile`."""
    try:
        arrays = safetensors.numpy.load(data)
        header = header_of(data)
        found = header["format"]
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(str(error)) from None
    check_format(found, STORE_FORMAT, "a run's state")
    if header.get("crc32") != checksum(str(header.get("history")), sorted(arrays.items())):
        raise DamagedFile("its checksum is wrong")
    return arrays, header["history"]


def checksum(text: str, arrays: Iterable[tuple[str, np.ndarray]]) -> int:
    """Return the CRC-32 of the text and the named arrays, which must be in order of name."""
    crc32 = zlib.crc32(text.encode())
    for name, array in arrays:
        crc32 = zlib.crc32(array.tobytes(), zlib.crc32(name.encode(), crc32))
    return crc32
