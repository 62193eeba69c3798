"""Opening an archive, which is checked from end to end before anything is imported."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from grokops.archive import format
from grokops.archive.format import (
    ARCHIVE_FORMAT,
    CARRIED_TAGS,
    MANIFEST,
    MEMBER,
    RECORD,
    WEIGHTS,
    Container,
    Manifest,
)
from grokops.errors import InputError
from grokops.outcomes.scoring import outcome
from grokops.probes.readings import Readings
from grokops.specs import limits
from grokops.specs.run import RunSpec
from grokops.storage.files import DamagedFile
from grokops.storage.location import check_format
from grokops.storage.migration import in_present_format
from grokops.storage.readings import decode_readings
from grokops.storage.snapshot import Snapshot
from grokops.study.record import StudyRecord
from grokops.study.state import StudyState
from grokops.tracking.run_state import RunState
from grokops.updates.state import State
lazy from grokops.models.building import build_model, tensors_of


@dataclass(frozen=True)
class ArchivedRun:
    run_state: RunState
    tags: dict[str, str]
    snapshot: Snapshot
    weights: dict[str, Snapshot]  # by label
    readings: dict[str, Readings]


class Archive:
    """An archive that has been checked from end to end."""

    def __init__(self, file: Container, path: Path) -> None:
        self._file, self._sizes = file, file.sizes()
        for name, size in self._sizes.items():
            if size > limits.ARCHIVE_MEMBER_BYTES:
                limit = limits.ARCHIVE_MEMBER_BYTES >> 20
                raise ValueError(f"{name} unpacks to more than the limit of {limit} MB")
        if sum(self._sizes.values()) > limits.ARCHIVE_BYTES:
            raise ValueError(
                f"it unpacks to more than the limit of {limits.ARCHIVE_BYTES >> 30} GB"
            )
        for name in {MANIFEST, RECORD} - self._sizes.keys():
            raise ValueError(f"it has no {name}")
        manifest = file.read(MANIFEST)
        check_format(json.loads(manifest)["format"], ARCHIVE_FORMAT, f"the archive {path}")
        for name in self._sizes:
            if not MEMBER.fullmatch(name):
                raise ValueError(f"it holds {name!r}, which does not belong in an archive")
        self._manifest = Manifest.model_validate_json(manifest)
        self.record = StudyRecord.decode(self._read(RECORD))
        if not re.fullmatch(r"\w[\w.-]*", self.record.label):
            raise ValueError(f"{self.record.label!r} is not a study's label")
        self._run_states = StudyState(self.record, lambda _: None).runs
        for run in self.runs():
            _check_run(run)

    def _read(self, name: str) -> bytes:
        return in_present_format(name, self._file.read(name))

    def __len__(self) -> int:
        return len(self._manifest.runs)

    def runs(self) -> Iterator[ArchivedRun]:
        for key, tags in self._manifest.runs.items():
            found = {
                label: Snapshot.decode(self._read(name))
                for label in ("run", *WEIGHTS)
                if (name := f"runs/{key}/{label}.safetensors") in self._sizes
            }
            snapshot = found.pop("run", None)
            if snapshot is None or key not in self._run_states:
                raise ValueError(f"run {key} is listed, but is missing or not the study's")
            carried = {name: tags[name] for name in tags if name.startswith(CARRIED_TAGS)}
            probed = f"runs/{key}/probes.safetensors"
            readings = decode_readings(self._file.read(probed)) if probed in self._sizes else {}
            yield ArchivedRun(self._run_states[key], carried, snapshot, found, readings)


def _check_run(run: ArchivedRun) -> None:
    spec, curve = run.run_state.spec, run.snapshot.curve
    history = run.snapshot.history
    if (curve.columns or not (history.error or history.diverged)) and (
        len({column.shape for column in curve.columns.values()}) != 1
        or "seconds" not in curve.columns
    ):
        raise ValueError(f"the curve of run {run.run_state.hash} is incomplete")
    outcome(curve, spec, run.snapshot.history.step)
    for snapshot in (run.snapshot, *run.weights.values()):
        if snapshot.state and not _fits(snapshot.state, spec):
            raise ValueError(f"the weights of run {run.run_state.hash} do not fit its model")


def _fits(state: State, spec: RunSpec) -> bool:
    """Return whether the weights have the names and shapes that the spec's model expects."""
    if not spec.model.built_in:  # a user's model code must not run here
        return True
    expected = {name: tuple(t.shape) for name, t in tensors_of(build_model(spec)).items()}
    return expected == {name: array.shape for name, array in state.weights.items()}


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    damage = (zipfile.BadZipFile, zlib.error, EOFError, DamagedFile, RuntimeError)
    with ExitStack() as stack:
        try:
            archive = Archive(stack.enter_context(closing(format.open_container(path))), path)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from None
        except (*damage, ValueError, KeyError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"{path} is damaged or not a grokops archive, so nothing was imported: {reason}"
            ) from None
        yield archive
