"""A study as one zip file of JSON and safetensors: its record, and each run's curve and weights.

manifest.json                     {"format": 1, "grokops": version, "runs": {hash: tags}}
study.json                        the record, which holds the spec of every run
runs/HASH/run.safetensors         the curve, spectra and, if the run is unfinished, its state
runs/HASH/grok.safetensors        the weights of the grok step, if they were exported
"""

import dataclasses
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from grokops.errors import InputError
from grokops.outcomes import Curve, outcome
from grokops.specs import limits
from grokops.specs.run import RunSpec
from grokops.study.record import StudyRecord
from grokops.study.results import Scored, Standing, race
from grokops.tracking.location import check_format
from grokops.tracking.runs import StoredRun, Target
from grokops.tracking.snapshot import DamagedSnapshot, Snapshot
from grokops.training.messages import State
from grokops.version import VERSION

ARCHIVE_FORMAT = 1
_MEMBER = re.compile(r"manifest\.json|study\.json|runs/[0-9a-f]{16}/(run|grok)\.safetensors")
_CARRIED_TAGS = ("version.", "commit", "mlflow.source.git.commit")


class _Manifest(BaseModel):
    format: int
    grokops: str
    runs: dict[str, dict[str, str]]


@dataclass(frozen=True)
class ArchivedRun:
    target: Target
    tags: dict[str, str]
    snapshot: Snapshot
    grok: Snapshot | None


def write_archive(standing: Standing, path: Path, slim: bool) -> int:
    """`slim` keeps weights only for baselines and trials that won or still could, and thins the
    spectra. Returns the number of runs written."""
    stored = {key: (s, s.run) for key, s in standing.runs.items() if s.run and _begun(s.run)}
    weighted = standing.featured
    if not standing.finished:  # whichever of these wins must not lack its weights
        weighted += [t for s in standing.stages.values() for t in race(s.trials) if not t.pruned]
    featured = {s.target.hash for trial in weighted for s in trial.runs}
    tags = {
        key: {name: value for name, value in run.tags.items() if name.startswith(_CARRIED_TAGS)}
        for key, (_, run) in stored.items()
    }
    manifest = _Manifest(format=ARCHIVE_FORMAT, grokops=VERSION, runs=tags)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("manifest.json", manifest.model_dump_json(indent=1))
            archive.writestr("study.json", standing.record.encode())
            for key, (scored, run) in stored.items():
                for name, snapshot in _members(scored, run, slim, not slim or key in featured):
                    archive.writestr(f"runs/{key}/{name}.safetensors", snapshot.encode())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"could not write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
    return len(stored)


def _begun(run: StoredRun) -> bool:
    """One that failed or diverged at once has no curve, yet its stage is not decided without it."""
    return bool(run.curve or run.history.error or run.history.diverged)


def _members(
    scored: Scored, run: StoredRun, slim: bool, weights: bool
) -> Iterator[tuple[str, Snapshot]]:
    whole, every = run.load(), scored.target.spec.eval_every
    spectra = {s: v for s, v in whole.spectra.items() if not slim or _thinned(s // every)}
    # A censored run keeps its state too, so that a larger budget can go on from it.
    resumable = not scored.finished or (not slim and scored.outcome.status == "censored")
    whole = dataclasses.replace(whole, spectra=spectra, state=whole.state if resumable else None)
    yield "run", whole.noting(checkpoints=(), forked_from=None, serial=0)
    step = scored.outcome.grok_step
    if weights and step is not None and (found := run.checkpoint(step)) and found.state:
        yield "grok", Snapshot(state=State(step, found.state.weights)).noting(step=step)


def _thinned(evaluation: int) -> bool:
    digits = str(evaluation).rstrip("0")
    return len(digits) <= 1 or digits in ("15", "25")


class Archive:
    """An archive that has been checked from end to end."""

    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        members = file.infolist()
        for member in members:
            if not _MEMBER.fullmatch(member.filename) and not member.is_dir():
                self._check_format()
                raise ValueError(f"it holds {member.filename!r}, which has no place in one")
            if ".." in member.filename or member.filename.startswith("/"):
                raise ValueError(f"the path {member.filename!r} leaves its folder")
            if member.file_size > limits.ARCHIVE_MEMBER_BYTES:
                limit = limits.ARCHIVE_MEMBER_BYTES >> 20
                raise ValueError(f"{member.filename} unpacks to more than the limit of {limit} MB")
        if sum(member.file_size for member in members) > limits.ARCHIVE_BYTES:
            raise ValueError(
                f"it unpacks to more than the limit of {limits.ARCHIVE_BYTES >> 30} GB"
            )
        self._check_format()
        self._manifest = _Manifest.model_validate_json(file.read("manifest.json"))
        self.record = StudyRecord.decode(file.read("study.json"))
        if not re.fullmatch(r"\w[\w.-]*", self.record.label):
            raise ValueError(f"{self.record.label!r} is not a study's label")
        self._targets = Standing(self.record, lambda _: None).runs
        for run in self.runs():
            _check_run(run)

    def _check_format(self) -> None:
        with self._file.open("manifest.json") as manifest:
            found = json.loads(manifest.read(limits.ARCHIVE_MEMBER_BYTES >> 4))["format"]
        check_format(found, ARCHIVE_FORMAT, f"the archive {self._file.filename}")

    def runs(self) -> Iterator[ArchivedRun]:
        names = set(self._file.namelist())
        for key, tags in self._manifest.runs.items():
            snapshot, grok = (
                Snapshot.decode(self._file.read(name)) if name in names else None
                for name in (f"runs/{key}/run.safetensors", f"runs/{key}/grok.safetensors")
            )
            if snapshot is None or key not in self._targets:
                raise ValueError(f"run {key} is listed, but is missing or not the study's")
            carried = {name: tags[name] for name in tags if name.startswith(_CARRIED_TAGS)}
            yield ArchivedRun(self._targets[key].target, carried, snapshot, grok)


def _check_run(run: ArchivedRun) -> None:
    spec, curve = run.target.spec, run.snapshot.curve
    history = run.snapshot.history
    if (curve.columns or not (history.error or history.diverged)) and (
        len({column.shape for column in curve.columns.values()}) != 1
        or "seconds" not in curve.columns
    ):
        raise ValueError(f"the curve of run {run.target.hash} is incomplete")
    outcome(Curve(curve.columns), spec, run.snapshot.history.step)
    for snapshot in (run.snapshot, run.grok):
        if snapshot and snapshot.state and not _fits(snapshot.state, spec):
            raise ValueError(f"the weights of run {run.target.hash} do not fit its model")


def _fits(state: State, spec: RunSpec) -> bool:
    from grokops.models import build_model  # which loads torch

    expected = {name: tuple(p.shape) for name, p in build_model(spec).named_parameters()}
    return expected == {name: array.shape for name, array in state.weights.items()}


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    damage = (zipfile.BadZipFile, zlib.error, EOFError, DamagedSnapshot, RuntimeError)
    try:
        file = zipfile.ZipFile(path)
        archive = Archive(file)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (*damage, ValueError, KeyError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        message = f"{path} is damaged or not a grokops archive, so nothing was imported: {reason}"
        raise InputError(message) from None
    with file:
        yield archive
