"""`grokops analyze`, which measures probes at past steps of a run or of a study's runs."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

lazy import pandas as pd

from grokops.api.mlflow_ui import log_analysis, log_reports
from grokops.api.reporting import write_files
from grokops.api.training import open_pool
from grokops.engines.choice import Compute
from grokops.errors import InputError
from grokops.execution.session import Session
from grokops.probes.readings import Readings, probe_metrics
from grokops.reports import escaping
from grokops.specs.files import find_file
from grokops.specs.overrides import Document
from grokops.specs.pluggable import check_trust
from grokops.specs.probe import ProbeSpec, TraceSpec
from grokops.specs.run import RunSpec
from grokops.specs.validation import validate
from grokops.storage.location import Location, folder_name
from grokops.study.lookup import find_record
from grokops.study.record import stored_records
from grokops.study.state import StudyState
from grokops.tracking.naming import trial_label
from grokops.tracking.opening import check_exists, writing
from grokops.tracking.readings import readings_of
from grokops.tracking.run_state import RunState
from grokops.tracking.runs import Runs, could_be_id
lazy from grokops.reports.figures.probes import probe_plots
lazy from grokops.reports.frames import readings_frame
lazy from grokops.reports.question import Question
lazy from grokops.reports.report import drawn


def analyze(
    location: Location,
    subject: str,
    overrides: Document,
    probes: Sequence[str],
    folder: Path | None,
    workers: int | None = None,
    trust: bool = False,
    executor: Executor | None = None,
) -> Document:
    """Measure the probes, write their tables and figures, and return what `--json` prints.

    `subject` is a run's id or hash, or a study.
    """
    asked = validate(RunSpec, {"probes": list(probes)}).probes
    check_exists(location)
    with (
        closing(open_pool(Compute(), workers, executor)) as pool,
        writing(location, "grokops analyze") as store,
        Session(store, pool, Compute()) as session,
    ):
        study_state, chosen = _chosen(session.runs, subject, overrides)
        session.check_access(chosen, model=None)
        probed = [
            _with_probes(s, asked or s.spec.probes or _default_probes(s, session, trust), trust)
            for s in chosen
        ]
        session.try_probes(probed)
        session.fill_in(probed)
        files = {
            name: data for run_state in probed for name, data in log_analysis(run_state).items()
        }
        if study_state:
            files = _study_files(study_state, probed)
            log_reports(session.runs, study_state.record.label)
        documents = [_run_document(run_state) for run_state in probed]
    name = study_state.record.label if study_state else documents[0]["run_id"]
    folder = folder or Path("reports", folder_name(name), "analysis")
    write_files(folder, files, "analysis")
    written = {"files": [str(folder / name) for name in files]}
    return ({"model_name": name, "runs": documents} if study_state else documents[0]) | written


def _chosen(
    runs: Runs, subject: str, overrides: Document
) -> tuple[StudyState | None, list[RunState]]:
    """Return the state of the study that `subject` names (None for a run) and the runs to probe.

    A study's runs are the baseline's, the winner's, and any that have a trace and so need no
    replay.
    """
    if could_be_id(subject) and not _is_a_study(runs, subject):
        run = runs.named(subject)
        if overrides:
            raise InputError(f"{', '.join(overrides)}: overrides name a study, and this is a run")
        if not run.curve:
            raise InputError(f"run {run.id} has no evaluation yet")
        return None, [RunState(run.spec, run)]
    study_state = StudyState.read(find_record(runs.store, subject, overrides)[0], runs)
    compared = {run_state.hash for trial in study_state.compared for run_state in trial.runs}
    return study_state, [
        run_state
        for key, run_state in study_state.runs.items()
        if run_state.stored
        and run_state.stored.curve
        and (key in compared or run_state.stored.history.traced)
    ]


def _is_a_study(runs: Runs, name: str) -> bool:
    """Return whether a study has this name. One such as `add` could also begin a run's id."""
    records = stored_records(runs.store).values()
    return bool(find_file(name, "studies")) or any(name in (r.label, r.study.name) for r in records)


def _default_probes(run_state: RunState, session: Session, trust: bool) -> tuple[ProbeSpec, ...]:
    """Return `fourier` if it can measure this run, and otherwise the probes that suit any task."""
    with_fourier = _with_probes(run_state, (ProbeSpec(kind="fourier"),), trust)
    try:
        session.try_probes([with_fourier])
    except InputError:
        return ProbeSpec(kind="pca"), ProbeSpec(kind="sharpness")
    return with_fourier.spec.probes


def _with_probes(run_state: RunState, probes: tuple[ProbeSpec, ...], trust: bool) -> RunState:
    """Return the run with these probes in place of its own.

    If the run has a trace, the probes are measured at the trace's steps.
    """
    assert run_state.stored
    spec, spans = run_state.spec, run_state.stored.history.traced
    every = min((span[2] for span in spans), default=spec.trace.every)
    for plugin in (*spec.plugins, *probes) if trust else ():
        plugin.trust()
    check_trust((*spec.plugins, *probes), "analyze", "--trust", is_own=run_state.stored.is_own)
    watched = spec.model_copy(update={"probes": probes, "trace": TraceSpec(every=every)})
    return RunState(watched, run_state.stored)


def _study_files(study_state: StudyState, probed: list[RunState]) -> dict[str, bytes]:
    frames = [
        readings_frame(s).assign(
            run_id=s.stored.id,
            seed=s.spec.seed,
            configuration=trial_label(s.spec, study_state.record.baseline.spec),
        )
        for s in probed
        if s.stored
    ]
    table = {"probes.csv": escaping.spreadsheet_csv(pd.concat(frames))} if frames else {}
    return table | drawn(probe_plots(Question(study_state).portrayed))[0]


def _run_document(run_state: RunState) -> Document:
    assert run_state.stored
    names, end = {probe.short_name for probe in run_state.spec.probes}, run_state.outcome.steps
    readings = readings_of(run_state.stored)
    metrics = probe_metrics(readings)
    measured = {step for one in readings.values() for step, row in one.rows.items() if row}
    steps = sorted(step for step in measured if step <= end)
    keys = readings.get("fourier", Readings("")).series("key_frequencies")[1]
    return {
        "run_id": run_state.stored.id,
        "name": run_state.stored.name,
        "key_frequencies": keys[-1].tolist() if len(keys) else None,
        "faults": {name: r.fault for name, r in readings.items() if r.fault and name in names},
        "curve": [
            {"step": step} | {key: values.get(step) for key, values in metrics.items()}
            for step in steps
        ],
    }
