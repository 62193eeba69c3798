"""Arrays and a text as one safetensors file, with the store's format and a checksum."""

import json
import zlib
from typing import Any

import numpy as np
import safetensors.numpy

from grokops.tracking.location import STORE_FORMAT, check_format
from grokops.training.jobs import Arrays


class DamagedSnapshot(Exception):
    pass


def seal(arrays: Arrays, text: str) -> bytes:
    whole = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"format": STORE_FORMAT, "history": text, "crc32": _checksum(text, whole)}
    return safetensors.numpy.save(whole, {"grokops": json.dumps(header)})


def header_of(data: bytes) -> dict[str, Any]:
    """safetensors reads metadata from files only. It is in the JSON after the 8-byte length."""
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    return dict(json.loads(metadata["grokops"]))


def unseal(data: bytes) -> tuple[dict[str, np.ndarray], str]:
    try:
        arrays = safetensors.numpy.load(data)
        header = header_of(data)
        found = header["format"]
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedSnapshot(str(error)) from None
    check_format(found, STORE_FORMAT, "a run's state")
    if header.get("crc32") != _checksum(str(header.get("history")), arrays):
        raise DamagedSnapshot("its checksum is wrong")
    return arrays, header["history"]


def _checksum(history: str, arrays: Arrays) -> int:
    checksum = zlib.crc32(history.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return checksum
