"""A run's trace: its weights at regular steps, in one file for each span that its history lists."""

import itertools
import logging
from collections.abc import Container, Iterator, Mapping
from typing import Any, Protocol

from grokops.storage.files import Artifacts, DamagedFile, decode_arrays, encode_arrays
from grokops.storage.snapshot import History, TraceSpan
from grokops.updates.state import Arrays

log = logging.getLogger("grokops")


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


def traced_steps(run: TracedRun) -> set[int]:
    return {step for span in run.history.traced for step in _steps(span)}


def write_trace(run: TracedRun, weights: Mapping[int, Arrays], every: int) -> list[TraceSpan]:
    """Write one file for each span of evenly spaced steps, and return the spans.

    Readers see the files only once a saved snapshot lists their spans.
    """
    spans = []
    for _, group in itertools.groupby(enumerate(sorted(weights)), lambda at: at[1] - at[0] * every):
        steps = [step for _, step in group]
        spans.append(span := (steps[0], steps[-1], every))
        stacked = {f"{step}/{name}": a for step in steps for name, a in weights[step].items()}
        run.artifacts.write(_file(span), encode_arrays(stacked, run.hash))
    return spans


def read_trace(run: TracedRun, wanted: Container[int]) -> Iterator[dict[int, Arrays]]:
    """Yield the weights of the wanted steps, one file at a time, skipping damaged files."""
    for span in run.history.traced:
        found: dict[int, dict[str, Any]] = {step: {} for step in _steps(span) if step in wanted}
        if not found:
            continue
        try:
            arrays, _ = decode_arrays(run.artifacts.read(_file(span)) or b"")
        except DamagedFile:
            log.warning(f"{_file(span)} of run {run.id} is damaged; a replay stands in for it.")
            continue
        for key, array in arrays.items():
            step, _, name = key.partition("/")
            found.get(int(step), {})[name] = array
        yield dict(found)
