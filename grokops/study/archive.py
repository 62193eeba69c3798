"""A study as a zip file or folder of JSON and safetensors: its record, curves and weights.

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
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from grokops.errors import InputError
from grokops.outcomes import Curve, outcome
from grokops.specs import limits
from grokops.specs.run import RunSpec
from grokops.study import containers
from grokops.study.containers import MANIFEST, MEMBER, RECORD, Container
from grokops.study.record import StudyRecord
from grokops.study.results import Scored, Standing, Trial, race
from grokops.tracking.location import check_format
from grokops.tracking.runs import StoredRun, Target
from grokops.tracking.snapshot import DamagedSnapshot, Snapshot
from grokops.training.messages import State
from grokops.version import VERSION

ARCHIVE_FORMAT = 1
Size = Literal["whole", "slim", "minimal"]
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


def write_archive(standing: Standing, where: str, size: Size) -> tuple[int, int]:
    """As a zip, unless `where` is a folder or ends in a slash. Returns its runs and its bytes."""
    path = Path(where)
    stored = {key: (s, s.run) for key, s in standing.runs.items() if s.run and _begun(s.run)}
    tags = {
        key: {name: run.tags[name] for name in sorted(run.tags) if name.startswith(_CARRIED_TAGS)}
        for key, (_, run) in stored.items()
    }
    manifest = _Manifest(format=ARCHIVE_FORMAT, grokops=VERSION, runs=tags)
    notable = standing.featured + _contenders(standing)
    featured = {scored.target.hash for trial in notable for scored in trial.runs}
    weighted = {"whole": set(stored), "slim": featured, "minimal": _champions(standing)}[size]
    stable = standing.winner.most_accurate if standing.winner and size != "minimal" else None

    def members() -> Iterator[tuple[str, bytes]]:
        for key, (scored, run) in stored.items():
            snapshot = _trimmed(scored, run, size, key in featured)
            if (
                stable
                and stable[0].run is run
                and stable[1] == run.history.step != scored.outcome.grok_step
            ):
                snapshot = dataclasses.replace(snapshot, state=run.load().state)
            yield f"runs/{key}/run.safetensors", snapshot.encode(compact=size == "minimal")
            if key in weighted and (grok := _grok_weights(scored, run)):
                yield f"runs/{key}/grok.safetensors", grok.encode()
        # Last, so that a folder whose export was cut short still lists only what it has.
        yield RECORD, standing.record.encode()
        yield MANIFEST, manifest.model_dump_json(indent=1).encode()

    try:
        if not (path.is_dir() or where.endswith("/")):
            containers.write_zip(path, members())
            return len(stored), path.stat().st_size
        _check_ours(path)
        containers.write_folder(path, members())
        return len(stored), sum(containers.Folder(path).sizes().values())
    except OSError as error:
        raise InputError(f"could not write {path}: {error.strerror}") from None


def _check_ours(folder: Path) -> None:
    for name, parse in ((MANIFEST, _Manifest.model_validate_json), (RECORD, StudyRecord.decode)):
        try:
            if (folder / name).exists():
                parse((folder / name).read_bytes())
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{folder / name} is not an archive's; use another folder") from None


def _contenders(standing: Standing) -> list[Trial]:
    """Those that could still win. Whichever does must not lack its weights."""
    stages = () if standing.finished else standing.stages.values()
    return [t for s in stages if not s.spec.survey for t in race(s.trials) if not t.pruned]


def _champions(standing: Standing) -> set[str]:
    """The runs that `champion` and `baseline` name, or may come to."""
    trials = (standing.baseline, standing.winner, *_contenders(standing))
    return {trial.fastest.target.hash for trial in trials if trial and trial.fastest}


def _begun(run: StoredRun) -> bool:
    """One that failed or diverged at once has no curve, yet its stage is not decided without it."""
    return bool(run.curve or run.history.error or run.history.diverged)


def _trimmed(scored: Scored, run: StoredRun, size: Size, featured: bool) -> Snapshot:
    whole, every = run.load(), scored.target.spec.eval_every
    spectra = {s: v for s, v in whole.spectra.items() if size == "whole" or _thinned(s // every)}
    if size == "minimal" and not featured:
        spectra = {}
    # A censored run keeps its state too, so that a larger budget can go on from it.
    resumable = not scored.finished or (size == "whole" and scored.outcome.status == "censored")
    whole = dataclasses.replace(whole, spectra=spectra, state=whole.state if resumable else None)
    return whole.noting(checkpoints=(), forked_from=None, serial=0)


def _grok_weights(scored: Scored, run: StoredRun) -> Snapshot | None:
    step = scored.outcome.grok_step
    if step is not None and (found := run.checkpoint(step)) and found.state:
        return Snapshot(state=State(step, found.state.weights)).noting(step=step)
    return None


def _thinned(evaluation: int) -> bool:
    digits = str(evaluation).rstrip("0")
    return len(digits) <= 1 or digits in ("15", "25")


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
                raise ValueError(f"it holds {name!r}, which has no place in one")
        self._manifest = _Manifest.model_validate_json(manifest)
        self.record = StudyRecord.decode(file.read(RECORD))
        if not re.fullmatch(r"\w[\w.-]*", self.record.label):
            raise ValueError(f"{self.record.label!r} is not a study's label")
        self._targets = Standing(self.record, lambda _: None).runs
        for run in self.runs():
            _check_run(run)

    def __len__(self) -> int:
        return len(self._manifest.runs)

    def runs(self) -> Iterator[ArchivedRun]:
        for key, tags in self._manifest.runs.items():
            snapshot, grok = (
                Snapshot.decode(self._file.read(name)) if name in self._sizes else None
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
    with ExitStack() as stack:
        try:
            archive = Archive(stack.enter_context(closing(containers.open_container(path))), path)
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
