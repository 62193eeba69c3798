"""Loading stored runs and studies. This never trains, waits for a writer or runs user code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grokops.api.results import JointResult, RunResult, StudyResult
from grokops.outcomes.scoring import spec_reaching
from grokops.plugins.isolation import undisturbed
from grokops.reports.joint import JointStudy
from grokops.reports.mlflow_pages import comparison_url
from grokops.specs.files import StudySource
from grokops.specs.overrides import Document
from grokops.storage.location import Location
from grokops.study.lookup import find_record, find_settings
from grokops.study.state import StudyState
from grokops.tracking.opening import reading
from grokops.tracking.registry import list_versions
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs
from grokops.tracking.store import Store
from grokops.tracking.stored_run import StoredRun


@undisturbed()
def load_run(
    run_id: str, store: str | Path = "mlruns", *, tracking_uri: str | None = None
) -> RunResult:
    """Load the run with this MLflow id or `spec_hash`, as far as it has ever been trained.

    The first few characters of either are enough, if no other run's begin with them.
    """
    with reading(Location.of(store, tracking_uri)) as opened:
        run = Runs(opened).named(run_id)
        run_state = as_trained(run)
        mine = (run.id, run_state.outcome.grok_step)
        uris = (v.uri for v in list_versions(opened) if (v.run_id, v.step) == mine)
        return RunResult(run_state, next(uris, None))


def as_trained(run: StoredRun) -> RunState:
    """Return the run's state under its own grok criterion, as far as it has ever been trained."""
    return RunState(spec_reaching(run.history.step, run.curve, run.spec), run)


@undisturbed()
def load_study(
    study: StudySource,
    store: str | Path = "mlruns",
    *,
    overrides: Mapping[str, Any] | None = None,
    tracking_uri: str | None = None,
) -> StudyResult:
    """Load a study, given its name or file and the overrides that it was run with.

    A new `run.grok.*` override rescores the study under that grok criterion.
    """
    with reading(Location.of(store, tracking_uri)) as opened:
        return result_of(opened, read_stored(opened, study, dict(overrides or {}))[0])


def result_of(store: Store, stored: StudyState | JointStudy) -> StudyResult:
    if isinstance(stored, StudyState):
        return StudyResult(stored, comparison_url(store, stored))
    return JointResult(stored, {n: comparison_url(store, s) for n, s in stored.started.items()})


def read_stored(
    store: Store, study: StudySource, overrides: Document
) -> tuple[StudyState | JointStudy, Document]:
    """Return a stored study, with or without `[across]`, and any changes that rescored it."""
    if not (split := find_settings(store, study, overrides)):
        return read_study_state(store, study, overrides)
    (name, settings), runs = split, Runs(store)
    states = {key: found and StudyState.read(found[0], runs) for key, found in settings.items()}
    rescored = {k: v for found in settings.values() if found for k, v in found[1].items()}
    return JointStudy(name, states), rescored


def read_study_state(
    store: Store, study: StudySource, overrides: Document
) -> tuple[StudyState, Document]:
    """Return a stored study's state, and any changes of grok criterion that rescored it."""
    record, rescored = find_record(store, study, overrides)
    return StudyState.read(record, Runs(store)), rescored
