"""Training a run or a study.

Whatever needs MLflow is imported lazily, so that a run's worker can start before MLflow has loaded.
"""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from grokops.api.before_training import announce
from grokops.api.repeating import RunSource, spec_to_train
from grokops.engines.choice import Compute, EngineName
from grokops.engines.devices import workers_on, working_devices
from grokops.errors import InputError
from grokops.execution.pools import ExecutorPool, LocalPool, Pool, usable_cores
from grokops.plugins.isolation import undisturbed
from grokops.specs.files import StudySource
from grokops.specs.run import RunSpec
from grokops.storage.location import Location
lazy from grokops.api.mlflow_ui import Links, log_analysis, log_joint_report, log_reports
lazy from grokops.api.results import JointResult, RunResult, StudyResult
lazy from grokops.execution.cluster import DaskPool
lazy from grokops.execution.session import Session
lazy from grokops.execution.single_run import train_run
lazy from grokops.reports.joint import JointStudy
lazy from grokops.reports.mlflow_pages import present
lazy from grokops.study.coordinator import Progress, Watcher, train_study
lazy from grokops.study.planner import Planner
lazy from grokops.study.record import Invocation
lazy from grokops.study.request import StudyRequest
lazy from grokops.study.state import StudyState
lazy from grokops.tracking.opening import writing
lazy from grokops.tracking.tags import commit, version_tags
lazy from grokops.tracking.ui import note_latest

log = logging.getLogger("grokops")


@undisturbed()
def run(
    spec: RunSource,
    store: str | Path = "mlruns",
    *,
    overrides: Mapping[str, Any] | None = None,
    tracking_uri: str | None = None,
    engine: EngineName = "auto",
    device: str = "cpu",
    threads: int | None = None,
    trust: bool = False,
    executor: Executor | None = None,
) -> RunResult:
    """Train one run to its end, resuming from whatever the store has of it.

    `spec` is a RunSpec, a dict with the same keys, or a TOML file. `overrides` maps dotted keys to
    values, as in `{"optimizer.lr": 1e-3}`.

    `spec` may also be a stored run's id or its spec.json. `trust=True` allows its plug-ins to run.
    """
    location, compute = Location.of(store, tracking_uri), Compute(engine, device, threads)
    resolved = spec_to_train(spec, dict(overrides or {}), location, trust)
    return watched_run(resolved, location, compute, executor, lambda _: None)


@undisturbed()
def run_study(
    study: StudySource,
    store: str | Path = "mlruns",
    *,
    overrides: Mapping[str, Any] | None = None,
    tracking_uri: str | None = None,
    workers: int | None = None,
    stage: str | Sequence[str] = (),
    paper: bool = False,
    confirm: bool = False,
    race: bool = False,
    engine: EngineName = "auto",
    device: str = "cpu",
    scheduler: str | None = None,
    executor: Executor | None = None,
) -> StudyResult:
    """Train a study to its end, resuming from whatever the store has of it.

    `study` is a bundled study's name, a TOML file, or a dict with the same keys. The other
    arguments are the flags of `grokops study`. If you pass your own `executor`, it is given
    `workers` jobs at a time and is left open afterwards.
    """
    stages = [stage] if isinstance(stage, str) else list(stage)
    requests = StudyRequest.each(study, overrides, stages, paper, confirm, race)
    location, compute = Location.of(store, tracking_uri), Compute(engine, device)
    remote = scheduler or executor
    return watched_study(requests, location, compute, workers, remote, lambda _: None)[0]


def open_pool(compute: Compute, workers: int | None, remote: str | Executor | None) -> Pool:
    """Return a pool of local workers, unless `remote` gives a Dask address or an executor."""
    if workers is not None and workers < 1:
        raise InputError(f"workers = {workers}: should be 1 or more")
    if isinstance(remote, str):
        return DaskPool(remote)
    devices = [compute.device] if remote else working_devices(compute.device)
    if not remote:
        devices += [device for device in devices if workers_on(device) == 2]
    slots = workers or (usable_cores() if compute.device == "cpu" else len(devices))
    return (
        ExecutorPool(remote, slots) if remote else LocalPool(slots, compute.threads or 1, devices)
    )


def watched_run(
    spec: RunSpec, location: Location, compute: Compute, executor: Executor | None, watch: Watcher
) -> RunResult:
    """Train one run, reporting its progress to `watch`."""
    announce([spec], compute)
    cores = 1 if executor or compute.threads else None  # None lets the run use every core
    with ExitStack() as stack:
        pool = stack.enter_context(closing(open_pool(compute, cores, executor)))
        if isinstance(pool, LocalPool):
            pool.start_early()
        store = stack.enter_context(writing(location, "grokops run"))
        session = stack.enter_context(Session(store, pool, compute))
        run_state, version = train_run(
            spec, session, lambda run, left: watch(Progress([run], None, left))
        )
        if spec.probes and run_state.finished:
            log_analysis(run_state)
        return RunResult(run_state, version.uri if version else None)


def plan_for(request: StudyRequest, compute: Compute) -> Planner:
    """Return the study's planner, after checking and announcing the runs that it expects."""
    planner = Planner(request)
    trials = (trial for _, trial in planner.study_state(lambda _: None, guess=True).groups())
    announce([trial.spec for trial in trials], compute)
    return planner


def watched_study(
    requests: Sequence[StudyRequest],
    location: Location,
    compute: Compute,
    workers: int | None,
    remote: str | Executor | None,
    watch: Watcher,
) -> tuple[StudyResult, StudyState | JointStudy, Links]:
    """Train a study, or its settings in turn, and report the progress to `watch`."""
    planners = [plan_for(request, compute) for request in requests]  # check all before training
    states: dict[str, StudyState] = {}
    urls = {}
    for number, (request, planner) in enumerate(zip(requests, planners, strict=True), start=1):
        if request.setting:
            log.info(f"Setting {number} of {len(requests)}: the study {request.label}.")
        study_state, links, joint_page = _train(
            request, planner, location, compute, workers, remote, watch, states
        )
        if not (setting := request.setting):
            return StudyResult(study_state, links.comparison), study_state, links
        states[setting.name], urls[setting.name] = study_state, links.comparison
    assert setting
    joint = JointStudy(setting.study, dict(states))
    return JointResult(joint, urls), joint, Links(None, joint_page)


def _train(
    request: StudyRequest,
    planner: Planner,
    location: Location,
    compute: Compute,
    workers: int | None,
    remote: str | Executor | None,
    watch: Watcher,
    earlier: Mapping[str, StudyState],
) -> tuple[StudyState, Links, str | None]:
    """Train an ordinary study, and log its report.

    For a setting, also return the URL of the page that it shares with the `earlier` settings.
    """
    versions = {
        key.removeprefix("version."): v
        for key, v in version_tags().items()
        if key.startswith("version.")
    }
    invocation = Invocation(command=request.command(compute), commit=commit(), versions=versions)
    with (
        closing(open_pool(compute, workers, remote)) as pool,
        writing(location, f"grokops study {request.label}") as store,
    ):
        note_latest(location, request.label)

        def print_links(expected: StudyState) -> None:
            log.info("\n".join(Links.of(store, expected).lines(location)))

        with Session(store, pool, compute, request.label, planner.blank.baseline.spec) as session:
            study_state = train_study(planner, session, invocation, watch, present, print_links)
        log_reports(session.runs, request.label)
        joint_page = log_joint_report(session.runs, study_state.record, earlier)
        return study_state, Links.of(store, study_state), joint_page
