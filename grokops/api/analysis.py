"""`grokops analyze`: probes over the past of a run, or of a study's runs."""

import dataclasses
import re
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path

from grokops.api.folders import write_files
from grokops.api.showing import log_analysis, log_reports
from grokops.api.training import open_pool
from grokops.errors import InputError
from grokops.execution.session import Session
from grokops.execution.wants import Scored
from grokops.probes.readings import Readings, probe_metrics
from grokops.reports import escaping
from grokops.specs.dotted import Document
from grokops.specs.naming import trial_label
from grokops.specs.pluggable import check_trust
from grokops.specs.run import RunSpec
from grokops.specs.validation import validate
from grokops.specs.watching import ProbeSpec, TraceSpec
from grokops.study.lookup import find_record
from grokops.study.standing import Standing
from grokops.tracking.location import Location, folder_name
from grokops.tracking.opening import check_exists, writing
from grokops.tracking.probed import readings_of
from grokops.tracking.runs import Runs, Target
from grokops.training.jobs import Compute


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
    """`subject` is a run's id or hash, or a study. Returns what `--json` prints."""
    asked = validate(RunSpec, {"probes": list(probes)}).probes
    check_exists(location)
    with (
        closing(open_pool(Compute(), workers, executor)) as pool,
        writing(location, "grokops analyze") as store,
        Session(store, pool, Compute()) as session,
    ):
        standing, chosen = _chosen(session.runs, subject, overrides)
        probed = [_with_probes(scored, asked, trust) for scored in chosen]
        session.check_access(probed, model=None)
        session.try_probes(probed)
        session.fill_in(probed)
        files = {name: data for scored in probed for name, data in log_analysis(scored).items()}
        if standing:
            files = _study_files(standing, probed)
            log_reports(session.runs, standing.record.label)
        documents = [_run_document(scored) for scored in probed]
    name = standing.record.label if standing else documents[0]["run_id"]
    folder = folder or Path("reports", folder_name(name), "analysis")
    write_files(folder, files, "analysis")
    written = {"files": [str(folder / name) for name in files]}
    return ({"model_name": name, "runs": documents} if standing else documents[0]) | written


def _chosen(runs: Runs, subject: str, overrides: Document) -> tuple[Standing | None, list[Scored]]:
    """Of a study: the baseline, the winner, and whatever has a trace and so needs no replay."""
    if run := runs.named(subject):
        if overrides:
            raise InputError(f"{', '.join(overrides)}: overrides name a study, and this is a run")
        if not run.curve:
            raise InputError(f"run {run.id} has no evaluation yet")
        return None, [Scored.of(Target(run.spec), run)]
    if re.fullmatch(r"[0-9a-f]{16}|[0-9a-f]{32}", subject):
        raise InputError(f"the store {runs.store.location} has no run {subject!r}")
    standing = Standing.read(find_record(runs.store, subject, overrides)[0], runs)
    compared = {scored.target.hash for trial in standing.compared for scored in trial.runs}
    return standing, [
        scored
        for key, scored in standing.runs.items()
        if scored.run and scored.run.curve and (key in compared or scored.run.history.traced)
    ]


def _with_probes(scored: Scored, asked: tuple[ProbeSpec, ...], trust: bool) -> Scored:
    """Those asked for; else its own; else `fourier`. At the steps of whatever trace it has."""
    assert scored.run
    spec, spans = scored.target.spec, scored.run.history.traced
    probes = asked or spec.probes or (ProbeSpec(kind="fourier"),)
    every = min((span[2] for span in spans), default=spec.trace.every)
    for plugin in (*spec.plugins, *probes) if trust else ():
        plugin.trust()
    check_trust((*spec.plugins, *probes), "analyze", "--trust", is_own=scored.run.is_own)
    watched = spec.model_copy(update={"probes": probes, "trace": TraceSpec(every=every)})
    return dataclasses.replace(scored, target=Target(watched))


def _study_files(standing: Standing, probed: list[Scored]) -> dict[str, bytes]:
    import pandas as pd

    from grokops.reports.figures import arms_of
    from grokops.reports.figures.progress import probe_plots
    from grokops.reports.frames import readings_frame
    from grokops.reports.report import drawn

    frames = [
        readings_frame(s).assign(
            run_id=s.run.id,
            seed=s.target.spec.seed,
            configuration=trial_label(s.target.spec, standing.record.baseline.spec),
        )
        for s in probed
        if s.run
    ]
    table = {"probes.csv": escaping.spreadsheet_csv(pd.concat(frames))} if frames else {}
    return table | drawn(probe_plots([(arm.label, arm.typical) for arm in arms_of(standing)]))[0]


def _run_document(scored: Scored) -> Document:
    assert scored.run
    names, end = {probe.short_name for probe in scored.target.spec.probes}, scored.outcome.steps
    readings = readings_of(scored.run)
    metrics = probe_metrics(readings)
    steps = sorted({step for values in metrics.values() for step in values if step <= end})
    keys = readings.get("fourier", Readings("")).series("key_frequencies")[1]
    return {
        "run_id": scored.run.id,
        "name": scored.run.name,
        "key_frequencies": keys[-1].tolist() if len(keys) else None,
        "faults": {name: r.fault for name, r in readings.items() if r.fault and name in names},
        "curve": [
            {"step": step} | {key: values.get(step) for key, values in metrics.items()}
            for step in steps
        ],
    }
