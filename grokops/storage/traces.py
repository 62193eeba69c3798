"""A run's trace: its weights at regular steps, in one file for each span that its history lists.

A file has one array for each weight, with a row for each step. Each step has its own checksum, so
that it can be read and checked without the others.
"""

import itertools
import json
import logging
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy

from grokops.storage.files import Artifacts, checksum
from grokops.storage.location import STORE_FORMAT, check_format
from grokops.storage.snapshot import History, TraceSpan
from grokops.updates.state import Arrays

log = logging.getLogger("grokops")
_CHECKSUMS, _WEIGHTS = "checksums", "weights/"


class TracedRun(Protocol):
    """The parts of a stored run that are needed to read and write its trace."""

    id: str
    hash: str

    @property
    def artifacts(self) -> Artifacts: ...

    @property
    def history(self) -> History: ...


def _file(span: TraceSpan) -> str:
    return "trace/{}-{}-every-{}.safetensors".format(*span)


def _steps(span: TraceSpan) -> range:
    return range(span[0], span[1] + 1, span[2])


def _layout(weights: Arrays) -> list[tuple[str, str, tuple[int, ...]]]:
    return sorted((name, array.dtype.str, array.shape) for name, array in weights.items())


def _step_checksum(step: int, weights: Arrays) -> int:
    return checksum(json.dumps([step, _layout(weights)]), sorted(weights.items()))


def traced_steps(run: TracedRun) -> set[int]:
    return {step for span in run.history.traced for step in _steps(span)}


def write_trace(run: TracedRun, weights: Mapping[int, Arrays], every: int) -> list[TraceSpan]:
    """Write one file for each span of evenly spaced steps, and return the spans.

    Readers see the files only once a saved snapshot lists their spans.
    """

    def span_key(numbered: tuple[int, int]) -> object:
        number, step = numbered
        return step - number * every, _layout(weights[step])

    spans = []
    for _, group in itertools.groupby(enumerate(sorted(weights)), span_key):
        steps = [step for _, step in group]
        spans.append(span := (steps[0], steps[-1], every))
        arrays = {
            _WEIGHTS + name: np.ascontiguousarray([weights[step][name] for step in steps])
            for name in weights[steps[0]]
        }
        arrays[_CHECKSUMS] = np.array([_step_checksum(s, weights[s]) for s in steps], np.int64)
        header = {"grokops": json.dumps({"format": STORE_FORMAT})}
        run.artifacts.write(_file(span), safetensors.numpy.save(arrays, header))
    return spans


def read_trace(run: TracedRun, wanted: Container[int]) -> Iterator[dict[int, Arrays]]:
    """Yield the weights of the wanted steps, one file at a time, skipping damaged steps."""
    for span in run.history.traced:
        if not (steps := [step for step in _steps(span) if step in wanted]):
            continue
        found: dict[int, Arrays] = {}
        with (
            run.artifacts.on_disk(_file(span)) as path,
            suppress(safetensors.SafetensorError, ValueError, LookupError, TypeError),
        ):
            found = _read_file(path, _steps(span), steps) if path else {}
        if len(found) < len(steps):
            log.warning(f"{_file(span)} of run {run.id} is damaged; a replay stands in for it.")
        if found:
            yield found


def _read_file(path: Path, held: range, wanted: list[int]) -> dict[int, Arrays]:
    """Return the wanted steps whose checksums are right. `held` are all the file's steps."""
    path.open("rb").close()  # safetensors would report a lack of permission as a missing file
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["grokops"])
        check_format(header["format"], STORE_FORMAT, "a run's trace")
        if "crc32" in header:
            return _read_whole(file, header, wanted)
        names = [name for name in file.offset_keys() if name != _CHECKSUMS]
        arrays = {name.removeprefix(_WEIGHTS): file.get_slice(name) for name in names}
        checksums = file.get_tensor(_CHECKSUMS)
        found: dict[int, Arrays] = {}
        for step in wanted:
            row = held.index(step)
            weights = {name: array[row : row + 1][0, ...] for name, array in arrays.items()}
            if _step_checksum(step, weights) == checksums[row]:
                found[step] = weights
        return found


def _read_whole(file: Any, header: dict[str, Any], wanted: list[int]) -> dict[int, Arrays]:
    """Read the earlier layout, which has arrays named STEP/WEIGHT and one checksum for all."""
    found: dict[int, dict[str, Any]] = {step: {} for step in wanted}

    def arrays() -> Iterator[tuple[str, np.ndarray]]:
        for key in sorted(file.keys()):
            step, _, name = key.partition("/")
            found.get(int(step), {})[name] = array = file.get_tensor(key)
            yield key, array

    return dict(found) if checksum(header["history"], arrays()) == header["crc32"] else {}
