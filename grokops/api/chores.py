"""The work behind the commands that do not train. Each returns what `--json` prints."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from grokops.api.reading import read_standing
from grokops.api.results import StudyResult
from grokops.api.showing import Links, log_reports
from grokops.api.training import open_pool, plan_for
from grokops.errors import InputError
from grokops.outcomes import Status
from grokops.reports.findings import findings
from grokops.reports.pages import comparison_url, present
from grokops.reports.tables.conclusions import headline_table, unfinished_table
from grokops.reports.tables.table import Table
from grokops.specs.dotted import Document
from grokops.study import forecast
from grokops.study.archive import open_archive, write_archive
from grokops.study.importing import import_archive
from grokops.study.record import stored_records
from grokops.study.request import StudyRequest
from grokops.study.results import Standing
from grokops.study.succession import earlier_record
from grokops.tracking.location import Location, folder_name
from grokops.tracking.lock import writer
from grokops.tracking.registry import list_versions
from grokops.tracking.runs import Runs
from grokops.tracking.store import exists, reading, writing
from grokops.tracking.ui import note_latest
from grokops.training.messages import Compute

log = logging.getLogger("grokops")


def plan_study(
    request: StudyRequest, location: Location, compute: Compute, workers: int | None
) -> Document:
    planner = plan_for(request, compute)
    standing = planner.standing(lambda _: None, guess=True)
    if exists(location):
        with reading(location) as store:
            planner.recall(earlier_record(planner.blank, runs := Runs(store)))
            standing = planner.standing(runs.find, guess=True)
            todo = forecast.remaining(standing)
    else:
        todo = forecast.remaining(standing)
    with closing(open_pool(compute, workers, None)) as pool:
        found = forecast.forecast(standing, forecast.measure(todo, pool, compute), pool.slots)
        return {"model_name": request.label, "workers": pool.slots, **asdict(found)}


def _counts(standing: Standing) -> dict[str, int]:
    counted = Counter(scored.outcome.status for scored in standing.runs.values())
    return {status: counted[status] for status in get_args(Status)}


def store_status(location: Location) -> Document:
    studies = []
    if exists(location):
        with reading(location) as store:
            runs = Runs(store)
            for label, record in stored_records(store).items():
                standing = Standing.read(record, runs)
                studies.append(
                    {"model_name": label, "finished": standing.finished, "runs": _counts(standing)}
                )
    return {"studies": studies, "writer": writer(location)}


def study_status(
    location: Location, study: str, overrides: Document
) -> tuple[Document, Standing, Links]:
    with reading(location) as store:
        standing, _ = read_standing(store, study, overrides)
        links = Links.of(store, standing)
        document = StudyResult(standing, links.comparison).to_dict()
        return document | {"runs": _counts(standing), "writer": writer(location)}, standing, links


def write_report(
    location: Location, study: str, overrides: Document, folder: Path | None
) -> tuple[Document, list[Table | str]]:
    """Also returns what is worth showing at once."""
    from grokops.reports.report import report_files

    with reading(location) as store:
        standing, rescored = read_standing(store, study, overrides)
        files = report_files(standing, rescored)
        document = StudyResult(standing, comparison_url(store, standing)).to_dict()
    folder = folder or Path(
        "reports", folder_name(standing.record.label + "-rescored" * bool(rescored))
    )
    try:
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
    except OSError as error:
        raise InputError(f"could not write the report to {folder}: {error.strerror}") from None
    waiting = [
        s.run.id for s in standing.runs.values() if s.run and s.outcome.status == "unfinished"
    ]
    document |= {"files": [str(folder / name) for name in files], "need_more_steps": waiting}
    shown: list[Table | str] = [headline_table(standing), " ".join(findings(standing))]
    return document, [*shown, unfinished_table(standing)] if rescored else shown


def export_study(
    location: Location,
    study: str,
    overrides: Document,
    path: str | Path,
    slim: bool,
    minimal: bool = False,
) -> Document:
    with reading(location) as store:
        standing, _ = read_standing(store, study, overrides)
        runs, size = write_archive(
            standing, str(path), "minimal" if minimal else "slim" if slim else "whole"
        )
        return {"file": str(path), "runs": runs, "bytes": size}


def import_studies(location: Location, paths: Sequence[Path], adopt: bool) -> Document:
    with ExitStack() as stack:
        log.info(f"Checking {', '.join(map(str, paths))}.")
        archives = [stack.enter_context(open_archive(path)) for path in paths]
        store = stack.enter_context(writing(location, "grokops import"))
        studies: list[Document] = []
        for archive in archives:
            log.info(
                f"Importing {archive.record.label}: {len(archive)} runs, its models and its report."
            )
            done = import_archive(archive, store, adopt, present)
            label = done.standing.record.label
            log_reports(done.store_runs, label)
            if not studies:
                note_latest(location, label)
            if len(archives) > 1:
                log.info(f"Ready: `grokops ui {label}` shows it, also while the rest come in.")
            studies.append(
                {
                    "model_name": label,
                    "runs": done.runs,
                    "changed": done.changed,
                    "without_weights": done.without_weights,
                    "comparison_url": comparison_url(store, done.standing),
                }
            )
        return {"studies": studies}


def list_models(location: Location) -> Document:
    if not exists(location):
        return {"models": []}
    with reading(location) as store:
        return {
            "models": [asdict(version) | {"uri": version.uri} for version in list_versions(store)]
        }
