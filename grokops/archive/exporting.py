"""Exporting a stored study to an archive."""

import dataclasses
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from grokops.archive import format
from grokops.archive.format import ARCHIVE_FORMAT, CARRIED_TAGS, MANIFEST, MEMBER, RECORD, Manifest
from grokops.errors import InputError
from grokops.execution.backfill import landmarks
from grokops.probes.readings import Readings
from grokops.specs.paths import without_folders
from grokops.storage.migration import in_present_format
from grokops.storage.readings import encode_readings
from grokops.storage.snapshot import Snapshot
from grokops.study.record import StudyRecord
from grokops.study.replacing import is_same_study
from grokops.study.stages import Trial, race
from grokops.study.state import StudyState
from grokops.tracking.readings import readings_of
from grokops.tracking.run_state import RunState
from grokops.tracking.stored_run import StoredRun
from grokops.updates.state import State
from grokops.version import VERSION

Size = Literal["whole", "slim", "minimal"]


def write_archive(study_state: StudyState, where: str, size: Size) -> tuple[int, int]:
    """Write the study to an archive, and return its number of runs and its size in bytes.

    The archive is a zip file, unless `where` is a folder or ends in a slash.
    """
    path = Path(where)
    stored = {
        key: (s, s.stored) for key, s in study_state.runs.items() if s.stored and _begun(s.stored)
    }
    tags = {
        key: {name: run.tags[name] for name in sorted(run.tags) if name.startswith(CARRIED_TAGS)}
        for key, (_, run) in stored.items()
    }
    manifest = Manifest(format=ARCHIVE_FORMAT, grokops=VERSION, runs=tags)
    notable = study_state.featured + _contenders(study_state)
    featured = {run_state.hash for trial in notable for run_state in trial.runs}
    weighted = {"whole": set(stored), "slim": featured, "minimal": _champions(study_state)}[size]
    portrayed = {t.typical.hash for t in (*notable, *study_state.compared) if t.started}
    stable = _stable_steps(study_state) if size != "minimal" else {}

    def members() -> Iterator[tuple[str, bytes]]:
        for key, (run_state, run) in stored.items():
            snapshot = _trimmed(run_state, run, size, key in featured)
            yield f"runs/{key}/run.safetensors", snapshot.encode()
            if key in weighted and (grok := _grok_weights(run_state, run)):
                yield f"runs/{key}/grok.safetensors", grok.encode()
            if key in stable and (weights := _weights(run, stable[key])):
                yield f"runs/{key}/stable.safetensors", weights.encode()
            if readings := _readings(run):
                if size == "minimal" and key not in portrayed:
                    steps = set(landmarks(run_state).values())
                    readings = {name: r.with_arrays_only_at(steps) for name, r in readings.items()}
                yield f"runs/{key}/probes.safetensors", encode_readings(readings)
        # These go last, so that after an interrupted export a folder lists only the runs it has.
        yield RECORD, study_state.record.portable().encode()
        yield MANIFEST, manifest.model_dump_json(indent=1).encode()

    try:
        if path.exists():
            _check_ours(path, study_state.record)
        if not (path.is_dir() or where.endswith("/")):
            format.write_zip(path, members())
            return len(stored), path.stat().st_size
        format.write_folder(path, members())
        return len(stored), sum(format.Folder(path).sizes().values())
    except OSError as error:
        raise InputError(f"could not write {path}: {error.strerror}") from None


def _check_ours(path: Path, record: StudyRecord) -> None:
    """Refuse to write over anything but an archive of this same study."""
    advice = f"Nothing was written; use another {'folder' if path.is_dir() else 'file'}"
    try:
        with closing(format.open_container(path)) as container:
            names = container.sizes()
            if path.is_dir() and names.keys().isdisjoint((MANIFEST, RECORD)):
                return
            if MANIFEST in names:  # an interrupted export may have no manifest
                Manifest.model_validate_json(container.read(MANIFEST))
            if RECORD not in names or not all(map(MEMBER.fullmatch, names)):
                raise ValueError
            there = StudyRecord.decode(in_present_format(RECORD, container.read(RECORD)))
    except zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, KeyError, TypeError:
        what = (
            f"has a {RECORD} or {MANIFEST} that is not" if path.is_dir() else "exists, and is not"
        )
        raise InputError(f"{path} {what} an archive that this grokops reads. {advice}") from None
    if not is_same_study(there, record):
        differs = ", with another baseline or grok criterion" if there.label == record.label else ""
        raise InputError(f"{path} holds another study: {there.label}{differs}. {advice}")


def _stable_steps(study_state: StudyState) -> dict[str, int]:
    """Return, by run hash, each step that `@stable` names or may yet name, except grok steps."""
    best = (t.most_accurate for t in (*_contenders(study_state), study_state.winner) if t)
    return {s.hash: step for s, step in filter(None, best) if step != s.outcome.grok_step}


def _contenders(study_state: StudyState) -> list[Trial]:
    """Return the trials that could still win, so that the eventual winner has its weights."""
    stages = () if study_state.finished else study_state.stages.values()
    return [t for s in stages if not s.spec.survey for t in race(s.trials) if not t.pruned]


def _champions(study_state: StudyState) -> set[str]:
    """Return the hashes of the runs that `@champion` and `@baseline` name or may yet name."""
    trials = (study_state.baseline, study_state.winner, *_contenders(study_state))
    return {trial.fastest.hash for trial in trials if trial and trial.fastest}


def _begun(run: StoredRun) -> bool:
    """Return whether the run has anything to export.

    A run that failed or diverged at once has no curve, but its stage cannot be decided without it.
    """
    return bool(run.curve or run.history.error or run.history.diverged)


def _trimmed(run_state: RunState, run: StoredRun, size: Size, featured: bool) -> Snapshot:
    """Return the run's snapshot without the parts that an archive of this size leaves out."""
    whole, every = run.load(), run_state.spec.eval_every
    spectra = {s: v for s, v in whole.spectra.items() if size == "whole" or _is_round(s // every)}
    if size == "minimal" and not featured:
        spectra = {}
    # A censored run keeps its state too, so that it can resume under a larger budget.
    resumable = not run_state.finished or (
        size == "whole" and run_state.outcome.status == "censored"
    )
    whole = dataclasses.replace(whole, spectra=spectra, state=whole.state if resumable else None)
    error = whole.history.error and without_folders(whole.history.error)
    return whole.noting(error=error, checkpoints=(), forked_from=None, serial=0, traced=())


def _readings(run: StoredRun) -> dict[str, Readings]:
    return {
        name: dataclasses.replace(one, fault=one.fault and without_folders(one.fault))
        for name, one in readings_of(run).items()
    }


def _grok_weights(run_state: RunState, run: StoredRun) -> Snapshot | None:
    step = run_state.outcome.grok_step
    if step is None and not run_state.finished:  # the run may be about to confirm its grok step
        step = max((at for label, at in run.history.checkpoints if label == "near"), default=None)
    return None if step is None else _weights(run, step)


def _weights(run: StoredRun, step: int) -> Snapshot | None:
    if (found := run.checkpoint(step)) and found.state:
        return Snapshot(state=State(step, found.state.weights)).noting(step=step)
    return None


def _is_round(evaluation: int) -> bool:
    """Return whether the number is one digit, 15 or 25, followed by any number of zeros."""
    digits = str(evaluation).rstrip("0")
    return len(digits) <= 1 or digits in ("15", "25")
