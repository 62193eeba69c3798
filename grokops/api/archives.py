"""Exporting and importing studies. Each function returns what `--json` prints."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from grokops.api.mlflow_ui import log_reports
from grokops.api.reading import read_study_state
from grokops.archive.exporting import write_archive
from grokops.archive.importing import import_archive
from grokops.archive.reading import open_archive
from grokops.reports.mlflow_pages import comparison_url, present
from grokops.specs.overrides import Document
from grokops.storage.location import Location
from grokops.study.edits import own_plugins
from grokops.tracking.opening import reading, writing
from grokops.tracking.ui import note_latest

log = logging.getLogger("grokops")


def export_study(
    location: Location,
    study: str,
    overrides: Document,
    path: str | Path,
    slim: bool,
    minimal: bool = False,
) -> Document:
    with reading(location) as store:
        study_state, _ = read_study_state(store, study, overrides)
        runs, size = write_archive(
            study_state, str(path), "minimal" if minimal else "slim" if slim else "whole"
        )
        return {"file": str(path), "runs": runs, "bytes": size}


def import_studies(
    location: Location, paths: Sequence[Path], adopt: bool, trust: bool = False
) -> Document:
    with ExitStack() as stack:
        log.info(f"Checking {', '.join(map(str, paths))}.")
        archives = [stack.enter_context(open_archive(path)) for path in paths]
        store = stack.enter_context(writing(location, "grokops import"))
        studies: list[Document] = []
        for archive in archives:
            log.info(
                f"Importing {archive.record.label}: {len(archive)} runs, its models and its report."
            )
            for plugin in own_plugins(archive.record) if trust else ():
                plugin.trust()
            done = import_archive(archive, store, adopt, present)
            label = done.study_state.record.label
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
                    "comparison_url": comparison_url(store, done.study_state),
                }
            )
        return {"studies": studies}
